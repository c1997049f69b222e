//! `evict`, through the runtime, so that local tiers hear of it.

use serde::Serialize;

use super::args::Evict;
use super::output::{Report, row, with_progress};
use super::{Result, Session};
use crate::address::TAGS;
use crate::error::CacheError;
use crate::key::Key;

#[derive(Serialize)]
pub(super) struct Evicted {
    evicted: &'static str,
    /// Shows up a mistyped key or tag. `None` for a whole cache or partition.
    existed: Option<bool>,
}

pub(super) async fn evict(session: &Session, what: &Evict) -> Result<Evicted> {
    let runtime = &session.runtime;
    let exists = async |cache: &str, key: &Key| {
        session.read(cache, &key.to_string()).await.map(|(_, bytes, _)| Some(!bytes.is_empty()))
    };
    let (evicted, existed, result) = match what {
        Evict::Key { cache, key } => {
            ("key", exists(cache, key).await?, runtime.cache(cache).evict(key.clone()).await)
        }
        Evict::Tag { tag } => ("tag", exists(TAGS, tag).await?, runtime.evict_tag(tag.clone()).await),
        Evict::Cache { cache } => {
            session.store.primaries().await?;
            ("cache", None, with_progress(|| format!("clearing {cache}"), runtime.cache(cache).clear()).await)
        }
        Evict::Partition { name } => {
            session.store.primaries().await?;
            ("partition", None, with_progress(|| "purging".to_owned(), runtime.partition(name).purge()).await)
        }
    };
    match result {
        // The queue ends with this process.
        Err(CacheError::EvictionQueued { cause, .. }) => {
            Err(format!("Redis did not acknowledge the eviction, so run it again: {cause}").into())
        }
        result => Ok(result.map(|()| Evicted { evicted, existed })?),
    }
}

impl Report for Evicted {
    fn rows(&self) -> Vec<Vec<String>> {
        let what = self.evicted;
        vec![row![match self.existed {
            Some(false) => format!(
                "Redis had no such {what}; local tiers were told anyway. \
                 Check the namespace, and that values are percent-escaped, as in a%40b.com"
            ),
            _ => format!("evicted the {what}"),
        }]]
    }
}
