//! The pool that large values and clears use.

use cache_runtime::Outcome::Hit;
use cache_runtime::deadpool_redis::{Config, PoolConfig};
use cache_runtime::{Cache, CacheError, CacheRuntime, Outcome, cache_key, with_outcome};
use futures_util::future::join_all;
use testkit::{Links, Proxy, Redis, eventually, soon};

use crate::fixtures::*;

/// Large, and too short to be compressed.
pub async fn read_large(texts: &Cache, id: u32) -> Outcome {
    let text = format!("text{id:<6}").repeat(5000);
    let load = || async { Ok::<_, CacheError>(text.clone()) };
    let (found, outcome) = with_outcome(texts.get_or_load(cache_key!("{id}"), load)).await;
    assert!(found.unwrap() == text, "another key's value");
    outcome
}

fn pool_of(size: usize, url: String) -> cache_runtime::Builder {
    builder().deadpool(Config { pool: Some(PoolConfig::new(size)), ..Config::from_url(url) })
}

async fn with_pool_of(size: usize, url: String) -> (CacheRuntime, Cache) {
    let runtime = pool_of(size, url).connect().await.unwrap();
    let texts = runtime.cache("texts");
    for id in 0..40 {
        read_large(&texts, id).await;
    }
    (runtime, texts)
}

#[tokio::test]
async fn large_reads_use_as_many_connections_as_the_config_allows() {
    for size in [1, 3] {
        let server = Redis::start();
        let proxy = Proxy::start(server.port());
        let (_, texts) = with_pool_of(size, proxy.url()).await;
        let others = proxy.connection_attempts() - 1;
        let hold = proxy.hold_replies(Links::Data);
        let release_when_full = async {
            eventually("a full pool", async || proxy.connection_attempts() == others + size).await;
            hold.release();
        };
        let (outcomes, ()) =
            tokio::join!(join_all((0..40).map(|id| read_large(&texts, id))), release_when_full);
        assert_eq!(outcomes, [Hit; 40]);
        assert_eq!(proxy.connection_attempts(), others + size);
    }
}

#[tokio::test]
async fn a_cancelled_read_gives_its_connection_back() {
    let server = Redis::start();
    let proxy = Proxy::start(server.port());
    let (runtime, texts) = with_pool_of(1, proxy.url()).await;
    let reply = proxy.hold_next_reply("text1 ");
    tokio::select! {
        _ = read_large(&texts, 1) => panic!("its reply is held"),
        () = reply.caught() => {}
    }
    reply.release();
    assert_eq!(soon("the next read", read_large(&texts, 2)).await, Hit);
    assert_eq!(runtime.stats().errors, 0);
}

#[test]
fn a_tokio_runtime_that_ends_or_rests_takes_no_connection_from_the_others() {
    let executor = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let server = Redis::start();
    let resting = executor();
    let (runtime, texts) = resting.block_on(with_pool_of(1, server.url()));
    for _ in 0..20 {
        assert_eq!(executor().block_on(soon("a read", read_large(&texts, 1))), Hit);
    }
    assert_eq!(runtime.stats().errors, 0);
    resting.block_on(eventually("ended runtimes' sockets to close", async || server.client_count() < 8));
}

#[tokio::test]
async fn a_pool_of_no_connections_is_refused() {
    assert!(refusal(pool_of(0, Redis::start().url())).await.contains("`max_size` cannot be zero"));
}
