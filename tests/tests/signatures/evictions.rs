//! What `#[cache_evict]` evicts, and when.

use std::error::Error;
use std::panic::AssertUnwindSafe;

use cache_runtime::{cache_evict, distributed_cacheable};
use futures_util::FutureExt;

use crate::{AppError, AppResult, Book, book, eventually, fresh, is_cached, run};

/// The ids among 1 to 4 that `write` evicts.
async fn evicted_by(write: impl Future) -> Vec<u64> {
    let _runtime = fresh();
    tokio::join!(book(1), book(2), book(3), book(4));
    write.await;
    let mut evicted = Vec::new();
    for id in 1..=4 {
        if !is_cached(id).await {
            evicted.push(id);
        }
    }
    evicted
}

#[tokio::test]
async fn by_key_tag_or_cache() {
    #[cache_evict(cache = "books", key = "{id}", tags = ["book:{other}", "book:4"])]
    async fn some(id: u64, other: u64) {}

    #[cache_evict(cache = "books", all, only_on_ok)]
    async fn all() -> AppResult<impl Sized> {
        Ok(())
    }

    assert_eq!(evicted_by(some(1, 2)).await, [1, 2, 4]);
    assert_eq!(evicted_by(all()).await, [1, 2, 3, 4]);
}

#[tokio::test]
async fn each_goes_over_arguments_iterators_and_results() {
    #[cache_evict(cache = "books", key = "{id}", each(id in ids), tags = ["book:4"])]
    async fn argument(ids: Vec<u64>) {
        drop(ids);
    }

    #[cache_evict(tags = ["book:{id}"], each(id in books.iter().map(|book| book.id)))]
    async fn iterator(books: &[Book]) {}

    #[cache_evict(tags = ["{kind}:{id}"], each(id in result))]
    async fn returned(kind: String) -> AppResult<Vec<u64>> {
        drop(kind);
        Ok(vec![2, 3])
    }

    assert_eq!(evicted_by(argument(vec![1, 2])).await, [1, 2, 4]);
    assert_eq!(evicted_by(iterator(&[Book { id: 3, run: 0 }])).await, [3]);
    assert_eq!(evicted_by(returned("book".into())).await, [2, 3]);
}

#[tokio::test]
#[deny(warnings)]
async fn each_goes_over_an_option() {
    #[cache_evict(cache = "books", key = "{id}", each(id in parent))]
    async fn argument(parent: Option<u64>) {}

    #[cache_evict(cache = "books", key = "{book.id}", each(book in parent))]
    async fn borrowed(parent: Option<&Book>) {}

    #[cache_evict(cache = "books", key = "{id}", each(id in ids.first()))]
    async fn computed(ids: &[u64]) {}

    #[cache_evict(cache = "books", key = "{id}", each(id in result))]
    async fn returned() -> AppResult<Option<u64>> {
        Ok(Some(4))
    }

    assert_eq!(evicted_by(argument(Some(1))).await, [1]);
    assert!(evicted_by(argument(None)).await.is_empty());
    assert_eq!(evicted_by(borrowed(Some(&Book { id: 2, run: 0 }))).await, [2]);
    assert_eq!(evicted_by(computed(&[3, 1])).await, [3]);
    assert_eq!(evicted_by(returned()).await, [4]);
}

#[tokio::test]
async fn an_error_evicts_unless_told_otherwise() {
    #[cache_evict(cache = "books", key = "1", tags = ["book:{result.id}"])]
    #[cache_evict(cache = "books", key = "3", only_on_ok)]
    async fn write(outcome: AppResult<Book>) -> AppResult<Book> {
        outcome
    }

    assert_eq!(evicted_by(write(Ok(Book { id: 2, run: 0 }))).await, [1, 2, 3]);
    assert_eq!(evicted_by(write(Err(AppError::Down))).await, [1]);
}

#[tokio::test]
async fn a_key_can_mix_consumed_arguments_with_the_result() {
    #[distributed_cacheable(cache = "names")]
    async fn read(shop: &str, id: u64) -> u64 {
        run().await
    }

    #[cache_evict(cache = "names", key = "{shop}:{result}")]
    async fn write(shop: String) -> u64 {
        drop(shop);
        7
    }

    let _runtime = fresh();
    for shop in ["eu: west".to_owned(), "long ".repeat(100)] {
        let before = read(&shop, 7).await;
        write(shop.clone()).await;
        assert_ne!(read(&shop, 7).await, before);
    }
}

#[tokio::test]
async fn a_panic_a_drop_and_an_error_that_is_not_send_evict_in_the_background() {
    #[cache_evict(cache = "books", key = "{id}")]
    async fn write(id: u64) -> Result<(), Box<dyn Error>> {
        match id {
            1 => panic!("after the commit"),
            2 => std::future::pending().await,
            _ => Err("after the commit".into()),
        }
    }

    let _runtime = fresh();
    tokio::join!(book(1), book(2), book(3));
    assert!(AssertUnwindSafe(write(1)).catch_unwind().await.is_err());
    assert!(write(2).now_or_never().is_none());
    assert!(write(3).await.is_err());
    for id in 1..=3 {
        eventually(async || !is_cached(id).await).await;
    }
}
