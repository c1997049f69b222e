//! `transaction_scope`, `force_refresh` and `bypass`.

use cache_runtime::{Outcome, bypass, force_refresh, transaction_scope, with_outcome};
use cache_tests::{Db, Fleet, on_both_stores};
use futures_util::FutureExt;

use crate::fixtures::*;
use crate::writers::{evict_book, put_book};

on_both_stores!(
    a_transaction_bypasses_the_cache_and_evicts_when_it_ends,
    a_transaction_that_panics_still_evicts,
    a_forced_refresh_reloads_under_the_lock_while_others_hit,
    a_forced_refresh_reaches_nested_calls_and_local_copies,
    a_failed_forced_refresh_keeps_the_value,
    a_bypass_neither_reads_nor_fills_but_still_evicts,
);

async fn a_transaction_bypasses_the_cache_and_evicts_when_it_ends(fleet: Fleet) {
    let (committed, uncommitted) = (Db::default(), Db::default());
    book(committed, 1).await;
    book(committed, 2).await;
    transaction_scope(async {
        evict_book(uncommitted, 1).await;
        transaction_scope(put_book(uncommitted, 2)).await;
        for id in [1, 3] {
            assert_eq!(with_outcome(hot_book(uncommitted, id)).await, (3, Outcome::Bypassed));
        }
        // A spawned task is outside the scope.
        for (id, outcome) in [(1, Outcome::Hit), (2, Outcome::Hit), (3, Outcome::Loaded)] {
            let outside = tokio::spawn(fleet.there.scope(with_outcome(book(committed, id))));
            assert_eq!(outside.await.unwrap(), (1, outcome));
        }
        committed.write().await;
    })
    .await;
    for id in [1, 2] {
        assert_eq!(fleet.there.scope(with_outcome(book(committed, id))).await, (2, Outcome::Loaded));
    }
}

async fn a_transaction_that_panics_still_evicts(_fleet: Fleet) {
    let db = Db::default();
    keep_locally(db, 1).await;
    let transaction = transaction_scope(evict_book(db, 1).map(|_| panic!("just after the commit")));
    assert!(tokio::spawn(transaction).await.is_err());
    assert_eq!(hot_book(db, 1).await, 2);
}

async fn a_forced_refresh_reloads_under_the_lock_while_others_hit(fleet: Fleet) {
    let db = Db::default();
    row(db, 1).await;
    db.write().await;
    let refresh = db.pause(force_refresh(row(db, 1))).await;
    for runtime in fleet.both() {
        assert_eq!(runtime.scope(with_outcome(row(db, 1))).await, (1, Outcome::Hit));
        assert_fails!(runtime.scope(force_refresh(timed_row(db, 1, IMPATIENT))).await, WaitTimeout);
    }
    assert_eq!((refresh.finish().await, fleet.there.scope(row(db, 1)).await, db.loads()), (2, 2, 2));
}

async fn a_forced_refresh_reaches_nested_calls_and_local_copies(fleet: Fleet) {
    let db = Db::default();
    let outer = || cached(1, PATIENT, hot_book(db, 1).map(Ok).boxed());
    outer().await.unwrap();
    keep_locally(db, 1).await;
    db.write().await;
    assert_eq!(with_notices(&fleet, fleet.there.scope(force_refresh(outer()))).await.unwrap(), 2);
    assert_eq!((outer().await.unwrap(), hot_book(db, 1).await, db.loads()), (2, 2, 2));
}

async fn a_failed_forced_refresh_keeps_the_value(_fleet: Fleet) {
    let db = Db::default();
    row(db, 1).await;
    force_refresh(cached(1, PATIENT, failure(db))).await.unwrap_err();
    assert_eq!(with_outcome(row(db, 1)).await, (1, Outcome::Hit));
}

async fn a_bypass_neither_reads_nor_fills_but_still_evicts(_fleet: Fleet) {
    let db = Db::default();
    keep_locally(db, 1).await;
    db.write().await;
    assert_eq!(bypass(with_outcome(hot_book(db, 1))).await, (2, Outcome::Bypassed));
    assert_eq!(bypass(force_refresh(hot_book(db, 1))).await, 2);
    assert_eq!(hot_book(db, 1).await, 1);

    bypass(evict_book(db, 1)).await;
    assert_eq!(with_outcome(hot_book(db, 1)).await, (3, Outcome::Loaded));
    bypass(put_book(db, 1)).await;
    assert_eq!(with_outcome(hot_book(db, 1)).await, (4, Outcome::Loaded));
}
