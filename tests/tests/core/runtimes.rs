//! Which runtime a call uses, how runtimes end, and what their errors reveal.

use cache_runtime::{CacheRuntime, Outcome, cache_key, distributed_cacheable, with_outcome};
use cache_tests::{Db, Fleet, builder, connect};
use testkit::{Redis, eventually};

use crate::fixtures::*;
use crate::writers::Writer;

#[tokio::test]
#[should_panic(expected = "install_for_thread")]
async fn a_call_with_no_runtime_panics_and_names_the_fix() {
    row(Db::default(), 1).await;
}

async fn runtime_whose_row_is(value: u64) -> CacheRuntime {
    let runtime = CacheRuntime::in_memory();
    runtime.cache("rows").put(cache_key!("1"), &value).await.unwrap();
    runtime
}

#[tokio::test]
async fn a_functions_own_runtime_beats_the_scopes_which_beats_the_threads() {
    #[distributed_cacheable(cache = "rows", key = "1", skip(runtime), runtime = runtime)]
    async fn on(runtime: &CacheRuntime) -> u64 {
        0
    }

    let db = Db::default();
    let _default = runtime_whose_row_is(10).await.install_for_thread();
    let (scoped, own) = (runtime_whose_row_is(20).await, runtime_whose_row_is(30).await);
    let in_scope = async { [tokio::spawn(row(db, 1)).await.unwrap(), row(db, 1).await, on(&own).await] };
    assert_eq!(scoped.scope(in_scope).await, [10, 20, 30]);

    let inner = own.install_for_thread();
    assert_eq!(row(db, 1).await, 30);
    drop(inner);
    assert_eq!(row(db, 1).await, 10);
}

#[tokio::test]
async fn a_disabled_runtime_runs_every_body() {
    let (_default, db) = (CacheRuntime::disabled().install_for_thread(), Db::default());
    let _unfinished = db.pause(hot_book(db, 1)).await;
    for (writer, _) in Writer::every() {
        writer.change(db, 1).await.unwrap();
        assert_eq!(with_outcome(hot_book(db, 1)).await, (db.version(), Outcome::Bypassed));
    }
}

#[tokio::test]
async fn shutdown_releases_the_locks_of_loads_and_flushes_evictions() {
    let (redis, db) = (Redis::start(), Db::default());
    let fleet = Fleet::on(&redis).await;
    book(db, 1).await;
    let loader = db.pause(row(db, 1)).await;
    let lock = |runtime: &CacheRuntime| runtime.lock(cache_key!("job")).lease(PATIENT.lease).wait(ms(0));
    let guard = lock(&fleet.here).acquire().await.unwrap();
    db.pause(Writer::Key.change(db, 1)).await.abort().await;

    fleet.here.shutdown().await;
    assert_fails!(lock(&fleet.there).acquire().await, WaitTimeout);
    assert!(!guard.is_lost());
    guard.release().await;
    lock(&fleet.there).acquire().await.unwrap().release().await;
    assert_eq!(fleet.there.scope(timed_row(db, 1, IMPATIENT)).await.unwrap(), 2);
    assert_eq!(fleet.there.scope(book(db, 1)).await, 2);
    assert_eq!((loader.finish().await, row(db, 1).await, row(db, 2).await), (1, 2, 2));
}

#[tokio::test]
async fn a_runtime_outlives_the_tokio_runtime_that_made_it() {
    let (redis, db) = (Redis::start(), Db::default());
    let runtime = on_own_executor(connect(redis.url())).await;
    for outcome in [Outcome::Loaded, Outcome::Hit] {
        assert_eq!(on_own_executor(runtime.scope(with_outcome(row(db, 1)))).await, (1, outcome));
    }

    let fleet = Fleet::new(runtime, connect(redis.url()).await);
    keep_locally(db, 1).await;
    fleet.there.scope(Writer::Key.change(db, 1)).await.unwrap();
    eventually("the notice", async || hot_book(db, 1).await == 2).await;
    assert_eq!(fleet.here.stats().errors, 0);
}

#[tokio::test]
async fn a_load_that_ends_with_its_tokio_runtime_frees_its_lock() {
    let (redis, db) = (Redis::start(), Db::default());
    let fleet = Fleet::on(&redis).await;
    let _loader = on_own_executor(db.pause(fleet.there.scope(row(db, 1)))).await;
    assert_eq!((row(db, 1).await, db.loads()), (1, 2));
}

#[tokio::test]
async fn dropping_the_last_clone_closes_the_connections() {
    let redis = Redis::start();
    connect(redis.url()).await.scope(hot_book(Db::default(), 1)).await;
    eventually("no connection", async || redis.client_count() == 0).await;
}

#[tokio::test]
async fn errors_and_debug_output_show_no_key_and_no_password() {
    let redis = Redis::start_with(&["--requirepass", "secret-password"]);
    let url = |password| format!("redis://:{password}@{}/", redis.address());
    let mut shown = Vec::new();
    for url in [url("secret-but-wrong"), url("secret-password") + "x", "redis://:secret@:port".into()] {
        let error = builder(url).connect().await.unwrap_err();
        shown.push(format!("{error} {error:?}"));
    }

    let (builder, db) = (builder(url("secret-password")), Db::default());
    let runtime = builder.clone().connect().await.unwrap();
    let (users, key) = (runtime.cache("users").wait(ms(0)), || cache_key!("secret-key"));
    let loader = users.clone();
    let _loader = db.pause(async move { loader.get_or_load(key(), || failure(db)).await }).await;
    let Err(cache_tests::Error::Cache(timeout)) = users.get_or_load(key(), || failure(db)).await else {
        panic!("the key is locked");
    };
    redis.kill();
    let outage = [users.get::<u64>(key()).await.unwrap_err(), users.evict(key()).await.unwrap_err()];
    for error in outage.into_iter().chain([timeout]) {
        assert_eq!((error.cache(), error.key()), ("users", Some("secret-key")));
        assert!(error.to_string().contains("`users`"));
        shown.push(format!("{error} {error:?}"));
    }
    shown.push(format!("{builder:?} {runtime:?} {users:?} {:?} {:?}", users.stats(), runtime.health()));
    assert!(shown.iter().all(|text| !text.contains("secret")), "{shown:#?}");
}
