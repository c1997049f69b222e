//! Declared entries, and their use by hand.

use std::collections::HashMap;
use std::fmt;
use std::hash::Hash;

use crate::__private::{
    Declaration, Eviction, Item, NotFound, Storage, Write, cached, cached_batch, open, open_all, peek,
};
use crate::error::CacheError;
use crate::key::Key;
use crate::runtime::CacheRuntime;
use crate::types::Types;

/// Names one cached `T`, and says how it is stored. A [`cache_entry`](crate::cache_entry) function makes it.
///
/// ```
/// use cache_runtime::{CacheError, CacheRuntime, Entry, cache_entry};
///
/// #[cache_entry(cache = "titles", key = "{id}", ttl = 1h)]
/// fn title(id: u64) -> Entry<String>;
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), CacheError> {
/// let runtime = CacheRuntime::in_memory();
/// runtime.put(title(7), &"Emma".to_owned()).await?;
/// assert_eq!(runtime.get(title(7)).await?.as_deref(), Some("Emma"));
/// runtime.evict(title(7)).await?;
/// # Ok(()) }
/// ```
#[must_use = "an entry only names a value"]
pub struct Entry<T> {
    pub(crate) declaration: Declaration<T>,
    pub(crate) item: Item,
}

impl<T> Entry<T> {
    /// The name of its cache.
    pub fn cache(&self) -> &'static str {
        self.declaration.cache
    }

    /// Its key in that cache.
    pub fn key(&self) -> &Key {
        &self.item.key
    }
}

impl<T> Clone for Entry<T> {
    fn clone(&self) -> Self {
        Self { declaration: self.declaration, item: self.item.clone() }
    }
}

/// Leaves the key out, because it may hold personal data.
impl<T> fmt::Debug for Entry<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Entry").field("cache", &self.cache()).finish_non_exhaustive()
    }
}

/// What a reader or a writer of an [`Entry<T>`] may return: `T`, or `Option<T>` if there may be none.
#[diagnostic::on_unimplemented(
    message = "this entry holds `{T}`, not `{Self}`",
    label = "expected `{T}` or `Option<{T}>`",
    note = "to drop the entry and not store a value, use `#[cache_evict]`"
)]
pub trait EntryValue<T>: Sized {
    #[doc(hidden)]
    fn storage(declaration: &Declaration<T>) -> Storage<Self>;
}

#[diagnostic::do_not_recommend]
impl<T> EntryValue<T> for T {
    #[inline]
    fn storage(declaration: &Declaration<T>) -> Storage<Self> {
        (declaration.storage)()
    }
}

#[diagnostic::do_not_recommend]
impl<T> EntryValue<T> for Option<T> {
    #[inline]
    fn storage(declaration: &Declaration<T>) -> Storage<Self> {
        (declaration.optional_storage)()
    }
}

impl CacheRuntime {
    /// What `#[distributed_cacheable(entry = …)]` does.
    ///
    /// # Errors
    /// The body's error, or a [`CacheError`].
    pub async fn get_or_load<T, V, E, Fut>(&self, entry: Entry<T>, load: impl FnOnce() -> Fut) -> Result<V, E>
    where
        V: EntryValue<T>,
        E: From<CacheError>,
        Fut: Future<Output = Result<V, E>>,
    {
        let (declaration, item) = open(entry);
        let (site, types) = (declaration.site(Some(self)), Types::by_hand(V::storage(&declaration)));
        cached(site, Some(&item), &types, NotFound::NEVER, |_| None, || types.format.map_body(load())).await
    }

    /// What `#[distributed_cacheable_batch(entry = …)]` does. `load` runs at most once. It gets the ids that are not
    /// cached, and returns those that exist.
    ///
    /// # Errors
    /// The body's error, or a [`CacheError`].
    pub async fn get_or_load_many<Id, T, E, Loaded, Fut>(
        &self,
        ids: impl IntoIterator<Item = Id>,
        entry: impl Fn(Id) -> Entry<T>,
        load: impl FnOnce(Vec<Id>) -> Fut,
    ) -> Result<HashMap<Id, T>, E>
    where
        Id: Clone + Eq + Hash,
        E: From<CacheError>,
        Loaded: IntoIterator<Item = (Id, T)>,
        Fut: Future<Output = Result<Loaded, E>>,
    {
        let ids = Vec::from_iter(ids);
        let Some((declaration, items)) = open_all(ids.iter().cloned().map(entry)) else {
            return Ok(HashMap::new());
        };
        let (site, types) = (declaration.site(Some(self)), Types::by_hand((declaration.storage)()));
        let body = move |ids| async move { load(ids).await.map(Vec::from_iter) };
        Ok(cached_batch(site, ids, Some(items), types, |_| None, body).await?.into_iter().collect())
    }

    /// The cached value, if there is one. It never loads, and counts no outcome.
    ///
    /// # Errors
    /// If Redis is unreachable.
    pub async fn get<T>(&self, entry: Entry<T>) -> Result<Option<T>, CacheError> {
        let (declaration, item) = open(entry);
        peek(declaration.site(Some(self)), &item, &Types::by_hand((declaration.storage)())).await
    }

    /// Replaces the cached value, or evicts it if the new one cannot be stored. As with
    /// [`Cache::put`](crate::Cache::put), of two writers the slower may win.
    ///
    /// # Errors
    /// If Redis has not acknowledged it. An eviction is then queued.
    pub async fn put<T>(&self, entry: Entry<T>, value: &T) -> Result<(), CacheError> {
        let (declaration, item) = open(entry);
        let (site, types) =
            (declaration.site(Some(self)), Types::<T, CacheError>::by_hand((declaration.storage)()));
        Write::begin(site, &item).await.finish(site, &types, Some(value), |_| None).await
    }

    /// Evicts one entry, and voids any load of it that is in flight.
    ///
    /// # Errors
    /// If Redis has not acknowledged it. The eviction is then queued.
    pub async fn evict<T>(&self, entry: Entry<T>) -> Result<(), CacheError> {
        let mut eviction = Eviction::new(Some(self));
        eviction.entry(&entry);
        eviction.apply().await
    }
}
