//! This library, through its attributes and with default settings.

use std::collections::HashMap;

use cache_runtime::{
    CacheError, CacheRuntime, cache_evict, cache_put, distributed_cacheable, distributed_cacheable_batch,
    distributed_lock,
};
use harness::by_hand::Ids;
use harness::load::Contender;
use harness::origin::{Book, Event, Page, Payload, Text, Value, load};

type Result<T> = std::result::Result<T, CacheError>;

pub const NAME: &str = "cache-runtime";

#[distributed_cacheable(cache = "books", key = "{id}")]
async fn book(id: u64) -> Result<Book> {
    Ok(load(id).await)
}

#[distributed_cacheable(cache = "pages", key = "{id}")]
async fn page(id: u64) -> Result<Page> {
    Ok(load(id).await)
}

#[distributed_cacheable(cache = "texts", key = "{id}")]
pub async fn text(id: u64) -> Result<Text> {
    Ok(load(id).await)
}

#[distributed_cacheable(cache = "events", key = "{id}")]
async fn event(id: u64) -> Result<Event> {
    Ok(load(id).await)
}

#[distributed_cacheable(cache = "books", key = "{id}", local_ttl = 1m)]
pub async fn local_book(id: u64) -> Result<Book> {
    Ok(load(id).await)
}

#[distributed_cacheable(cache = "books", key = "{id}", skip(runtime), runtime = runtime)]
async fn book_on(runtime: &CacheRuntime, id: u64) -> Result<Book> {
    Ok(load(id).await)
}

#[distributed_cacheable(cache = "tagged", key = "{id}", tags = ["shelf"])]
pub async fn tagged_book(id: u64) -> Result<Book> {
    Ok(load(id).await)
}

#[derive(serde::Serialize)]
struct Query {
    tenant: &'static str,
    text: &'static str,
    id: u64,
}

#[distributed_cacheable(cache = "searches")]
async fn search(query: Query) -> Result<Book> {
    Ok(load(query.id).await)
}

#[distributed_cacheable_batch(cache = "books", key = "{id}", each(id in ids))]
async fn books(ids: Vec<u64>) -> Result<HashMap<u64, Book>> {
    Ok(ids.into_iter().map(|id| (id, Book::new(id))).collect())
}

#[cache_evict(cache = "books", key = "{id}")]
pub async fn evict_book(id: u64) -> u64 {
    id
}

#[cache_evict(tags = ["shelf"])]
pub async fn evict_shelf() {}

#[cache_put(cache = "books", key = "{id}")]
async fn put_book(id: u64) -> Book {
    load(id).await
}

#[distributed_lock(key = "{id}")]
async fn locked(id: u64) -> Result<u64> {
    Ok(id)
}

macro_rules! contender {
    ($id:ident => $call:expr) => {
        Contender::new(NAME, (), |(), $id| async move { $call })
    };
}

pub fn reader(payload: Payload) -> Contender {
    match payload {
        Payload::Book => contender!(id => book(id).await.unwrap().id()),
        Payload::Page => contender!(id => page(id).await.unwrap().id()),
        Payload::Text(_) => contender!(id => text(id).await.unwrap().id()),
        Payload::Event => contender!(id => event(id).await.unwrap().id()),
    }
}

pub fn local() -> Contender {
    contender!(id => local_book(id).await.unwrap().id())
}

pub fn on(runtime: CacheRuntime) -> Contender {
    Contender::new(NAME, runtime, |runtime, id| async move { book_on(runtime, id).await.unwrap().id() })
}

pub fn tagged() -> Contender {
    contender!(id => tagged_book(id).await.unwrap().id())
}

pub fn struct_keys() -> Contender {
    contender!(id => search(Query { tenant: "eu-west", text: "history of things", id }).await.unwrap().id())
}

/// One call in twenty evicts its key first.
pub fn with_writes() -> Contender {
    contender!(id => {
        if fastrand::u8(..20) == 0 {
            evict_book(id).await;
        }
        book(id).await.unwrap().id()
    })
}

pub fn evict() -> Contender {
    contender!(id => evict_book(id).await)
}

pub fn put() -> Contender {
    contender!(id => put_book(id).await.id())
}

pub fn lock() -> Contender {
    contender!(id => locked(id).await.unwrap())
}

pub fn batch(ids: Ids) -> Contender {
    Contender::new(NAME, ids, |ids, first| async move {
        assert_eq!(books(ids(first)).await.unwrap().len(), 100);
        first
    })
}

pub fn singles(ids: Ids) -> Contender {
    Contender::new("100 single calls, joined", ids, |ids, first| async move {
        futures_util::future::try_join_all(ids(first).into_iter().map(book)).await.unwrap();
        first
    })
}
