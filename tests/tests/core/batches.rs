//! `#[distributed_cacheable_batch]`.

use std::collections::{HashMap, HashSet};

use cache_runtime::{
    Outcome, bypass, cache_key, distributed_cacheable, distributed_cacheable_batch, with_outcome,
};
use cache_tests::{Db, Error, Fleet, catch_up, connect, on_both_stores};
use testkit::{Cluster, Redis, eventually};

use crate::fixtures::*;
use crate::writers::Writer;

on_both_stores!(
    duplicate_empty_and_omitted_ids,
    a_row_in_another_spelling_is_returned_and_no_absence_is_stored,
    several_rows_for_one_id_are_all_returned_and_not_stored,
    of_two_values_for_one_id_the_last_wins_by_hand_and_by_attribute,
    a_batch_keeps_its_error_to_itself,
    two_ids_with_one_key_do_not_wait_for_each_other,
    a_batch_shares_the_absence_of_an_id_that_it_omits,
    entries_are_shared_with_the_single_key_function,
    a_batch_holds_no_lock_while_it_waits_and_then_loads_the_rest,
    a_batch_takes_over_the_ids_of_a_loader_that_is_dropped,
    a_change_during_a_batch_keeps_the_old_value_out,
    local_copies_and_negative_entries_answer_a_batch,
    a_batch_is_one_load_for_the_limit,
    a_failed_refresh_does_not_fail_an_id_that_another_caller_loads,
    two_large_batches_at_once_take_one_load,
);

type Rows = Result<HashMap<u64, u64>, Error>;

#[distributed_cacheable_batch(cache = "rows", key = "{id}", each(id in ids), skip(db), wait = 50s, lease = 2m)]
pub async fn rows(db: Db, ids: Vec<u64>) -> Rows {
    Ok(db.read_many(ids).await)
}

#[distributed_cacheable_batch(
    cache = "books", key = "{id}", each(id in ids), skip(db), tags = ["book:{id}"], wait = 50s, lease = 2m,
    local_ttl = 5m, negative_ttl = 5m, max_concurrent_loads = 1, on_outage = fail,
)]
async fn hot_books(db: Db, ids: Vec<u64>) -> Rows {
    Ok(db.read_many(ids).await)
}

async fn duplicate_empty_and_omitted_ids(_fleet: Fleet) {
    let db = Db::default();
    assert!(rows(db, vec![]).await.unwrap().is_empty());
    for _ in 0..2 {
        assert_eq!(rows(db, vec![2, 1, 2, Db::ABSENT, 1]).await.unwrap(), [(1, 1), (2, 1)].into());
    }
    assert_eq!(db.queries(), [vec![2, 1, Db::ABSENT], vec![Db::ABSENT]]);
}

async fn a_row_in_another_spelling_is_returned_and_no_absence_is_stored(fleet: Fleet) {
    #[distributed_cacheable_batch(cache = "users", key = "{email}", each(email in emails), skip(db), negative_ttl = 5m)]
    async fn users(db: Db, emails: &[&str]) -> HashMap<String, u64> {
        let version = db.read().await;
        emails.iter().map(|email| (email.to_lowercase(), version)).collect()
    }

    #[distributed_cacheable(cache = "users", key = "{email}", skip(db), negative_ttl = 5m)]
    async fn user(db: Db, email: &str) -> Option<u64> {
        Some(db.read().await)
    }

    let (db, expected) = (Db::default(), HashMap::from([("ada@x".into(), 1), ("bob@x".into(), 1)]));
    for _ in 0..2 {
        assert_eq!(users(db, &["Ada@x", "bob@x"]).await, expected);
    }
    assert_eq!(bypass(users(db, &["Ada@x", "bob@x"])).await, expected);
    assert_eq!(with_outcome(user(db, "bob@x")).await, (Some(1), Outcome::Hit));
    for email in ["Ada@x", "ada@x"] {
        assert_eq!(with_outcome(user(db, email)).await, (Some(1), Outcome::Loaded));
    }
    assert_eq!(fleet.here.cache("users").stats().unmatched_batches, 2);
}

async fn several_rows_for_one_id_are_all_returned_and_not_stored(fleet: Fleet) {
    #[distributed_cacheable_batch(cache = "lines", key = "{id}", each(id in ids), skip(db), key_of = |line| line.0)]
    async fn lines(db: Db, ids: Vec<u64>) -> Vec<(u64, u64)> {
        db.read_many(ids.clone()).await;
        ids.into_iter().flat_map(|id| (0..id).map(move |line| (id, line))).collect()
    }

    let db = Db::default();
    for _ in 0..2 {
        assert_eq!(lines(db, vec![3, 1]).await, [(3, 0), (3, 1), (3, 2), (1, 0)]);
    }
    assert_eq!(db.queries(), [vec![3, 1], vec![3]]);
    assert_eq!(fleet.here.cache("lines").stats().unmatched_batches, 2);
}

