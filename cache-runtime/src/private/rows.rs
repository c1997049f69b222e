//! Between the collections in a batch function's signature and the lists that the runtime works on.

use std::hash::Hash;
use std::time::Duration;

use super::{Declaration, Item, Probe, Site, Types, cached_batch, open_all};
use crate::Entry;

#[diagnostic::on_unimplemented(
    message = "a batch cannot take `{Self}` apart and put it together again",
    label = "expected a collection",
    note = "take the ids as a slice, a `Vec` or a set, and return a map, or a `Vec` with `key_of`"
)]
pub trait Collection<Element> {
    fn into_vec(self) -> Vec<Element>;
    fn from_vec(elements: Vec<Element>) -> Self;
}

#[diagnostic::do_not_recommend]
impl<C: IntoIterator<Item = Element> + FromIterator<Element>, Element> Collection<Element> for C {
    fn into_vec(self) -> Vec<Element> {
        self.into_iter().collect()
    }

    fn from_vec(elements: Vec<Element>) -> Self {
        elements.into_iter().collect()
    }
}

#[diagnostic::on_unimplemented(
    message = "a batch cannot tell which id a `{Self}` belongs to",
    label = "this is not a map",
    note = "add `key_of = |value| value.id`, or return a map from id to value"
)]
pub trait Pair<K, T> {
    fn key(&self) -> &K;
    fn into_value(self) -> T;
    fn new(key: K, value: T) -> Self;
}

#[diagnostic::do_not_recommend]
impl<K, T> Pair<K, T> for (K, T) {
    fn key(&self) -> &K {
        &self.0
    }

    fn into_value(self) -> T {
        self.1
    }

    fn new(key: K, value: T) -> Self {
        (key, value)
    }
}

#[diagnostic::on_unimplemented(
    message = "a batch cannot match rows whose id is `{Self}` to the `{Id}`s that it was asked for",
    label = "a row's id must be `{Id}`, or convert from it with `From`",
    note = "convert it in `key_of`, as in `key_of = |row| row.id as {Id}`, or give the map the key `{Id}`"
)]
pub trait RowId<Id>: From<Id> + Eq + Hash {}

#[diagnostic::do_not_recommend]
impl<K: From<Id> + Eq + Hash, Id> RowId<Id> for K {}

/// The ids asked for, which came in a collection of type `C`.
pub struct Ids<C, Id> {
    asked: Vec<Id>,
    collect: fn(Vec<Id>) -> C,
}

pub fn ids<C: Collection<Id>, Id>(asked: C) -> Ids<C, Id> {
    Ids { asked: asked.into_vec(), collect: C::from_vec }
}

impl<C, Id> Ids<C, Id> {
    pub fn items(&self, when: bool, item: impl FnMut(&Id) -> Item) -> Option<Vec<Item>> {
        when.then(|| self.asked.iter().map(item).collect())
    }

    /// `None` if there are no ids.
    pub fn entries<T>(&self, entry: impl FnMut(&Id) -> Entry<T>) -> Option<(Declaration<T>, Vec<Item>)> {
        open_all(self.asked.iter().map(entry))
    }
}

/// How the returned collection `R` splits into rows, each with a key `K` and the value `T` that its entry holds.
pub struct Rows<R, Row, K, T> {
    split: fn(R) -> Vec<Row>,
    collect: fn(Vec<Row>) -> R,
    key: fn(&Row) -> K,
    value: fn(Row) -> T,
    row: fn(K, T) -> Row,
}

impl<R> Probe<R> {
    pub fn rows_of_pairs<Row: Pair<K, T>, K: Clone, T>(&self) -> Rows<R, Row, K, T>
    where
        R: Collection<Row>,
    {
        let (split, collect) = (R::into_vec, R::from_vec);
        Rows { split, collect, key: |row| row.key().clone(), value: Row::into_value, row: Row::new }
    }

    pub fn rows_by<T, K>(&self, key: fn(&T) -> K) -> Rows<R, T, K, T>
    where
        R: Collection<T>,
    {
        Rows { split: R::into_vec, collect: R::from_vec, key, value: |row| row, row: |_, value| value }
    }
}

impl<R, Row, K, T> Rows<R, Row, K, T> {
    pub fn value(&self) -> Probe<T> {
        Probe::NEW
    }

    pub fn none(&self) -> R {
        (self.collect)(Vec::new())
    }
}

/// `cached_batch` in the function's own types.
pub async fn batch<C, Id, R, Row, K, T, E, Fut>(
    site: Site<'_>,
    ids: Ids<C, Id>,
    items: Option<Vec<Item>>,
    rows: Rows<R, Row, K, T>,
    types: Types<T, E>,
    ttl_of: impl Fn(&T) -> Option<Duration>,
    body: impl FnOnce(C) -> Fut,
) -> Result<R, E>
where
    Id: Clone + Eq + Hash,
    K: RowId<Id>,
    Fut: Future<Output = Result<R, E>>,
{
    let Rows { split, collect, key, value, row } = rows;
    let load = move |missing| async move {
        let rows = split(body((ids.collect)(missing)).await?);
        Ok(rows.into_iter().map(|row| (key(&row), value(row))).collect())
    };
    let found = cached_batch(site, ids.asked, items, types, ttl_of, load).await?;
    Ok(collect(found.into_iter().map(|(key, value)| row(key, value)).collect()))
}
