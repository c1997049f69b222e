//! `#[distributed_cacheable]`.

use std::sync::Arc;
use std::time::Duration;

use tracing::Instrument;

use super::{Item, Site};
use crate::context::Context;
use crate::flow::{Call, Lookup, Miss, Slot};
use crate::observe::Outcome;
use crate::runtime::ambient;
use crate::types::Types;

/// `item` is `None` where `when` is false. `ttl_of` gives a value's own TTL, where zero stores nothing.
/// Refreshes run inline.
#[inline]
pub fn cached<T, E, Fut: Future<Output = Result<T, E>>>(
    site: Site<'_>,
    item: Option<&Item>,
    types: &Types<T, E>,
    ttl_of: impl Fn(&T) -> Option<Duration>,
    body: impl FnOnce() -> Fut,
) -> impl Future<Output = Result<T, E>> {
    look_up(site, item, types, ttl_of, (), |()| body(), |_, miss, ttl_of, ()| Some((miss, ttl_of, ())))
}

/// As [`cached`], but a refresh runs in a task of its own, on the owned copies that `detach` makes.
#[inline]
pub fn cached_with_refresh<T: Send + 'static, E: Send + 'static, A, Fut, Detached>(
    site: Site<'_>,
    item: Option<&Item>,
    types: &Types<T, E>,
    ttl_of: impl Fn(&T) -> Option<Duration> + Send + 'static,
    args: A,
    body: impl FnOnce(A) -> Fut,
    detach: impl FnOnce(A) -> Detached,
) -> impl Future<Output = Result<T, E>>
where
    Fut: Future<Output = Result<T, E>>,
    Detached: Future<Output = Result<T, E>> + Send + 'static,
{
    look_up(site, item, types, ttl_of, args, body, |lookup, miss, ttl_of, args| {
        spawn_refresh(lookup, miss, ttl_of, detach(args));
        None
    })
}

/// `refresh` takes a refresh off the caller's hands, or gives it back.
#[inline]
async fn look_up<T, E, K: Fn(&T) -> Option<Duration>, A, Fut: Future<Output = Result<T, E>>>(
    site: Site<'_>,
    item: Option<&Item>,
    types: &Types<T, E>,
    ttl_of: K,
    args: A,
    body: impl FnOnce(A) -> Fut,
    refresh: impl FnOnce(&Lookup<'_, T, E>, Box<Miss>, K, A) -> Option<(Box<Miss>, K, A)>,
) -> Result<T, E> {
    let engine = ambient::engine(site.runtime);
    let call = Call::new(&engine, site.cache, site.policy, types.fail.is_some());
    let Some(target) = item.and_then(|item| call.target(&item.key, &item.tags)) else {
        call.conclude([(Outcome::Bypassed, &[][..])].into_iter());
        return Box::pin(body(args)).await;
    };
    let mut slots = [Slot::new(target, site.instance)];
    let mut lookup =
        Lookup { call, types, slots: &mut slots, can_miss: types.not_found.is_some(), counts: true };
    if let Some(miss) = lookup.read().await {
        let inline = if miss.only_refreshes() {
            refresh(&lookup, miss, ttl_of, args)
        } else {
            Some((miss, ttl_of, args))
        };
        if let Some((miss, ttl_of, args)) = inline {
            // Boxed, so that a hit does not carry the body and the steps that it never takes.
            Box::pin(fill(&mut lookup, miss, ttl_of, || body(args))).await?;
        }
    }
    drop(lookup);
    slots[0].value.take().ok_or_else(|| (types.not_found.expect("only a call that can miss does").make)())
}

fn fill<T, E, Fut: Future<Output = Result<T, E>>>(
    lookup: &mut Lookup<'_, T, E>,
    miss: Box<Miss>,
    ttl_of: impl Fn(&T) -> Option<Duration>,
    body: impl FnOnce() -> Fut,
) -> impl Future<Output = Result<(), E>> {
    let (mut body, not_found) = (Some(body), lookup.types.not_found);
    lookup.fill(miss, ttl_of, move |_| {
        let body = body.take().expect("a key is loaded once");
        // With `FutureExt::map`, rustc cannot prove the future `Send` if the error has a lifetime, as any `dyn` does.
        async move {
            match body().await {
                Ok(value) => Ok(vec![Some(value)]),
                Err(error) if not_found.is_some_and(|not_found| (not_found.matches)(&error)) => {
                    Ok(vec![None])
                }
                Err(error) => Err(error),
            }
        }
    })
}

#[cold]
fn spawn_refresh<T: Send + 'static, E: Send + 'static>(
    caller: &Lookup<'_, T, E>,
    miss: Box<Miss>,
    ttl_of: impl Fn(&T) -> Option<Duration> + Send + 'static,
    body: impl Future<Output = Result<T, E>> + Send + 'static,
) {
    let (engine, cache) = (Arc::clone(caller.call.engine), Arc::clone(caller.call.cache));
    let (policy, types, can_miss) = (*caller.call.policy(), *caller.types, caller.can_miss);
    let mut slots = [Slot::new(caller.slots[0].target.clone(), None)];
    let miss = miss.detached();
    let refresh = async move {
        let call = Call::new(&engine, &cache.name, &policy, types.fail.is_some());
        let mut lookup = Lookup { call, types: &types, slots: &mut slots, can_miss, counts: false };
        // A refresh reports its own failure.
        let _ = fill(&mut lookup, miss, ttl_of, || body).await;
    };
    tokio::spawn(
        Context { engine: ambient::nearby(), ..Context::default() }.enter(refresh).in_current_span(),
    );
}
