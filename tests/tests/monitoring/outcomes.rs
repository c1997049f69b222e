//! Each call counts once, and `with_outcome`, `stats()` and Prometheus agree on how.

use std::time::Duration;

use cache_runtime::Outcome::{self, Bypassed, Failed, Hit, Loaded, LocalHit, Stale, Waited};
use cache_runtime::{Cache, bypass, distributed_cacheable, with_outcome};
use futures_util::FutureExt;
use futures_util::future::join_all;

use crate::watch::{Watch, fail, key, load, load_and_expire};

const ALL: [Outcome; 7] = [LocalHit, Hit, Stale, Waited, Loaded, Bypassed, Failed];

#[track_caller]
fn assert_counted(watch: &Watch, caches: &[&Cache], outcomes: &[Outcome]) {
    for outcome in ALL {
        let expected = outcomes.iter().filter(|&&other| other == outcome).count() as u64;
        let in_stats: u64 = caches.iter().map(|cache| cache.stats().count(outcome)).sum();
        let exported = watch.sum("cache_calls_total", &[("cache", "books"), ("outcome", outcome.as_str())]);
        assert_eq!((in_stats, exported), (expected, Some(expected as f64)), "{outcome}");
    }
}

async fn outcome_of(call: impl Future) -> Outcome {
    with_outcome(call).await.1
}

#[distributed_cacheable(cache = "books", key = "local:{id}", local_ttl = 1h)]
async fn kept_locally(id: u32) -> u32 {
    id
}

#[tokio::test]
async fn each_kind_of_call_counts_once() {
    let watch = Watch::start().await;
    let _installed = watch.runtime.install_for_thread();
    let books = watch.runtime.cache("books").stale_if_error(Duration::from_secs(3600));
    let outcomes = [
        outcome_of(load_and_expire(&books, 1)).await,
        outcome_of(fail(&books, 1)).await,
        outcome_of(fail(&books, 2)).await,
        outcome_of(load(&books, 3)).await,
        outcome_of(load(&books, 3)).await,
        outcome_of(bypass(load(&books, 3))).await,
        outcome_of(kept_locally(4)).await,
        outcome_of(kept_locally(4)).await,
    ];
    assert_eq!(outcomes, [Loaded, Stale, Failed, Loaded, Hit, Bypassed, Loaded, LocalHit]);
    assert_counted(&watch, &[&books], &outcomes);
}

#[tokio::test]
async fn a_stampede_of_fifty_is_fifty_outcomes_and_one_load() {
    let watch = Watch::start().await;
    let caches = [&watch.runtime.cache("books"), &watch.other_process().await.cache("books")];
    let outcomes = join_all((0..50).map(|caller| outcome_of(load(caches[caller % 2], 1)))).await;
    assert_eq!(outcomes.iter().filter(|&&outcome| outcome == Loaded).count(), 1);
    assert_counted(&watch, &caches, &outcomes);
    assert_eq!(watch.sum("cache_load_duration_seconds_count", &[]), Some(1.0));
}

#[tokio::test]
async fn a_value_found_by_the_second_check_is_no_hit() {
    let watch = Watch::start().await;
    let (here, there) = (watch.runtime.cache("books"), watch.other_process().await.cache("books"));
    let first_read = watch.proxy.hold_reply_to(key(1).to_string());
    let overtake = async {
        first_read.caught().await;
        load(&there, 1).await.unwrap();
        first_read.release();
    };
    assert_eq!(tokio::join!(outcome_of(load(&here, 1)), overtake).0, Waited);
    assert_eq!(here.stats().hit_ratio(), 0.0);
    assert_counted(&watch, &[&here, &there], &[Waited, Loaded]);
}

#[tokio::test]
async fn a_batch_counts_each_id_and_a_dropped_call_counts_as_failed() {
    let watch = Watch::start().await;
    let books = watch.runtime.cache("books");
    books.put(key(1), &1_u32).await.unwrap();
    let body = |ids: Vec<u32>| async { Ok::<_, String>(ids.into_iter().map(|id| (id, id))) };
    assert_eq!(outcome_of(books.get_or_load_many([1, 2, 3], |&id| key(id), body)).await, Loaded);
    assert!(load(&books, 4).now_or_never().is_none());
    assert_counted(&watch, &[&books], &[Hit, Loaded, Loaded, Failed]);
}

#[tokio::test]
async fn tags_and_locks_count_under_names_of_their_own() {
    let watch = Watch::start().await;
    watch.runtime.evict_tag(key(1)).await.unwrap();
    let lock = watch.runtime.lock(key(1)).wait(Duration::from_millis(10));
    let _held = lock.acquire().await.unwrap();
    assert!(lock.acquire().await.is_err());

    assert_eq!(watch.sum("cache_evictions_total", &[("cache", "#tag")]), Some(1.0));
    assert_eq!(watch.sum("cache_wait_timeouts_total", &[("cache", "#lock")]), Some(1.0));
    assert_eq!(watch.runtime.cache("#lock").stats().wait_time.count, 1);
    assert_eq!(watch.sum("cache_calls_total", &[]), Some(0.0));
}
