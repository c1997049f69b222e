//! What shoppers read. Each kind of data has the policy that suits it.

use cache_runtime::{distributed_cacheable, distributed_cacheable_batch};
use serde::{Deserialize, Serialize};
use sqlx::FromRow;

use super::{BookId, Query, Shop, ShopError, caches};

/// One page of a list. The first has the number 1.
#[derive(Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Page {
    #[serde(rename = "page")]
    pub number: u32,
    pub size: u32,
}

impl Default for Page {
    fn default() -> Self {
        Self { number: 1, size: 10 }
    }
}

/// It has no price, so a price change need not evict the ranking.
#[derive(Serialize, Deserialize, FromRow)]
pub struct Bestseller {
    id: BookId,
    title: String,
    sold: u32,
}

#[derive(Clone, Serialize, Deserialize, FromRow)]
pub struct Book {
    pub id: BookId,
    pub title: String,
    pub price_cents: u32,
}

impl Shop {
    /// The costly query that everyone wants at once.
    #[distributed_cacheable(entry = caches::ranking(page), skip(self), wait = 15s, lease = 1s)]
    pub async fn best_sellers(&self, page: Page) -> Result<Vec<Bestseller>, ShopError> {
        self.query_best_sellers(page).await
    }

    /// Apart from the attribute only so that the demo can show what happens without it.
    pub async fn query_best_sellers(&self, page: Page) -> Result<Vec<Bestseller>, ShopError> {
        let ranking = sqlx::query_as(
            "SELECT books.id, title, sum(quantity) AS sold
             FROM orders JOIN books ON books.id = book_id
             WHERE placed_at > unixepoch('now', '-7 days')
             GROUP BY books.id ORDER BY sold DESC, books.id LIMIT ?2 OFFSET (?1 - 1) * ?2",
        );
        let mut connection = self.database.connection_for(Query::Bestsellers).await?;
        Ok(ranking.bind(page.number).bind(page.size).fetch_all(&mut *connection).await?)
    }

    /// A product page. The local tier spares Redis the hottest.
    #[distributed_cacheable(entry = caches::book(id), skip(self), local_ttl = 30s)]
    pub async fn book(&self, id: BookId) -> Result<Option<Book>, ShopError> {
        Ok(self.query_books(&[id]).await?.pop())
    }

    /// Shares its entries with `book`. The body gets only the ids that were not cached.
    #[distributed_cacheable_batch(
        entry = caches::book(id),
        skip(self),
        each(id in ids),
        key_of = |book| book.id,
        local_ttl = 30s,
    )]
    pub async fn books(&self, ids: &[BookId]) -> Result<Vec<Book>, ShopError> {
        self.query_books(ids).await
    }

    async fn query_books(&self, ids: &[BookId]) -> Result<Vec<Book>, ShopError> {
        let books = sqlx::query_as(
            "SELECT id, title, price_cents FROM books WHERE id IN (SELECT value FROM json_each(?))",
        );
        let mut connection = self.database.connection_for(Query::Books).await?;
        Ok(books.bind(serde_json::json!(ids).to_string()).fetch_all(&mut *connection).await?)
    }

    /// Stock must never be stale, so it is not cached: any eviction comes a moment after its commit,
    /// and in an outage much later.
    pub async fn stock(&self, id: BookId) -> Result<u32, ShopError> {
        let stock = sqlx::query_scalar("SELECT stock FROM books WHERE id = ?").bind(id);
        let mut connection = self.database.connection_for(Query::Stock).await?;
        stock.fetch_optional(&mut *connection).await?.ok_or(ShopError::NoSuchBook)
    }
}
