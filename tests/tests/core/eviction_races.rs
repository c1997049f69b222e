//! Eviction wins, for every way to change the cache.

use cache_tests::{Db, Fleet, catch_up, on_both_stores};
use testkit::{Redis, eventually};

use crate::fixtures::*;
use crate::writers::{Writer, put_book};

on_both_stores!(
    a_change_shows_at_once_and_spares_other_caches,
    a_load_that_began_before_a_change_is_stored_in_neither_tier,
    a_call_that_starts_after_a_change_does_not_share_an_older_load,
    a_writer_dropped_after_its_commit_still_evicts,
    overlapping_puts_leave_the_newest_value_or_none,
);

async fn a_change_shows_at_once_and_spares_other_caches(fleet: Fleet) {
    let db = Db::default();
    row(db, 1).await;
    for (writer, id) in Writer::every() {
        keep_locally(db, id).await;
        writer.change(db, id).await.unwrap();
        assert_eq!(hot_book(db, id).await, db.version(), "{writer:?}");
        assert_eq!(fleet.there.scope(book(db, id)).await, db.version(), "{writer:?}");
    }
    assert_eq!(row(db, 1).await, 1);
}

async fn a_load_that_began_before_a_change_is_stored_in_neither_tier(fleet: Fleet) {
    for (writer, id) in Writer::every() {
        let db = Db::default();
        let loader = db.pause(hot_book(db, id)).await;
        with_notices(&fleet, fleet.there.scope(writer.change(db, id))).await.unwrap();
        assert_eq!(loader.finish().await, 1);
        assert_eq!(hot_book(db, id).await, 2, "{writer:?}");
        assert_eq!(fleet.there.scope(book(db, id)).await, 2, "{writer:?}");
    }
}

async fn a_call_that_starts_after_a_change_does_not_share_an_older_load(fleet: Fleet) {
    for (writer, id) in Writer::every() {
        let db = Db::default();
        let loader = db.pause(book(db, id)).await;
        fleet.there.scope(writer.change(db, id)).await.unwrap();
        let later = fleet.start(6, |_| book(db, id)).await;
        loader.finish().await;
        assert_eq!(later.await, [2; 6], "{writer:?}");
        assert!(db.loads() <= 2, "{writer:?}: {} loads", db.loads());
    }
}

async fn a_writer_dropped_after_its_commit_still_evicts(fleet: Fleet) {
    for (writer, id) in Writer::ATTRIBUTES.into_iter().zip(1..) {
        let db = Db::default();
        keep_locally(db, id).await;
        db.pause(writer.change(db, id)).await.abort().await;
        assert_eq!(hot_book(db, id).await, 2, "{writer:?}");

        db.pause(writer.change(db, id)).await.abort().await;
        eventually("the eviction", async || fleet.there.scope(book(db, id)).await == 3).await;
    }
}

async fn overlapping_puts_leave_the_newest_value_or_none(fleet: Fleet) {
    for (id, older_ends_first) in [(1, true), (2, false)] {
        let db = Db::default();
        let older = db.pause(put_book(db, id)).await;
        let newer = db.pause(fleet.there.scope(put_book(db, id))).await;
        for put in if older_ends_first { [older, newer] } else { [newer, older] } {
            put.finish().await;
        }
        assert_eq!(book(db, id).await, 3);
    }

    // The put that began first commits last.
    let (db, gate) = (Db::default(), Db::default());
    let slow = gate.pause(late_put(gate, db)).await;
    fleet.there.scope(put_book(db, 3)).await;
    assert_eq!((slow.finish().await, book(db, 3).await), (3, 3));
}

#[cache_runtime::cache_put(cache = "books", key = "3", tags = ["book:3"])]
async fn late_put(gate: Db, db: Db) -> u64 {
    gate.read().await;
    db.write().await
}

#[tokio::test]
async fn a_change_made_while_the_breaker_is_open_reaches_redis_later() {
    let redis = Redis::start();
    let (fleet, proxy) = Fleet::with_proxy(&redis).await;
    for (position, (writer, id)) in Writer::every().enumerate() {
        let db = Db::default();
        keep_locally(db, id).await;
        begin_outage(&fleet.here, &proxy).await;
        let result = writer.change(db, id).await;
        if position < Writer::ATTRIBUTES.len() {
            result.unwrap();
        } else {
            assert_fails!(result, EvictionQueued);
        }
        assert!(fleet.here.health().queued_evictions > 0);
        assert_eq!(hot_book(db, id).await, 2, "{writer:?}");
        assert_eq!(fleet.there.scope(book(db, id)).await, 1, "{writer:?}");

        proxy.refuse_connections(false);
        eventually("recovery", async || fleet.here.health().is_healthy()).await;
        catch_up(&fleet.here).await;
        assert_eq!(fleet.there.scope(book(db, id)).await, 2, "{writer:?}");
    }
}
