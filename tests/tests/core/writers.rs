//! Every way to tell the cache that a book has changed.

use cache_runtime::{Cache, CacheRuntime, cache_evict, cache_key, cache_put, transaction_scope};
use cache_tests::Db;

#[cache_evict(cache = "books", key = "{id}")]
pub async fn evict_book(db: Db, id: u64) -> u64 {
    db.write().await
}

#[cache_evict(cache = "books", key = "{id}", each(id in ids))]
pub async fn evict_books(db: Db, ids: &[u64]) -> u64 {
    db.write().await
}

#[cache_evict(cache = "books", all)]
pub async fn evict_all_books(db: Db) -> u64 {
    db.write().await
}

#[cache_evict(tags = ["book:{id}"])]
pub async fn evict_book_tag(db: Db, id: u64) -> u64 {
    db.write().await
}

#[cache_put(cache = "books", key = "{id}", tags = ["book:{id}"])]
pub async fn put_book(db: Db, id: u64) -> u64 {
    db.write().await
}

#[derive(Clone, Copy, Debug)]
pub enum Writer {
    Key,
    Each,
    All,
    Tag,
    Put,
    Transaction,
    KeyByHand,
    ManyByHand,
    AllByHand,
    TagByHand,
    PutByHand,
}

impl Writer {
    pub const ATTRIBUTES: [Self; 6] =
        [Self::Key, Self::Each, Self::All, Self::Tag, Self::Put, Self::Transaction];
    pub const BY_HAND: [Self; 5] =
        [Self::KeyByHand, Self::ManyByHand, Self::AllByHand, Self::TagByHand, Self::PutByHand];

    /// Each writer, with an id of its own.
    pub fn every() -> impl Iterator<Item = (Self, u64)> {
        Self::ATTRIBUTES.into_iter().chain(Self::BY_HAND).zip(1..)
    }

    pub async fn change(self, db: Db, id: u64) -> Result<(), cache_runtime::CacheError> {
        let runtime = CacheRuntime::current().unwrap();
        let books: Cache = runtime.cache("books").tags([cache_key!("book:{id}")]);
        let key = cache_key!("{id}");
        match self {
            Self::Key => evict_book(db, id).await,
            Self::Each => evict_books(db, &[0, id]).await,
            Self::All => evict_all_books(db).await,
            Self::Tag => evict_book_tag(db, id).await,
            Self::Put => put_book(db, id).await,
            Self::Transaction => transaction_scope(put_book(db, id)).await,
            by_hand => {
                let version = db.write().await;
                return match by_hand {
                    Self::KeyByHand => books.evict(key).await,
                    Self::ManyByHand => books.evict_many([cache_key!("0"), key]).await,
                    Self::AllByHand => books.clear().await,
                    Self::TagByHand => runtime.evict_tag(cache_key!("book:{id}")).await,
                    _ => books.put(key, &version).await,
                };
            }
        };
        Ok(())
    }
}
