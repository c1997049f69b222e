//! Reviews, and their summary: the slow and costly call that must run once.

use cache_runtime::{cache_evict, distributed_cacheable};
use serde::{Deserialize, Serialize};

use super::{BookId, Query, Shop, ShopError, caches};

#[derive(Serialize, Deserialize)]
pub struct Summary {
    text: String,
    reviews: usize,
    source: String,
}

impl Shop {
    #[distributed_cacheable(
        entry = caches::summary(id),
        skip(self),
        wait = 10s,
        lease = 15s,
        not_found = ShopError::NoSuchBook,
    )]
    pub async fn review_summary(&self, id: BookId) -> Result<Summary, ShopError> {
        self.book(id).await?.ok_or(ShopError::NoSuchBook)?;
        let reviews = self.latest_reviews(id).await?;
        let text = self.summarizer.summarize(&reviews).await?;
        Ok(Summary { text, reviews: reviews.len(), source: self.summarizer.to_string() })
    }

    /// A summary that misses one review does no harm, so this evicts without the outbox.
    #[cache_evict(entry = caches::summary(id))]
    pub async fn add_review(&self, id: BookId, text: &str) -> Result<(), ShopError> {
        let insert = sqlx::query("INSERT INTO reviews (book_id, text) SELECT id, ? FROM books WHERE id = ?");
        let inserted = insert.bind(text).bind(id).execute(self.database.pool()).await?;
        if inserted.rows_affected() == 0 { Err(ShopError::NoSuchBook) } else { Ok(()) }
    }

    async fn latest_reviews(&self, id: BookId) -> Result<Vec<String>, ShopError> {
        let reviews =
            sqlx::query_scalar("SELECT text FROM reviews WHERE book_id = ? ORDER BY id DESC LIMIT 50");
        let mut connection = self.database.connection_for(Query::Reviews).await?;
        Ok(reviews.bind(id).fetch_all(&mut *connection).await?)
    }
}
