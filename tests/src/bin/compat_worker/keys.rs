//! Keys of many shapes.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::net::Ipv4Addr;
use std::time::Duration;

use cache_runtime::cache_key;
use serde::Serialize;

#[derive(Serialize)]
struct Id(u32);

#[derive(Serialize)]
struct Marker;

#[derive(Serialize)]
struct Point(i8, i8);

#[derive(Serialize)]
struct Page {
    number: u8,
    sort: Option<Sort>,
}

#[derive(Serialize)]
enum Sort {
    Newest,
    By(&'static str),
    Between(u8, u8),
    Near { km: f32 },
}

/// Each line is an expression, its key, and its hashed key.
macro_rules! render {
    ($($value:expr),* $(,)?) => {
        vec![$({
            let value = $value;
            format!("{} => {} {}", stringify!($value).replace('\n', " "), cache_key!("{value}"), cache_key!("{value:hash}"))
        }),*]
    };
}

pub fn render_all() -> Vec<String> {
    let mut keys = render![
        42,
        -42_i64,
        u128::MAX,
        1.0,
        -0.0,
        0.1_f32,
        1e300,
        f64::NAN,
        true,
        ':',
        "",
        "42",
        "a_b.c-d",
        "eu:x y%{}#*\n",
        "Émile 書",
        "x".repeat(200),
        "x".repeat(201),
        "é".repeat(100),
        (),
        None::<u8>,
        Some(42),
        Some(None::<u8>),
        Ok::<u8, u8>(1),
        Vec::<u8>::new(),
        vec![2, 1],
        vec![vec!["a"], vec![]],
        (1, "1", 1.0, Some(()), None::<u8>),
        c"bytes",
        Id(42),
        Marker,
        Point(1, -1),
        Page { number: 1, sort: Some(Sort::Newest) },
        Sort::Newest,
        Sort::By("price"),
        Sort::Between(1, 2),
        Sort::Near { km: 1.5 },
        HashMap::from([("b", 2), ("a", 1), ("c", 3)]),
        HashMap::from([(10, 'a'), (9, 'b'), (-1, 'c')]),
        BTreeMap::from([(10, 'a'), (9, 'b'), (-1, 'c')]),
        BTreeMap::from([("a b", 1), ("a", 2), ("a-b", 3)]),
        vec![HashMap::from([(10, 1), (9, 2)])],
        HashSet::from([10, 9, 100]),
        BTreeSet::from([10, 9, 100]),
        serde_json::json!({ "a": [1, "1", null], "b": {} }),
        Duration::from_millis(1500),
        Ipv4Addr::LOCALHOST,
    ];
    let (shop, page) = (" eu:west ", Page { number: 2, sort: None });
    keys.push(format!("a template => {}", cache_key!("100% é/{shop.trim()}:{page.number}")));
    keys
}
