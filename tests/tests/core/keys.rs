//! Different arguments never share an entry.

use cache_runtime::{Outcome, distributed_cacheable, with_outcome};
use cache_tests::{Db, Fleet, on_both_stores};
use testkit::{Redis, eventually};

use crate::fixtures::{begin_outage, row};

on_both_stores!(each_instantiation_has_its_own_entry_and_one_eviction_reaches_all);

#[tokio::test]
async fn awkward_arguments_give_distinct_bounded_keys() {
    #[distributed_cacheable(cache = "members", key = "{org}:{name}", skip(position))]
    async fn member(org: &str, name: Option<&str>, position: usize) -> usize {
        position
    }

    let redis = Redis::start();
    let fleet = Fleet::on(&redis).await;
    let (long, longer) = ("x".repeat(1 << 20), "x".repeat((1 << 20) + 1));
    let names = ["x:y", "x%3Ay", "None", "", " ", "}", "{a}", "*", "\r\n", "안녕하세요", &long, &longer];
    let members: Vec<_> =
        names.map(|name| ("eu", Some(name))).into_iter().chain([("eu:x", Some("y")), ("eu", None)]).collect();
    for (runtime, outcome) in fleet.both().into_iter().zip([Outcome::Loaded, Outcome::Hit]) {
        for (position, &(org, name)) in members.iter().enumerate() {
            assert_eq!(runtime.scope(with_outcome(member(org, name, position))).await, (position, outcome));
        }
    }
    let keys: Vec<String> = redis.query(("KEYS", "*"));
    assert_eq!(keys.len(), members.len());
    assert!(keys.iter().all(|key| key.len() <= "cache:members:".len() + 200));
    assert!(keys.iter().all(|key| redis.query::<i64>(("PTTL", key)) > 0));
}

#[tokio::test]
async fn a_hashed_placeholder_keeps_its_secret_out_of_redis() {
    #[distributed_cacheable(cache = "sessions", key = "{token:hash}")]
    async fn session(token: &str) -> usize {
        token.len()
    }

    let redis = Redis::start();
    let _fleet = Fleet::on(&redis).await;
    assert_eq!([session("secret").await, session("secrets").await], [6, 7]);
    let keys: Vec<String> = redis.query(("KEYS", "*"));
    assert!(keys.len() == 2 && !keys.concat().contains("secret"), "{keys:?}");
}

async fn each_instantiation_has_its_own_entry_and_one_eviction_reaches_all(fleet: Fleet) {
    #[distributed_cacheable(cache = "sizes", key = "all")]
    async fn size<T>() -> usize {
        size_of::<T>()
    }

    let sizes = async || [with_outcome(size::<u8>()).await, with_outcome(size::<u32>()).await];
    assert_eq!(sizes().await, [(1, Outcome::Loaded), (4, Outcome::Loaded)]);
    assert_eq!(fleet.there.scope(sizes()).await, [(1, Outcome::Hit), (4, Outcome::Hit)]);
    fleet.there.cache("sizes").evict(cache_runtime::cache_key!("all")).await.unwrap();
    assert_eq!(sizes().await, [(1, Outcome::Loaded), (4, Outcome::Loaded)]);
}

#[tokio::test]
async fn the_empty_key_of_a_function_with_no_arguments_is_not_its_whole_cache() {
    #[distributed_cacheable(cache = "rows", skip(db), local_ttl = 5m)]
    async fn count(db: Db) -> u64 {
        db.read().await
    }

    let (redis, db) = (Redis::start(), Db::default());
    let (fleet, proxy) = Fleet::with_proxy(&redis).await;
    assert_eq!((count(db).await, count(db).await, row(db, 1).await, db.loads()), (1, 1, 1, 2));
    db.write().await;

    begin_outage(&fleet.here, &proxy).await;
    fleet.here.cache("rows").evict("".parse().unwrap()).await.unwrap_err();
    proxy.refuse_connections(false);
    eventually("good health", async || fleet.here.health().is_healthy()).await;
    assert_eq!((count(db).await, row(db, 1).await), (2, 1));
}
