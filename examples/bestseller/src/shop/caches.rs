//! All that the shop caches. Readers and writers name these entries and tags, so the compiler holds them together.

use cache_runtime::{Entry, Key, cache_entry, cache_key};

use super::BookId;
use super::catalog::{Bestseller, Book, Page};
use super::reviews::Summary;

pub const BESTSELLERS: &str = "weeklyBestSellers";
pub const BOOKS: &str = "books";

/// The tag of whatever any sale changes.
pub fn sales() -> Key {
    cache_key!("bestsellers")
}

/// One page of the ranking. One tag covers all its pages.
#[cache_entry(cache = BESTSELLERS, key = "{page.number}:{page.size}", tags = [sales()])]
pub fn ranking(page: Page) -> Entry<Vec<Bestseller>>;

/// Jitter keeps books that were loaded together from expiring together, and negative entries spare the database
/// the ids that do not exist.
#[cache_entry(cache = BOOKS, key = "{id}", ttl = 12m, jitter = 2m, negative_ttl = 30s)]
pub fn book(id: BookId) -> Entry<Book>;

#[cache_entry(cache = "reviewSummaries", key = "{id}", ttl = 1h, negative_ttl = 30s)]
pub fn summary(id: BookId) -> Entry<Summary>;

#[test]
fn writers_fit_their_readers() {
    cache_runtime::check().unwrap();
}
