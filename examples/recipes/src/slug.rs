//! One row, looked up by id or by slug.
//!
//! The value is cached once, under its id, and a slug only maps to an id. So an edit evicts one entry,
//! and the two look-ups cannot disagree.
//!
//! A rename need not know the old slug. That mapping may stay, since it leads to a row with another
//! slug and is ignored. Whichever row takes the slug next evicts it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use cache_runtime::{CacheError, CacheRuntime, cache_evict, distributed_cacheable};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Article {
    pub id: u64,
    pub slug: String,
    pub text: String,
}

/// Another article has the slug.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("the slug is taken")]
pub struct SlugTaken;

pub struct Articles {
    pub table: Arc<Mutex<BTreeMap<u64, Article>>>,
    pub cache: CacheRuntime,
}

impl Articles {
    #[distributed_cacheable(cache = "articles", key = "{id}", skip(self), negative_ttl = 1m, runtime = self.cache)]
    pub async fn by_id(&self, id: u64) -> Result<Option<Article>, CacheError> {
        Ok(self.table.lock().unwrap().get(&id).cloned())
    }

    pub async fn by_slug(&self, slug: &str) -> Result<Option<Article>, CacheError> {
        let Some(id) = self.id_of(slug).await? else { return Ok(None) };
        Ok(self.by_id(id).await?.filter(|article| article.slug == slug))
    }

    #[distributed_cacheable(cache = "article-ids", key = "{slug}", skip(self), negative_ttl = 1m, runtime = self.cache)]
    async fn id_of(&self, slug: &str) -> Result<Option<u64>, CacheError> {
        Ok(self.table.lock().unwrap().values().find(|row| row.slug == slug).map(|row| row.id))
    }

    /// Inserts, edits or renames.
    #[cache_evict(cache = "articles", key = "{article.id}", runtime = self.cache)]
    #[cache_evict(cache = "article-ids", key = "{article.slug}", runtime = self.cache)]
    pub async fn save(&self, article: Article) -> Result<(), SlugTaken> {
        let mut table = self.table.lock().unwrap();
        if table.values().any(|row| row.slug == article.slug && row.id != article.id) {
            return Err(SlugTaken);
        }
        table.insert(article.id, article);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use testkit::Redis;

    use super::*;
    use crate::fleet::process;

    fn article(id: u64, slug: &str, text: &str) -> Article {
        Article { id, slug: slug.into(), text: text.into() }
    }

    #[tokio::test]
    async fn both_look_ups_follow_edits_renames_and_a_reused_slug() {
        let redis = Redis::start();
        let writer = Articles { table: Arc::default(), cache: process(&redis).await };
        let reader = Articles { table: Arc::clone(&writer.table), cache: process(&redis).await };
        let history = [
            article(1, "draft", "inserted"),
            article(1, "draft", "edited"),
            article(1, "final", "renamed"),
            article(2, "draft", "reuses a slug"),
            article(2, "other", "gives it up"),
            article(1, "draft", "takes it back"),
        ];
        for saved in history {
            writer.save(saved.clone()).await.unwrap();
            assert_eq!(reader.by_id(saved.id).await.unwrap(), Some(saved));
            for slug in ["draft", "final", "other"] {
                let row = writer.table.lock().unwrap().values().find(|row| row.slug == slug).cloned();
                assert_eq!(reader.by_slug(slug).await.unwrap(), row);
            }
        }
        assert_eq!(writer.save(article(2, "draft", "clashes")).await, Err(SlugTaken));
    }

    #[tokio::test]
    async fn both_look_ups_share_one_entry() {
        let articles = Articles { table: Arc::default(), cache: CacheRuntime::in_memory() };
        articles.save(article(1, "slug", "text")).await.unwrap();
        assert_eq!(articles.by_slug("slug").await.unwrap(), articles.by_id(1).await.unwrap());
        assert_eq!(articles.cache.cache("articles").stats().loaded, 1);
    }
}
