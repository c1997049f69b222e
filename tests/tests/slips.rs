//! `check()`. It sees a whole program, so the mistakes have this one to themselves.
#![allow(dead_code, unused_variables)]

use std::io;
use std::sync::{Arc, Mutex};

use cache_runtime::{
    CacheRuntime, Entry, Key, cache_entry, cache_evict, cache_key, cache_put, distributed_cacheable,
    distributed_cacheable_batch,
};

const PRICES: &str = "prices";

#[distributed_cacheable(cache = "titles", key = "{id}:{lang}", tags = ["book:{id}"])]
async fn title(id: u64, lang: &str) -> u64 {
    id
}

#[distributed_cacheable_batch(cache = PRICES, each(id in ids), tags = ["shelf:{id}:prices", shelf(id)])]
async fn prices(ids: &[u64]) -> Vec<(u64, u64)> {
    Vec::new()
}

fn shelf(id: u64) -> Key {
    cache_key!("shelf:{id}")
}

#[cache_entry(cache = "sessions-v2", key = "{token:hash}")]
fn session(token: &str) -> Entry<u64>;

#[distributed_cacheable(cache = "titles", key = "top/{count}")]
async fn top(count: u32) {}

// Each comment after an attribute is the start of what `check` says about that line.
#[cache_evict(cache = "title", key = "{id}:{lang}")] // nothing here reads the cache `title`: did you mean `titles`
#[cache_evict(cache = "Prices", all)] // nothing here reads the cache `Prices`: did you mean `prices`
#[cache_evict(cache = "titles", key = "{lang}:{id}")] // the key `{lang}:{id}` has its parts in another order than
#[cache_evict(cache = "titles", key = "{id}")] // the key `{id}` has other parts than `{id}:{lang}`, as in `title`
#[cache_evict(cache = "titles", key = "{joined}")] // the key `{joined}` has other parts
#[cache_evict(cache = PRICES, key = "book:{id}")] // the key `book:{id}` has other parts than `{id}`, as in `prices`
#[cache_evict(cache = "sessions-v2", key = "{joined}")] // the key `{joined}` has other parts than `{token:hash}`
#[cache_evict(tags = ["books:{id}"])] // nothing here has the tag `books:{id}`: did you mean `book:{id}`
#[cache_evict(tags = ["book-{id}"])] // the tag `book-{id}` has other parts than `book:{id}`
#[cache_evict(tags = ["book:{id}:{lang}"])] // the tag `book:{id}:{lang}` has other parts
async fn slips(id: u64, lang: &str, joined: &str) {}

#[cache_put(cache = "titles", key = "{id}:{lang}")] // the tags `[]` are not `[book:{id}]`, as in `title`
async fn put_without_tags(id: u64, lang: &str) -> u64 {
    id
}

#[cache_evict(cache = "titles", key = "{book}:{language}")]
#[cache_evict(cache = "titles", key = "{id}:en")]
#[cache_evict(cache = "titles", key = "top/10")]
#[cache_evict(cache = "titles", key = "{id}:{lang}")]
#[cache_evict(cache = "titles", key = "{lang}:{id}")]
#[cache_evict(cache = "sessions-v1", all)]
#[cache_evict(cache = "of-another-service", key = "{id}", tags = ["author:{id}", "books", "shelf:{id}"])]
#[cache_put(cache = PRICES, key = "{id}", tags = ["shelf:{id}", "shelf:{id}:prices"])]
async fn no_slips(id: u64, lang: &str, book: u64, language: &str) -> u64 {
    id
}

/// The line and the comment of each attribute that has one.
fn expected() -> Vec<(u32, &'static str)> {
    let attributes = (1..).zip(include_str!("slips.rs").lines()).filter(|(_, line)| line.starts_with("#["));
    attributes.filter_map(|(number, line)| Some((number, line.split_once(" // ")?.1))).collect()
}

#[test]
fn check_finds_each_slip_and_nothing_else() {
    let error = cache_runtime::check().unwrap_err();
    assert_eq!((error.mistakes().len(), expected().len()), (11, 11), "{error}");
    for (mistake, (line, start)) in error.mistakes().iter().zip(expected()) {
        assert!(mistake.to_string().starts_with(&format!("{}:{line}: {start}", file!())), "{mistake}");
    }
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl io::Write for Log {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(line)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn making_a_runtime_logs_the_slips_and_the_settings_of_unknown_caches() {
    let settings = r#"{ "caches": { "titles": {}, "sesions-v2": {}, "by-hand": {} } }"#;
    let builder = CacheRuntime::builder().settings(serde_json::from_str(settings).unwrap());
    let (log, subscriber) = (Log::default(), tracing_subscriber::fmt().with_ansi(false));
    let writer = log.clone();
    let subscriber = subscriber.with_writer(move || writer.clone()).finish();
    tracing::subscriber::with_default(subscriber, || builder.in_memory().unwrap());

    let log = String::from_utf8(log.0.lock().unwrap().clone()).unwrap();
    assert!(expected().iter().all(|(line, start)| log.contains(&format!(":{line}: {start}"))), "{log}");
    assert!(log.contains("`sesions-v2`, which no attribute names: did you mean `sessions-v2`?"), "{log}");
    assert!(log.contains("`by-hand`, which no attribute names"), "{log}");
    assert_eq!(log.lines().count(), expected().len() + 2, "{log}");
}
