use std::time::Duration;

use cache_runtime::{
    Builder, Cache, CacheError, CacheRuntime, Outcome, cache_key, distributed_cacheable, with_outcome,
};
use testkit::{Redis, eventually};

/// With a timeout that a loaded machine does not reach.
pub fn builder() -> Builder {
    CacheRuntime::builder().timeout(Duration::from_secs(20))
}

pub async fn connect(url: impl Into<String>) -> CacheRuntime {
    builder().url(url).connect().await.unwrap()
}

pub async fn refusal(builder: Builder) -> String {
    builder.connect().await.expect_err("connecting must fail").to_string()
}

pub fn with_login(url: &str, login: &str) -> String {
    url.replacen("://", &format!("://{login}@"), 1)
}

pub fn redis_key(id: u32) -> String {
    format!("cache:books:{id}")
}

pub fn has_book(server: &Redis, id: u32) -> bool {
    server.query(("EXISTS", redis_key(id)))
}

/// Reads a book whose row is at `version`. Returns the version that the caller got, and how.
pub async fn read(books: &Cache, id: u32, version: u32) -> (u32, Outcome) {
    let load = || async { Ok::<_, CacheError>((id, version)) };
    let (book, outcome) = with_outcome(books.get_or_load(cache_key!("{id}"), load)).await;
    let (found, version) = book.unwrap();
    assert_eq!(found, id, "another key's value");
    (version, outcome)
}

pub async fn assert_reads(books: &Cache, ids: impl IntoIterator<Item = u32>, version: u32, outcome: Outcome) {
    for id in ids {
        assert_eq!(read(books, id, version).await, (version, outcome), "book {id}");
    }
}

pub async fn evict(books: &Cache, id: u32) -> Result<(), CacheError> {
    books.evict(cache_key!("{id}")).await
}

/// No call fails meanwhile.
pub async fn assert_caching_resumes(books: &Cache, id: u32, version: u32) {
    eventually("a hit", async || read(books, id, version).await == (version, Outcome::Hit)).await;
}

pub async fn recovered(runtime: &CacheRuntime) {
    eventually("a healthy runtime", async || runtime.health().is_healthy()).await;
}

/// Goes through a load, a hit, a put and each kind of eviction.
pub async fn assert_works(runtime: &CacheRuntime) {
    let books = runtime.cache("books").tags([cache_key!("shelf")]);
    assert_reads(&books, [1], 1, Outcome::Loaded).await;
    assert_reads(&books, [1], 1, Outcome::Hit).await;
    books.put(cache_key!("1"), &(1_u32, 2_u32)).await.unwrap();
    assert_reads(&books, [1], 2, Outcome::Hit).await;
    evict(&books, 1).await.unwrap();
    assert_reads(&books, [1], 3, Outcome::Loaded).await;
    runtime.evict_tag(cache_key!("shelf")).await.unwrap();
    assert_reads(&books, [1], 4, Outcome::Loaded).await;
    books.clear().await.unwrap();
    assert_reads(&books, [1], 5, Outcome::Loaded).await;
}

#[distributed_cacheable(cache = "near", key = "{id}", skip(version), local_ttl = 10m)]
async fn near(id: u32, version: u32) -> u32 {
    version
}

/// Only a notice can end the reader's local copy in time.
pub async fn assert_notice_arrives(reader: &CacheRuntime, evictor: &CacheRuntime, id: u32) {
    let read = async |version| reader.scope(with_outcome(near(id, version))).await;
    eventually("a local hit", async || read(1).await == (1, Outcome::LocalHit)).await;
    eventually("the eviction", async || evict(&evictor.cache("near"), id).await.is_ok()).await;
    eventually("the notice", async || read(2).await.0 == 2).await;
}
