//! Short examples of one pattern each. A table in memory stands in for the database.

pub mod bloom;
pub mod idempotency;
pub mod slug;
pub mod tenants;

#[cfg(test)]
mod fleet {
    use std::time::Duration;

    use cache_runtime::CacheRuntime;
    use testkit::Redis;

    /// A runtime of its own on a shared server, as another process would have.
    pub async fn process(redis: &Redis) -> CacheRuntime {
        CacheRuntime::builder().url(redis.url()).timeout(Duration::from_secs(30)).connect().await.unwrap()
    }
}

#[test]
fn check_raises_no_false_alarm() {
    cache_runtime::check().unwrap();
}
