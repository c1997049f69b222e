//! An eviction as a row holds it. This is a stored format: a change needs a new [`VERSION`].
//!
//! | `kind`  | `cache`    | `key`            |
//! |---------|------------|------------------|
//! | `key`   | the name   | the rendered key |
//! | `tag`   | empty      | the rendered tag |
//! | `cache` | the name   | empty            |

use crate::address::Evictable;
use crate::address::{TAGS, is_name};
use crate::engine::Engine;
use crate::key::Key;

pub(super) const VERSION: u32 = 1;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Record {
    Key { cache: String, key: String },
    Tag(String),
    Cache(String),
}

impl Record {
    pub(super) fn columns(&self) -> [&str; 3] {
        match self {
            Self::Key { cache, key } => ["key", cache, key],
            Self::Tag(tag) => ["tag", "", tag],
            Self::Cache(cache) => ["cache", cache, ""],
        }
    }

    pub(super) fn from_columns(columns: Vec<String>) -> Option<Self> {
        let [kind, cache, key] = columns.try_into().ok()?;
        key.parse::<Key>().ok()?;
        match kind.as_str() {
            "key" if is_name(&cache) => Some(Self::Key { cache, key }),
            "tag" => Some(Self::Tag(key)),
            "cache" if is_name(&cache) => Some(Self::Cache(cache)),
            _ => None,
        }
    }

    pub(super) fn cache(&self) -> &str {
        match self {
            Self::Key { cache, .. } | Self::Cache(cache) => cache,
            Self::Tag(_) => TAGS,
        }
    }

    pub(super) fn targets(&self, engine: &Engine) -> Evictable {
        let prefix = &engine.cache(self.cache()).prefix;
        match self {
            Self::Key { key, .. } | Self::Tag(key) => Evictable::Key(prefix.child(key.as_bytes())),
            Self::Cache(_) => Evictable::All(prefix.clone()),
        }
    }
}
