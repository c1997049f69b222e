use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ffi::CString;
use std::fmt::Debug;
use std::net::Ipv4Addr;
use std::sync::Arc;

use fastrand::Rng;
use serde::{Serialize, Serializer, ser};
use serde_json::json;

use super::*;

fn build(pieces: impl FnOnce(&mut KeyBuilder)) -> Key {
    let mut builder = KeyBuilder::new();
    pieces(&mut builder);
    builder.finish()
}

/// The key's text, after checking what must hold for every key.
fn checked(key: &Key) -> String {
    let text = std::str::from_utf8(key.text().unwrap()).unwrap();
    assert!(text.len() <= 200 && !text.contains(['{', '}', '#']), "{text}");
    assert_eq!(key.to_string().parse().as_ref(), Ok(key));
    text.to_owned()
}

fn text(value: impl Serialize) -> String {
    checked(&build(|key| key.value(&value)))
}

fn pair(first: impl Serialize, separator: &'static str, second: impl Serialize) -> String {
    checked(&build(|key| {
        key.value(&first);
        key.literal(separator);
        key.value(&second);
    }))
}

/// Compares values by `Debug`, which unlike `==` tells `0.0` from `-0.0`.
fn assert_injective<T: Debug>(values: impl IntoIterator<Item = T>, render: impl Fn(&T) -> String) {
    let mut seen = HashMap::new();
    for value in values {
        let (key, value) = (render(&value), format!("{value:?}"));
        assert_eq!(*seen.entry(key.clone()).or_insert_with(|| value.clone()), value, "both give {key}");
    }
}

fn assert_distinct<T: Debug + Serialize>(values: impl IntoIterator<Item = T>) {
    assert_injective(values, |value| text(value));
}

#[derive(Serialize)]
struct Id(u64);

#[derive(Serialize)]
struct Page {
    number: u32,
    sort: Sort,
}

