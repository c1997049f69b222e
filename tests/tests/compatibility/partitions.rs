//! A process that has partitions, beside one that uses none.

use cache_runtime::outbox::Outbox;
use cache_runtime::{CacheRuntime, cache_key, distributed_cacheable};
use cache_tests::connect;
use sqlx::PgPool;
use testkit::{Postgres, Redis, eventually};

use crate::worker::{Build, Worker, outbox_rows};

#[distributed_cacheable(cache = "local", key = "1", tags = ["book:1"], skip(fresh), ttl = 1h, local_ttl = 30m)]
async fn book(fresh: &str) -> String {
    fresh.into()
}

async fn only_its_clears_reach_a_partition(build: Build) {
    let redis = Redis::start();
    let (mut worker, root) = (Worker::start(build, &redis.url()).await, connect(redis.url()).await);
    let acme = root.partition("acme");
    worker.until_local(1, "root", "root").await;
    acme.scope(book("purged")).await;
    acme.cache("local").clear().await.unwrap();
    acme.purge().await.unwrap();
    worker.until_local(1, "other", "root").await;

    assert_eq!(acme.scope(book("old")).await, "old");
    worker.run("evict local 1").await;
    worker.run("evict-tag 1").await;
    assert_eq!(connect(redis.url()).await.partition("acme").scope(book("other")).await, "old");

    assert_eq!(acme.scope(book("other")).await, "old");
    worker.run("clear local").await;
    eventually("the clear's notice", async || acme.scope(book("new")).await == "new").await;
}

#[tokio::test]
async fn only_the_clears_of_todays_root_reach_a_partition() {
    only_its_clears_reach_a_partition(Build::Today).await;
}

#[tokio::test]
#[ignore = "builds the release: tests/run --all"]
async fn only_the_clears_of_the_release_reach_a_partition() {
    only_its_clears_reach_a_partition(Build::Released).await;
}

#[tokio::test]
#[ignore = "builds the release: tests/run --all"]
async fn the_release_leaves_the_outbox_rows_of_a_partition_alone() {
    let (redis, database) = (Redis::start(), Postgres::start());
    let acme = connect(redis.url()).await.partition("acme");
    let mut released = Worker::start(Build::Released, &redis.url()).await;
    released.expect("get local 1 root", "root loaded").await;
    acme.scope(book("old")).await;

    let dead = Redis::start();
    let cut_off = CacheRuntime::connect(dead.url()).await.unwrap();
    dead.kill();
    let outbox = Outbox::new(PgPool::connect(&database.url()).await.unwrap(), cut_off);
    outbox.migrate().await.unwrap();
    // The root's row is the later one, so a relay that has taken it has been past the other.
    for (outbox, cache) in [(outbox.partition("acme"), "local"), (outbox, "plain")] {
        let mut tx = outbox.begin().await.unwrap();
        tx.evict(cache, cache_key!("1"));
        tx.commit().await.unwrap();
    }
    released.0.send(&format!("relay {}", database.url()));
    eventually("the root's row to go", async || outbox_rows(&database).await.len() == 1).await;
    assert!(outbox_rows(&database).await[0].starts_with("2|cache|key|local|#@"));

    Worker::start(Build::Today, &redis.url()).await.relay(&database).await;
    eventually("the eviction's notice", async || acme.scope(book("new")).await == "new").await;
    released.until_local(1, "other", "root").await;
}
