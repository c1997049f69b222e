//! Arguments whose `Serialize` hides a difference.

use std::collections::{BTreeMap, HashMap};
use std::marker::PhantomData;

use cache_runtime::{
    CacheRuntime, Outcome, cache_evict, cache_key, cache_put, distributed_cacheable,
    distributed_cacheable_batch, distributed_lock, with_outcome,
};
use cache_tests::{Error, Fleet};
use indexmap::IndexMap;
use serde::ser::SerializeMap;
use serde::{Deserialize, Serialize, Serializer};

/// Calls a function of `$type` twice with each argument. Each must get its own answer, with this second outcome.
macro_rules! assert_second_calls {
    ($type:ty, $key:literal, $argument:ident: $($value:expr => $outcome:ident),+) => {{
        #[distributed_cacheable(cache = "keys", key = $key, skip(answer))]
        async fn echo($argument: $type, answer: usize) -> usize {
            answer
        }

        let runtime = CacheRuntime::in_memory();
        for is_second in [false, true] {
            for (answer, (value, second)) in [$(($value, Outcome::$outcome)),+].into_iter().enumerate() {
                let first = if second == Outcome::Hit { Outcome::Loaded } else { second };
                let expected = (answer, if is_second { second } else { first });
                assert_eq!(runtime.scope(with_outcome(echo(value, answer))).await, expected);
            }
        }
        let stats = runtime.cache("keys").stats();
        assert_eq!(stats.key_failures, stats.bypassed);
    }};
}

