//! Clears that overlap, are cancelled or wait for a shard.

use cache_runtime::outbox::Outbox;
use cache_runtime::{CacheError, CacheRuntime, cache_evict, distributed_cacheable};
use cache_tests::connect;
use cache_tests::urls::cluster_url;
use futures_util::future::join_all;
use testkit::{Cluster, Hold, Links, Proxy, Redis, eventually};
use tokio::task::JoinHandle;

use crate::fixtures::*;

fn spawn_clear(runtime: &CacheRuntime, cache: &str) -> JoinHandle<Result<(), CacheError>> {
    let cache = runtime.cache(cache);
    tokio::spawn(async move { cache.clear().await })
}

/// Cancels a clear of `books` in mid-sweep, and holds the sweep that is to make up for it.
async fn queue_a_clear(runtime: &CacheRuntime, proxy: &Proxy) -> Hold {
    let first_sweep = proxy.hold_reply_to("SCAN");
    let clear = spawn_clear(runtime, "books");
    first_sweep.caught().await;
    let next_sweep = proxy.hold_next_request("SCAN");
    clear.abort();
    assert!(clear.await.unwrap_err().is_cancelled());
    next_sweep.caught().await;
    next_sweep
}

#[tokio::test]
async fn any_number_of_clears_cost_two_sweeps() {
    let (redis, proxy, runtime) = behind_proxy().await;
    let names: Vec<_> = (0..100).map(|number| format!("shelf-{}", 2 * number)).collect();
    let first_sweep = proxy.hold_reply_to("SCAN");
    redis.reset_command_counts();
    let first = spawn_clear(&runtime, &names[0]);
    first_sweep.caught().await;

    // The first sweep has gone past these, and the server cannot tell the odd ones by the pattern.
    for number in 0..200 {
        read(&runtime.cache(&format!("shelf-{number}")), 1, 1).await;
    }
    let others = names.iter().cycle().take(1_000).map(|name| spawn_clear(&runtime, name));
    let clears: Vec<_> = others.chain([first]).collect();
    cache_tests::catch_up(&runtime).await;
    first_sweep.release();
    for result in join_all(clears).await {
        result.unwrap().unwrap();
    }
    assert_eq!(redis.command_count("scan"), 2);
    for number in 0..200 {
        assert_eq!(has(&redis, &format!("cache:shelf-{number}:1")), number % 2 == 1, "{number}");
    }
}

#[tokio::test]
async fn a_cancelled_clear_does_not_cancel_those_that_share_its_sweep() {
    let (redis, proxy, runtime) = behind_proxy().await;
    for name in ["books", "authors"] {
        read(&runtime.cache(name), 1, 1).await;
    }
    let first_sweep = proxy.hold_next_request("SCAN");
    let first = spawn_clear(&runtime, "other");
    first_sweep.caught().await;
    let [cancelled, patient] = ["books", "authors"].map(|name| spawn_clear(&runtime, name));
    cache_tests::catch_up(&runtime).await;

    let shared_sweep = proxy.hold_next_request("cache:[ab]");
    first_sweep.release();
    first.await.unwrap().unwrap();
    shared_sweep.caught().await;
    cancelled.abort();
    assert!(cancelled.await.unwrap_err().is_cancelled());
    shared_sweep.release();
    patient.await.unwrap().unwrap();
    assert!(!has(&redis, "cache:authors:1") && !has(&redis, "cache:books:1"));
}

#[tokio::test]
async fn a_cancelled_clear_costs_at_most_one_more_load_a_key() {
    let (redis, proxy, runtime) = behind_proxy().await;
    let books = runtime.cache("books");
    loads(&books, 0..100, 1).await;
    let sweep = queue_a_clear(&runtime, &proxy).await;

    redis.reset_command_counts();
    assert_eq!(join_all((0..5).map(|_| loads(&books, 0..100, 2))).await, [100; 5]);
    assert_eq!(loads(&books, 0..100, 3).await, 0);
    assert_eq!((redis.command_count("unlink"), runtime.health().queued_evictions), (100, 1));

    sweep.release();
    healthy(&runtime).await;
    assert_eq!(redis.command_count("unlink"), 200);
}

