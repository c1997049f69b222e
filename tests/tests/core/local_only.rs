//! Values that stay in their process.

use std::collections::HashMap;
use std::sync::Arc;

use cache_runtime::{CacheRuntime, cache_key};
use cache_runtime::{Outcome, Settings, distributed_cacheable, distributed_cacheable_batch, with_outcome};
use cache_tests::{Db, Fleet, on_both_stores};
use futures_util::FutureExt;
use testkit::{Redis, eventually};
use tokio::time::sleep;

use crate::fixtures::*;
use crate::writers::Writer;

on_both_stores!(
    every_change_elsewhere_evicts_the_value,
    an_eviction_beats_a_running_load,
    it_answers_a_call_inside_a_load,
    a_batch_an_option_and_a_plain_value_share_entries,
    each_instantiation_has_its_own_value_and_the_key_evicts_all,
);

/// It has no serde.
#[derive(Clone, Debug, PartialEq)]
struct Parsed(Arc<u64>);

fn version(version: u64) -> Parsed {
    Parsed(Arc::new(version))
}

#[distributed_cacheable(cache = "books", key = "{id}", skip(db), tags = ["book:{id}"], local_only, wait = 50s)]
async fn parsed(db: Db, id: u64) -> Parsed {
    version(db.read().await)
}

#[tokio::test]
async fn each_process_loads_once_and_asks_nothing_of_redis() {
    let (redis, db) = (Redis::start(), Db::default());
    let fleet = Fleet::on(&redis).await;
    let loader = db.pause(parsed(db, 1)).await;
    let waiters = fleet.start(50, |_| parsed(db, 1)).await;
    let loaded = loader.finish().await;
    assert_eq!((waiters.await, db.loads()), (vec![version(1); 50], 2));
    assert!(Arc::ptr_eq(&loaded.0, &parsed(db, 1).await.0));
    assert_eq!(redis.query::<Vec<String>>(("KEYS", "*book*")), [""; 0]);
}

async fn every_change_elsewhere_evicts_the_value(fleet: Fleet) {
    for (writer, id) in Writer::every() {
        let db = Db::default();
        assert_eq!((parsed(db, id).await, parsed(db, id).await, db.loads()), (version(1), version(1), 1));
        with_notices(&fleet, fleet.there.scope(writer.change(db, id))).await.unwrap();
        assert_eq!(parsed(db, id).await, version(2), "{writer:?}");
    }
}

#[tokio::test]
async fn the_writing_process_does_not_wait_for_a_notice() {
    let redis = Redis::start();
    let (_fleet, proxy) = Fleet::with_proxy(&redis).await;
    proxy.drop_messages(true);
    for (writer, id) in Writer::every() {
        let db = Db::default();
        parsed(db, id).await;
        writer.change(db, id).await.unwrap();
        assert_eq!(parsed(db, id).await, version(2), "{writer:?}");
    }
}

async fn an_eviction_beats_a_running_load(fleet: Fleet) {
    for (writer, id) in Writer::every() {
        let db = Db::default();
        let loader = db.pause(parsed(db, id)).await;
        with_notices(&fleet, fleet.there.scope(writer.change(db, id))).await.unwrap();
        let later = tokio::spawn(parsed(db, id));
        assert_eq!(loader.finish().await, version(1));
        assert_eq!((later.await.unwrap(), parsed(db, id).await), (version(2), version(2)), "{writer:?}");
    }
}

async fn it_answers_a_call_inside_a_load(_fleet: Fleet) {
    let db = Db::default();
    for id in 0..3 {
        cached(id, PATIENT, parsed(db, 1).map(|parsed| Ok(*parsed.0)).boxed()).await.unwrap();
    }
    assert_eq!(db.loads(), 1);
}

