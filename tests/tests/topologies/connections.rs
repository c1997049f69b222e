use std::time::Duration;

use cache_runtime::Outcome::{Hit, Loaded};
use cache_runtime::{Cache, CacheRuntime};
use futures_util::future::join_all;
use testkit::{Proxy, Redis, eventually};

use crate::fixtures::*;

/// With version 1 of book 1.
async fn warm(url: String) -> (CacheRuntime, Cache) {
    let runtime = connect(url).await;
    let books = runtime.cache("books");
    assert_reads(&books, [1], 1, Loaded).await;
    (runtime, books)
}

#[tokio::test]
async fn cancelled_calls_leave_their_replies_to_nobody() {
    let server = Redis::start();
    let proxy = Proxy::start(server.port());
    let (_, books) = warm(proxy.url()).await;
    proxy.delay_replies(Duration::from_millis(5));

    let cancelled = join_all((0..16).map(async |seed| {
        let (mut random, mut cancelled) = (fastrand::Rng::with_seed(seed), 0);
        for _ in 0..30 {
            let patience = Duration::from_millis(random.u64(..8));
            let call = tokio::time::timeout(patience, read(&books, random.u32(..200), 1));
            cancelled += u32::from(call.await.is_err());
            // `read` checks whose value it gets.
            read(&books, random.u32(..200), 1).await;
        }
        cancelled
    }));
    assert!(cancelled.await.iter().sum::<u32>() > 0);
}

#[tokio::test]
async fn the_server_closes_idle_connections() {
    let server = Redis::start();
    let (_, books) = warm(server.url()).await;
    server.run(("CONFIG", "SET", "timeout", 1));
    eventually("the data connection to be closed", async || {
        !server.query::<String>(("CLIENT", "LIST")).contains("cmd=eval")
    })
    .await;
    assert_reads(&books, [1], 1, Hit).await;
    assert_reads(&books, [2], 1, Loaded).await;
}

#[tokio::test]
async fn the_server_restarts() {
    let server = Redis::start();
    let (runtime, books) = warm(server.url()).await;
    server.kill();
    assert_eq!(read(&books, 1, 2).await.0, 2);
    server.restart();
    assert_caching_resumes(&books, 1, 3).await;
    assert_notice_arrives(&runtime, &connect(server.url()).await, 1).await;
}

#[tokio::test]
async fn the_server_flushes_its_scripts() {
    let server = Redis::start();
    let (runtime, books) = warm(server.url()).await;
    server.run(("SCRIPT", "FLUSH"));
    assert_reads(&books, [2], 1, Loaded).await;
    assert_reads(&books, [1, 2], 1, Hit).await;
    assert_eq!(runtime.stats().errors, 0);
}

/// As managed services fail over: the name leads to the new primary, and old sockets to the old one.
#[tokio::test]
async fn the_server_is_demoted_with_its_sockets_open() {
    let (old, new) = (Redis::start(), Redis::start());
    let name = Proxy::start(old.port());
    let (runtime, books) = warm(name.url()).await;
    old.follow(&new);
    old.catch_up_with(&new).await;
    name.retarget(new.port());

    assert_caching_resumes(&books, 2, 1).await;
    assert!(has_book(&new, 2));
    evict(&books, 2).await.unwrap();
    assert!(!has_book(&new, 2));
    assert_notice_arrives(&runtime, &connect(name.url()).await, 1).await;
}
