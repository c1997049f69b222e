//! `negative_ttl` and `not_found`.

use cache_runtime::{cache_key, distributed_cacheable};
use cache_tests::connect;
use futures_util::future::join_all;
use testkit::Redis;
use tokio::time::sleep;

use crate::db::{Answer, Db, Error};
use crate::{in_memory, ms, secs};

impl Db {
    #[distributed_cacheable(
        cache = "users", key = "{id}", skip(self), negative_ttl = 30s, jitter = 0s, not_found = Error::NotFound,
        lease = 30s, load_timeout = 10s
    )]
    async fn user(&self, id: u32) -> Answer {
        self.query().await
    }

    #[distributed_cacheable(cache = "users", key = "{id}", skip(self), negative_ttl = 30s, jitter = 0s)]
    async fn remembered(&self, id: u32) -> Result<Option<usize>, Error> {
        self.query().await.map(|_| None)
    }

    #[distributed_cacheable(cache = "users", key = "{id}", skip(self))]
    async fn forgotten(&self, id: u32) -> Option<usize> {
        self.query().await.ok()
    }
}

fn empty_db() -> Db {
    let db = Db::taking(ms(50));
    db.state().error = Some(Error::NotFound);
    db
}

#[tokio::test]
async fn a_burst_on_a_missing_id_is_one_load() {
    let (redis, memory) = (Redis::start(), cache_runtime::CacheRuntime::in_memory());
    for fleet in [[connect(redis.url()).await, connect(redis.url()).await], [memory.clone(), memory]] {
        let db = empty_db();
        let answers =
            join_all(fleet.iter().cycle().take(1_000).map(|process| process.scope(db.user(7)))).await;
        assert_eq!(answers, vec![Err(Error::NotFound); 1_000]);
        assert_eq!(db.queries(), 1);

        db.state().error = None;
        fleet[0].cache("users").evict(cache_key!("7")).await.unwrap();
        assert_eq!(fleet[1].scope(db.user(7)).await, Ok(2), "an insert's eviction ends the absence");
    }
}

#[tokio::test(start_paused = true)]
async fn absence_lasts_for_negative_ttl_and_a_value_for_ttl() {
    let (_guard, db) = (in_memory(), empty_db());
    assert_eq!(db.user(1).await, Err(Error::NotFound));
    db.state().error = None;
    sleep(secs(29)).await;
    assert_eq!(db.user(1).await, Err(Error::NotFound));
    sleep(secs(2)).await;
    assert_eq!(db.user(1).await, Ok(2));
    sleep(secs(500)).await;
    assert_eq!(db.user(1).await, Ok(2));
}

#[tokio::test(start_paused = true)]
async fn none_is_stored_only_with_negative_ttl() {
    let (_guard, db) = (in_memory(), Db::default());
    for (pause, queries) in [(0, 1), (29, 1), (2, 2)] {
        sleep(secs(pause)).await;
        assert_eq!((db.remembered(1).await, db.queries()), (Ok(None), queries));
    }
    let db = empty_db();
    assert_eq!((db.forgotten(2).await, db.forgotten(2).await, db.queries()), (None, None, 2));
}

#[tokio::test(start_paused = true)]
async fn a_database_error_or_timeout_is_never_stored_as_absence() {
    let (_guard, db) = (in_memory(), Db::default());
    db.state().error = Some(Error::Database);
    assert_eq!(db.remembered(1).await, Err(Error::Database));
    assert_eq!(db.user(1).await, Err(Error::Database));
    let stall = db.stall().await;
    assert_eq!(db.user(1).await, Err(Error::LoadTimeout));
    drop(stall);
    db.state().error = None;
    assert_eq!(db.user(1).await, Ok(4));
}
