//! An eviction as a row holds it. This is a stored format: a change needs a new version.
//!
//! | `kind`      | `cache`  | `key`            |
//! |-------------|----------|------------------|
//! | `key`       | the name | the rendered key |
//! | `tag`       | empty    | the rendered tag |
//! | `cache`     | the name | empty            |
//! | `partition` | empty    | empty            |
//!
//! The root's rows are version 1. A partition's are version 2, and have its path at the start of `key`.

use crate::address::{Evictable, PARTITIONS, TAGS, is_name};
use crate::engine::Engine;
use crate::key::Key;
use crate::partition::Partition;

/// Those that a relay takes, as a list in SQL.
pub(super) const VERSIONS: &str = "1, 2";

pub(super) fn version_for(partition: &Partition) -> &'static str {
    if partition.is_root() { "1" } else { "2" }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Record {
    Key { cache: String, key: String },
    Tag(String),
    Cache(String),
    Partition,
}

impl Record {
    pub(super) fn columns(&self, partition: &Partition) -> (&str, &str, String) {
        let (kind, cache, key): (_, &str, &str) = match self {
            Self::Key { cache, key } => ("key", cache, key),
            Self::Tag(tag) => ("tag", "", tag),
            Self::Cache(cache) => ("cache", cache, ""),
            Self::Partition => ("partition", "", ""),
        };
        (kind, cache, [partition.path(), key].concat())
    }

    pub(super) fn from_columns(columns: Vec<String>) -> Option<(Partition, Self)> {
        let [version, kind, cache, key] = columns.try_into().ok()?;
        let (partition, key) = Partition::split(&key);
        if version != version_for(&partition) || key.parse::<Key>().is_err() {
            return None;
        }
        let record = match kind.as_str() {
            "key" if is_name(&cache) => Self::Key { cache, key: key.to_owned() },
            "tag" => Self::Tag(key.to_owned()),
            "cache" if is_name(&cache) => Self::Cache(cache),
            "partition" if !partition.is_root() && key.is_empty() => Self::Partition,
            _ => return None,
        };
        Some((partition, record))
    }

    pub(super) fn cache(&self) -> &str {
        match self {
            Self::Key { cache, .. } | Self::Cache(cache) => cache,
            Self::Tag(_) => TAGS,
            Self::Partition => PARTITIONS,
        }
    }

    pub(super) fn target(&self, engine: &Engine, partition: &Partition) -> Evictable {
        let address = |key: &str| partition.address(&engine.cache(self.cache()).prefix, key.as_bytes());
        match self {
            Self::Key { key, .. } | Self::Tag(key) => Evictable::Key(address(key)),
            Self::Cache(_) | Self::Partition => Evictable::All(address("")),
        }
    }
}
