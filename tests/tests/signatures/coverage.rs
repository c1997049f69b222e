//! What the key check accepts. `ui/coverage.rs` has what it refuses.

use cache_runtime::{CacheRuntime, cache_evict, distributed_cacheable};

use crate::{Book, book, fresh, is_cached, load, run};

struct Shop {
    tenant: u64,
    db: u64,
}

impl Shop {
    fn prefix(&self) -> u64 {
        self.tenant * 100
    }

    #[distributed_cacheable(cache = "shop", key = "{self.tenant}:{id}", skip(self.db))]
    async fn field_skipped(&self, id: u64) -> u64 {
        let Self { tenant, db } = self;
        tenant * 100 + id + db
    }

    #[distributed_cacheable(cache = "shop", key = "{self.tenant}:{id}", skip(self))]
    async fn rest_skipped(&self, id: u64) -> u64 {
        self.tenant * 100 + id + self.db
    }

    #[distributed_cacheable(cache = "shop", key = "{self.tenant}:{id}")]
    async fn method_called(&self, id: u64) -> u64 {
        self.prefix() + id
    }
}

#[tokio::test]
async fn a_field_in_the_key_separates_instances_and_a_skipped_one_does_not() {
    let _runtime = fresh();
    for db in [0, 50] {
        for (tenant, expected) in [(1, [101, 102, 103]), (2, [201, 202, 203])] {
            let shop = Shop { tenant, db };
            assert_eq!(
                [shop.field_skipped(1).await, shop.rest_skipped(2).await, shop.method_called(3).await],
                expected
            );
        }
    }
}

#[tokio::test]
async fn what_the_body_does_not_use_needs_no_skip() {
    #[async_trait::async_trait]
    trait Read {
        async fn read(&self, id: u64, other: u64, reload: bool, request: String) -> Book;
    }

    #[async_trait::async_trait]
    impl Read for () {
        #[tracing::instrument(skip(self))]
        #[distributed_cacheable(cache = "books", key = "{id}", tags = ["book:{id}"], when = !_reload)]
        #[cache_evict(cache = "books", key = "{_other}")]
        async fn read(&self, id: u64, _other: u64, _reload: bool, _request: String) -> Book {
            load(id).await
        }
    }

    let _runtime = fresh();
    let (first, _) = (book(1).await, book(2).await);
    assert_eq!(().read(1, 2, false, "a".into()).await, first);
    assert!(is_cached(2).await);
    assert_ne!(().read(1, 2, true, "b".into()).await, first);
    assert!(!is_cached(2).await);
}

#[tokio::test]
async fn text_in_a_macro_need_not_be_rust() {
    #[distributed_cacheable(cache = "styles", key = "")]
    async fn style() -> String {
        concat!("a {color#fff} {1e} {x'ab'} {\"", "}").into()
    }

    let _runtime = fresh();
    assert!(style().await.starts_with("a {color"));
}

#[tokio::test]
async fn a_shadowed_argument_is_not_the_argument() {
    #[distributed_cacheable(cache = "runs", key = "{book.id}")]
    async fn reloaded(book: &Book) -> u64 {
        let book = load(book.id).await;
        book.run
    }

    let _runtime = fresh();
    assert_eq!([reloaded(&Book { id: 1, run: 8 }).await, reloaded(&Book { id: 1, run: 9 }).await], [1, 1]);
}

#[tokio::test]
async fn an_argument_that_is_only_the_runtime_needs_no_skip() {
    #[distributed_cacheable(cache = "runs", key = "{id}", runtime = cache)]
    async fn keyed(cache: &CacheRuntime, id: u64) -> u64 {
        run().await
    }

    #[distributed_cacheable(cache = "runs", runtime = cache)]
    #[cache_evict(tags = ["other"], runtime = cache)]
    async fn unkeyed(cache: &CacheRuntime, id: u64) -> u64 {
        run().await
    }

    let _runtime = fresh();
    let (one, other) = (CacheRuntime::in_memory(), CacheRuntime::in_memory());
    assert_eq!([keyed(&one, 7).await, unkeyed(&one, 7).await, unkeyed(&other, 7).await], [1, 1, 2]);
}
