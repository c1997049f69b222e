//! Each option of `#[distributed_cacheable]` reaches the runtime.

use std::sync::Arc;
use std::time::Duration;

use cache_runtime::{
    CacheError, CacheRuntime, cache_evict, cache_put, distributed_cacheable, distributed_lock,
};

use crate::{AppError, AppResult, Book, OVERLAPS, RUNS, book, eventually, fresh, is_cached, load, run, send};

#[tokio::test]
async fn only_success_is_stored() {
    type Alias = Result<u64, AppError>;

    #[distributed_cacheable(cache = "flaky")]
    async fn flaky() -> Alias {
        match run().await {
            1 => Err(AppError::Down),
            number => Ok(number),
        }
    }

    let _runtime = fresh();
    assert_eq!([flaky().await, flaky().await, flaky().await], [Err(AppError::Down), Ok(2), Ok(2)]);
}

#[tokio::test]
async fn an_error_that_is_clone_is_shared() {
    #[distributed_cacheable(cache = "down")]
    async fn down() -> AppResult<u64> {
        run().await;
        Err(AppError::Down)
    }

    let _runtime = fresh();
    assert_eq!(tokio::join!(down(), down()), (Err(AppError::Down), Err(AppError::Down)));
    assert_eq!(RUNS.get(), 1);
}

#[tokio::test]
async fn errors_may_borrow_or_be_generic() {
    #[derive(Clone, Debug, PartialEq)]
    struct Invalid<'a>(&'a str);

    #[distributed_cacheable(cache = "numbers", on_wait_timeout = load)]
    async fn parse(text: &str) -> Result<u64, Invalid<'_>> {
        text.parse().map_err(|_| Invalid(text))
    }

    struct Failing<E>(E);

    impl<E: Clone + Send + Sync> Failing<E> {
        #[distributed_cacheable(cache = "failing", skip(self), on_wait_timeout = load)]
        async fn fail(&self) -> Result<u64, E> {
            Err(self.0.clone())
        }
    }

    let _runtime = fresh();
    let text = String::from("x");
    assert_eq!([parse("7").await, send(parse(&text)).await], [Ok(7), Err(Invalid("x"))]);
    assert_eq!(Failing(text.as_str()).fail().await, Err("x"));
}

#[tokio::test]
async fn when_and_unless_keep_values_out() {
    #[distributed_cacheable(cache = "picky", when = id != 0, unless = |book| book.id > limit)]
    async fn picky(id: u64, limit: u64) -> Book {
        load(id).await
    }

    let _runtime = fresh();
    for (id, is_stored) in [(0, false), (5, true), (11, false)] {
        assert_eq!(picky(id, 10).await == picky(id, 10).await, is_stored, "{id}");
    }
}

#[tokio::test]
async fn lifetimes_come_from_literals_constants_arguments_and_values() {
    const SHORT: Duration = Duration::from_millis(20);
    const NAME: &str = "constant";

    #[distributed_cacheable(cache = "literal", ttl = 0.02s, jitter = 0s, wait = 1h30m)]
    async fn literal() -> u64 {
        run().await
    }

    #[distributed_cacheable(cache = NAME, ttl = SHORT)]
    async fn constant() -> u64 {
        run().await
    }

    #[distributed_cacheable(cache = "argument", ttl = Duration::from_millis(millis))]
    async fn argument(millis: u64) -> u64 {
        run().await
    }

    #[distributed_cacheable(cache = "value", ttl_from = |value| value.1)]
    async fn value(ttl: Duration) -> (u64, Duration) {
        (run().await, ttl)
    }

    let _runtime = fresh();
    let first = [literal().await, constant().await, argument(20).await, value(SHORT).await.0];
    eventually(async || literal().await != first[0]).await;
    eventually(async || constant().await != first[1]).await;
    eventually(async || argument(20).await != first[2]).await;
    eventually(async || value(SHORT).await.0 != first[3]).await;
    assert_eq!(argument(600_000).await, argument(600_000).await);
    assert_eq!(value(Duration::from_hours(1)).await, value(Duration::from_hours(1)).await);
    assert_ne!(value(Duration::ZERO).await, value(Duration::ZERO).await);
}

#[tokio::test]
async fn absence_is_stored_with_negative_ttl() {
    #[distributed_cacheable(cache = "none", negative_ttl = 1m)]
    async fn none() -> AppResult<Option<Book>> {
        run().await;
        Ok(None)
    }

    #[distributed_cacheable(cache = "missing", negative_ttl = 1m, not_found = AppError::NotFound)]
    async fn missing() -> AppResult<Book> {
        run().await;
        Err(AppError::NotFound)
    }

    let _runtime = fresh();
    for _ in 0..2 {
        assert_eq!((none().await, missing().await), (Ok(None), Err(AppError::NotFound)));
    }
    assert_eq!(RUNS.get(), 2);
}

