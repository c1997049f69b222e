use cache_runtime::CacheRuntime;
use cache_runtime::Outcome::{Hit, Loaded};
use cache_tests::urls::{cluster_url, sentinel_url};
use testkit::{Cluster, Redis, Sentinels, eventually};

use crate::fixtures::*;

async fn assert_only_chosen_reads_use(replica: &Redis, primary: &Redis, runtime: CacheRuntime) {
    let (plain, hot) = (runtime.cache("books"), runtime.cache("books").read_from_replicas(true));
    assert_reads(&hot, [1], 1, Loaded).await;
    replica.catch_up_with(primary).await;
    let reads_on = async |books| {
        [primary, replica].into_iter().for_each(Redis::reset_command_counts);
        assert_reads(books, [1], 1, Hit).await;
        [primary, replica].map(|server| server.command_count("GET"))
    };
    eventually("a read from the replica", async || reads_on(&hot).await == [0, 1]).await;
    assert_eq!(reads_on(&plain).await, [1, 0]);

    replica.kill();
    assert_eq!(read(&hot, 1, 2).await.0, 1, "the primary still has the value");
    assert_reads(&hot, [1], 1, Hit).await;
    assert!(runtime.health().unreachable.is_empty());
}

async fn pair() -> (Redis, Redis, CacheRuntime) {
    let (primary, replica) = (Redis::start(), Redis::start());
    replica.follow(&primary);
    replica.catch_up_with(&primary).await;
    let runtime = builder().url(primary.url()).replica_url(replica.url()).connect().await.unwrap();
    (primary, replica, runtime)
}

#[tokio::test]
async fn of_a_single_server() {
    let (primary, replica, runtime) = pair().await;
    assert_only_chosen_reads_use(&replica, &primary, runtime).await;
}

#[tokio::test]
async fn named_by_sentinels() {
    let group = Sentinels::start();
    assert_only_chosen_reads_use(group.replica(), group.primary(), connect(sentinel_url(&group)).await).await;
}

#[tokio::test]
async fn of_a_cluster() {
    let cluster = Cluster::start();
    let (primary, runtime) = (cluster.owner(redis_key(1)), connect(cluster_url(&cluster)).await);
    assert_only_chosen_reads_use(cluster.replica_of(primary), primary, runtime).await;
}

#[tokio::test]
async fn a_lagging_replica_serves_an_evicted_value_only_to_those_who_chose_it() {
    let (primary, replica, runtime) = pair().await;
    let (plain, hot) = (runtime.cache("books"), runtime.cache("books").read_from_replicas(true));
    assert_reads(&plain, [1], 1, Loaded).await;
    replica.catch_up_with(&primary).await;
    replica.run(("REPLICAOF", "NO", "ONE"));

    evict(&plain, 1).await.unwrap();
    assert_eq!(read(&hot, 1, 2).await, (1, Hit));
    assert_reads(&plain, [1], 2, Loaded).await;

    assert_reads(&plain, [2], 1, Loaded).await;
    assert_eq!(read(&hot, 2, 2).await.0, 1, "a miss on the replica is checked on the primary");
}
