//! A value that does not survive the round trip is returned as it was made, unless it is `lossy`.

use std::collections::HashMap;

use cache_runtime::{
    CacheRuntime, Outcome, bypass, cache_put, distributed_cacheable, distributed_cacheable_batch,
    with_outcome,
};
use cache_tests::Fleet;
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;
use serde_json::value::RawValue;
use testkit::Redis;

/// Calls a cached function that returns `$value` twice, and checks both answers and the second outcome.
macro_rules! assert_second_call {
    ($outcome:ident, $type:ty, $value:expr) => {{
        #[distributed_cacheable(cache = "values", key = "one")]
        async fn load() -> $type {
            $value
        }

        let runtime = CacheRuntime::in_memory();
        let expected: $type = $value;
        for outcome in [Outcome::Loaded, Outcome::$outcome] {
            let (value, actual) = runtime.scope(with_outcome(load())).await;
            assert_eq!((format!("{value:?}"), actual), (format!("{expected:?}"), outcome));
        }
        let failures = runtime.cache("values").stats().encode_failures;
        assert_eq!(failures, if Outcome::$outcome == Outcome::Hit { 0 } else { 2 });
    }};
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Actor {
    id: u64,
    #[serde(skip)]
    private_key: Option<String>,
}

fn actor(id: u64) -> Actor {
    Actor { id, private_key: Some("key".into()) }
}

fn public(id: u64) -> Actor {
    Actor { id, private_key: None }
}

#[tokio::test]
async fn a_skipped_field_is_not_lost() {
    assert_second_call!(Loaded, Actor, actor(1));
    assert_second_call!(Loaded, Option<Vec<Actor>>, Some(vec![public(1), actor(2)]));
    assert_second_call!(Hit, Actor, public(1));

    #[distributed_cacheable(cache = "values", key = "one")]
    async fn opaque() -> impl std::fmt::Debug {
        actor(1)
    }
    let _fleet = Fleet::in_memory();
    for _ in 0..2 {
        assert_eq!(format!("{:?}", opaque().await), format!("{:?}", actor(1)));
    }
}

#[tokio::test]
async fn a_masked_secret_is_not_lost() {
    #[derive(Debug, Deserialize)]
    struct Secret(#[expect(dead_code, reason = "`Debug` reads it")] String);
    impl Serialize for Secret {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            serializer.serialize_str("***")
        }
    }
    assert_second_call!(Loaded, Secret, Secret("hunter2".into()));
    assert_second_call!(Hit, String, "***".into());
}

#[tokio::test]
async fn a_decimal_that_is_written_as_a_float_keeps_its_digits() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Price(#[serde(with = "rust_decimal::serde::float")] Decimal);

    assert_second_call!(Loaded, Price, Price("0.1234567890123456789012".parse().unwrap()));
    assert_second_call!(Loaded, Price, Price("1.50".parse().unwrap()));
    assert_second_call!(Hit, Price, Price("1.5".parse().unwrap()));
    assert_second_call!(Hit, Decimal, "0.1234567890123456789010".parse().unwrap());
}

#[tokio::test]
async fn a_value_that_only_json_carries_is_cached() {
    assert_second_call!(Hit, Box<RawValue>, RawValue::from_string(r#"{"a": [1.0,  2]}"#.into()).unwrap());
    assert_second_call!(Hit, Option<Vec<Box<RawValue>>>, Some(vec![RawValue::NULL.to_owned()]));
}

#[tokio::test]
async fn an_id_that_is_not_deserialized_and_a_null_column_are_not_lost() {
    #[derive(Debug, Serialize, Deserialize)]
    struct Row {
        #[serde(skip_deserializing)]
        id: u64,
        column: Option<Value>,
    }
    assert_second_call!(Loaded, Row, Row { id: 7, column: None });
    assert_second_call!(Loaded, Row, Row { id: 0, column: Some(Value::Null) });
}

#[tokio::test]
async fn a_deep_tree_is_cached() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Comment {
        replies: Option<Vec<Comment>>,
    }
    assert_second_call!(
        Hit,
        Comment,
        (0..70).fold(Comment { replies: None }, |inner, _| Comment { replies: Some(vec![inner]) })
    );
    assert_second_call!(
        Hit,
        Value,
        (0..70).fold(Value::Null, |inner, _| serde_json::json!({ "a": [inner] }))
    );
}

#[tokio::test]
async fn a_batch_a_put_and_a_generic_function_check_their_values_too() {
    #[distributed_cacheable_batch(cache = "actors", key = "{id}", each(id in ids))]
    async fn actors(ids: &[u64]) -> HashMap<u64, Actor> {
        ids.iter().map(|&id| (id, if id == 1 { public(id) } else { actor(id) })).collect()
    }

    #[cache_put(cache = "actors", key = "{id}")]
    async fn add_key(id: u64) -> Actor {
        actor(id)
    }

    #[distributed_cacheable(cache = "generic", key = "one", skip(value))]
    async fn generic<T: Serialize + serde::de::DeserializeOwned + PartialEq>(value: T) -> T {
        value
    }

    let fleet = Fleet::in_memory();
    for _ in 0..2 {
        assert_eq!(actors(&[1, 2]).await, HashMap::from([(1, public(1)), (2, actor(2))]));
        assert_eq!(with_outcome(generic(actor(1))).await, (actor(1), Outcome::Loaded));
    }
    assert_eq!(fleet.here.cache("actors").stats().hits, 1);
    assert_eq!(add_key(1).await, actor(1));
    assert_eq!(with_outcome(actors(&[1])).await.1, Outcome::Loaded, "the put evicts");
}

#[tokio::test]
async fn a_lossy_function_returns_the_decoded_copy_on_every_path() {
    #[distributed_cacheable(cache = "actors", key = "{id}", lossy, when = id > 0, local_ttl = 1m)]
    async fn find(id: u64) -> Actor {
        actor(id)
    }

    #[distributed_cacheable(cache = "actors", key = "{id}", lossy, stale_while_revalidate = 1m)]
    async fn find_with_refresh(id: u64) -> Result<Actor, cache_tests::Error> {
        Ok(actor(id))
    }

    #[cache_put(cache = "actors", key = "{id}", lossy)]
    async fn save(id: u64) -> Actor {
        actor(id)
    }

    let redis = Redis::start();
    let fleet = Fleet::on(&redis).await;
    assert_eq!(with_outcome(find(1)).await, (public(1), Outcome::Loaded));
    assert_eq!(fleet.there.scope(with_outcome(find(1))).await, (public(1), Outcome::Hit));
    assert_eq!([find(1).await, find(0).await, bypass(find(1)).await], [public(1), public(0), public(1)]);
    assert_eq!(CacheRuntime::disabled().scope(find(1)).await, public(1));
    assert_eq!(find_with_refresh(2).await.unwrap(), public(2));
    assert_eq!(save(3).await, public(3));
    assert_eq!(fleet.there.scope(with_outcome(find(3))).await, (public(3), Outcome::Hit));
    assert_eq!(fleet.here.cache("actors").stats().encode_failures, 0);
    redis.kill();
    assert_eq!(find(4).await, public(4));
}

#[tokio::test]
async fn a_lossy_batch_returns_the_decoded_copies_on_every_path() {
    #[derive(Clone, Debug, Serialize, Deserialize)]
    struct Row {
        id: u64,
        #[serde(skip)]
        has_secret: bool,
    }

    /// Asked for 0, it returns a row that matches no id.
    #[distributed_cacheable_batch(
        cache = "rows", key = "{id}", each(id in ids), key_of = |row| row.id, lossy, local_ttl = 1m, when = ids.len() < 3,
    )]
    async fn rows(ids: &[u64]) -> Vec<Row> {
        ids.iter().map(|&id| Row { id: id.max(1), has_secret: true }).collect()
    }

    let redis = Redis::start();
    let fleet = Fleet::on(&redis).await;
    let mut answers = Vec::new();
    for ids in [&[2][..], &[2], &[2, 3], &[0], &[4, 5, 6]] {
        answers.extend(rows(ids).await);
    }
    answers.extend(fleet.there.scope(rows(&[2])).await);
    answers.extend(bypass(rows(&[2])).await);
    answers.extend(CacheRuntime::disabled().scope(rows(&[2])).await);
    redis.kill();
    answers.extend(rows(&[7]).await);
    assert_eq!(answers.iter().map(|row| row.has_secret).collect::<Vec<_>>(), [false; 12]);
}
