//! Copies in the process, and the notices that keep them true.

use std::sync::Arc;

use cache_runtime::{Outcome, distributed_cacheable, with_outcome};
use cache_tests::{Db, Fleet, builder, connect, on_both_stores};
use futures_util::FutureExt;
use testkit::{Links, Proxy, Redis, eventually};

use crate::fixtures::*;
use crate::writers::Writer;

on_both_stores!(a_change_elsewhere_drops_the_copy, a_call_inside_a_load_skips_the_tier);

async fn a_change_elsewhere_drops_the_copy(fleet: Fleet) {
    for (writer, id) in Writer::every() {
        let db = Db::default();
        keep_locally(db, id).await;
        with_notices(&fleet, fleet.there.scope(writer.change(db, id))).await.unwrap();
        assert_eq!(hot_book(db, id).await, 2, "{writer:?}");
    }
}

async fn a_call_inside_a_load_skips_the_tier(fleet: Fleet) {
    let db = Db::default();
    keep_locally(db, 1).await;
    cached(1, PATIENT, hot_book(db, 1).map(Ok).boxed()).await.unwrap();
    let stats = fleet.here.cache("books").stats();
    assert_eq!((stats.loaded, stats.local_hits, stats.hits), (1, 1, 1));
}

#[distributed_cacheable(cache = "pages", key = "{id}", ttl = 100s, jitter = 0s, local_ttl = 60s)]
async fn page(id: u64) -> Arc<String> {
    Arc::new("x".repeat(10_000))
}

#[tokio::test(start_paused = true)]
async fn a_copy_lasts_for_local_ttl_and_never_outlasts_its_entry() {
    use Outcome::{Hit, Loaded, LocalHit};
    let _fleet = Fleet::in_memory();
    for (seconds, outcome) in [(0, Loaded), (59, LocalHit), (2, Hit), (38, LocalHit), (2, Loaded)] {
        tokio::time::advance(ms(1000 * seconds)).await;
        assert_eq!(with_outcome(page(1)).await.1, outcome);
    }
}

#[tokio::test]
async fn a_local_hit_asks_nothing_of_redis_and_copies_nothing() {
    let redis = Redis::start();
    let _fleet = Fleet::on(&redis).await;
    let loaded = page(1).await;
    redis.reset_command_counts();
    assert!(Arc::ptr_eq(&loaded, &page(1).await));
    assert_eq!(redis.command_count("get") + redis.command_count("mget"), 0);
}

#[tokio::test]
async fn the_tier_stays_within_its_bytes() {
    const BOUND: u64 = 200_000;
    let redis = Redis::start();
    let bounded = builder(redis.url()).max_local_bytes(BOUND as usize);
    for runtime in [bounded.clone().connect().await.unwrap(), bounded.in_memory().unwrap()] {
        let mut pages = Vec::new();
        for id in 0..100 {
            pages.push(Arc::downgrade(&runtime.scope(page(id)).await));
            assert!(runtime.health().local_bytes <= BOUND);
        }
        let kept = 10_000 * pages.iter().filter(|page| page.strong_count() > 0).count() as u64;
        assert!((BOUND / 2..=runtime.health().local_bytes).contains(&kept), "{kept} bytes are kept");
    }
}

#[tokio::test]
async fn a_reply_that_a_notice_overtook_is_not_kept() {
    let redis = Redis::start();
    let (fleet, proxy) = Fleet::with_proxy(&redis).await;
    for (writer, id) in Writer::every() {
        let db = Db::default();
        fleet.there.scope(book(db, id)).await;
        let (hold, reader) = with_notices(&fleet, async {
            let hold = proxy.hold_reply_to(format!("cache:books:{id}\r"));
            let reader = tokio::spawn(hot_book(db, id));
            hold.caught().await;
            fleet.there.scope(writer.change(db, id)).await.unwrap();
            (hold, reader)
        })
        .await;
        hold.release();
        assert_eq!((reader.await.unwrap(), hot_book(db, id).await), (1, 2), "{writer:?}");
    }
}

#[tokio::test]
async fn a_silent_subscription_is_noticed_and_the_tier_is_bypassed_then_emptied() {
    let (redis, db) = (Redis::start(), Db::default());
    let proxy = Proxy::start(redis.port());
    let here = builder(proxy.url()).timeout(ms(2000)).connect().await.unwrap();
    let fleet = Fleet::new(here, connect(redis.url()).await);
    for id in [1, 2] {
        keep_locally(db, id).await;
    }

    proxy.refuse_connections(true);
    proxy.black_hole(Links::Subscribers);
    fleet.there.scope(Writer::All.change(db, 0)).await.unwrap();
    eventually("the heartbeat to fail", async || !fleet.here.health().subscribed).await;
    assert_eq!(hot_book(db, 1).await, 2);
    assert!(!is_local(1));

    proxy.refuse_connections(false);
    eventually("a new subscription", async || fleet.here.health().subscribed).await;
    assert_eq!(hot_book(db, 2).await, 2);
    keep_locally(db, 2).await;
}

#[tokio::test]
async fn apps_with_other_databases_or_namespaces_do_not_interfere() {
    let (redis, db) = (Redis::start(), Db::default());
    let fleet = Fleet::on(&redis).await;
    keep_locally(db, 1).await;
    for other in [builder(redis.url() + "1"), builder(redis.url()).namespace("cache.other")] {
        let (other, other_db) = (other.connect().await.unwrap(), Db::default());
        assert_eq!(other.scope(with_outcome(book(other_db, 1))).await.1, Outcome::Loaded);
        for (writer, _) in Writer::every() {
            with_notices(&fleet, other.scope(writer.change(other_db, 1))).await.unwrap();
            assert!(is_local(1), "{writer:?}");
        }
    }
    assert_eq!(with_outcome(book(db, 1)).await, (1, Outcome::Hit));
}

#[tokio::test]
async fn the_subscriber_survives_malformed_notices() {
    let (redis, db) = (Redis::start(), Db::default());
    let fleet = Fleet::on(&redis).await;
    keep_locally(db, 1).await;
    let [channel]: [String; 1] = redis.query(("PUBSUB", "CHANNELS"));
    let notices: [&[u8]; 7] = [b"", b"c", b"w", b"c:::", b"c\xff\xfe", b"?cache:books:1", &[b'c'; 100_000]];
    with_notices(&fleet, async { notices.map(|notice| redis.run(("PUBLISH", &channel, notice))) }).await;
    assert!(is_local(1), "a new subscription would have emptied the tier");
}