async fn of_two_values_for_one_id_the_last_wins_by_hand_and_by_attribute(fleet: Fleet) {
    #[distributed_cacheable_batch(cache = "twice", key = "{id}", each(id in ids))]
    async fn twice(ids: Vec<u64>) -> Vec<(u64, u64)> {
        vec![(ids[0], 1), (ids[0], 2)]
    }

    let load = async |ids: Vec<u64>| Ok::<_, Error>([(ids[0], 1_u64), (ids[0], 2)]);
    let by_hand =
        fleet.here.cache("twice").get_or_load_many([7], |id| cache_key!("{id}"), load).await.unwrap();
    assert_eq!(by_hand, [(7, 2)].into());
    assert_eq!(HashMap::from_iter(twice(vec![7]).await), by_hand);
    assert_eq!(fleet.here.cache("twice").get::<u64>(cache_key!("7")).await.unwrap(), None);
}

async fn two_ids_with_one_key_do_not_wait_for_each_other(fleet: Fleet) {
    #[distributed_cacheable_batch(cache = "names", key = "{name.to_lowercase()}", each(name in names), wait = 1h)]
    async fn lengths(names: &[&str]) -> HashMap<String, usize> {
        names.iter().map(|name| (name.to_string(), name.len())).collect()
    }

    for outcome in [Outcome::Loaded, Outcome::Hit] {
        let expected = HashMap::from([("Emma".into(), 4), ("EMMA".into(), 4)]);
        assert_eq!(with_outcome(lengths(&["Emma", "EMMA"])).await, (expected, outcome));
    }
    cache_tests::until_idle(&fleet.here).await;
}

async fn a_batch_keeps_its_error_to_itself(fleet: Fleet) {
    #[distributed_cacheable_batch(cache = "rows", key = "{id}", each(id in ids), skip(db), wait = 50s, lease = 2m)]
    async fn with_a_bad_id(db: Db, ids: Vec<u64>) -> Rows {
        db.read_many(ids).await;
        Err(Error::Query)
    }

    let db = Db::default();
    let bad = db.pause(with_a_bad_id(db, vec![7, 666])).await;
    let singles = fleet.start(10, |_| row(db, 7)).await;
    let batches = fleet.start(10, |_| rows(db, vec![7])).await;
    bad.finish().await.unwrap_err();
    assert_eq!(singles.await, [1; 10]);
    assert!(batches.await.into_iter().all(|rows| rows.unwrap() == [(7, 1)].into()));
    assert_eq!(db.loads(), 2);
}

async fn a_batch_shares_the_absence_of_an_id_that_it_omits(fleet: Fleet) {
    let db = Db::default();
    let first = db.pause(rows(db, vec![1, Db::ABSENT])).await;
    let others = fleet.start(20, |_| rows(db, vec![Db::ABSENT, 1])).await;
    first.finish().await.unwrap();
    assert!(others.await.into_iter().all(|rows| rows.unwrap() == [(1, 1)].into()));
    assert_eq!(db.loads(), 1);
}

#[tokio::test]
async fn overlapping_pages_with_absent_ids_run_no_more_queries_than_calls() {
    #[distributed_cacheable_batch(cache = "pages", key = "{id}", each(id in ids), skip(db), wait = 5m, lease = 2m)]
    async fn page(db: Db, ids: Vec<u64>) -> Rows {
        Ok(db.read_many(ids).await.into_iter().filter(|(id, _)| id % 10 != 0).collect())
    }

    let (redis, mut random) = (Redis::start(), fastrand::Rng::with_seed(1));
    let processes = futures_util::future::join_all([(); 4].map(|()| connect(redis.url()))).await;
    let calls = processes.iter().cycle().take(100).map(|process| {
        let (db, ids) = (Db::default(), random.choose_multiple(0..400, 50));
        tokio::spawn(process.scope(async move {
            let found = page(db, ids.clone()).await.unwrap();
            assert_eq!(found.len(), ids.iter().filter(|id| *id % 10 != 0).count());
            assert!(db.loads() <= 1, "{} queries for one call", db.loads());
            db.queries().concat()
        }))
    });
    let mut loaded = futures_util::future::try_join_all(calls).await.unwrap().concat();
    loaded.retain(|id| id % 10 != 0);
    assert_eq!(loaded.len(), HashSet::<&u64>::from_iter(&loaded).len(), "a row was loaded twice");
}

/// Any two of these batches have an id in common, so each would wait for all the others in turn.
#[tokio::test(start_paused = true)]
async fn a_long_chain_of_overlapping_batches_ends_in_no_timeout() {
    #[distributed_cacheable_batch(cache = "slow", key = "{id}", each(id in ids), wait = 4s)]
    async fn slow(ids: Vec<u64>) -> Rows {
        tokio::time::sleep(ms(1000)).await;
        Ok(ids.into_iter().map(|id| (id, id)).collect())
    }

    let fleet = Fleet::in_memory();
    let calls = (0..20).flat_map(|one| (0..one).map(move |other| 1000 * one + other));
    let pairs: Vec<u64> = calls.collect();
    let call = |caller| {
        slow(
            pairs
                .iter()
                .copied()
                .filter(|pair| [pair / 1000, pair % 1000].contains(&(caller as u64)))
                .collect(),
        )
    };
    for rows in fleet.start(20, call).await.await {
        assert_eq!(rows.unwrap().len(), 19);
    }
}

