//! `#[cache_put]`.

use std::time::Duration;

use super::{Eviction, Holding, Item, Site};
use crate::error::CacheError;
use crate::flow::{Call, Put};
use crate::runtime::{CacheRuntime, ambient};
use crate::types::Types;

/// Runs the body and stores its value. Whatever keeps that from happening, the key is evicted.
pub async fn put<T, E, Kept>(
    site: Site<'_>,
    item: Item,
    types: Types<T, E>,
    ttl_of: impl Fn(&T) -> Option<Duration>,
    body: impl Future<Output = Result<T, E>>,
    hold: impl FnOnce(Result<T, E>) -> Holding<Kept, Result<T, E>>,
) -> Result<T, E> {
    let write = Write::begin(site, &item).await;
    let (finish, held) = {
        let result = body.await;
        let finish = write.finish(site, &types, result.as_ref().ok(), ttl_of);
        match hold(result) {
            Ok(held) => (finish, held),
            Err(result) => return result,
        }
    };
    // An eviction that fails is queued and reported.
    let _ = finish.await;
    held.release()
}

/// A write to the source of truth, from before it starts until the cache has caught up.
pub(crate) struct Write {
    runtime: CacheRuntime,
    eviction: Eviction,
    put: Option<Put>,
}

impl Write {
    pub(crate) async fn begin(site: Site<'_>, item: &Item) -> Self {
        let runtime = ambient::runtime(site.runtime).into_owned();
        let mut eviction = Eviction::new(site.runtime);
        eviction.key(site.cache, &item.key);
        let call = Call::new(&runtime, site.cache, site.policy, false);
        let put = match call.target(&item.key, &item.tags) {
            // A `local_only` value cannot reach the other processes, so all that a put can do is evict theirs.
            Some(target) if !site.policy.local_only => Put::open(&call, target, site.instance).await,
            _ => None,
        };
        drop(call);
        Self { runtime, eviction, put }
    }

    /// The future does not borrow the value, so the value need not be `Sync`.
    pub(crate) fn finish<'a, T, E, K: Fn(&T) -> Option<Duration>>(
        self,
        site: Site<'a>,
        types: &Types<T, E>,
        value: Option<&T>,
        ttl_of: K,
    ) -> impl Future<Output = Result<(), CacheError>> + use<'a, T, E, K> {
        let Self { runtime, eviction, put } = self;
        let call = Call::new(&runtime, site.cache, site.policy, false);
        let put = put.zip(value).and_then(|(put, value)| put.with(&call, types.format, value, ttl_of));
        drop(call);
        async move {
            let call = Call::new(&runtime, site.cache, site.policy, false);
            if let Some(put) = put
                && put.store(&call).await
            {
                eviction.supersede();
                return Ok(());
            }
            eviction.apply().await
        }
    }
}
