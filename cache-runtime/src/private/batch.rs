//! `#[distributed_cacheable_batch]`.

use std::hash::Hash;
use std::time::Duration;

use foldhash::{HashMap, HashMapExt, HashSet};

use super::{Item, Site};
use crate::flow::{self, Call, Loaded, Lookup, Slot};
use crate::observe::{Event, Outcome};
use crate::runtime::ambient;
use crate::types::Types;

/// Returns rows in the order of their ids, and then any that the body added. The body runs at most once.
///
/// `items` has one for each of `ids`, or is `None` where `when` is false. `K` is the id as a row has it, which
/// differs from `Id` where `&[&str]` gives a map by `String`.
pub async fn cached_batch<Id, K, T, E, Fut>(
    site: Site<'_>,
    mut ids: Vec<Id>,
    items: Option<Vec<Item>>,
    mut types: Types<T, E>,
    ttl_of: impl Fn(&T) -> Option<Duration>,
    body: impl FnOnce(Vec<Id>) -> Fut,
) -> Result<Vec<(K, T)>, E>
where
    Id: Clone + Eq + Hash,
    K: From<Id> + Eq + Hash,
    Fut: Future<Output = Result<Vec<(K, T)>, E>>,
{
    // A batch's error may be about any of its ids, and another caller's says nothing about this batch.
    types.errors = None;
    let runtime = ambient::runtime(site.runtime);
    let call = Call::new(&runtime, site.cache, site.policy, types.fail.is_some());
    let is_first = deduplicate(&mut ids);
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    let format = types.format;
    let body = move |ids| async move {
        let rows = body(ids).await?.into_iter();
        Ok(rows.map(|(key, value)| (key, format.as_read(value))).collect::<Vec<_>>())
    };
    let slots = items.and_then(|items| {
        let items = items.iter().zip(is_first).filter(|(_, is_first)| *is_first);
        let targets = items.map(|(item, _)| call.target(&item.key, &item.tags));
        targets.map(|target| Some(Slot::new(target?, site.instance))).collect::<Option<Vec<_>>>()
    });
    let Some(mut slots) = slots else {
        call.count_outcomes(std::iter::repeat_n((Outcome::Bypassed, &[][..]), ids.len()));
        let rows = body(ids.clone()).await?;
        return Ok(in_order(ids, rows));
    };

    let cache = call.cache;
    let mut lookup = Lookup { call, types: &types, slots: &mut slots, can_be_not_found: true, counts: true };
    let mut unmatched = Vec::new();
    if let Some(miss) = flow::read(&mut lookup).await {
        let (ids, unmatched) = (&mut ids, &mut unmatched);
        let load = move |slots: Vec<usize>| {
            let wanted: Vec<_> = slots.into_iter().map(|slot| ids[slot].clone()).collect();
            async move {
                let rows = body(wanted.clone()).await?;
                Ok(match_rows(wanted, rows, unmatched))
            }
        };
        Box::pin(flow::load(&mut lookup, miss, ttl_of, load)).await?;
    }
    drop(lookup);

    let values = slots.into_iter().map(|slot| slot.value);
    if unmatched.is_empty() {
        return Ok(ids.into_iter().zip(values).filter_map(|(id, value)| Some((id.into(), value?))).collect());
    }
    let cause = "it returned an id that it was not asked for, or several rows for one id";
    cache.observer.report(Event::UnmatchedRows, &cause);
    let from_body: HashSet<_> = unmatched.iter().map(|(key, _)| key).collect();
    let rows = ids.iter().zip(values).filter_map(|(id, value)| Some((K::from(id.clone()), value?)));
    let mut rows: Vec<_> = rows.filter(|(key, _)| !from_body.contains(key)).collect();
    rows.extend(unmatched);
    Ok(in_order(ids, rows))
}

/// Returns which of the original ids were kept.
fn deduplicate<Id: Eq + Hash>(ids: &mut Vec<Id>) -> Vec<bool> {
    let mut seen = HashMap::with_capacity(ids.len());
    let is_first: Vec<_> = ids.iter().map(|id| seen.insert(id, ()).is_none()).collect();
    let mut kept = is_first.iter();
    ids.retain(|_| kept.next() == Some(&true));
    is_first
}

fn positions<Id, K: From<Id> + Eq + Hash>(ids: Vec<Id>) -> HashMap<K, usize> {
    ids.into_iter().map(K::from).zip(0..).collect()
}

fn in_order<Id, K: From<Id> + Eq + Hash, T>(ids: Vec<Id>, mut rows: Vec<(K, T)>) -> Vec<(K, T)> {
    let positions = positions::<Id, K>(ids);
    rows.sort_by_cached_key(|(key, _)| positions.get(key).copied().unwrap_or(usize::MAX));
    rows
}

/// Gives each id its row, if it has just one. The other rows go to `unmatched`.
fn match_rows<Id, K: From<Id> + Eq + Hash, T>(
    ids: Vec<Id>,
    rows: Vec<(K, T)>,
    unmatched: &mut Vec<(K, T)>,
) -> Vec<Loaded<T>> {
    let mut counts = vec![0_usize; ids.len()];
    let positions = positions::<Id, K>(ids);
    let owners: Vec<_> = rows.iter().map(|(key, _)| positions.get(key).copied()).collect();
    owners.iter().flatten().for_each(|&owner| counts[owner] += 1);
    // A row that was not asked for may be the answer to an id that seems to have none, in another spelling.
    let has_strays = owners.contains(&None);
    let without_a_row = |&count| if count == 0 && !has_strays { Loaded::NotFound } else { Loaded::Unclear };
    let mut loaded: Vec<_> = counts.iter().map(without_a_row).collect();
    for (row, owner) in rows.into_iter().zip(owners) {
        match owner {
            Some(owner) if counts[owner] == 1 => loaded[owner] = Loaded::Value(row.1),
            _ => unmatched.push(row),
        }
    }
    loaded
}
