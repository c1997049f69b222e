//! What happens to the rows that a writer leaves behind.

use cache_runtime::{CacheRuntime, cache_key};
use testkit::{Child, Cluster, Links, eventually};

use crate::shop::{BOOK, Backend, Shop, patient, reprice};

on_both_databases! {
    another_process_evicts_after_the_writer_is_killed,
    a_relay_catches_up_after_an_outage,
    two_relays_drain_a_backlog,
    a_slow_relay_deletes_only_the_rows_that_it_applied,
    rows_that_are_not_ours_are_kept_and_block_nothing,
    a_dead_shard_holds_up_only_its_own_rows,
}

fn books(ids: impl IntoIterator<Item = u32>) -> impl Iterator<Item = String> {
    ids.into_iter().map(|id| format!("1|cache|key|books|{id}"))
}

async fn another_process_evicts_after_the_writer_is_killed<DB: Backend>(shop: Shop<DB>) {
    let start =
        |role: &str, redis: &str| Child::start(env!("CARGO_BIN_EXE_outbox_worker"), [role, &shop.url, redis]);
    let proxy = testkit::Proxy::start(shop.redis.port());
    let eviction = proxy.hold_next_request(BOOK);
    let mut writer = start("write", &proxy.url());
    eviction.caught().await;
    writer.kill();
    proxy.cut(Links::All);
    assert_eq!(shop.price().await, "new");
    assert!(shop.has(BOOK));

    let _relay = start("relay", &shop.redis.url());
    shop.until_rows_number(0).await;
    assert!(!shop.has(BOOK));
}

async fn a_relay_catches_up_after_an_outage<DB: Backend>(shop: Shop<DB>) {
    shop.leave(["1|cache|key|authors|1"]).await;
    shop.redis.run(("SET", "cache:authors:1", 1));
    let attempt = shop.proxy.hold_next_request("cache:authors:1");
    let relay = shop.outbox.spawn_relay();
    attempt.caught().await;
    shop.set_outage(true);
    reprice(shop.outbox.begin().await).await.commit().await.unwrap();
    assert_eq!(shop.rows().await.len(), 2);

    drop(attempt);
    shop.set_outage(false);
    shop.until_rows_number(0).await;
    assert!(!shop.has(BOOK) && !shop.has("cache:authors:1"));
    relay.stop().await;
}

async fn two_relays_drain_a_backlog<DB: Backend>(shop: Shop<DB>) {
    let entries: Vec<_> = (0..=1500).map(|id| (format!("cache:books:{id}"), 1)).collect();
    shop.redis.run(("MSET", entries));
    shop.leave(books(0..1500)).await;
    let _relays = [shop.other_outbox().await.spawn_relay(), shop.outbox.spawn_relay()];
    shop.until_rows_number(0).await;
    assert_eq!(shop.redis.query::<Vec<String>>(("KEYS", "cache:books:*")), ["cache:books:1500"]);
}

async fn a_slow_relay_deletes_only_the_rows_that_it_applied<DB: Backend>(shop: Shop<DB>) {
    shop.leave(books([7])).await;
    let reply = shop.proxy.hold_reply_to(BOOK);
    let _slow = shop.outbox.spawn_relay();
    reply.caught().await;
    let quick = shop.other_outbox().await.spawn_relay();
    shop.until_rows_number(0).await;
    quick.stop().await;

    shop.redis.run(("SET", "cache:books:8", 1));
    shop.leave(books([8])).await;
    reply.release();
    shop.until_rows_number(0).await;
    assert!(!shop.has("cache:books:8"));
}

async fn rows_that_are_not_ours_are_kept_and_block_nothing<DB: Backend>(shop: Shop<DB>) {
    shop.runtime.cache("books").put(cache_key!("8"), &1).await.unwrap();
    let mut kept =
        vec!["2|cache|key|books|8", "1|cache|cache|*|", "1|cache|key|books|{", "1|other|key|books|8"];
    kept.extend(["1|cache|nonsense|books|8"; 300]);
    shop.leave(&kept).await;
    shop.leave(books([7])).await;

    let stranger = patient(shop.redis.url()).namespace("stranger").connect().await.unwrap();
    let _idle = [CacheRuntime::in_memory(), CacheRuntime::disabled(), stranger]
        .map(|runtime| shop.outbox_of(runtime).spawn_relay());
    shop.leave(["1|stranger|key|books|7"]).await;
    eventually("the stranger's row to go", async || !shop.rows().await.concat().contains("stranger")).await;
    assert_eq!(shop.rows().await.len(), kept.len() + 1);

    let _relay = shop.outbox.spawn_relay();
    shop.until_rows_number(kept.len()).await;
    assert_eq!(shop.rows().await, kept);
    assert!(!shop.has(BOOK) && shop.has("cache:books:8"));
}

async fn a_dead_shard_holds_up_only_its_own_rows<DB: Backend>(shop: Shop<DB>) {
    let cluster = Cluster::start_without_replicas();
    let url = format!("redis+cluster://{}", cluster.nodes()[0].address());
    let outbox = shop.outbox_of(patient(url).connect().await.unwrap());
    let dead = cluster.owner(BOOK);
    let is_alive = |id: &u32| cluster.owner(format!("cache:books:{id}")).port() != dead.port();
    let other = (0..).find(is_alive).unwrap();
    let key = format!("cache:books:{other}");
    let alive = cluster.owner(&key);
    alive.run(("SET", &key, 1));
    dead.kill();

    shop.leave(books([7; 300].into_iter().chain([other]))).await;
    let _relay = outbox.spawn_relay();
    shop.until_rows_number(300).await;
    assert!(!alive.query::<bool>(("EXISTS", &key)));

    dead.restart();
    shop.until_rows_number(0).await;
}
