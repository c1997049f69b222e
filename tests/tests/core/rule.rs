//! The attribute changes no answer: generated arguments and values give the same with it and without.

use std::collections::{BTreeMap, HashMap, HashSet};

use cache_runtime::{CacheRuntime, Outcome, bypass, distributed_cacheable, with_outcome};
use cache_tests::Fleet;
use fastrand::Rng;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Value, json};
use testkit::Redis;

const CASES: usize = 600;

macro_rules! shapes {
    ($($item:item)*) => { $(#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)] $item)* };
}

shapes! {
    enum Shape {
        Unit,
        Integer(i128),
        Float(f64),
        Text(String),
        Pair(char, std::ffi::CString),
        Json(Option<Value>),
        Skipping { shown: bool, #[serde(skip)] hidden: u8 },
        Masked(#[serde(serialize_with = "mask")] String),
        WriteOnly { #[serde(skip_deserializing)] id: u8 },
        Sparse { #[serde(default, skip_serializing_if = "Option::is_none")] from: Option<u8>, to: u8 },
        Untagged(Untagged),
        Tagged(Tagged),
        Set(HashSet<u8>),
        Maybe(Option<Option<Box<Shape>>>),
        List(Vec<Shape>),
        Hashed(HashMap<String, Shape>),
        Sorted(BTreeMap<u8, Shape>),
        Ordered(IndexMap<String, u8>),
        Flattened(Flattened),
    }

    #[serde(untagged)]
    enum Untagged { Small(u8), Large(u64), Text(String) }

    #[serde(tag = "type")]
    enum Tagged { Open, Closed { reason: String } }

    struct Flattened { id: u8, #[serde(flatten)] rest: BTreeMap<String, u8> }
}

fn mask<S: Serializer>(_: &str, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str("***")
}

/// Every choice is from few, so that arguments that nearly collide are common.
fn text(rng: &mut Rng) -> String {
    rng.choice(["", "1", "a", "b", "***", "%,", "{책}"]).unwrap().into()
}

fn several<C: FromIterator<T>, T>(rng: &mut Rng, mut element: impl FnMut(&mut Rng) -> T) -> C {
    (0..rng.u8(..4)).map(|_| element(rng)).collect()
}

fn shape(rng: &mut Rng, depth: u8) -> Shape {
    let child = |rng: &mut Rng| shape(rng, depth - 1);
    let small = rng.u8(..2);
    match rng.u8(..if depth == 0 { 15 } else { 23 }) {
        0 => Shape::Unit,
        1 => Shape::Integer(rng.choice([1, -1, i128::MAX]).unwrap()),
        2 => Shape::Float(rng.choice([0.0, -0.0, 1.0, 0.1, f64::NAN, f64::INFINITY]).unwrap()),
        3 => Shape::Text(text(rng)),
        4 => Shape::Pair(rng.choice(['1', '"', '{']).unwrap(), std::ffi::CString::new(text(rng)).unwrap()),
        5 => Shape::Json(
            rng.choice([None, Some(json!(null)), Some(json!("1")), Some(json!({"a": [1]}))]).unwrap(),
        ),
        6 => Shape::Skipping { shown: rng.bool(), hidden: rng.u8(..3) },
        7 => Shape::Masked(text(rng)),
        8 => Shape::WriteOnly { id: small },
        9 => Shape::Sparse { from: rng.bool().then_some(1), to: small },
        10 => {
            let variants = [Untagged::Small(small), Untagged::Large(small.into()), Untagged::Text(text(rng))];
            Shape::Untagged(rng.choice(variants).unwrap())
        }
        11 => Shape::Tagged(if rng.bool() { Tagged::Open } else { Tagged::Closed { reason: text(rng) } }),
        12 => Shape::Set(several(rng, |rng| rng.u8(..3))),
        13 => Shape::Ordered(several(rng, |rng| (rng.char('a'..='c').into(), 0))),
        14 => Shape::Flattened(Flattened { id: small, rest: several(rng, |rng| (text(rng), 0)) }),
        15 | 16 => Shape::Maybe(rng.bool().then(|| rng.bool().then(|| child(rng).into()))),
        17 | 18 => Shape::List(several(rng, child)),
        19 | 20 => Shape::Hashed(several(rng, |rng| (text(rng), child(rng)))),
        _ => Shape::Sorted(several(rng, |rng| (rng.u8(9..12), child(rng)))),
    }
}

/// All that a body can tell of a value. Unlike `==`, it sees a NaN, the sign of zero and the order of an `IndexMap`.
fn describe(shape: &Shape) -> String {
    fn entries<'a, K: Ord + std::fmt::Debug>(map: impl IntoIterator<Item = (K, &'a Shape)>) -> String {
        format!(
            "{:?}",
            map.into_iter().map(|(key, shape)| (key, describe(shape))).collect::<BTreeMap<_, _>>()
        )
    }
    match shape {
        Shape::Set(set) => format!("Set{:?}", std::collections::BTreeSet::from_iter(set)),
        Shape::Maybe(Some(Some(inner))) => format!("Some({})", describe(inner)),
        Shape::List(list) => format!("List{}", entries(list.iter().enumerate())),
        Shape::Hashed(map) => format!("Hashed{}", entries(map)),
        Shape::Sorted(map) => format!("Sorted{}", entries(map)),
        leaf => format!("{leaf:?}"),
    }
}

/// The same without `PartialEq`.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct OnlyDebug(Shape);

/// Runs a function and its plain twin on each case by every path, and checks that each path was really taken.
async fn compare<Case>(
    cases: &[Case],
    plain: impl Fn(&Case) -> String,
    cached: impl AsyncFn(&Case) -> String,
) {
    let redis = Redis::start();
    let fleet = Fleet::on(&redis).await;
    let run = async |path: &str, runtime: &CacheRuntime, wanted: Outcome| {
        let mut count = 0;
        for (index, case) in cases.iter().enumerate() {
            let (answer, outcome) = runtime.scope(with_outcome(cached(case))).await;
            assert_eq!(answer, plain(case), "case {index}, {path}, {outcome:?}");
            count += usize::from(outcome == wanted);
        }
        assert!(count > cases.len() / 5, "only {count} cases were {wanted:?} {path}");
    };
    run("at first", &fleet.here, Outcome::Loaded).await;
    run("in another runtime", &fleet.there, Outcome::Hit).await;
    run("again", &fleet.there, Outcome::LocalHit).await;
    bypass(run("under bypass", &fleet.here, Outcome::Bypassed)).await;
    run("when disabled", &CacheRuntime::disabled(), Outcome::Bypassed).await;
    let cold = cache_tests::connect(redis.url()).await;
    redis.kill();
    run("in an outage", &cold, Outcome::Loaded).await;
}

fn cases(seed: u64) -> Vec<Shape> {
    let mut rng = Rng::with_seed(seed);
    (0..CASES).map(|_| shape(&mut rng, 2)).collect()
}

#[tokio::test]
async fn arguments_that_differ_never_share_an_entry() {
    #[distributed_cacheable(cache = "arguments", key = "{argument}", local_ttl = 1m)]
    async fn cached(argument: &Shape) -> String {
        describe(argument)
    }

    #[distributed_cacheable(cache = "arguments", key = "{argument:hash}", local_ttl = 1m)]
    async fn hashed(argument: OnlyDebug) -> String {
        describe(&argument.0)
    }

    compare(&cases(1), describe, cached).await;
    compare(&cases(2), describe, async |case| hashed(OnlyDebug(case.clone())).await).await;
}

#[tokio::test]
async fn every_path_gives_the_value_that_the_body_made() {
    #[distributed_cacheable(cache = "values", key = "{id}", skip(value), local_ttl = 1m)]
    async fn cached(id: usize, value: &Shape) -> Shape {
        value.clone()
    }

    #[distributed_cacheable(cache = "values", key = "{id}", skip(value), local_ttl = 1m)]
    async fn only_debug(id: usize, value: &Shape) -> Option<OnlyDebug> {
        Some(OnlyDebug(value.clone()))
    }

    let numbered = |seed| cases(seed).into_iter().enumerate().collect::<Vec<_>>();
    let plain = |(_, value): &(usize, Shape)| describe(value);
    compare(&numbered(3), plain, async |(id, value)| describe(&cached(*id, value).await)).await;
    compare(&numbered(4), plain, async |(id, value)| describe(&only_debug(*id, value).await.unwrap().0))
        .await;
}
