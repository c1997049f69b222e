//! `#[distributed_cacheable]`.

use std::time::Duration;

use super::{Item, NotFound, Policy, Site};
use crate::error::CacheError;
use crate::flow::{self, Call, Loaded, Lookup, Miss, Slot};
use crate::observe::Outcome;
use crate::runtime::ambient;
use crate::types::Types;

/// `item` is `None` where `when` is false. `ttl_of` gives a value's own TTL, where zero stores nothing.
/// The caller runs any refresh itself.
#[inline]
pub fn cached<T, E, Kept, Fut: Future<Output = Result<T, E>>>(
    site: Site<'_>,
    item: Option<&Item>,
    types: &Types<T, E>,
    not_found: NotFound<E, Kept, impl FnOnce() -> E>,
    ttl_of: impl Fn(&T) -> Option<Duration>,
    body: impl FnOnce() -> Fut,
) -> impl Future<Output = Result<T, E>> {
    look_up(site, item, types, not_found, (ttl_of, ()), |()| body(), |_, miss, inputs| Some((miss, inputs)))
}

/// `inputs` are `ttl_of` and the body's arguments. `refresh` takes a refresh off the caller's hands, or gives
/// it back.
#[inline]
pub(super) async fn look_up<
    T,
    E,
    Kept,
    TtlOf: Fn(&T) -> Option<Duration>,
    A,
    Fut: Future<Output = Result<T, E>>,
>(
    site: Site<'_>,
    item: Option<&Item>,
    types: &Types<T, E>,
    mut not_found: NotFound<E, Kept, impl FnOnce() -> E>,
    inputs: (TtlOf, A),
    body: impl FnOnce(A) -> Fut,
    refresh: impl FnOnce(&Lookup<'_, T, E>, Box<Miss>, (TtlOf, A)) -> Option<(Box<Miss>, (TtlOf, A))>,
) -> Result<T, E> {
    let runtime = ambient::runtime(site.runtime);
    let call = Call::new(&runtime, site.cache, site.policy, types.fail.is_some());
    let Some(target) = item.and_then(|item| call.target(&item.key, &item.tags)) else {
        call.count_outcomes([(Outcome::Bypassed, &[][..])].into_iter());
        return Box::pin(body(inputs.1)).await;
    };
    let mut slots = [Slot::new(target, site.instance)];
    let can_be_not_found = not_found.can_be_made();
    let mut lookup = Lookup { call, types, slots: &mut slots, can_be_not_found, counts: true };
    if let Some(miss) = flow::read(&mut lookup).await {
        let inline =
            if miss.only_refreshes() { refresh(&lookup, miss, inputs) } else { Some((miss, inputs)) };
        if let Some((miss, (ttl_of, arguments))) = inline {
            // Boxed, so that a hit does not carry the body and the steps that it never takes.
            Box::pin(load_one(&mut lookup, miss, ttl_of, || body(arguments), |error| not_found.keep(error)))
                .await?;
        }
    }
    drop(lookup);
    slots[0].value.take().ok_or_else(|| not_found.into_error())
}

/// The cached value, if there is one of this type. It never loads, and counts no outcome.
pub(crate) async fn peek<T>(
    site: Site<'_>,
    item: &Item,
    types: &Types<T, CacheError>,
) -> Result<Option<T>, CacheError> {
    // With no `ttl` of its own, it takes an entry for as long as the writer said.
    let policy = Policy { has_ttl_from: true, ..*site.policy };
    let runtime = ambient::runtime(site.runtime);
    let call = Call::new(&runtime, site.cache, &policy, true);
    let Some(target) = call.target(&item.key, &item.tags) else { return Ok(None) };
    let mut slots = [Slot::new(target, site.instance)];
    let miss =
        flow::read(&mut Lookup { call, types, slots: &mut slots, can_be_not_found: true, counts: false })
            .await;
    miss.and_then(|miss| miss.read_error()).map_or(Ok(slots[0].value.take()), Err)
}

/// `on_not_found` gets an error of the body's that means absence, if the caller can make one from absence.
pub(super) fn load_one<T, E, Fut: Future<Output = Result<T, E>>>(
    lookup: &mut Lookup<'_, T, E>,
    miss: Box<Miss>,
    ttl_of: impl Fn(&T) -> Option<Duration>,
    body: impl FnOnce() -> Fut,
    on_not_found: impl FnOnce(E),
) -> impl Future<Output = Result<(), E>> {
    let is_not_found = if lookup.can_be_not_found { lookup.types.is_not_found } else { None };
    // With `FutureExt::map`, rustc cannot prove the future `Send` if the error has a lifetime, as any `dyn` does.
    flow::load(lookup, miss, ttl_of, move |_| async move {
        match body().await {
            Ok(value) => Ok(vec![Loaded::Value(value)]),
            Err(error) if is_not_found.is_some_and(|is_not_found| is_not_found(&error)) => {
                on_not_found(error);
                Ok(vec![Loaded::NotFound])
            }
            Err(error) => Err(error),
        }
    })
}