struct Token(&'static str);

impl Serialize for Token {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        "***".serialize(serializer)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Query {
    page: u32,
    #[serde(skip)]
    tenant: u32,
}

fn query(tenant: u32) -> Query {
    Query { page: 1, tenant }
}

#[tokio::test]
async fn the_order_of_an_ordered_map_is_part_of_the_key() {
    let sort = |fields: [&'static str; 2]| IndexMap::from(fields.map(|field| (field, true)));
    assert_second_calls!(IndexMap<&str, bool>, "{by}", by: sort(["price", "rating"]) => Hit, sort(["rating", "price"]) => Hit);

    struct Pairs([&'static str; 2]);
    impl Serialize for Pairs {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            let mut map = serializer.serialize_map(Some(2))?;
            self.0.iter().try_for_each(|field| map.serialize_entry(*field, &true))?;
            map.end()
        }
    }
    assert_second_calls!(Pairs, "{by}", by: Pairs(["a", "b"]) => Hit, Pairs(["b", "a"]) => Hit);
}

#[test]
fn maps_with_no_order_of_their_own_keep_their_spelling() {
    #[derive(Serialize)]
    struct Flattened {
        #[serde(flatten)]
        rest: HashMap<u8, u8>,
    }
    #[derive(Serialize)]
    #[serde(tag = "0")]
    enum Tagged {
        A(HashMap<u8, u8>),
    }

    let entries = [(2, 0), (10, 0), (3, 0)];
    let (hashed, tree) = (HashMap::from(entries), BTreeMap::from(entries));
    let (flattened, tagged) = (Flattened { rest: hashed.clone() }, Tagged::A(hashed.clone()));
    for key in [cache_key!("{hashed}"), cache_key!("{tree}"), cache_key!("{flattened}")] {
        assert_eq!(key.to_string(), "%<10%=0%,2%=0%,3%=0%>");
    }
    assert_eq!(cache_key!("{tagged}").to_string(), "%<%'0%=%'A%,10%=0%,2%=0%,3%=0%>");
    let json = serde_json::json!({ "a": 1, "a b": 2, "~": 3 });
    assert_eq!(cache_key!("{json}").to_string(), "%<%'%7E%=3%,%'a%20b%=2%,%'a%=1%>");

    let ordered = IndexMap::from(entries);
    let key = cache_key!("{ordered}");
    assert_eq!(key.to_string(), "%<%[2%=0%,10%=0%,3%=0%]%>");
    assert_eq!(key.to_string().parse(), Ok(key));
}

#[tokio::test]
async fn a_masked_argument_is_never_cached_and_a_string_of_stars_is() {
    assert_second_calls!(Token, "{token:hash}", token: Token("a") => Bypassed, Token("b") => Bypassed);
    assert_second_calls!(Option<(u8, Token)>, "{token}", token: Some((1, Token("a"))) => Bypassed, None => Hit);
    assert_second_calls!(&Token, "{token.0:hash}", token: &Token("a") => Hit, &Token("b") => Hit);
    assert_second_calls!(&str, "{text}", text: "***" => Hit, "[REDACTED]" => Hit);
    assert_second_calls!(Vec<Option<String>>, "{text:hash}", text: vec![Some("***".into())] => Hit);
    assert_second_calls!(std::borrow::Cow<'_, str>, "{text}", text: "***".into() => Hit);
}

#[tokio::test]
async fn a_skipped_field_is_never_shared() {
    assert_second_calls!(Query, "{q}", q: query(0) => Hit, query(1) => Bypassed, query(2) => Bypassed);
    let (first, second) = ([query(0)], [query(1)]);
    assert_second_calls!(Option<&[Query]>, "{q:hash}", q: Some(&first[..]) => Hit, Some(&second[..]) => Bypassed);

    #[derive(Debug, Serialize, Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Borrowed<'a> {
        full_text: &'a str,
        #[serde(skip)]
        #[expect(dead_code, reason = "`Debug` reads it")]
        tenant: u32,
    }
    let borrowed = |tenant| Borrowed { full_text: "a", tenant };
    assert_second_calls!(Borrowed<'_>, "{q}", q: borrowed(1) => Bypassed, borrowed(2) => Bypassed);
}

#[tokio::test]
async fn variants_of_an_untagged_enum_are_never_shared() {
    #[derive(PartialEq, Serialize, Deserialize)]
    #[serde(untagged)]
    enum Id {
        User(u64),
        Team(u64),
        Slug(String),
    }
    let slug = |text: &str| Id::Slug(text.into());
    assert_second_calls!(Id, "{id}", id: Id::User(1) => Hit, Id::Team(1) => Bypassed, slug("1") => Bypassed, slug("a") => Hit);
}

#[tokio::test]
async fn a_sound_key_is_cached_however_its_type_reads_back() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Odd {
        #[serde(rename(serialize = "from"))]
        start: u8,
        nested: Option<Option<f64>>,
        #[serde(skip)]
        marker: PhantomData<u8>,
    }
    let odd = |nested| Odd { start: 1, nested, marker: PhantomData };
    assert_second_calls!(Odd, "{q}", q: odd(None) => Hit, odd(Some(None)) => Hit, odd(Some(Some(f64::NAN))) => Hit);
    assert_second_calls!(serde_json::Value, "{q}", q: 1.into() => Hit, "1".into() => Hit, "***".into() => Hit);
    assert_second_calls!(uuid::Uuid, "{id}", id: uuid::Uuid::max() => Hit);
}

#[tokio::test]
async fn a_batch_does_not_share_a_key() {
    #[distributed_cacheable_batch(cache = "tenants", key = "{query}", each(query in queries))]
    async fn tenants(queries: &[Query]) -> HashMap<Query, u32> {
        queries.iter().map(|query| (query.clone(), query.tenant)).collect()
    }

    let _fleet = Fleet::in_memory();
    for asked in [&[0][..], &[0, 1, 2], &[2]] {
        let queries: Vec<_> = asked.iter().copied().map(query).collect();
        assert_eq!(tenants(&queries).await, asked.iter().map(|&tenant| (query(tenant), tenant)).collect());
    }
}

/// The last release stores under such a key, so an eviction or a put has to reach that entry.
#[tokio::test]
async fn a_shared_key_still_evicts_tags_and_locks() {
    #[cache_evict(cache = "masked-sessions", key = "{token}")]
    async fn log_out(token: Token) {}

    #[cache_put(cache = "masked-sessions", key = "{token}")]
    async fn log_in(token: Token) -> u8 {
        2
    }

    #[distributed_cacheable(cache = "profiles", key = "{token.0}", tags = ["{token}"])]
    async fn profile(token: Token) -> u8 {
        3
    }

    #[distributed_lock(key = "{token}")]
    async fn locked(token: Token) -> Result<u8, Error> {
        Ok(4)
    }

    let fleet = Fleet::in_memory();
    let (sessions, stars, token) = (fleet.here.cache("masked-sessions"), "***", Token("a"));
    sessions.put(cache_key!("{stars}"), &1_u8).await.unwrap();
    log_out(Token("a")).await;
    assert_eq!(sessions.get::<u8>(cache_key!("{stars}")).await.unwrap(), None);
    sessions.put(cache_key!("{stars}"), &1_u8).await.unwrap();
    log_in(Token("a")).await;
    assert_eq!(sessions.get::<u8>(cache_key!("{stars}")).await.unwrap(), None);

    for _ in 0..2 {
        for outcome in [Outcome::Loaded, Outcome::Hit] {
            assert_eq!(with_outcome(profile(Token("a"))).await, (3, outcome));
        }
        fleet.here.evict_tag(cache_key!("{token}")).await.unwrap();
    }
    assert_eq!(locked(token).await.unwrap(), 4);
}
