//! What the writer does.

use cache_runtime::outbox::Outbox;
use cache_runtime::{CacheRuntime, Entry, cache_entry, cache_key, transaction_scope};
use futures_util::FutureExt;
use futures_util::future::try_join_all;
use sqlx::Pool;
use testkit::eventually;

use crate::shop::{BOOK, Backend, Shop, reprice};

on_both_databases! {
    a_commit_evicts_keys_tags_and_caches,
    a_transaction_that_does_not_commit_evicts_nothing,
    rows_outlast_an_outage_in_their_pinned_format,
    a_row_stays_until_redis_answers_even_in_a_transaction_scope,
    a_dropped_commit_still_evicts,
    a_runtime_without_redis_writes_no_rows,
    many_may_migrate_at_once,
}

#[cache_entry(cache = "books")]
fn book(id: u32) -> Entry<i32>;

async fn a_commit_evicts_keys_tags_and_caches<DB: Backend>(shop: Shop<DB>) {
    let tagged = shop.runtime.cache("lists").tags([cache_key!("bestsellers")]);
    tagged.put(cache_key!("1"), &1).await.unwrap();
    for (cache, id) in [("authors", 1), ("books", 999), ("books", 1000)] {
        shop.runtime.cache(cache).put(cache_key!("{id}"), &1).await.unwrap();
    }

    let begun = shop.pool.begin_with(DB::BEGIN).await;
    let mut tx = reprice(begun.map(|tx| shop.outbox.adopt(tx))).await;
    (0..999).for_each(|id| tx.evict("books", cache_key!("{id}")));
    tx.evict_entry(book(999));
    tx.evict_tag(cache_key!("bestsellers"));
    tx.clear("authors");
    assert!(shop.has(BOOK));
    tx.commit().await.unwrap();

    assert_eq!(shop.price().await, "new");
    assert!(!shop.has(BOOK) && !shop.has("cache:books:999") && !shop.has("cache:authors:1"));
    assert!(shop.has("cache:books:1000"));
    assert_eq!(tagged.get::<i32>(cache_key!("1")).await.unwrap(), None);
    assert_eq!(shop.runtime.cache("books").stats().evictions, 1000);
    assert!(shop.rows().await.is_empty());
}

async fn a_transaction_that_does_not_commit_evicts_nothing<DB: Backend>(shop: Shop<DB>) {
    reprice(shop.outbox.begin().await).await.rollback().await.unwrap();
    drop(reprice(shop.outbox.begin().await).await);

    let mut tx = reprice(shop.outbox.begin().await).await;
    tx.clear("books:*");
    let error = tx.commit().await.unwrap_err().to_string();
    assert!(error.contains("cache `books:*`: not a valid name"), "{error}");
    assert!(shop.rows().await.is_empty());

    shop.sql("DROP TABLE cache_outbox").await;
    let error = reprice(shop.outbox.begin().await).await.commit().await.unwrap_err().to_string();
    assert!(error.contains("cache_outbox"), "{error}");

    shop.runtime.shutdown().await;
    assert_eq!(shop.price().await, "old");
    assert!(shop.has(BOOK));
}

async fn rows_outlast_an_outage_in_their_pinned_format<DB: Backend>(shop: Shop<DB>) {
    shop.set_outage(true);
    let mut tx = reprice(shop.outbox.begin().await).await;
    let name = "O'Neil; --";
    tx.evict_tag(cache_key!("author's:{name}"));
    tx.clear("lists");
    tx.commit().await.unwrap();

    assert_eq!(shop.price().await, "new");
    let golden = ["1|cache|key|books|7", "1|cache|tag||author's:O%27Neil%3B%20--", "1|cache|cache|lists|"];
    assert_eq!(shop.rows().await, golden);
    assert!(shop.has(BOOK));

    // The writer stays cut off, so its own queue cannot be what evicts.
    let others = ["cache:#tag:author's:O%27Neil%3B%20--", "cache:lists:1"];
    others.iter().for_each(|key| shop.redis.run(("SET", key, 1)));
    let _relay = shop.other_outbox().await.spawn_relay();
    shop.until_rows_number(0).await;
    assert!(!shop.has(BOOK) && !others.iter().any(|key| shop.has(key)));
}

async fn a_row_stays_until_redis_answers_even_in_a_transaction_scope<DB: Backend>(shop: Shop<DB>) {
    let reply = shop.proxy.hold_reply_to(BOOK);
    let write = transaction_scope(async {
        reprice(shop.outbox.begin().await).await.commit().await.unwrap();
        assert!(!shop.has(BOOK));
        assert!(shop.rows().await.is_empty());
    });
    let watch = async {
        reply.caught().await;
        assert_eq!(shop.rows().await.len(), 1);
        reply.release();
    };
    tokio::join!(write, watch);
}

async fn a_dropped_commit_still_evicts<DB: Backend>(shop: Shop<DB>) {
    assert!(reprice(shop.outbox.begin().await).await.commit().now_or_never().is_none());
    eventually("the eviction", async || !shop.has(BOOK)).await;
    assert_eq!(shop.price().await, "new");
    shop.until_rows_number(0).await;
}

async fn a_runtime_without_redis_writes_no_rows<DB: Backend>(shop: Shop<DB>) {
    shop.sql("DROP TABLE cache_outbox").await;
    for runtime in [CacheRuntime::in_memory(), CacheRuntime::disabled()] {
        let books = runtime.cache("books");
        books.put(cache_key!("7"), &1).await.unwrap();
        reprice(shop.outbox_of(runtime).begin().await).await.commit().await.unwrap();
        assert_eq!(books.get::<i32>(cache_key!("7")).await.unwrap(), None);
    }
    assert_eq!(shop.price().await, "new");
}

async fn many_may_migrate_at_once<DB: Backend>(shop: Shop<DB>) {
    shop.sql("DROP TABLE cache_outbox").await;
    let pools = try_join_all((0..8).map(|_| Pool::<DB>::connect(&shop.url))).await.unwrap();
    let outboxes: Vec<_> = pools.into_iter().map(|pool| Outbox::new(pool, shop.runtime.clone())).collect();
    try_join_all(outboxes.iter().map(Outbox::migrate)).await.unwrap();

    shop.leave(["1|cache|key|books|7"]).await;
    shop.outbox.migrate().await.unwrap();
    assert_eq!(shop.rows().await.len(), 1);
}
