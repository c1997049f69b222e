//! `#[distributed_cacheable_batch]`.

use std::collections::HashMap;

use cache_runtime::{Outcome, cache_key, distributed_cacheable_batch, with_outcome};
use cache_tests::{Db, Error, Fleet, catch_up, connect, on_both_stores};
use testkit::{Cluster, Redis};

use crate::fixtures::*;
use crate::writers::Writer;

on_both_stores!(
    duplicate_empty_omitted_and_added_ids,
    entries_are_shared_with_the_single_key_function,
    a_batch_stores_what_it_locked_before_it_waits_for_the_rest,
    a_batch_takes_over_the_ids_of_a_loader_that_is_dropped,
    a_change_during_a_batch_keeps_the_old_value_out,
    local_copies_and_negative_entries_answer_a_batch,
    a_batch_is_one_load_for_the_limit,
    a_failed_refresh_does_not_fail_an_id_that_another_caller_loads,
    a_hundred_thousand_ids_take_one_load,
);

type Rows = Result<HashMap<u64, u64>, Error>;

/// The body of [`rows`] returns this id unasked.
const ADDED: u64 = 1_000_000;

#[distributed_cacheable_batch(cache = "rows", key = "{id}", each(id in ids), skip(db), wait = 50s, lease = 2m)]
pub async fn rows(db: Db, ids: Vec<u64>) -> Rows {
    Ok(db.read_many(ids).await.into_iter().chain([(ADDED, 0)]).collect())
}

#[distributed_cacheable_batch(
    cache = "books", key = "{id}", each(id in ids), skip(db), tags = ["book:{id}"], wait = 50s, lease = 2m,
    local_ttl = 5m, negative_ttl = 5m, max_concurrent_loads = 1, on_outage = fail,
)]
async fn hot_books(db: Db, ids: Vec<u64>) -> Rows {
    Ok(db.read_many(ids).await)
}

async fn duplicate_empty_omitted_and_added_ids(_fleet: Fleet) {
    let db = Db::default();
    assert!(rows(db, vec![]).await.unwrap().is_empty());
    for _ in 0..2 {
        assert_eq!(rows(db, vec![2, 1, 2, Db::ABSENT, 1]).await.unwrap(), [(1, 1), (2, 1)].into());
    }
    assert_eq!(db.queries(), [vec![2, 1, Db::ABSENT], vec![Db::ABSENT]]);
    assert_eq!(with_outcome(row(db, ADDED)).await, (1, Outcome::Loaded));
}

async fn a_failed_refresh_does_not_fail_an_id_that_another_caller_loads(fleet: Fleet) {
    #[distributed_cacheable_batch(
        cache = "rows", key = "{id}", each(id in ids), skip(db, fails), ttl = 1ms, stale_while_revalidate = 5m,
    )]
    async fn brief(db: Db, fails: bool, ids: Vec<u64>) -> Rows {
        let rows = db.read_many(ids).await;
        if fails { Err(Error::Query) } else { Ok(rows) }
    }

    let (db, rows) = (Db::default(), fleet.here.cache("rows"));
    brief(db, false, vec![1]).await.unwrap();
    testkit::eventually("expiry", async || rows.get::<u64>(cache_key!("1")).await.unwrap().is_none()).await;
    let loader = db.pause(fleet.there.scope(row(db, 2))).await;
    let batch = db.pause(brief(db, true, vec![1, 2])).await;
    let (answer, _) = tokio::join!(batch.finish(), loader.finish());
    assert_eq!(answer.unwrap(), [(1, 1), (2, 1)].into());
}

async fn entries_are_shared_with_the_single_key_function(fleet: Fleet) {
    let db = Db::default();
    row(db, 1).await;
    db.write().await;
    let batch = db.pause(rows(db, vec![1, 2])).await;
    let singles = fleet.start(4, |_| row(db, 2)).await;
    assert_eq!(batch.finish().await.unwrap(), [(1, 1), (2, 2)].into());
    assert_eq!((singles.await, db.queries()), (vec![2; 4], vec![vec![], vec![2]]));
}

async fn a_batch_stores_what_it_locked_before_it_waits_for_the_rest(fleet: Fleet) {
    let db = Db::default();
    let first = db.pause(fleet.there.scope(rows(db, vec![1, 2]))).await;
    db.write().await;
    let second = db.pause(rows(db, vec![3, 2])).await;
    let second = tokio::spawn(second.finish());
    assert_eq!(fleet.there.scope(row(db, 3)).await, 2);
    first.finish().await.unwrap();
    assert_eq!(second.await.unwrap().unwrap(), [(2, 1), (3, 2)].into());
    assert_eq!(db.queries(), [vec![1, 2], vec![3]]);
}

async fn a_batch_takes_over_the_ids_of_a_loader_that_is_dropped(fleet: Fleet) {
    let db = Db::default();
    let first = db.pause(fleet.there.scope(rows(db, vec![1, 2]))).await;
    let second = db.pause(rows(db, vec![2, 3])).await;
    first.abort().await;
    assert_eq!(second.finish().await.unwrap(), [(2, 1), (3, 1)].into());
    assert_eq!(db.queries(), [vec![1, 2], vec![3], vec![2]]);
}

