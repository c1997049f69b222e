//! Several attributes on one function. The top one is the outermost.

use cache_runtime::{cache_evict, cache_put, distributed_cacheable, distributed_lock};

use crate::{AppError, AppResult, Book, Path, book, eventually, fresh, is_cached, load, run, send};

#[async_trait::async_trait]
trait Save {
    async fn save(&self, path: Path<(u64, u64)>) -> AppResult<Book>;
}

#[async_trait::async_trait]
impl Save for () {
    #[distributed_lock(key = "save:{id}")]
    #[cache_put(cache = "books", key = "{id}", tags = ["book:{id}"])]
    #[tracing::instrument(skip_all)]
    #[cache_runtime::cache_evict(cache = "books", key = "{other}")]
    async fn save(&self, Path((id, other)): Path<(u64, u64)>) -> AppResult<Book> {
        Ok(load(id).await)
    }
}

#[tokio::test]
async fn a_lock_a_put_and_an_eviction_stack() {
    let _runtime = fresh();
    tokio::join!(book(1), book(2));
    let saved = ().save(Path((1, 2))).await.unwrap();
    assert_eq!((book(1).await, is_cached(2).await), (saved, false));
}

#[tokio::test]
async fn an_error_that_is_not_send_still_unlocks_and_evicts() {
    #[distributed_lock(key = "save", lease = 1h, wait = 30s)]
    #[cache_put(cache = "books", key = "1", tags = ["book:1"])]
    async fn save() -> Result<Book, Box<dyn std::error::Error>> {
        Err("after the commit".into())
    }

    let _runtime = fresh();
    book(1).await;
    for _ in 0..2 {
        assert_eq!(send(save()).await.unwrap_err().to_string(), "after the commit");
    }
    eventually(async || !is_cached(1).await).await;
}

#[tokio::test]
async fn the_top_attribute_is_the_outermost() {
    #[distributed_cacheable(cache = "outer")]
    #[cache_evict(cache = "books", key = "1")]
    #[cache_evict(cache = "books", key = "2")]
    async fn evicts_on_a_miss() -> u64 {
        run().await
    }

    #[cache_evict(cache = "books", key = "1")]
    #[distributed_cacheable(cache = "outer")]
    async fn always_evicts() -> u64 {
        run().await
    }

    let _runtime = fresh();
    evicts_on_a_miss().await;
    book(1).await;
    evicts_on_a_miss().await;
    assert!(is_cached(1).await);
    always_evicts().await;
    assert!(!is_cached(1).await);
}

#[tokio::test]
async fn stacked_evictions_do_not_multiply_the_future() {
    const BODY: usize = 8_000;

    #[cache_evict(cache = "books", key = "1")]
    #[cache_evict(cache = "books", key = "2")]
    #[cache_evict(cache = "books", key = "3")]
    #[cache_evict(cache = "books", key = "4")]
    #[cache_evict(tags = ["book:5"])]
    #[cache_evict(tags = ["book:6"])]
    async fn write() -> Result<u8, AppError> {
        let held = [1; BODY];
        run().await;
        Ok(std::hint::black_box(&held)[0])
    }

    let _runtime = fresh();
    assert!(size_of_val(&write()) < 2 * BODY);
    for id in 1..=6 {
        book(id).await;
    }
    send(write()).await.unwrap();
    for id in 1..=6 {
        assert!(!is_cached(id).await, "{id}");
    }
}
