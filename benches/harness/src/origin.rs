//! The values, and the stand-in for a database that every contender loads them from.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub static LOADS: AtomicU64 = AtomicU64::new(0);
pub static DELAY_MS: AtomicU64 = AtomicU64::new(0);
pub static TEXT_BYTES: AtomicUsize = AtomicUsize::new(0);

pub async fn load<V: Value>(id: u64) -> V {
    LOADS.fetch_add(1, Relaxed);
    if let delay @ 1.. = DELAY_MS.load(Relaxed) {
        tokio::time::sleep(Duration::from_millis(delay)).await;
    }
    V::new(id)
}

pub trait Value: Serialize + DeserializeOwned + Clone + Send + Sync + 'static {
    fn new(id: u64) -> Self;
    /// Lets the load generator check every answer.
    fn id(&self) -> u64;
}

/// Which value a row works on.
#[derive(Clone, Copy)]
pub enum Payload {
    Book,
    Page,
    Text(usize),
    Event,
}

/// About 60 bytes.
#[derive(Clone, Serialize, Deserialize)]
pub struct Book {
    id: u64,
    title: String,
    shelf: String,
    cents: u32,
    sold: u32,
}

impl Value for Book {
    fn new(id: u64) -> Self {
        let title = format!("A History of Things, Part {}", id % 100_000);
        Self { id, title, shelf: "General history".into(), cents: 1999, sold: (id % 977) as u32 }
    }

    fn id(&self) -> u64 {
        self.id
    }
}

/// 20 books: about 1 KB.
#[derive(Clone, Serialize, Deserialize)]
pub struct Page(Vec<Book>);

impl Value for Page {
    fn new(id: u64) -> Self {
        Self((id..id + 20).map(Book::new).collect())
    }

    fn id(&self) -> u64 {
        self.0[0].id
    }
}

/// [`TEXT_BYTES`] of words in random order.
#[derive(Clone, Serialize, Deserialize)]
pub struct Text(u64, String);

impl Value for Text {
    fn new(id: u64) -> Self {
        let (bytes, mut random) = (TEXT_BYTES.load(Relaxed), fastrand::Rng::with_seed(id));
        let words: Vec<String> =
            (0..500).map(|n| (0..3 + n % 7).map(|_| random.lowercase()).collect()).collect();
        let mut text = String::with_capacity(bytes + 16);
        while text.len() < bytes {
            text.extend([&words[random.usize(..words.len())], " "]);
        }
        text.truncate(bytes);
        Self(id, text)
    }

    fn id(&self) -> u64 {
        self.0
    }
}

/// A type that bincode cannot read back.
#[derive(Clone, Serialize, Deserialize)]
#[serde(tag = "kind")]
pub enum Event {
    Sold { book: Book },
}

impl Value for Event {
    fn new(id: u64) -> Self {
        Self::Sold { book: Book::new(id) }
    }

    fn id(&self) -> u64 {
        let Self::Sold { book } = self;
        book.id
    }
}