#[tokio::test]
async fn it_lasts_through_an_outage_but_not_past_an_eviction_that_it_missed() {
    let (redis, db) = (Redis::start(), Db::default());
    let (fleet, proxy) = Fleet::with_proxy(&redis).await;
    parsed(db, 1).await;
    begin_outage(&fleet.here, &proxy).await;
    for id in [1, 2, 1, 2] {
        parsed(db, id).await;
    }
    assert_eq!(db.loads(), 2);
    Writer::Key.change(db, 2).await.unwrap();
    assert_eq!(parsed(db, 2).await, version(2), "its own eviction counts while it is queued");

    fleet.there.scope(Writer::Key.change(db, 1)).await.unwrap();
    eventually("the subscription to end", async || !fleet.here.health().subscribed).await;
    proxy.refuse_connections(false);
    eventually("a new subscription", async || fleet.here.health().subscribed).await;
    assert_eq!(parsed(db, 1).await, version(3));
}

#[tokio::test]
async fn values_are_bounded_by_count() {
    for bound in [0, 1, 10, 200] {
        let (db, mut settings) = (Db::default(), Settings::default());
        settings.max_local_only_values = bound;
        let _guard = CacheRuntime::builder().settings(settings).in_memory().unwrap().install_for_thread();
        let mut values = Vec::new();
        for id in 0..500 {
            values.push(Arc::downgrade(&parsed(db, id).await.0));
            let is_hit = with_outcome(parsed(db, id)).await.1 == Outcome::Hit;
            assert_eq!(is_hit, bound > 0, "value {id}, with room for {bound}");
        }
        let kept = values.iter().filter(|value| value.strong_count() > 0).count();
        assert!((bound / 2..=bound).contains(&kept), "{kept} are kept, with room for {bound}");
    }
}

async fn a_batch_an_option_and_a_plain_value_share_entries(_fleet: Fleet) {
    #[distributed_cacheable_batch(
        cache = "books", key = "{id}", each(id in ids), skip(db), tags = ["book:{id}"], local_only, negative_ttl = 1m,
    )]
    async fn many(db: Db, ids: Vec<u64>) -> HashMap<u64, Parsed> {
        db.read_many(ids).await.into_iter().map(|(id, row)| (id, version(row))).collect()
    }

    #[distributed_cacheable(cache = "books", key = "{id}", skip(db), tags = ["book:{id}"], local_only)]
    async fn optional(db: Db, id: u64) -> Option<Parsed> {
        db.read_many(vec![id]).await.remove(&id).map(version)
    }

    let db = Db::default();
    assert_eq!((optional(db, Db::ABSENT).await, optional(db, 1).await), (None, Some(version(1))));
    for _ in 0..2 {
        assert_eq!(many(db, vec![1, 2, Db::ABSENT]).await, [(1, version(1)), (2, version(1))].into());
    }
    assert_eq!((optional(db, Db::ABSENT).await, parsed(db, 2).await), (None, version(1)));
    assert_eq!(db.queries(), [vec![Db::ABSENT], vec![1], vec![2, Db::ABSENT]]);
}

async fn each_instantiation_has_its_own_value_and_the_key_evicts_all(fleet: Fleet) {
    #[distributed_cacheable(cache = "generic", key = "one", skip(db), local_only)]
    async fn generic<T: From<u64> + Clone + Send + Sync + 'static>(db: Db) -> T {
        db.read().await.into()
    }

    let db = Db::default();
    let both = async || (generic::<u64>(db).await, generic::<i128>(db).await, db.loads());
    assert_eq!([both().await, both().await], [(1, 1, 2); 2]);
    db.write().await;
    with_notices(&fleet, fleet.there.cache("generic").evict(cache_key!("one"))).await.unwrap();
    assert_eq!(both().await, (2, 2, 4));
}

#[tokio::test(start_paused = true)]
async fn it_expires_and_refreshes_as_any_entry_does() {
    #[distributed_cacheable(
        cache = "fresh", key = "one", skip(db), local_only, ttl = 10s, jitter = 0s, stale_while_revalidate = 10s,
    )]
    async fn refreshed(db: Db) -> Parsed {
        version(db.read().await)
    }

    use Outcome::{Hit, Loaded, Stale};
    let (_fleet, db) = (Fleet::in_memory(), Db::default());
    for (seconds, row, outcome) in [(0, 1, Loaded), (9, 1, Hit), (2, 1, Stale), (1, 3, Hit), (20, 5, Loaded)]
    {
        sleep(ms(1000 * seconds)).await;
        assert_eq!(with_outcome(refreshed(db)).await, (version(row), outcome));
        sleep(ms(1)).await;
        db.write().await;
    }
}
