//! Writes. Their evictions commit with them in the outbox, so neither a crash nor an outage loses one.

use serde::Serialize;
use sqlx::FromRow;

use super::catalog::Book;
use super::{BookId, Shop, ShopError, caches};

#[derive(Serialize, FromRow)]
pub struct Order {
    id: i64,
    book_id: BookId,
    quantity: u32,
    total_cents: i64,
}

impl Shop {
    pub async fn set_price(&self, id: BookId, price_cents: u32) -> Result<Book, ShopError> {
        let mut tx = self.outbox.begin().await?;
        let book =
            sqlx::query_as("UPDATE books SET price_cents = ? WHERE id = ? RETURNING id, title, price_cents")
                .bind(price_cents)
                .bind(id)
                .fetch_optional(&mut *tx)
                .await?
                .ok_or(ShopError::NoSuchBook)?;
        tx.evict_entry(caches::book(id));
        tx.commit().await?;
        Ok(book)
    }

    /// Sells from the database's stock and at its price, never from a cached copy.
    pub async fn place_order(&self, id: BookId, quantity: u32) -> Result<Order, ShopError> {
        // The write lock comes first, so the stock cannot change between the check and the sale.
        let mut tx = self.outbox.adopt(self.database.pool().begin_with("BEGIN IMMEDIATE").await?);
        let (stock, price_cents): (u32, i64) =
            sqlx::query_as("SELECT stock, price_cents FROM books WHERE id = ?")
                .bind(id)
                .fetch_optional(&mut *tx)
                .await?
                .ok_or(ShopError::NoSuchBook)?;
        let left = stock.checked_sub(quantity).ok_or(ShopError::OutOfStock { stock })?;
        sqlx::query("UPDATE books SET stock = ? WHERE id = ?").bind(left).bind(id).execute(&mut *tx).await?;
        let order = sqlx::query_as(
            "INSERT INTO orders (book_id, quantity, total_cents, placed_at) VALUES (?, ?, ?, unixepoch())
             RETURNING id, book_id, quantity, total_cents",
        )
        .bind(id)
        .bind(quantity)
        .bind(price_cents * i64::from(quantity))
        .fetch_one(&mut *tx)
        .await?;
        tx.evict_tag(caches::sales());
        tx.commit().await?;
        Ok(order)
    }
}
