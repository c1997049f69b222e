use cache_runtime::Outcome::Loaded;
use cache_tests::urls::sentinel_url;
use testkit::{Sentinels, eventually};

use crate::fixtures::*;

#[tokio::test]
async fn data_and_the_subscription_follow_a_failover() {
    let group = Sentinels::start();
    let (runtime, other) = (connect(sentinel_url(&group)).await, connect(sentinel_url(&group)).await);
    assert_works(&runtime).await;

    let promoted = group.failover().await;
    assert_caching_resumes(&runtime.cache("books"), 2, 1).await;
    assert!(has_book(promoted, 2));
    eventually("both subscriptions to move", async || {
        promoted.query::<(String, u32)>(("PUBSUB", "NUMSUB", "cache:notices:0")).1 == 2
    })
    .await;
    assert_notice_arrives(&runtime, &other, 1).await;
}

#[tokio::test]
async fn an_eviction_that_a_failover_lost_is_repeated() {
    let group = Sentinels::start();
    let (primary, replica) = (group.primary(), group.replica());
    let books = connect(sentinel_url(&group)).await.cache("books");
    assert_reads(&books, [1, 2], 1, Loaded).await;
    replica.catch_up_with(primary).await;

    replica.freeze();
    primary.run(("CLIENT", "KILL", "TYPE", "replica"));
    evict(&books, 1).await.unwrap();
    primary.kill();
    replica.thaw();
    assert!(has_book(replica, 1), "the replica must have missed the eviction");

    // A promotion disconnects the server's clients, and so may fail a look.
    let is_gone = async || matches!(replica.try_query(("EXISTS", redis_key(1))), Ok(0_u32));
    eventually("the eviction to reach the new primary", is_gone).await;
    assert!(has_book(replica, 2));
    assert_caching_resumes(&books, 1, 2).await;
}

#[tokio::test]
async fn one_live_sentinel_is_enough_and_a_wrong_service_is_refused() {
    let group = Sentinels::start();
    let error = refusal(builder().url(format!("{}-typo", sentinel_url(&group)))).await;
    assert!(error.contains("No such master"), "{error}");

    group.sentinels()[..2].iter().for_each(|sentinel| sentinel.kill());
    assert_works(&connect(format!("{}/3", sentinel_url(&group))).await).await;
    assert!(group.primary().info::<String>("db3").is_some());
}

#[tokio::test]
async fn sentinels_have_a_login_of_their_own() {
    let group = Sentinels::start();
    for sentinel in group.sentinels() {
        sentinel.run(("ACL", "SETUSER", "watcher", "on", ">s&cret", "+sentinel"));
    }
    let url =
        |password| format!("{}?sentinel_username=watcher&sentinel_password={password}", sentinel_url(&group));
    assert_works(&connect(url("s%26cret")).await).await;
    let error = refusal(builder().url(url("hunter2"))).await;
    assert!(error.contains("WRONGPASS") && !error.contains("hunter2"), "{error}");
}