#[tokio::test]
async fn map_err_converts_the_caches_errors() {
    #[derive(Debug, PartialEq)]
    struct TimedOut(bool);

    fn convert(error: CacheError) -> TimedOut {
        TimedOut(matches!({ error }, CacheError::LoadTimeout { .. }))
    }

    #[distributed_cacheable(cache = "hung", load_timeout = 5ms, map_err = convert)]
    async fn hung() -> Result<u64, TimedOut> {
        std::future::pending().await
    }

    #[distributed_lock(key = "busy", wait = 0s, map_err = |_| "busy")]
    async fn busy() -> Result<u64, &'static str> {
        std::future::pending().await
    }

    let _runtime = fresh();
    assert_eq!(hung().await, Err(TimedOut(true)));
    assert_eq!(tokio::select! { first = busy() => first, second = busy() => second }, Err("busy"));
}

#[tokio::test]
async fn local_hits_share_one_copy() {
    #[distributed_cacheable(cache = "hot", local_ttl = 1m, stale_if_error = 1m, on_outage = stale, read_from_replicas)]
    async fn hot() -> Arc<Book> {
        Arc::new(load(1).await)
    }

    let _runtime = fresh();
    eventually(async || Arc::ptr_eq(&hot().await, &hot().await)).await;
}

#[tokio::test]
async fn loads_obey_their_limits() {
    #[distributed_cacheable(cache = "narrow", max_concurrent_loads = 1, max_loads_per_second = 1_000)]
    async fn narrow(id: u64) -> Book {
        load(id).await
    }

    let _runtime = fresh();
    tokio::join!(narrow(1), narrow(2), narrow(3));
    assert_eq!((RUNS.get(), OVERLAPS.get()), (3, 0));
}

#[tokio::test]
async fn another_version_is_a_miss() {
    #[distributed_cacheable(cache = "versions", codec = Json, version = 1)]
    async fn old() -> u64 {
        run().await
    }

    #[distributed_cacheable(cache = "versions", codec = cache_runtime::Json, version = 2)]
    async fn new() -> u64 {
        run().await
    }

    let _runtime = fresh();
    assert_eq!([old().await, old().await, new().await, new().await], [1, 1, 2, 2]);
}

#[tokio::test]
async fn a_put_that_does_not_store_evicts() {
    #[cache_put(cache = "books", key = "{id}", tags = ["book:{id}"], when = id != 1, unless = |book| book.id == 2)]
    async fn save(id: u64) -> AppResult<Book> {
        if id == 3 { Err(AppError::Down) } else { Ok(load(id).await) }
    }

    let _runtime = fresh();
    for id in 1..=4 {
        book(id).await;
        assert_eq!(save(id).await.is_ok(), id != 3);
        assert_eq!(is_cached(id).await, id == 4, "{id}");
    }
}

#[derive(Clone)]
struct Owner {
    runtime: CacheRuntime,
    shared: Arc<CacheRuntime>,
    last: u64,
}

impl Owner {
    #[distributed_cacheable(cache = "own", skip(self), runtime = self.runtime)]
    async fn by_reference(&self) -> u64 {
        run().await
    }

    #[distributed_cacheable(cache = "own", skip(self), runtime = &self.runtime)]
    async fn by_mutable_reference(&mut self) -> u64 {
        self.last = run().await;
        self.last
    }

    #[distributed_cacheable(cache = "own", skip(self), runtime = self.shared)]
    async fn by_value(self) -> u64 {
        drop(self);
        run().await
    }

    #[distributed_lock(key = "own", runtime = self.shared)]
    #[cache_evict(cache = "own", all, runtime = self.runtime)]
    async fn reset(&mut self) -> AppResult<()> {
        self.last = 0;
        Ok(())
    }
}

#[tokio::test]
async fn the_runtime_can_be_a_field_or_an_argument() {
    #[distributed_cacheable(cache = "own", skip(runtime), runtime = runtime)]
    async fn by_argument(runtime: &CacheRuntime) -> u64 {
        run().await
    }

    let runtime = CacheRuntime::in_memory();
    let mut owner = Owner { runtime: runtime.clone(), shared: Arc::new(runtime.clone()), last: 0 };
    let first = send(owner.by_reference()).await;
    assert_eq!(send(owner.by_mutable_reference()).await, first);
    assert_eq!(send(owner.clone().by_value()).await, first);
    assert_eq!(by_argument(&runtime).await, first);
    send(owner.reset()).await.unwrap();
    assert_eq!(owner.by_mutable_reference().await, first + 1);
}
