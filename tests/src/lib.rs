//! Fixtures shared by the test binaries.

mod db;
mod fleet;
pub mod hot_key;
#[cfg(doctest)]
mod manual;
mod order;
pub mod urls;

pub use db::{Db, Paused};
pub use fleet::{Fleet, builder, catch_up, connect, until_idle};
pub use order::Order;

/// The lease of the `worker` binary's loads and locks.
pub const WORKER_LEASE: std::time::Duration = std::time::Duration::from_secs(2);

/// An application's error, which can be cloned.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Cache(#[from] cache_runtime::CacheError),
    #[error("the query failed")]
    Query,
}

/// Makes two tests of each `async fn(Fleet)`: one on Redis and one in memory.
#[macro_export]
macro_rules! on_both_stores {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[tokio::test]
            async fn on_redis() {
                let redis = testkit::Redis::start();
                super::$test($crate::Fleet::on(&redis).await).await;
            }

            #[tokio::test]
            async fn in_memory() {
                super::$test($crate::Fleet::in_memory()).await;
            }
        }
    )*};
}
