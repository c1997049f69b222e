//! The rows of a partition.

use cache_runtime::outbox::Transaction;
use cache_runtime::{CacheRuntime, cache_key};

use crate::shop::{BOOK, Backend, Shop, patient};

on_both_databases! {
    a_commit_evicts_from_its_own_partition,
    any_relay_applies_the_rows_of_every_partition,
    a_purge_of_the_root_rolls_back,
}

/// The path of the partition whose name is empty.
const PATH: &str = "#@af1349b9f5f9a1a6a0404dea36dcc949:";
const CACHES: [&str; 4] = ["evicted", "tagged", "cleared", "bystander"];

/// What each cache gives, where a load gives `fresh`.
async fn values(runtime: &CacheRuntime, fresh: u8) -> Vec<u8> {
    let mut values = Vec::new();
    for name in CACHES {
        let cache = runtime.cache(name).tags([cache_key!("{name}")]);
        values.push(cache.get_or_load(cache_key!("1"), || async { Ok::<_, String>(fresh) }).await.unwrap());
    }
    values
}

async fn evict_each_kind<DB: Backend>(mut tx: Transaction<DB>) {
    tx.evict("evicted", cache_key!("1"));
    tx.evict_tag(cache_key!("tagged"));
    tx.clear("cleared");
    tx.commit().await.unwrap();
}

/// Changes the partition with the empty name, and purges `gone`.
async fn change<DB: Backend>(shop: &Shop<DB>) {
    evict_each_kind(shop.outbox.partition("").begin().await.unwrap()).await;
    let mut tx = shop.outbox_of(shop.runtime.partition("gone")).begin().await.unwrap();
    tx.purge();
    tx.commit().await.unwrap();
}

/// The values of the root, the changed partition and the purged one, as another process sees them.
async fn all_values<DB: Backend>(shop: &Shop<DB>, fresh: u8) -> [Vec<u8>; 3] {
    let root = patient(shop.redis.url()).connect().await.unwrap();
    let (changed, gone) = (root.partition(""), root.partition("gone"));
    [values(&root, fresh).await, values(&changed, fresh).await, values(&gone, fresh).await]
}

const CHANGED: [[u8; 4]; 3] = [[1; 4], [2, 2, 2, 1], [2; 4]];

async fn a_commit_evicts_from_its_own_partition<DB: Backend>(shop: Shop<DB>) {
    all_values(&shop, 1).await;
    change(&shop).await;
    assert_eq!(all_values(&shop, 2).await, CHANGED);
    assert_eq!(shop.rows().await, [""; 0]);
}

async fn any_relay_applies_the_rows_of_every_partition<DB: Backend>(shop: Shop<DB>) {
    all_values(&shop, 1).await;
    shop.set_outage(true);
    change(&shop).await;
    let expected = [("key|evicted", "1"), ("tag|", "tagged"), ("cache|cleared", "")];
    assert_eq!(shop.rows().await[..3], expected.map(|(what, key)| format!("2|cache|{what}|{PATH}{key}")));

    let kept = [
        format!("3|cache|key|bystander|{PATH}1"),
        format!("1|cache|key|bystander|{PATH}1"),
        "2|cache|cache|bystander|".to_owned(),
        "1|cache|partition||".to_owned(),
    ];
    shop.leave(&kept).await;
    shop.leave(["1|cache|key|books|7"]).await;
    let _relay = shop.other_outbox().await.partition("another").spawn_relay();
    shop.until_rows_number(kept.len()).await;
    assert_eq!(shop.rows().await, kept);
    assert_eq!(all_values(&shop, 2).await, CHANGED);
    assert!(!shop.has(BOOK));
}

async fn a_purge_of_the_root_rolls_back<DB: Backend>(shop: Shop<DB>) {
    let mut tx = crate::shop::reprice(shop.outbox.begin().await).await;
    tx.purge();
    assert!(tx.commit().await.unwrap_err().to_string().contains("the root cannot be purged"));
    assert_eq!(shop.price().await, "old");
}