#[derive(Serialize)]
enum Sort {
    Newest,
    By(&'static str),
    Between(i8, i8),
    Near { x: f32 },
}

#[test]
fn scalars_print_plainly() {
    for plain in [text(42), text("42"), text(Id(42)), text(Some(Some(&42))), text(Arc::new(42_u128))] {
        assert_eq!(plain, "42");
    }
    assert_eq!(text(i128::MIN), i128::MIN.to_string());
    assert_eq!([text(true), text('é'), text(Sort::Newest), text("")], ["true", "%C3%A9", "Newest", ""]);
    assert_eq!([text(1.0), text(-0.0), text(1e300), text(f32::NAN)], ["1.0", "-0.0", "1e300", "NaN"]);
    assert_eq!(text("a_B.9-: {*}#%"), "a_B.9-%3A%20%7B%2A%7D%23%25");
    assert_eq!(text(Ipv4Addr::LOCALHOST), "127.0.0.1");
    assert_eq!(text(uuid::Uuid::max()), "ffffffff-ffff-ffff-ffff-ffffffffffff");
}

#[test]
fn structures_keep_their_stored_spelling() {
    assert_eq!([text(None::<u8>), text(Some(None::<u8>)), text(())], ["%None", "%Some%None", "%Unit"]);
    assert_eq!(text((1, "a", [true])), "%[1%,%'a%,%[true%]%]");
    assert_eq!(text(Page { number: 1, sort: Sort::Newest }), "Page%(number%=1%,sort%=Newest%)");
    assert_eq!(text(Sort::By("a b")), "By%(%'a%20b%)");
    assert_eq!(text(Sort::Between(-1, 1)), "Between%(-1%,1%)");
    assert_eq!(text(Sort::Near { x: 0.1 }), "Near%(x%=0.1%)");
    assert_eq!(text(HashMap::from([("b", 2), ("a", 1)])), "%<%'a%=1%,%'b%=2%>");
    assert_eq!(text(CString::new(*b"a\xff").unwrap()), "%xa%FF");
}

#[test]
fn literals_print_plainly_apart_from_reserved_characters() {
    assert_eq!(checked(&build(|_| {})), "");
    assert_eq!(pair(1, ":/ 책*", 2), "1:/ 책*2");
    assert_eq!(pair(1, "{책}#%\n", 2), "1%%7B책%%7D%%23%%25%%0A2");
}

#[test]
fn a_hashed_value_stays_out_of_the_key() {
    let hashed = |secret: &str| checked(&build(|key| key.hashed(secret)));
    assert_eq!(hashed("hunter2"), format!("%~{}", &blake3::hash(b"hunter2").to_hex()[..40]));
    let long = "x".repeat(500);
    assert_injective(["", "a", &long, &format!("{long}y")], |secret| hashed(secret));
}

#[test]
fn a_long_key_ends_in_the_hash_of_all_its_text() {
    assert_eq!(text("x".repeat(200)), "x".repeat(200));
    let long = "x".repeat(201);
    assert_eq!(text(&long), format!("{}%+{}", &long[..158], &blake3::hash(long.as_bytes()).to_hex()[..40]));

    let megabyte = "책 ".repeat(250_000);
    assert_distinct([format!("{megabyte}a"), format!("{megabyte}b"), format!("a{megabyte}")]);
    assert_distinct(["a", "b"].map(|end| HashSet::from([format!("{long}{end}")])));
}

#[test]
fn a_long_key_is_cut_between_tokens() {
    assert_injective(140..=200, |length| pair("x".repeat(*length), "책#책", [None, Some("é".repeat(40))]));
}

#[test]
fn a_short_key_is_inline() {
    assert!(!build(|key| key.value(&"x".repeat(48))).0.is_ok_and(|text| text.spilled()));
}

#[test]
fn hash_tables_render_sorted_but_sequences_do_not() {
    let set = || (0..30).collect::<HashSet<u8>>();
    let map = || set().into_iter().map(|key| (key, set())).collect::<HashMap<_, _>>();
    assert_eq!(text(set()), text(set()));
    assert_eq!(text(map()), text(map()));
    assert_distinct([vec![1, 2], vec![2, 1]]);
    assert_ne!(text(vec![set(), HashSet::new()]), text(vec![HashSet::new(), set()]));
}

#[test]
fn lookalikes_differ() {
    assert_ne!(pair("eu:x", ":", "y"), pair("eu", ":", "x:y"));
    assert_ne!(pair("a#b", "#", "c"), pair("a", "#", "b#c"));
    assert_distinct([None, Some("None"), Some("%None"), Some(""), Some("}"), Some("*"), Some("책")]);
    assert_distinct([None, Some(None), Some(Some(None)), Some(Some(Some(())))]);
    assert_distinct([vec![], vec![vec![]], vec![vec![""]], vec![vec![], vec![]], vec![vec!["", ""]]]);
    assert_distinct([0.0, -0.0, 0.1 + 0.2, 0.3, f64::INFINITY, f64::NEG_INFINITY, f64::NAN, 5e-324]);
    assert_distinct(
        [json!(1), json!("1"), json!(1.0), json!(null), json!(""), json!([]), json!({})].map(Some),
    );
}

#[test]
fn skipped_fields_and_untagged_variants_differ() {
    #[derive(Debug, Serialize)]
    struct Range {
        #[serde(skip_serializing_if = "Option::is_none")]
        from: Option<u8>,
        #[serde(skip_serializing_if = "Option::is_none")]
        to: Option<u8>,
    }
    assert_distinct([Range { from: Some(1), to: None }, Range { from: None, to: Some(1) }]);

    #[derive(Debug, Serialize)]
    #[serde(untagged)]
    enum Filter {
        All,
        Number(u8),
        Text(&'static str),
        Numbers(Vec<u8>),
    }
    assert_distinct([Filter::All, Filter::Text(""), Filter::Numbers(vec![]), Filter::Numbers(vec![1])]);
    assert_distinct([[Filter::Number(1)], [Filter::Text("1")]]);
}

#[derive(Debug, Serialize, PartialEq, Eq, PartialOrd, Ord)]
enum Tree {
    #[serde(rename = "")]
    Nameless,
    Maybe(Option<Option<Box<Tree>>>),
    Pair(String, String),
    Named {
        left: Box<Tree>,
    },
    Set(BTreeSet<Tree>),
    #[serde(untagged)]
    Number(i8),
    #[serde(untagged)]
    List(Vec<Tree>),
    #[serde(untagged)]
    Map(BTreeMap<String, Tree>),
}

/// Few pieces, all of which mean something in a key, so that any ambiguity is soon hit.
fn random_text(rng: &mut Rng) -> String {
    const PIECES: [&str; 12] = ["1", "%", ",", ":", "#", "%23", "[", "]", "'", "None", "=", "책"];
    (0..rng.usize(..3)).map(|_| PIECES[rng.usize(..PIECES.len())]).collect()
}

fn random_tree(rng: &mut Rng, depth: u8) -> Tree {
    let mut children = rng.fork();
    let mut child = || random_tree(&mut children, depth - 1);
    match rng.u8(..if depth == 0 { 4 } else { 9 }) {
        0 => Tree::Nameless,
        1 => Tree::Number(rng.i8(-1..2)),
        2 => Tree::Pair(random_text(rng), random_text(rng)),
        3 => Tree::Maybe(rng.bool().then_some(None)),
        4 => Tree::Maybe(Some(Some(child().into()))),
        5 => Tree::Named { left: child().into() },
        6 => Tree::Set((0..rng.u8(..3)).map(|_| child()).collect()),
        7 => Tree::List((0..rng.u8(..3)).map(|_| child()).collect()),
        _ => Tree::Map((0..rng.u8(..4)).map(|_| (random_text(rng), child())).collect()),
    }
}

#[test]
fn random_values_never_share_a_key() {
    let mut rng = Rng::with_seed(1);
    assert_distinct((0..5_000).map(|_| random_tree(&mut rng, 4)));
}

#[test]
fn random_values_never_share_a_key_across_any_separator() {
    let mut rng = Rng::with_seed(2);
    for separator in [":", ",", "[", "]", "(", "'", "=", "~", "+", "#", "}", "책", "1:", "%,"] {
        let mut random = || (rng.bool().then(|| random_text(&mut rng)), random_tree(&mut rng, 1));
        let values = (0..400).map(|_| (random(), random()));
        assert_injective(values.collect::<Vec<_>>(), |(first, second)| pair(first, separator, second));
        let texts = (0..1_000).map(|_| [(); 2].map(|()| random_text(&mut rng)));
        assert_injective(texts, |[first, second]| pair(first, separator, second));
    }
}

#[test]
fn a_failed_serialize_gives_a_key_that_holds_the_error() {
    struct Fails<M>(M);
    impl<M: fmt::Display + Clone> Serialize for Fails<M> {
        fn serialize<S: Serializer>(&self, _: S) -> Result<S::Ok, S::Error> {
            Err(ser::Error::custom(self.0.clone()))
        }
    }

    let key = build(|key| {
        key.value(&[Fails("not today")]);
        key.value(&1);
    });
    assert!(key.text().unwrap_err().ends_with("its `Serialize` failed: not today"));
    assert!(key.to_string().parse::<Key>().is_err());

    let key = build(|key| key.hashed(&Fails(String::from("bad token hunter2"))));
    assert!(!key.text().unwrap_err().contains("hunter2"));
}

#[test]
fn parsing_rejects_what_no_key_prints_as() {
    let tail = format!("%+{}", "0".repeat(40));
    for text in ["{a}", "a#b", "a\n", "%", "100%", "%3a", "%41", "%%41", "%Non", "%~abc", &format!("{tail}x")]
    {
        assert!(text.parse::<Key>().is_err(), "{text}");
    }
    let message = |text: &str| text.parse::<Key>().unwrap_err().to_string();
    assert!(message("ab{").contains("byte 2 is a brace"));
    assert!(message(&"x".repeat(201)).contains("201 bytes"));
}
