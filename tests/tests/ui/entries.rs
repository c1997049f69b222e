#![allow(unused_variables)]

use cache_runtime::{
    Entry, Key, cache_entry, cache_evict, cache_key, cache_put, distributed_cacheable,
    distributed_cacheable_batch,
};

#[derive(Clone, Copy, serde::Serialize)]
struct BookId(u64);

fn book(id: BookId) -> Key {
    cache_key!("book:{id}")
}

#[cache_entry(cache = "titles", key = "{id}:{lang}", tags = [book(id)])]
fn title(id: BookId, lang: &str) -> Entry<String>;

// The slips that leave stale data behind in the short form.

/// rustc keeps quiet about unknown names in a module where a macro has failed.
mod misspelt {
    use super::{BookId, cache_evict};

    #[cache_evict(entry = titel(id, lang))]
    async fn the_name(id: BookId, lang: &str) {}

    #[cache_evict(tags = [books(id)])]
    async fn a_tag(id: BookId) {}
}

#[cache_evict(entry = title(lang, id))]
async fn the_order_of_parts(id: BookId, lang: &str) {}

#[cache_evict(entry = title(id))]
async fn a_missing_part(id: BookId) {}

#[cache_evict(entry = title(id, lang))]
async fn the_type_of_the_id(id: u64, lang: &str) {}

#[cache_put(entry = title(id, lang), tags = ["book-{id}"])]
async fn other_tags(id: BookId, lang: &str) -> String {
    String::new()
}

#[cache_evict(entry = title(joined))]
async fn a_joined_key(joined: &str) {}

#[cache_evict(entry = title(id, "en"), key = "{joined}")]
async fn a_joined_key_beside_the_entry(id: BookId, joined: &str) {}

#[cache_put(entry = title(id, lang))]
async fn a_put_of_the_wrong_type(id: BookId, lang: &str) -> Result<u64, String> {
    Ok(0)
}

async fn the_same_by_hand(runtime: cache_runtime::CacheRuntime) {
    let _ = runtime.put(title(BookId(1), "en"), &7_u64).await;
}

// Other mistakes in using an entry.

#[distributed_cacheable(entry = title(id, "en"))]
async fn leaves_out_an_argument(id: BookId, lang: &str) -> String {
    lang.to_owned()
}

#[distributed_cacheable(entry = title(id, "en"), version = 2)]
async fn repeats_an_option(id: BookId) -> String {
    String::new()
}

#[distributed_cacheable_batch(entry = title(BookId(1), "en"), each(id in ids))]
async fn one_entry_for_all_ids(ids: &[u64]) -> Vec<(u64, String)> {
    Vec::new()
}

#[cache_put(entry = title(result.0, "en"))]
async fn needs_the_result() -> String {
    String::new()
}

#[cache_evict(entry = title(id, "en"), all)]
async fn one_and_all(id: BookId) {}

#[cache_evict(entry = "titles")]
async fn a_name_as_the_entry() {}

#[cache_evict(entry = book(id))]
async fn a_tag_as_the_entry(id: BookId) {}

#[cache_evict(tags = [id])]
async fn an_id_as_a_tag(id: u64) {}

// Mistakes in declaring one.

#[cache_entry(cache = "titles", key = "{id}")]
fn leaves_out_a_parameter(id: u64, lang: &str) -> Entry<String>;

#[cache_entry(cache = "titles", wait = 1s)]
fn has_a_readers_option(id: u64) -> Entry<String>;

#[cache_entry(cache = "titles")]
fn has_a_body(id: u64) -> Entry<String> {
    todo!()
}

#[cache_entry(cache = "titles")]
async fn is_async(id: u64) -> Entry<String>;

#[cache_entry(cache = "titles")]
fn returns_no_entry(id: u64) -> String;

#[cache_entry(cache = "titles")]
fn cannot_be_stored(id: u64) -> Entry<std::fs::File>;

fn main() {}
