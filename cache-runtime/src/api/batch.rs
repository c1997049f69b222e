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
/// The body runs again if another caller's load of an id fails, so `state` carries what it cannot clone.
pub async fn cached_batch<Id, T, E, S, Loading>(
    site: Site<'_>,
    mut ids: Vec<Id>,
    item: Option<impl Fn(&Id) -> Item>,
    types: Types<T, E>,
    keep: impl Fn(&T) -> Option<Duration>,
    state: S,
    mut body: impl FnMut(S, Vec<Id>) -> Loading,
) -> Result<Vec<(Id, T)>, E>
where
    Id: Clone + Eq + Hash,
    Loading: Future<Output = (S, Result<Vec<(Id, T)>, E>)>,
{
    let engine = ambient::engine(site.runtime);
    let call = Call::new(&engine, site.cache, site.policy, types.fail.is_some());
    deduplicate(&mut ids);
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    let slots = item.and_then(|item| {
        let targets = ids.iter().map(item).map(|item| call.target(&item.key, &item.tags));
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
            let loading = body(state.lock().take().expect("a failed load ends the call"), wanted.clone());
            async move {
                let (returned, result) = loading.await;
                *state.lock() = Some(returned);
                Ok(align(&wanted, result?))
            }
        };
        Box::pin(lookup.fill(miss, keep, load)).await?;
    }
    drop(lookup);
    Ok(pair(ids, slots.into_iter().map(|slot| slot.value)))
}

fn deduplicate<Id: Eq + Hash>(ids: &mut Vec<Id>) {
    let mut seen = HashMap::with_capacity(ids.len());
    let mut is_first = ids.iter().map(|id| seen.insert(id, ()).is_none()).collect::<Vec<_>>().into_iter();
    ids.retain(|_| is_first.next() == Some(true));
}

/// Each id's value, if it has one.
fn align<Id: Eq + Hash, T>(ids: &[Id], loaded: Vec<(Id, T)>) -> Vec<Option<T>> {
    let mut loaded: HashMap<_, _> = loaded.into_iter().collect();
    ids.iter().map(|id| loaded.remove(id)).collect()
}

fn pair<Id, T>(ids: Vec<Id>, values: impl IntoIterator<Item = Option<T>>) -> Vec<(Id, T)> {
    ids.into_iter().zip(values).filter_map(|(id, value)| Some((id, value?))).collect()
}
