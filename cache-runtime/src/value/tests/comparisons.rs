//! What `PartialEq` and `Debug` add to the check, and what its report says.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::{Arc, OnceLock};

use serde::Serializer;

use super::*;
use crate::__private::Probe;

/// Encodes as generated code does, and gives the report if the value is not stored.
macro_rules! report {
    ($value:expr) => {{
        let value = $value;
        let probe = Probe::of(&value);
        let format = probe.automatic().compared(probe.equality(), probe.debug());
        format.encode(&value, NO_LIMIT, &mut Vec::new()).err().map(|error| error.to_string())
    }};
}

#[track_caller]
fn assert_names(report: Option<String>, field: &str) {
    let report = report.expect("the value was stored");
    for part in [&format!("field `{field}`"), "`lossy`", "`local_only`", "comparisons::"] {
        assert!(report.contains(part), "{report}");
    }
    assert!(!report.contains("hunter2"), "{report}");
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Account {
    id: u64,
    score: f64,
    #[serde(skip)]
    #[expect(dead_code, reason = "`Debug` reads it")]
    key: Option<String>,
}

/// As an entity's often does, it leaves a field out.
impl PartialEq for Account {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id && self.score == other.score
    }
}

fn account(key: Option<&str>) -> Account {
    Account { id: 1, score: 0.5, key: key.map(Into::into) }
}

#[derive(Debug, Serialize, Deserialize)]
struct OnlyDebug<T> {
    inner: T,
}

#[test]
fn debug_sees_what_equality_ignores_or_cannot_judge() {
    assert_eq!(report!(account(None)), None);
    assert_names(report!(account(Some("hunter2"))), "key");
    assert_eq!(report!(Account { score: f64::NAN, ..account(None) }), None);
    assert_names(report!(Account { score: f64::NAN, ..account(Some("hunter2")) }), "key");
    assert_names(report!(OnlyDebug { inner: vec![account(None), account(Some("hunter2"))] }), "inner.key");
}

#[test]
fn equality_alone_is_enough() {
    #[derive(PartialEq, Serialize, Deserialize)]
    struct OnlyEq(u8, #[serde(skip)] u8);

    assert_eq!(report!(vec![OnlyEq(1, 0)]), None);
    assert!(report!(vec![OnlyEq(1, 2)]).unwrap().contains("OnlyEq>` reads back as a different value. Add"));
}

#[test]
fn hash_tables_compare_in_any_order_and_at_any_size() {
    for size in [3, 300, 4_000] {
        let table = |key| -> HashMap<_, _> {
            (0..size)
                .map(|id| (format!("{{hunter2\" {id}"), (account(key), HashSet::from([1, id, 7]))))
                .collect()
        };
        assert_eq!((report!(table(None)), report!(OnlyDebug { inner: table(None) })), (None, None), "{size}");
        assert!(
            report!(OnlyDebug { inner: table(Some("hunter2")) })
                .is_some_and(|text| !text.contains("hunter2"))
        );
    }
}

#[test]
fn addresses_and_capacities_are_no_difference() {
    #[derive(Serialize, Deserialize)]
    struct Buffer(Vec<u8>);
    impl Debug for Buffer {
        fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
            let (at, capacity) = (self.0.as_ptr(), self.0.capacity());
            formatter.debug_struct("Buffer").field("at", &at).field("capacity", &capacity).finish()?;
            write!(formatter, " at {at:p}, cap={capacity}")
        }
    }
    let mut bytes = Vec::with_capacity(1_000);
    bytes.push(1);
    assert_eq!(report!(Buffer(bytes)), None);

    #[derive(Debug, Serialize, Deserialize)]
    struct Room {
        #[serde(skip)]
        #[expect(dead_code, reason = "`Debug` reads it")]
        capacity: u32,
    }
    assert_names(report!(Room { capacity: 12 }), "capacity");
}

#[test]
fn a_cycle_behind_a_skipped_field_ends() {
    #[derive(Debug, Default, Serialize, Deserialize)]
    struct Node {
        #[serde(skip)]
        parent: OnceLock<Arc<Node>>,
    }
    let node = Arc::<Node>::default();
    node.parent.set(Arc::clone(&node)).unwrap();
    assert_names(report!(node), "parent");
}

/// Has no `PartialEq`, and shows nothing through `Debug` or `Serialize`.
#[derive(Default, Deserialize)]
struct Secret(#[expect(dead_code, reason = "nothing may read it")] String);

impl Serialize for Secret {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str("[REDACTED]")
    }
}

impl Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Secret([REDACTED])")
    }
}

#[test]
fn a_secret_that_hides_from_every_trait_is_found_and_text_like_a_mask_is_data() {
    #[derive(Debug, Serialize, Deserialize)]
    struct Login {
        #[serde(skip)]
        #[expect(dead_code, reason = "`Debug` reads it")]
        password: Secret,
    }
    assert_names(report!(OnlyDebug { inner: Secret("hunter2".into()) }), "inner");
    assert_names(report!(Some(Login { password: Secret("hunter2".into()) })), "password");
    assert_eq!(
        report!(OnlyDebug { inner: ["***", "[REDACTED]", "a *** b", "****"].map(String::from) }),
        None
    );
}

#[test]
fn the_report_names_a_field_that_serde_changes() {
    #[derive(Serialize, Deserialize)]
    struct Row {
        name: String,
        #[serde(skip_deserializing)]
        id: u64,
        extra: Option<serde_json::Value>,
    }
    let row = |id, extra| vec![Row { name: "hunter2".into(), id, extra }];
    assert_eq!(report!(row(0, Some(1.into()))), None);
    assert_names(report!(row(7, None)), "id");
    assert_names(report!(row(0, Some(serde_json::Value::Null))), "extra");
}

#[test]
fn a_lossy_value_is_stored_under_the_shape_that_a_reader_finds() {
    let (format, mut payload) = (Format::pinned::<MessagePack>().lossy(), Vec::new());
    let Ok(Encoded::Value(encoding)) = format.encode(&vec![Some(None::<u16>)], NO_LIMIT, &mut payload) else {
        panic!("it was not stored");
    };
    assert_eq!(Entry { encoding, payload }.read(), Ok(vec![None::<u16>]));
    assert_eq!(format.as_read(vec![Some(None)]), [None]);
    assert_eq!(Format::pinned::<MessagePack>().as_read(vec![Some(None::<u16>)]), [Some(None)]);
}
