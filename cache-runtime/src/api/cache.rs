//! The attributes' engine, for where an attribute does not fit.

use std::collections::HashMap;
use std::fmt;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::__private::{Eviction, Item, NotFound, Site, Write, cached, cached_batch, peek};
use crate::address::is_name;
use crate::error::{CacheError, Subject};
use crate::key::Key;
use crate::observe::CacheStats;
use crate::policy::{OnOutage, OnWaitTimeout, Policy, with_options};
use crate::runtime::CacheRuntime;
use crate::types::Types;
use crate::value::Format;

impl CacheRuntime {
    /// The cache of this name, with the attribute's default options. The runtime keeps a little state
    /// for each name, so what varies belongs in the key.
    pub fn cache(&self, name: &str) -> Cache {
        Cache { runtime: self.clone(), name: name.into(), policy: Policy::DEFAULT, tags: Vec::new() }
    }

    /// Evicts every entry that has this tag, in any cache.
    ///
    /// # Errors
    /// If Redis has not acknowledged it. The eviction is then queued.
    pub async fn evict_tag(&self, tag: Key) -> Result<(), CacheError> {
        let mut eviction = Eviction::new(Some(self));
        eviction.tag(&tag);
        eviction.apply().await
    }
}

/// One cache, by hand. It shares its entries with the annotated functions of the same cache.
///
/// ```
/// use std::time::Duration;
/// use cache_runtime::{CacheError, CacheRuntime, cache_key};
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), CacheError> {
/// let titles = CacheRuntime::in_memory().cache("titles").ttl(Duration::from_secs(60));
/// let id = 7;
/// let title: String = titles.get_or_load(cache_key!("{id}"), || async { Ok::<_, CacheError>("Emma".into()) }).await?;
/// assert_eq!(titles.get(cache_key!("{id}")).await?, Some(title));
/// titles.evict(cache_key!("{id}")).await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Cache {
    runtime: CacheRuntime,
    name: Arc<str>,
    policy: Policy,
    tags: Vec<Key>,
}

macro_rules! setters {
    ($($name:ident: $type:ty = $default:expr $(, setter: $setter:ty)? $(, setting: $setting:ty)?;)*) => {$($(
        #[doc = concat!("Sets the attribute's `", stringify!($name), "` option.")]
        pub fn $name(mut self, $name: $setter) -> Self {
            self.policy.$name = $name.into();
            self
        }
    )?)*};
}

impl Cache {
    with_options!(setters);

    /// Sets the tags of the entries that this handle reads and writes. An entry is a hit only for a
    /// reader that names the same tags as its writer.
    pub fn tags(self, tags: impl IntoIterator<Item = Key>) -> Self {
        Self { tags: tags.into_iter().collect(), ..self }
    }

    fn site(&self) -> Result<Site<'_>, CacheError> {
        let site =
            Site { runtime: Some(&self.runtime), cache: &self.name, policy: &self.policy, instance: None };
        is_name(&self.name)
            .then_some(site)
            .ok_or_else(|| CacheError::InvalidName { subject: Subject::cache(&self.name) })
    }

    fn item(&self, key: Key) -> Item {
        Item { key, tags: self.tags.clone() }
    }

    /// What `#[distributed_cacheable]` does. Refreshes run inline.
    ///
    /// # Errors
    /// The body's error, or a [`CacheError`].
    pub async fn get_or_load<T, E, Fut>(&self, key: Key, load: impl FnOnce() -> Fut) -> Result<T, E>
    where
        T: Serialize + DeserializeOwned,
        E: From<CacheError>,
        Fut: Future<Output = Result<T, E>>,
    {
        let site = self.site()?;
        cached(site, Some(&self.item(key)), &types(), NotFound::NEVER, |_| None, load).await
    }

    /// What `#[distributed_cacheable_batch]` does. `load` runs at most once. It gets the ids that are
    /// not cached, and returns those that exist.
    ///
    /// # Errors
    /// The body's error, or a [`CacheError`].
    pub async fn get_or_load_many<Id, T, E, Loaded, Fut>(
        &self,
        ids: impl IntoIterator<Item = Id>,
        key: impl Fn(&Id) -> Key,
        load: impl FnOnce(Vec<Id>) -> Fut,
    ) -> Result<HashMap<Id, T>, E>
    where
        Id: Clone + Eq + Hash,
        T: Serialize + DeserializeOwned,
        E: From<CacheError>,
        Loaded: IntoIterator<Item = (Id, T)>,
        Fut: Future<Output = Result<Loaded, E>>,
    {
        let (site, ids) = (self.site()?, Vec::from_iter(ids));
        let items = Some(ids.iter().map(move |id| self.item(key(id))).collect());
        let body = move |ids| async move { load(ids).await.map(Vec::from_iter) };
        Ok(cached_batch(site, ids, items, types(), |_| None, body).await?.into_iter().collect())
    }

    /// The cached value, if there is one of this type. It never loads, and counts no outcome.
    ///
    /// # Errors
    /// If Redis is unreachable.
    pub async fn get<T: Serialize + DeserializeOwned>(&self, key: Key) -> Result<Option<T>, CacheError> {
        peek(self.site()?, &self.item(key), &types()).await
    }

    /// Replaces the cached value, or evicts it if the new one cannot be stored.
    ///
    /// It cannot know when `value` was read, so of two writers the slower may win. `#[cache_put]`,
    /// which also surrounds the write, leaves the newest value or none.
    ///
    /// # Errors
    /// If Redis has not acknowledged it. An eviction is then queued.
    pub async fn put<T: Serialize + DeserializeOwned>(&self, key: Key, value: &T) -> Result<(), CacheError> {
        let site = self.site()?;
        Write::begin(site, &self.item(key))
            .await
            .finish(site, &types::<T, CacheError>(), Some(value), |_| None)
            .await
    }

    /// Evicts one key, and voids any load of it that is in flight.
    ///
    /// # Errors
    /// If Redis has not acknowledged it. The eviction is then queued.
    pub async fn evict(&self, key: Key) -> Result<(), CacheError> {
        self.evict_many([key]).await
    }

    /// Evicts these keys together.
    ///
    /// # Errors
    /// If Redis has not acknowledged them all. The rest are then queued.
    pub async fn evict_many(&self, keys: impl IntoIterator<Item = Key>) -> Result<(), CacheError> {
        let mut eviction = Eviction::new(self.site()?.runtime);
        keys.into_iter().for_each(|key| eviction.key(&self.name, &key));
        eviction.apply().await
    }

    /// Evicts every key of this cache. It scans the whole database, so for a frequent eviction use a tag.
    ///
    /// # Errors
    /// If Redis has not acknowledged it. The eviction is then queued.
    pub async fn clear(&self) -> Result<(), CacheError> {
        let mut eviction = Eviction::new(self.site()?.runtime);
        eviction.all(&self.name);
        eviction.apply().await
    }

    /// What this process has counted for this cache, by hand and through attributes.
    pub fn stats(&self) -> CacheStats {
        self.runtime.engine.cache(&self.name).observer.stats()
    }
}

fn types<T: Serialize + DeserializeOwned, E: From<CacheError>>() -> Types<T, E> {
    Types::by_hand((Format::automatic(), None))
}

impl fmt::Debug for Cache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cache")
            .field("name", &self.name)
            .field("policy", &self.policy)
            .finish_non_exhaustive()
    }
}
