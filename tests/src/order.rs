use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Serialize};

/// A value with the serde features that bincode cannot read back.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Order {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    note: Option<String>,
    references: Vec<Reference>,
    status: Status,
    labels: HashSet<String>,
    details: serde_json::Value,
    #[serde(flatten)]
    totals: BTreeMap<String, u64>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Reference {
    Number(u64),
    Text(String),
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Status {
    #[allow(dead_code, reason = "it only shifts the numbers of the others")]
    #[serde(skip_deserializing)]
    Draft,
    Paid,
    Shipped,
}

impl Order {
    pub fn sample() -> Self {
        Self {
            note: None,
            references: vec![Reference::Number(7), Reference::Text("7".into())],
            status: Status::Paid,
            labels: (0..20).map(|label| label.to_string()).collect(),
            details: serde_json::json!({ "gift": true, "weights": [1.5, null] }),
            totals: [("net".into(), 10), ("tax".into(), 2)].into(),
        }
    }
}
