//! One function for each way to cache. Every body returns `fresh`, so an answer shows whose body ran.

use std::collections::HashMap;
use std::marker::PhantomData;
use std::time::Duration;

use cache_runtime::{
    CacheError, cache_put, current_lock, distributed_cacheable, distributed_cacheable_batch, distributed_lock,
};
use tokio::sync::Notify;

/// Ends the body of one `gated` or `exclusive`.
pub static FINISH: Notify = Notify::const_new();

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("not found")]
    NotFound,
    #[error("the query failed")]
    Query,
    #[error(transparent)]
    Cache(#[from] CacheError),
}

pub async fn get(function: &str, id: u32, fresh: &str) -> Result<String, Error> {
    Ok(match function {
        "plain" => plain(id, fresh).await,
        "changed" => changed(id, fresh).await.0,
        "batch" => batch(&[id, id + 100], fresh).await.remove(&id).unwrap(),
        "tagged" => tagged(id, fresh).await,
        "local" => local(id, fresh).await,
        "generic<u8>" => generic::<u8>(id, fresh).await,
        "generic<String>" => generic::<String>(id, fresh).await,
        "Shelf<u8>" => Shelf::<u8>::get(id, fresh).await,
        "optional" => optional(id, fresh).await.unwrap_or("none".into()),
        "required" => required(id, fresh).await?,
        "large" => large(id, fresh).await.0,
        "stale" => stale(id, fresh).await,
        "gated" => gated(id, fresh).await?.unwrap_or("none".into()),
        _ => panic!("unknown function: {function}"),
    })
}

pub async fn put(cache: &str, id: u32, value: &str) {
    match cache {
        "plain" => put_plain(id, value).await,
        "local" => put_local(id, value).await,
        "generic" => put_generic(id, value).await,
        _ => panic!("no put for: {cache}"),
    };
}

#[distributed_cacheable(cache = "plain", key = "{id}", skip(fresh))]
async fn plain(id: u32, fresh: &str) -> String {
    fresh.into()
}

/// `plain` after a change of its type.
#[distributed_cacheable(cache = "plain", key = "{id}", skip(fresh))]
async fn changed(id: u32, fresh: &str) -> (String, u32) {
    (fresh.into(), id)
}

#[cache_put(cache = "plain", key = "{id}")]
async fn put_plain(id: u32, value: &str) -> String {
    value.into()
}

#[distributed_cacheable_batch(cache = "plain", key = "{id}", each(id in ids), skip(fresh))]
async fn batch(ids: &[u32], fresh: &str) -> HashMap<u32, String> {
    ids.iter().map(|&id| (id, fresh.into())).collect()
}

#[distributed_cacheable(cache = "tagged", key = "{id}", tags = ["books", "book:{id}"], skip(fresh))]
async fn tagged(id: u32, fresh: &str) -> String {
    fresh.into()
}

/// Its copies outlast any test, so only a notice can remove one.
#[distributed_cacheable(cache = "local", key = "{id}", tags = ["book:{id}"], skip(fresh), ttl = 1h, local_ttl = 30m)]
async fn local(id: u32, fresh: &str) -> String {
    fresh.into()
}

#[cache_put(cache = "local", key = "{id}", tags = ["book:{id}"], ttl = 1h)]
async fn put_local(id: u32, value: &str) -> String {
    value.into()
}

#[distributed_cacheable(cache = "generic", key = "{id}", skip(fresh))]
async fn generic<T: Default>(id: u32, fresh: &str) -> String {
    let _ = T::default();
    fresh.into()
}

#[cache_put(cache = "generic", key = "{id}")]
async fn put_generic(id: u32, value: &str) -> String {
    value.into()
}

struct Shelf<T>(PhantomData<T>);

impl<T> Shelf<T> {
    #[distributed_cacheable(cache = "generic", key = "{id}", skip(fresh))]
    async fn get(id: u32, fresh: &str) -> String {
        fresh.into()
    }
}

#[distributed_cacheable(cache = "optional", key = "{id}", skip(fresh), negative_ttl = 10m)]
async fn optional(id: u32, fresh: &str) -> Option<String> {
    (fresh != "none").then(|| fresh.into())
}

#[distributed_cacheable(cache = "required", key = "{id}", skip(fresh), not_found = Error::NotFound, negative_ttl = 10m)]
async fn required(id: u32, fresh: &str) -> Result<String, Error> {
    if fresh == "none" { Err(Error::NotFound) } else { Ok(fresh.into()) }
}

/// Too varied to compress, so it travels on the connection for large values.
#[distributed_cacheable(cache = "large", key = "{id}", skip(fresh))]
async fn large(id: u32, fresh: &str) -> (String, Vec<u64>) {
    (fresh.into(), (0..10_000_u64).map(|n| n.wrapping_mul(0x9E37_79B9_7F4A_7C15)).collect())
}

#[distributed_cacheable(cache = "stale", key = "{id}", skip(fresh), ttl = 50ms, stale_while_revalidate = 10m)]
async fn stale(id: u32, fresh: &str) -> String {
    fresh.into()
}

#[distributed_cacheable(cache = "gated", key = "{id}", skip(fresh), wait = 2m, lease = 1m)]
async fn gated(id: u32, fresh: &str) -> Result<Option<String>, Error> {
    println!("loading");
    FINISH.notified().await;
    match fresh {
        "failure" => Err(Error::Query),
        "none" => Ok(None),
        value => Ok(Some(value.into())),
    }
}

#[distributed_lock(key = "payout", wait = wait, lease = 1m)]
pub async fn exclusive(wait: Duration) -> Result<(), CacheError> {
    println!("holding {}", current_lock().unwrap().fencing_token());
    FINISH.notified().await;
    Ok(())
}
