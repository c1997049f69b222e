//! The part of an address that says whose it is.
//!
//! A partition's *path* comes between the cache's name and the key. It has one segment, `#@<id>:`, for each level.
//! The id is a hash of the name, so every segment has the same length, and none means anything to `SCAN` or to
//! Cluster. No key can imitate one: a key has no `#`, and a suffix has hex digits after its `#`.

use std::sync::Arc;

use crate::address::Address;

const SEGMENT_START: &str = "#@";
/// 128 bits of BLAKE3, in hex.
const ID_LEN: usize = 32;
const SEGMENT_LEN: usize = SEGMENT_START.len() + ID_LEN + 1;

/// The default is the root, whose path is empty. A thin pointer keeps every call's future small.
#[derive(Clone, Default)]
pub(crate) struct Partition(Option<Arc<String>>);

impl Partition {
    pub(crate) fn child(&self, name: &str) -> Self {
        let id = blake3::hash(name.as_bytes()).to_hex();
        Self(Some(format!("{}{SEGMENT_START}{}:", self.path(), &id[..ID_LEN]).into()))
    }

    /// Takes the path off the front of a key.
    #[cfg(feature = "sqlx")]
    pub(crate) fn split(key: &str) -> (Self, &str) {
        let (path, rest) = key.split_at(path_length(key.as_bytes()));
        (Self((!path.is_empty()).then(|| Arc::new(path.to_owned()))), rest)
    }

    pub(crate) fn is_root(&self) -> bool {
        self.0.is_none()
    }

    pub(crate) fn path(&self) -> &str {
        self.0.as_deref().map_or("", String::as_str)
    }

    /// Where this partition has a key of the cache with this prefix.
    #[inline]
    pub(crate) fn address(&self, prefix: &Address, key: &[u8]) -> Address {
        match &self.0 {
            None => prefix.child(key),
            Some(path) => Address::join(&[prefix.bytes(), path.as_bytes(), key]),
        }
    }
}

/// The lengths of the paths that `key` starts with, from the outermost partition's to its own.
pub(crate) fn path_lengths(key: &[u8]) -> impl Iterator<Item = usize> {
    let is_segment = |bytes: &&[u8]| bytes.starts_with(SEGMENT_START.as_bytes()) && bytes.ends_with(b":");
    (1..=key.chunks_exact(SEGMENT_LEN).take_while(is_segment).count()).map(|levels| levels * SEGMENT_LEN)
}

/// The length of the whole path that `key` starts with, which is 0 in the root.
pub(crate) fn path_length(key: &[u8]) -> usize {
    path_lengths(key).last().unwrap_or(0)
}

/// The prefixes, in its own cache, of the partitions that an address is in. The outermost comes first.
pub(crate) fn partition_prefixes(address: &Address) -> impl Iterator<Item = Address> {
    let path_start = address.bytes().len() - address.key().len();
    path_lengths(address.key()).map(move |length| Address::new(&address.bytes()[..path_start + length]))
}
