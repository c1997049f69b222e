//! `#[cache_entry]`. An [`Entry`] opens into the site, item and types that the short form spells out.

use std::ops::Deref;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::probe::Cacheable;
use super::{Cloner, Format, Item, Policy, Probe, Site};
use crate::key::Key;
use crate::types::copy_for_any;
use crate::{CacheRuntime, Codec, Entry, EntryValue};

const MIXED: &str = "a batch's entries must come from one `#[cache_entry]` function, with the same options";

/// How a value is stored, and how it is copied if it is kept in this process.
pub type Storage<T> = (Format<T>, Option<Cloner<T>>);

/// A parameter's position, and then the path to one of its fields, if any.
type Field = &'static [&'static str];

/// All that `#[cache_entry]` says, but for the key and the tags.
pub struct Declaration<T> {
    /// The path of the annotated function.
    pub function: &'static str,
    /// What it has in its key or in `skip`.
    pub covered: &'static [Field],
    pub cache: &'static str,
    pub policy: Policy,
    pub instance: Option<u64>,
    pub storage: fn() -> Storage<T>,
    pub optional_storage: fn() -> Storage<Option<T>>,
}

copy_for_any!(Declaration<T>);

impl<T> Declaration<T> {
    #[inline]
    pub fn entry(self, item: Item) -> Entry<T> {
        Entry { declaration: self, item }
    }

    /// Adds the options of the function that uses the entry. If that is generic in a way that the entry is not, its
    /// instantiations may give different values, and are kept apart.
    #[inline]
    #[must_use]
    pub fn for_caller(self, policy: &Policy, instance: Option<u64>) -> Self {
        let instance = match (self.instance, instance) {
            (Some(own), Some(callers)) if own != callers => {
                Some(xxh3_64_with_seed(&own.to_le_bytes(), callers))
            }
            (own, callers) => own.or(callers),
        };
        Self { policy: policy.with_entry(&self.policy), instance, ..self }
    }

    #[inline]
    pub fn site<'a>(&'a self, runtime: Option<&'a CacheRuntime>) -> Site<'a> {
        Site { runtime, cache: self.cache, policy: &self.policy, instance: self.instance }
    }

    /// `local` is what the caller has for `local_ttl`.
    #[inline]
    pub fn storage<V: EntryValue<T>>(&self, _: Probe<V>, local: Option<Cloner<V>>) -> Storage<V> {
        let (format, local_only) = V::storage(self);
        (format, local_only.or(local))
    }

    fn is_same_as(&self, other: &Self) -> bool {
        (self.function, self.cache, self.instance) == (other.function, other.cache, other.instance)
            && self.policy == other.policy
    }
}

#[inline]
pub fn open<T>(entry: Entry<T>) -> (Declaration<T>, Item) {
    (entry.declaration, entry.item)
}

/// Makes a reader run uncached if its body uses a field of an argument of `function`, and the entry leaves it out.
#[inline]
pub fn require_fields<T>(mut entry: Entry<T>, function: &str, used: &[Field]) -> Entry<T> {
    let Declaration { function: declared, covered, .. } = entry.declaration;
    let is_covered =
        |used: Field| covered.iter().any(|field| used.starts_with(field) || field.starts_with(used));
    // A function that only passes an entry on has parameters of its own.
    if let Some(missing) = used.iter().find(|used| !is_covered(used))
        && declared.rsplit("::").next() == Some(function)
    {
        entry.item.key = Key::unusable(&format!(
            "a reader uses the field `{}` of an argument, which the key of `{declared}` leaves out. Add it to that \
             key, or to `skip` if it does not change the value",
            missing[1..].join(".")
        ));
    }
    entry
}

/// `None` if there are no entries. A batch is one call on one cache, so a mix gets a key that makes it run uncached.
pub(crate) fn open_all<T>(entries: impl Iterator<Item = Entry<T>>) -> Option<(Declaration<T>, Vec<Item>)> {
    let mut entries = entries.peekable();
    let first = entries.peek()?.declaration;
    let items = entries.map(|Entry { declaration, item }| {
        if declaration.is_same_as(&first) { item } else { Item { key: Key::unusable(MIXED), ..item } }
    });
    Some((first, items.collect()))
}

/// A probe of `Option<T>` that asks of `T` what it needs, so that a `T` without it gets one error and not two.
pub struct Optional<T>(Probe<Option<T>>);

impl<T> Probe<T> {
    pub fn optional(&self) -> Optional<T> {
        Optional(Probe::NEW)
    }
}

impl<T> Optional<T> {
    pub fn automatic(&self) -> Format<Option<T>>
    where
        T: Cacheable,
    {
        self.0.automatic()
    }

    pub fn pinned<C: Codec>(&self) -> Format<Option<T>>
    where
        T: Cacheable,
    {
        self.0.pinned::<C>()
    }
}

impl<T> Deref for Optional<T> {
    type Target = Probe<Option<T>>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}
