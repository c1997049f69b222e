//! Templates, and the names in them and in `skip`.
#![allow(unused)]

use cache_runtime::*;

struct User;

#[distributed_cacheable(cache = "c", key = "{user_di}")]
async fn misspelt(user_id: u8) {}

#[distributed_cacheable(cache = "c", key = "{self.tenant}")]
async fn unknown(id: u8, page: u8) {}

#[distributed_cacheable(cache = "c", skip(bd))]
async fn skips_unknown(db: ()) {}

#[distributed_cacheable(cache = "c", key = "{id}", skip(id))]
async fn skips_key(id: u8) {}

#[distributed_cacheable(cache = "c", key = "#id")]
async fn spring(id: u8) {}

#[distributed_cacheable(cache = "c", key = "no#{id}")]
async fn hash_sign(id: u8) {}

#[distributed_cacheable(cache = "c", key = id)]
async fn unquoted(id: u8) {}

#[distributed_cacheable(cache = "c", key = "{a}-{b}")]
async fn ambiguous(a: u8, b: u8) {}

#[distributed_cacheable(cache = "c", key = "{id")]
async fn unclosed(id: u8) {}

#[distributed_cacheable(cache = "c", key = "{{id}}")]
async fn escaped_braces(id: u8) {}

#[distributed_cacheable(cache = "c", key = "{id:?}")]
async fn format_option(id: u8) {}

#[distributed_cacheable(cache = "c", key = "{}")]
async fn positional(id: u8) {}

#[cache_put(cache = "c", key = "{result.id}")]
async fn result_in_put() {}

#[distributed_cacheable_batch(cache = "c", key = "all", each(id in ids))]
async fn batch_without_id(ids: Vec<u8>) {}

#[distributed_cacheable_batch(cache = "c", each(id in query.ids))]
async fn batch_over_field(query: User) {}

#[distributed_cacheable_batch(cache = "c", each(id in ids))]
async fn batch_hides_argument(id: u8, ids: Vec<u8>) {}

#[distributed_cacheable(cache = "c", key = "{normalise(&nmae)}")]
async fn misspelt_in_call(name: String) {}

#[distributed_cacheable(cache = "c", key = "{id + 1}")]
async fn operator(id: u8) {}

#[distributed_cacheable(cache = "c", skip(user.name))]
async fn skips_part_of_key(user: User) {}

#[distributed_cacheable(cache = "c", key = "{id}", tags = ["author:{result.author}"])]
async fn result_in_reader(id: u8) {}

#[distributed_lock(key = "{result}")]
async fn result_in_lock() {}

#[distributed_cacheable(cache = "c", key = "{id}:{region}")]
async fn absent_from_build(id: u8, #[cfg(any())] region: u8) {}

#[distributed_cacheable_batch(cache = "c", each(id in parent))]
async fn batch_over_option(parent: Option<u8>) {}

fn by_hand(id: u8) {
    cache_key!("{id}", id);
}

fn main() {}