#[tokio::test]
async fn a_clear_in_the_outbox_waits_for_a_dead_shard_while_the_others_cache() {
    let cluster = Cluster::start_without_replicas();
    let (writer, other) = (connect(cluster_url(&cluster)).await, connect(cluster_url(&cluster)).await);
    let [dead, alive, _] = cluster.nodes() else { unreachable!() };
    let [on_dead, on_alive] = [dead, alive].map(|shard| ids_on(&cluster, shard, "books").next().unwrap());
    let books = writer.cache("books");
    for id in [on_dead, on_alive] {
        read(&books, id, 1).await;
    }
    let folder = tempfile::tempdir().unwrap();
    let url = format!("sqlite://{}/outbox.db?mode=rwc", folder.path().display());
    let pool = sqlx::SqlitePool::connect(&url).await.unwrap();
    let outboxes = [&writer, &other].map(|runtime| Outbox::new(pool.clone(), runtime.clone()));
    outboxes[0].migrate().await.unwrap();
    dead.stop();
    eventually("the breaker to open", async || !other.health().unreachable.is_empty()).await;

    alive.reset_command_counts();
    let mut transaction = outboxes[0].begin().await.unwrap();
    transaction.clear("books");
    transaction.commit().await.unwrap();
    sqlx::query("UPDATE cache_outbox SET created_at = '2020-01-01'").execute(&pool).await.unwrap();
    let _relays = outboxes.each_ref().map(Outbox::spawn_relay);
    assert_eq!([read(&books, on_alive, 2).await, read(&books, on_dead, 2).await], [2, 2]);
    idle(alive, 3).await;
    assert_eq!([read(&books, on_alive, 3).await, read(&books, on_dead, 3).await], [2, 3]);
    assert_eq!(alive.command_count("scan"), 1);

    dead.restart_with_data();
    let rows = async || sqlx::query("SELECT 1 FROM cache_outbox").fetch_all(&pool).await.unwrap().len();
    eventually("the row to be relayed", async || rows().await == 0).await;
    assert_eq!(read(&other.cache("books"), on_dead, 4).await, 4);
}

#[tokio::test]
async fn a_clear_that_a_reachable_server_refuses_backs_off() {
    let redis = Redis::start();
    let runtime = connect(redis.url()).await;
    read(&runtime.cache("books"), 1, 1).await;
    redis.run(("ACL", "SETUSER", "default", "-publish"));
    redis.reset_command_counts();
    let started = std::time::Instant::now();
    runtime.cache("books").clear().await.unwrap_err();
    eventually("five sweeps", async || redis.command_count("scan") >= 5).await;
    assert!(started.elapsed().as_millis() >= 100 + 200 + 400 + 800);
    redis.run(("ACL", "SETUSER", "default", "+publish"));
    healthy(&runtime).await;
}

#[distributed_cacheable(cache = "books", skip(version))]
async fn catalogue(version: u32) -> u32 {
    version
}

#[cache_evict(cache = "books", key = "")]
async fn change_catalogue() {}

#[tokio::test]
async fn the_empty_key_is_not_its_cache() {
    let (redis, proxy, runtime) = behind_proxy().await;
    let _default = runtime.install_for_thread();
    let books = runtime.cache("books");
    let versions = async |version| [catalogue(version).await, read(&books, 1, version).await];
    versions(1).await;
    assert!(has(&redis, "cache:books:"));
    marked(&runtime, &redis).await;
    redis.run("SAVE");

    change_catalogue().await;
    assert_eq!(versions(2).await, [2, 1]);

    proxy.refuse_connections(true);
    proxy.cut(Links::All);
    change_catalogue().await;
    assert_eq!(runtime.health().queued_evictions, 1);
    proxy.refuse_connections(false);
    marked(&runtime, &redis).await;
    assert_eq!(versions(3).await, [3, 1], "after the queue");

    restart_from_snapshot(&redis).await;
    marked(&runtime, &redis).await;
    assert_eq!(versions(4).await, [4, 1], "after a repeat");

    // Reading the empty key under a queued clear evicts it, which must not count as the clear.
    let sweep = queue_a_clear(&runtime, &proxy).await;
    assert_eq!(versions(5).await, [5, 5]);
    sweep.release();
    healthy(&runtime).await;
    assert_eq!(versions(6).await, [6, 6]);
}
