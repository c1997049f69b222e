//! Types that lack what an option needs.
#![allow(unused)]

use std::collections::HashMap;
use std::rc::Rc;

use cache_runtime::*;

struct Opaque;

#[derive(serde::Serialize, serde::Deserialize)]
struct Record;

#[distributed_cacheable(cache = "c")]
async fn wrong_tail() -> u64 {
    "seven"
}

#[distributed_cacheable(cache = "c")]
async fn value_not_serialize() -> Opaque {
    todo!()
}

#[distributed_cacheable(cache = "c")]
async fn key_not_serialize(db: &Opaque) {}

#[distributed_cacheable(cache = "c")]
async fn error_not_convertible() -> Result<u8, Opaque> {
    todo!()
}

#[distributed_cacheable(cache = "c", load_timeout = 1s)]
async fn option_needs_result() -> u8 {
    todo!()
}

#[distributed_cacheable(cache = "c", map_err = |error| error.to_string(), negative_ttl = 1s, not_found = Opaque)]
async fn options_need_result() -> u8 {
    todo!()
}

#[distributed_lock(key = "k")]
async fn lock_needs_result() -> u8 {
    todo!()
}

#[distributed_cacheable(cache = "c", local_ttl = 1s)]
async fn local_not_clone() -> Record {
    todo!()
}

#[distributed_cacheable(cache = "c", ttl = seconds)]
async fn not_a_duration(seconds: u64) {}

#[distributed_cacheable(cache = "c", skip(db), refresh_ahead = 1m)]
async fn refresh_cannot_copy(db: &Opaque) {
    let _ = db;
}

#[distributed_cacheable(cache = "c", refresh_ahead = 1m)]
async fn refresh_cannot_send(id: Rc<u8>) {
    drop(id);
}

#[distributed_cacheable_batch(cache = "c", each(id in ids))]
async fn batch_without_key_of(ids: &[u8]) -> Vec<Record> {
    todo!()
}

#[distributed_cacheable_batch(cache = "c", each(id in ids))]
async fn batch_of_one(ids: u8) -> HashMap<u8, u8> {
    todo!()
}

#[distributed_cacheable_batch(cache = "c", each(id in ids), key_of = |row| row.0)]
async fn batch_with_another_id_type(ids: &[u64]) -> Vec<(i32, String)> {
    todo!()
}

#[distributed_cacheable_batch(cache = "c", each(id in ids))]
async fn batch_returns_one(ids: &[u8]) -> Result<u8, CacheError> {
    todo!()
}

/// Like axum's, it is not `Serialize`.
struct Json<T>(T);

#[distributed_cacheable(cache = "c")]
async fn value_in_wrapper() -> Result<Json<Record>, CacheError> {
    Ok(Json(Record))
}

#[distributed_cacheable(cache = "c")]
async fn argument_in_wrapper(body: Json<Record>) {}

#[distributed_cacheable(cache = "c")]
async fn wrapper_behind_impl() -> impl Sized {
    Json(Record)
}

#[distributed_lock(key = "k")]
async fn lock_behind_impl() -> impl Sized {
    Json(Record)
}

const BAD_NAME: &str = "books:v2";

#[distributed_cacheable(cache = BAD_NAME)]
async fn bad_constant_name() {}

#[distributed_cacheable(cache = "c", refresh_ahead = 1m)]
async fn refresh_cannot_send_body() -> u8 {
    let held = Rc::new(1);
    tokio::task::yield_now().await;
    *held
}

#[distributed_cacheable(cache = "c", local_only)]
async fn local_only_not_clone() -> Opaque {
    todo!()
}

#[distributed_cacheable(cache = "c", local_only)]
async fn local_only_option_not_clone() -> Result<Option<Opaque>, CacheError> {
    todo!()
}

fn main() {
    cache_key!("{missing}");
}
