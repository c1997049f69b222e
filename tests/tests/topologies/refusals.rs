//! A server that serves reads and refuses writes.

use cache_runtime::Outcome::{Hit, Loaded};
use cache_runtime::{CacheRuntime, OnOutage};
use cache_tests::urls::cluster_url;
use futures_util::future::join_all;
use testkit::{Cluster, Redis, eventually};

use crate::fixtures::*;

/// `server` must be the one that has book 1.
async fn ride_out(runtime: CacheRuntime, server: &Redis, code: &str, begin: impl Fn(), end: impl Fn()) {
    let books = runtime.cache("books");
    let cached = 2..20;
    assert_reads(&books, cached.clone(), 1, Loaded).await;
    let subscriber =
        || server.query::<String>(("CLIENT", "LIST", "TYPE", "pubsub")).split(' ').next().map(str::to_owned);
    let subscriber_before = subscriber();
    begin();

    let strict = books.clone().on_outage(OnOutage::Fail);
    for version in 2..12 {
        let hits = join_all(cached.clone().map(|id| read(&strict, id, version)));
        let (miss, hits) = tokio::join!(read(&books, 1, version), hits);
        assert_eq!(miss, (version, Loaded));
        assert!(hits.iter().all(|&hit| hit == (1, Hit)), "{hits:?}");
        let health = runtime.health();
        assert_eq!(health.refusing_writes, [(server.address(), code.to_owned())].into());
        assert!(!health.is_healthy() && health.unreachable.is_empty() && health.subscribed, "{health:?}");
        // Long enough, in all, for several probes and pings.
        tokio::time::sleep(std::time::Duration::from_millis(150)).await;
        assert!(!runtime.health().is_healthy());
    }
    assert_eq!(subscriber(), subscriber_before);

    end();
    recovered(&runtime).await;
    assert_caching_resumes(&books, 1, 20).await;
}

async fn ride_out_setting(runtime: CacheRuntime, server: &Redis, code: &str, setting: &str) {
    let set = |value: u32| server.run(("CONFIG", "SET", setting, value));
    ride_out(runtime, server, code, || set(1), || set(0)).await;
}

#[tokio::test]
async fn out_of_memory() {
    let server = Redis::start();
    ride_out_setting(connect(server.url()).await, &server, "OOM", "maxmemory").await;
}

#[tokio::test]
async fn one_shard_out_of_memory() {
    let cluster = Cluster::start_without_replicas();
    let runtime = connect(cluster_url(&cluster)).await;
    ride_out_setting(runtime, cluster.owner(redis_key(1)), "OOM", "maxmemory").await;
}

#[tokio::test]
async fn too_few_replicas() {
    let server = Redis::start();
    let runtime = connect(server.url()).await;
    if server.info::<String>("redis_version").unwrap().starts_with("6.") {
        // Redis 6 does not apply this setting to scripts.
        server.run(("CONFIG", "SET", "min-replicas-to-write", 1));
        assert_caching_resumes(&runtime.cache("books"), 1, 1).await;
    } else {
        ride_out_setting(runtime, &server, "NOREPLICAS", "min-replicas-to-write").await;
    }
}

#[tokio::test]
async fn unable_to_save() {
    let server = Redis::start_with(&["--dbfilename", "snapshot"]);
    let runtime = connect(server.url()).await;
    // A snapshot cannot take the place of a folder.
    let (_, folder): (String, String) = server.query(("CONFIG", "GET", "dir"));
    std::fs::create_dir(format!("{folder}/snapshot")).unwrap();
    server.run("BGSAVE");
    let has_failed = async || server.info::<String>("rdb_last_bgsave_status").unwrap() == "err";
    eventually("the snapshot to fail", has_failed).await;
    let save = |rule| server.run(("CONFIG", "SET", "save", rule));
    ride_out(runtime, &server, "MISCONF", || save("3600 1"), || save("")).await;
}

#[tokio::test]
async fn read_only() {
    let (server, primary) = (Redis::start(), Redis::start());
    // With no primary to copy, the replica keeps its own keys.
    primary.kill();
    let promote = || server.run(("REPLICAOF", "NO", "ONE"));
    ride_out(connect(server.url()).await, &server, "READONLY", || server.follow(&primary), promote).await;
}