async fn a_change_during_a_batch_keeps_the_old_value_out(fleet: Fleet) {
    for (writer, id) in Writer::every() {
        let (db, other) = (Db::default(), id + 100);
        let batch = db.pause(hot_books(db, vec![id, other])).await;
        with_notices(&fleet, fleet.there.scope(writer.change(db, id))).await.unwrap();
        batch.finish().await.unwrap();
        let others_version = if matches!(writer, Writer::All | Writer::AllByHand) { 2 } else { 1 };
        let books = hot_books(db, vec![id, other]).await.unwrap();
        assert_eq!(books, [(id, 2), (other, others_version)].into(), "{writer:?}");
    }
}

async fn local_copies_and_negative_entries_answer_a_batch(fleet: Fleet) {
    let db = Db::default();
    let read = || with_outcome(hot_books(db, vec![1, Db::ABSENT]));
    for outcome in [Outcome::Loaded, Outcome::LocalHit] {
        let (books, how) = read().await;
        assert_eq!((books.unwrap(), how), ([(1, 1)].into(), outcome));
    }
    assert_eq!(fleet.there.scope(read()).await.0.unwrap(), [(1, 1)].into());
    assert_eq!((with_outcome(hot_book(db, 1)).await, db.loads()), ((1, Outcome::LocalHit), 1));

    fleet.here.cache("books").evict(Db::ABSENT.to_string().parse().unwrap()).await.unwrap();
    read().await.0.unwrap();
    assert_eq!(db.queries()[1], [Db::ABSENT]);
}

async fn a_batch_is_one_load_for_the_limit(fleet: Fleet) {
    let db = Db::default();
    let first = db.pause(hot_books(db, vec![1, 2])).await;
    let second = tokio::spawn(hot_books(db, vec![3, 4]));
    catch_up(&fleet.here).await;
    catch_up(&fleet.here).await;
    assert_eq!(db.loads(), 1);
    first.finish().await.unwrap();
    second.await.unwrap().unwrap();
    assert_eq!(db.queries(), [[1, 2], [3, 4]]);
}

async fn a_hundred_thousand_ids_take_one_load(fleet: Fleet) {
    let db = Db::default();
    for runtime in fleet.both() {
        assert_eq!(runtime.scope(rows(db, (1000..101_000).collect())).await.unwrap().len(), 100_000);
    }
    assert_eq!(db.loads(), 1);
}

#[tokio::test]
async fn each_step_of_a_batch_is_one_round_trip() {
    let (redis, db) = (Redis::start(), Db::default());
    let _fleet = Fleet::on(&redis).await;
    rows(db, (0..50).collect()).await.unwrap();
    let reads_and_scripts = || (redis.command_count("mget"), redis.command_count("evalsha"));

    redis.reset_command_counts();
    let batch = db.pause(rows(db, (0..100).collect())).await;
    assert_eq!(reads_and_scripts(), (1, 1));
    batch.finish().await.unwrap();
    assert_eq!(reads_and_scripts(), (1, 2));
    assert_eq!(db.queries()[1], Vec::from_iter(50..100));
    rows(db, (0..100).collect()).await.unwrap();
    assert_eq!(reads_and_scripts(), (2, 2));
}

#[tokio::test]
async fn in_an_outage_a_batch_loads_once_or_fails_as_it_chose() {
    let (redis, db) = (Redis::start(), Db::default());
    let (fleet, proxy) = Fleet::with_proxy(&redis).await;
    begin_outage(&fleet.here, &proxy).await;
    assert_eq!(rows(db, (0..100).collect()).await.unwrap().len(), 100);
    assert_fails!(hot_books(db, vec![1, 2]).await, Unavailable);
    assert_eq!(db.loads(), 1);
}

#[tokio::test]
async fn a_batch_with_tags_spans_the_shards_of_a_cluster() {
    let (cluster, db) = (Cluster::start_without_replicas(), Db::default());
    let url = cache_tests::urls::cluster_url(&cluster);
    let fleet = Fleet::new(connect(&url).await, connect(&url).await);
    let call = |caller| hot_books(db, (0..200).map(|id| id + 100 * caller as u64).collect());
    for books in fleet.start(2, call).await.await {
        assert_eq!(books.unwrap().len(), 200);
    }
    let mut loaded = db.queries().concat();
    loaded.sort_unstable();
    assert_eq!(loaded, Vec::from_iter(0..300));
    assert!(cluster.primaries().iter().all(|shard| shard.query::<u64>("DBSIZE") > 0));

    db.write().await;
    fleet.here.evict_tag(cache_key!("book:7")).await.unwrap();
    assert_eq!(hot_books(db, vec![6, 7, 299]).await.unwrap(), [(6, 1), (7, 2), (299, 1)].into());
}
