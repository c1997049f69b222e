//! A reader's own options bound the age of what it gets, whoever wrote the entry.

use std::collections::HashMap;

use cache_runtime::{CacheRuntime, cache_key, cache_put, distributed_cacheable, distributed_cacheable_batch};
use cache_tests::Fleet;
use testkit::Redis;
use tokio::time::sleep;

use crate::db::{Answer, Db, Error};
use crate::{in_memory, ms, secs};

const PUT: usize = 100;

#[cache_put(cache = "prices", key = "{id}", negative_ttl = 10m)]
async fn put(id: u32, price: Option<usize>) -> Option<usize> {
    price
}

impl Db {
    #[distributed_cacheable(cache = "prices", key = "{id}", skip(self), ttl = 2s, local_ttl = 1m)]
    async fn price(&self, id: u32) -> Option<usize> {
        self.query().await.ok()
    }

    /// Shares its local copies with [`Self::price`].
    #[distributed_cacheable(cache = "prices", key = "{id}", skip(self), local_ttl = 1m)]
    async fn old_price(&self, id: u32) -> Option<usize> {
        self.query().await.ok()
    }

    #[distributed_cacheable(cache = "prices", key = "{id}", skip(self), negative_ttl = 2s, local_ttl = 1m)]
    async fn new_product(&self, id: u32) -> Option<usize> {
        self.query().await.ok()
    }

    #[distributed_cacheable_batch(cache = "prices", key = "{id}", each(id in ids), skip(self), ttl = 2s)]
    async fn prices(&self, ids: Vec<u32>) -> HashMap<u32, usize> {
        let price = self.query().await.unwrap();
        ids.into_iter().map(|id| (id, price)).collect()
    }

    #[distributed_cacheable(cache = "prices", key = "{id}", skip(self), ttl = 2s, stale_while_revalidate = 3s)]
    async fn revalidated_price(&self, id: u32) -> Answer {
        self.query().await
    }

    #[distributed_cacheable(
        cache = "prices", key = "{id}", skip(self), ttl = 2s, stale_if_error = 3s, not_found = Error::NotFound,
    )]
    async fn price_or_stale(&self, id: u32) -> Answer {
        self.query().await
    }

    #[distributed_cacheable(
        cache = "prices", key = "{id}", skip(self), ttl = 1ms, stale_if_error = 1h, not_found = Error::NotFound,
        wait = 50s, lease = 2m,
    )]
    async fn brief_price(&self, id: u32) -> Answer {
        self.query().await
    }
}

/// Puts a value with no `ttl`, and checks that `read` takes it for two seconds and no longer.
async fn is_served_for_two_seconds(value: Option<usize>, read: impl AsyncFn(&Db) -> Option<usize>) {
    let (_guard, db) = (in_memory(), Db::default());
    put(1, value).await;
    sleep(ms(1900)).await;
    assert_eq!((db.old_price(1).await, read(&db).await), (value, value));
    sleep(ms(200)).await;
    assert_eq!(db.old_price(1).await, value);
    assert_ne!(read(&db).await, value);
}

#[tokio::test(start_paused = true)]
async fn a_readers_ttl_bounds_a_put_and_another_readers_local_copy() {
    is_served_for_two_seconds(Some(PUT), async |db| db.price(1).await).await;
    is_served_for_two_seconds(Some(PUT), async |db| db.prices(vec![1]).await.remove(&1)).await;
}

#[tokio::test(start_paused = true)]
async fn a_readers_ttl_or_negative_ttl_bounds_an_absence() {
    is_served_for_two_seconds(None, async |db| db.price(1).await).await;
    is_served_for_two_seconds(None, async |db| db.new_product(1).await).await;
}

#[tokio::test(start_paused = true)]
async fn a_ttl_bounds_reads_by_hand() {
    let prices = || CacheRuntime::current().unwrap().cache("prices").ttl(secs(2));
    is_served_for_two_seconds(Some(PUT), async |_| prices().get(cache_key!("1")).await.unwrap()).await;
    let get_or_load = async |db: &Db| prices().get_or_load(cache_key!("1"), || db.query()).await.ok();
    is_served_for_two_seconds(Some(PUT), get_or_load).await;
}

#[tokio::test(start_paused = true)]
async fn stale_windows_count_from_the_readers_ttl() {
    let (_guard, db) = (in_memory(), Db::default());
    db.state().error = Some(Error::Database);
    put(1, Some(PUT)).await;
    for (pause, answer) in [(4900, Ok(PUT)), (200, Err(Error::Database))] {
        sleep(ms(pause)).await;
        assert_eq!(db.price_or_stale(1).await, answer);
        assert_eq!(db.revalidated_price(1).await, answer);
    }
}

#[tokio::test(start_paused = true)]
async fn a_deleted_row_is_not_found_and_its_stale_value_is_gone() {
    let (_guard, db) = (in_memory(), Db::default());
    put(1, Some(PUT)).await;
    sleep(secs(3)).await;
    for error in [Error::NotFound, Error::Database] {
        db.state().error = Some(error.clone());
        assert_eq!(db.price_or_stale(1).await, Err(error));
    }
}

#[tokio::test]
async fn waiters_with_a_stale_value_learn_that_another_process_found_the_row_deleted() {
    let (redis, db) = (Redis::start(), Db::default());
    let fleet = Fleet::on(&redis).await;
    db.brief_price(1).await.unwrap();
    sleep(ms(10)).await;

    db.state().error = Some(Error::NotFound);
    let stall = db.stall().await;
    let call = |_| {
        let db = db.clone();
        async move { db.brief_price(1).await }
    };
    let callers = fleet.start(20, call).await;
    drop(stall);
    assert_eq!((callers.await, db.queries()), (vec![Err(Error::NotFound); 20], 2));
    db.state().error = Some(Error::Database);
    assert_eq!(db.brief_price(1).await, Err(Error::Database));
}
