//! Options that are unknown, malformed or missing.
#![allow(unused)]

use cache_runtime::*;

#[distributed_cacheable(cache = "c", leese = 1s)]
async fn misspelt() {}

#[distributed_lock(key = "k", timeout = 1s)]
async fn unknown() {}

#[distributed_cacheable(cacheNames = "c")]
async fn from_spring() {}

#[distributed_cacheable(cache = "c", all)]
async fn of_another_attribute() {}

#[distributed_cacheable("books")]
async fn unnamed() {}

#[distributed_cacheable(cache = "c", ttl = 1m, ttl = 2m)]
async fn twice() {}

#[distributed_cacheable(cache = "c", ttl)]
async fn no_value() {}

#[distributed_cacheable(cache = "c" ttl = 1m)]
async fn no_comma() {}

#[cache_evict(cache = "c", all = true)]
async fn flag_with_value() {}

#[distributed_cacheable(cache = "c", on_outage = "stale")]
async fn bad_choice() {}

#[distributed_cacheable(cache = "c", skip = db)]
async fn bad_skip(db: ()) {}

#[cache_evict(cache = "c", key = "{id}", each(ids))]
async fn bad_each(ids: Vec<u8>) {}

#[distributed_cacheable(cache = "c", tags = "user")]
async fn bad_tags() {}

#[distributed_cacheable(cache = "c", lease = 1x)]
async fn bad_unit() {}

#[distributed_cacheable(cache = "c", wait = 15)]
async fn no_unit() {}

#[distributed_cacheable(cache = "c", wait = "15s")]
async fn quoted_duration() {}

#[distributed_cacheable(cache = "c", wait = .5s)]
async fn no_leading_zero() {}

#[distributed_cacheable(cache = "c", wait = 1e3s)]
async fn exponent() {}

#[distributed_cacheable(cache = "c", wait = -1s)]
async fn negative_duration() {}

#[distributed_cacheable(cache = "c", xfetch = -1.0)]
async fn negative_number() {}

#[distributed_cacheable(cache = "books:v2")]
async fn bad_cache_name() {}

#[distributed_cacheable(cache = name())]
async fn computed_cache_name() {}

#[distributed_cacheable(ttl = 1m)]
async fn no_cache() {}

#[distributed_cacheable_batch(cache = "c")]
async fn no_each(ids: Vec<u8>) {}

#[cache_put(cache = "c")]
async fn put_without_key(id: u8) {}

#[distributed_lock(wait = 1s)]
async fn lock_without_key() {}

fn main() {}