#[tokio::test]
async fn a_batch_takes_a_sqlx_executor_by_value() {
    #[distributed_cacheable_batch(cache = "squares", key = "{id}", each(id in ids), skip(db))]
    async fn squares(db: impl sqlx::SqliteExecutor<'_>, ids: &[i64]) -> anyhow::Result<HashMap<i64, i64>> {
        let query =
            sqlx::query_as("SELECT value, value * value FROM json_each(?)").bind(serde_json::to_string(ids)?);
        Ok(query.fetch_all(db).await?.into_iter().collect())
    }

    let _fleet = Fleet::in_memory();
    let pool = sqlx::SqlitePool::connect("sqlite::memory:").await.unwrap();
    assert_eq!(squares(&pool, &[2]).await.unwrap(), [(2, 4)].into());
    let mut transaction = pool.begin().await.unwrap();
    assert_eq!(squares(&mut *transaction, &[2, 3]).await.unwrap(), [(2, 4), (3, 9)].into());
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
    let batch = fleet.start(1, |_| brief(db, true, vec![1, 2])).await;
    loader.finish().await;
    assert_eq!(batch.await.remove(0).unwrap(), [(1, 1), (2, 1)].into());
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

async fn a_batch_holds_no_lock_while_it_waits_and_then_loads_the_rest(fleet: Fleet) {
    let db = Db::default();
    let first = db.pause(fleet.there.scope(rows(db, vec![1, 2]))).await;
    db.write().await;
    let second = fleet.start(1, |_| rows(db, vec![4, 3, 2])).await;
    assert_eq!(fleet.there.scope(row(db, 3)).await, 2);
    first.finish().await.unwrap();
    assert_eq!(second.await.remove(0).unwrap(), [(2, 1), (3, 2), (4, 2)].into());
    assert_eq!(db.queries(), [vec![1, 2], vec![], vec![4]]);
}

async fn a_batch_takes_over_the_ids_of_a_loader_that_is_dropped(fleet: Fleet) {
    let db = Db::default();
    let first = db.pause(fleet.there.scope(rows(db, vec![1, 2]))).await;
    let second = fleet.start(1, |_| rows(db, vec![2, 3])).await;
    first.abort().await;
    assert_eq!(second.await.remove(0).unwrap(), [(2, 1), (3, 1)].into());
    assert_eq!(db.queries(), [[1, 2], [2, 3]]);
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

#[distributed_cacheable_batch(cache = "many", key = "{id}", each(id in ids), skip(db), wait = 10m)]
async fn with_the_default_lease(db: Db, ids: Vec<u64>) -> Rows {
    Ok(db.read_many(ids).await)
}

async fn two_large_batches_at_once_take_one_load(fleet: Fleet) {
    let db = Db::default();
    let calls = fleet.both().map(|runtime| runtime.scope(with_the_default_lease(db, (1000..6000).collect())));
    for rows in futures_util::future::join_all(calls).await {
        assert_eq!(rows.unwrap().len(), 5000);
    }
    assert_eq!(db.loads(), 1);
}

/// Claiming them takes longer than the lease, and another process is ready to take the first and the last.
#[tokio::test]
async fn a_hundred_thousand_ids_take_one_load() {
    let (redis, db) = (Redis::start(), Db::default());
    let fleet = Fleet::on(&redis).await;
    let rival = async |id: u64| {
        eventually("a lock", async || redis.query(("EXISTS", format!("cache:many:{id}")))).await;
        fleet.there.scope(with_the_default_lease(db, vec![id])).await
    };
    let (all, first, last) =
        tokio::join!(with_the_default_lease(db, (1000..101_000).collect()), rival(1000), rival(100_999));
    assert_eq!([all, first, last].map(|rows| rows.unwrap().len()), [100_000, 1, 1]);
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

#[tokio::test]
async fn waiting_for_keys_that_finish_one_by_one_takes_linear_work() {
    const KEYS: u64 = 400;
    let (redis, db) = (Redis::start(), Db::default());
    let fleet = Fleet::on(&redis).await;
    let mut loaders = Vec::new();
    for id in 1000..1000 + KEYS {
        loaders.push(db.pause(fleet.there.scope(row(db, id))).await);
    }
    let batch = tokio::spawn(rows(db, (1000..1000 + KEYS).collect()));
    catch_up(&fleet.here).await;

    let commands = || redis.info::<u64>("total_commands_processed").unwrap();
    let before = commands();
    for loader in loaders {
        loader.finish().await;
    }
    assert_eq!((batch.await.unwrap().unwrap().len(), db.loads()), (KEYS as usize, KEYS as usize));
    let per_key = (commands() - before) / KEYS;
    assert!(per_key < KEYS / 3, "{per_key} commands for each key");
}
