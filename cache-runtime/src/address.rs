//! Full Redis keys.
//!
//! ```text
//! <namespace>:<cache>:<key>      an entry
//! <namespace>:#tag:<tag>         a tag's generation
//! <namespace>:#lock:<key>        a `#[distributed_lock]`
//! <namespace>:#marker:<id>       how far one runtime's evictions have got on one server
//! ```
//!
//! In a [partition](crate::partition), its path comes before the key or the tag.

use std::borrow::Cow;
use std::fmt;
use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::LazyLock;

use bytes::BufMut;
use smallvec::SmallVec;

use crate::partition::{path_length, path_lengths};

/// No cache can have these names, so nothing that is done to a cache reaches their keys.
pub(crate) const TAGS: &str = "#tag";
pub(crate) const LOCKS: &str = "#lock";
pub(crate) const MARKERS: &str = "#marker";
/// No key has this name. A prefix that has it is a *purge*, and stands for the rest of the prefix in every cache
/// and among the tags. With no path, it stands for every partition.
pub(crate) const PARTITIONS: &str = "#partition";

const INLINE_BYTES: usize = 56;
const MAX_NAME_BYTES: usize = 100;
pub(crate) const NAME_RULE: &str = "use 1 to 100 letters, digits, `_`, `.` and `-`";

/// Whether this can name a cache or a namespace. Such a name means nothing to `SCAN` or to Cluster.
pub const fn is_name(name: &str) -> bool {
    let mut rest = name.as_bytes();
    while let [byte, tail @ ..] = rest {
        if !(byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'.' | b'-')) {
            return false;
        }
        rest = tail;
    }
    !name.is_empty() && name.len() <= MAX_NAME_BYTES
}

/// The namespace, the cache's name and the rest.
pub(crate) fn split(address: &[u8]) -> [&[u8]; 3] {
    let mut parts = address.splitn(3, |&byte| byte == b':');
    std::array::from_fn(|_| parts.next().unwrap_or_default())
}

pub(crate) fn is_purge(prefix: &[u8]) -> bool {
    split(prefix)[1] == PARTITIONS.as_bytes()
}

/// The address with [`PARTITIONS`] for its cache, to compare with purges. `None` for what they spare: the root's
/// keys, and locks.
pub(crate) fn for_purges(address: &[u8]) -> Option<Address> {
    let [namespace, cache, key] = split(address);
    let is_spared = cache == LOCKS.as_bytes() || path_length(key) == 0;
    (!is_spared).then(|| Address::join(&[namespace, b":", PARTITIONS.as_bytes(), b":", key]))
}

/// A key in the store, or the prefix that all keys of one cache share, in all partitions or in one.
#[derive(PartialEq, Eq)]
pub(crate) struct Address {
    /// Computed once, because one call looks an address up in several tables.
    hash: u64,
    bytes: SmallVec<[u8; INLINE_BYTES]>,
}

impl Address {
    #[inline]
    pub(crate) fn join(parts: &[&[u8]]) -> Self {
        static HASHER: LazyLock<foldhash::quality::RandomState> = LazyLock::new(Default::default);
        let length = parts.iter().map(|part| part.len()).sum();
        let bytes = if length <= INLINE_BYTES {
            let mut inline = [0; INLINE_BYTES];
            let mut rest = inline.as_mut_slice();
            parts.iter().for_each(|part| rest.put_slice(part));
            SmallVec::from_buf_and_len(inline, length)
        } else {
            parts.concat().into()
        };
        Self { hash: HASHER.hash_one(bytes.as_slice()), bytes }
    }

    pub(crate) fn new(bytes: &[u8]) -> Self {
        Self::join(&[bytes])
    }

    pub(crate) fn prefix_of(namespace: &str, cache: &str) -> Self {
        Self::join(&[namespace.as_bytes(), b":", cache.as_bytes(), b":"])
    }

    #[inline]
    pub(crate) fn child(&self, key: &[u8]) -> Self {
        Self::join(&[&self.bytes, key])
    }

    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Well mixed, and different in every process.
    #[inline]
    pub(crate) fn fingerprint(&self) -> u64 {
        self.hash
    }

    /// The prefix of the whole cache.
    pub(crate) fn prefix(&self) -> Self {
        Self::new(&self.bytes[..self.bytes.len() - self.key().len()])
    }

    /// Every prefix whose clear or purge reaches this key.
    pub(crate) fn prefixes(&self) -> SmallVec<[Self; 4]> {
        let mut prefixes = SmallVec::new();
        for address in std::iter::once(self).chain(&for_purges(&self.bytes)) {
            let key = address.key();
            let start = address.bytes.len() - key.len();
            let ends = std::iter::once(0).chain(path_lengths(key)).map(|length| start + length);
            prefixes.extend(ends.map(|end| Self::new(&address.bytes[..end])));
        }
        prefixes
    }

    /// Whether a clear or purge of this prefix reaches a key.
    pub(crate) fn covers(&self, key: &[u8]) -> bool {
        if is_purge(&self.bytes) {
            for_purges(key).is_some_and(|key| key.bytes.starts_with(&self.bytes))
        } else {
            key.starts_with(&self.bytes)
        }
    }

    /// What follows the prefix: the partition's path, if there is one, and the rendered key.
    pub(crate) fn key(&self) -> &[u8] {
        split(&self.bytes)[2]
    }

    /// It is empty for a prefix.
    pub(crate) fn rendered_key(&self) -> &[u8] {
        let key = self.key();
        &key[path_length(key)..]
    }

    pub(crate) fn cache_name(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(split(&self.bytes)[1])
    }
}

impl Clone for Address {
    /// The derived one would copy the bytes one at a time.
    #[inline]
    fn clone(&self) -> Self {
        Self { hash: self.hash, bytes: SmallVec::from_slice(&self.bytes) }
    }
}

impl Hash for Address {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        String::from_utf8_lossy(&self.bytes).fmt(f)
    }
}

/// What an eviction removes. The empty key has the same address as its cache, so only this tells them apart.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Evictable {
    /// An entry or a tag.
    Key(Address),
    /// Every key that this prefix [covers](Address::covers).
    All(Address),
}

impl Evictable {
    pub(crate) fn address(&self) -> &Address {
        let (Self::Key(address) | Self::All(address)) = self;
        address
    }

    pub(crate) fn is_clear(&self) -> bool {
        matches!(self, Self::All(_))
    }
}

/// Where one call's entry is, and the tags that it depends on.
#[derive(Clone, Debug)]
pub(crate) struct Target {
    pub address: Address,
    pub tags: Vec<Address>,
}

impl Target {
    /// The entry, then its tags.
    #[inline]
    pub(crate) fn addresses(&self) -> impl Iterator<Item = &Address> {
        std::iter::once(&self.address).chain(&self.tags)
    }
}
