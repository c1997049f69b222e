//! `#[distributed_cacheable_batch]`.

use std::hash::Hash;
use std::time::Duration;

use foldhash::{HashMap, HashMapExt};
use parking_lot::Mutex;

use super::{Item, Site};
use crate::flow::{Call, Lookup, Slot};
use crate::observe::Outcome;
use crate::runtime::ambient;
use crate::types::Types;

/// Answers in the order asked, each id once. Ids that the body leaves out are absent, ids that it adds
/// are dropped, and if it gives an id twice, the last counts.
///
/// `items` has one for each of `ids`, or is `None` where `when` is false.
///
/// The body runs again if another caller's load of an id fails, so `state` carries what it cannot clone.
pub async fn cached_batch<Id, T, E, S, Fut>(
    site: Site<'_>,
    mut ids: Vec<Id>,
    items: Option<Vec<Item>>,
    types: Types<T, E>,
    ttl_of: impl Fn(&T) -> Option<Duration>,
    state: S,
    mut body: impl FnMut(S, Vec<Id>) -> Fut,
) -> Result<Vec<(Id, T)>, E>
where
    Id: Clone + Eq + Hash,
    Fut: Future<Output = (S, Result<Vec<(Id, T)>, E>)>,
{
    let engine = ambient::engine(site.runtime);
    let call = Call::new(&engine, site.cache, site.policy, types.fail.is_some());
    let is_first = deduplicate(&mut ids);
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    let slots = items.and_then(|items| {
        let items = items.iter().zip(is_first).filter(|(_, is_first)| *is_first);
        let targets = items.map(|(item, _)| call.target(&item.key, &item.tags));
        targets.map(|target| Some(Slot::new(target?, site.instance))).collect::<Option<Vec<_>>>()
    });
    let Some(mut slots) = slots else {
        call.conclude(std::iter::repeat_n((Outcome::Bypassed, &[][..]), ids.len()));
        let loading = body(state, ids.clone());
        let loaded = loading.await.1?;
        let values = align(&ids, loaded);
        return Ok(pair(ids, values));
    };
    let mut lookup = Lookup { call, types: &types, slots: &mut slots, can_miss: true, counts: true };
    if let Some(miss) = lookup.read().await {
        let (state, ids) = (&Mutex::new(Some(state)), &mut ids);
        let load = move |slots: &[usize]| {
            let wanted: Vec<_> = slots.iter().map(|&slot| ids[slot].clone()).collect();
            let loading =
                body(state.lock().take().expect("a load that is dropped ends the call"), wanted.clone());
            async move {
                let (returned, result) = loading.await;
                *state.lock() = Some(returned);
                Ok(align(&wanted, result?))
            }
        };
        Box::pin(lookup.fill(miss, ttl_of, load)).await?;
    }
    drop(lookup);
    Ok(pair(ids, slots.into_iter().map(|slot| slot.value)))
}

/// Returns which of the original ids were kept.
fn deduplicate<Id: Eq + Hash>(ids: &mut Vec<Id>) -> Vec<bool> {
    let mut seen = HashMap::with_capacity(ids.len());
    let is_first: Vec<_> = ids.iter().map(|id| seen.insert(id, ()).is_none()).collect();
    let mut kept = is_first.iter();
    ids.retain(|_| kept.next() == Some(&true));
    is_first
}

/// Each id's value, if it has one.
fn align<Id: Eq + Hash, T>(ids: &[Id], loaded: Vec<(Id, T)>) -> Vec<Option<T>> {
    let mut loaded: HashMap<_, _> = loaded.into_iter().collect();
    ids.iter().map(|id| loaded.remove(id)).collect()
}

fn pair<Id, T>(ids: Vec<Id>, values: impl IntoIterator<Item = Option<T>>) -> Vec<(Id, T)> {
    ids.into_iter().zip(values).filter_map(|(id, value)| Some((id, value?))).collect()
}
