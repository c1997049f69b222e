//! Options that make no sense, alone or together.
#![allow(unused)]

use cache_runtime::*;

#[distributed_cacheable(cache = "c", lease = 0s)]
async fn zero_lease() {}

#[distributed_cacheable(cache = "c", max_loads_per_second = 0)]
async fn zero_limit() {}

#[distributed_cacheable(cache = "c", ttl = 1m, jitter = 2m)]
async fn jitter_past_ttl() {}

#[distributed_cacheable(cache = "c", refresh_ahead = 10m)]
async fn ahead_of_default_ttl() {}

#[distributed_cacheable(cache = "c", refresh_ahead = 1m, xfetch = 1.0)]
async fn two_early_refreshes() {}

#[distributed_cacheable(cache = "c", refresh = inline)]
async fn nothing_to_refresh() {}

#[distributed_cacheable(cache = "c", on_outage = stale, local_ttl = 1s)]
async fn nothing_stale() {}

#[distributed_cacheable(cache = "c", negative_ttl = 1s, not_found_if = |error| error.is_absence())]
async fn absence_cannot_be_made() {}

#[distributed_cacheable(cache = "c", negative_ttl = 1s, not_found = Error::NotFound(id))]
async fn absence_with_fields(id: u8) {}

#[cache_evict(only_on_ok)]
async fn evicts_nothing() {}

#[cache_evict(key = "k")]
async fn evicts_from_nowhere() {}

#[cache_evict(cache = "c")]
async fn evicts_nothing_from_cache() {}

#[cache_evict(cache = "c", tags = ["t"])]
async fn tags_of_one_cache() {}

#[cache_evict(cache = "c", key = "k", all)]
async fn key_and_all() {}

#[cache_evict(cache = "c", key = "k", each(id in ids))]
async fn each_unused(ids: Vec<u8>) {}

#[cache_evict(cache = "c", key = "{id}:{result}", each(id in ids))]
async fn each_with_result(ids: Vec<u8>) {}

#[distributed_cacheable(cache = "c", local_only, codec = Json)]
async fn local_only_with_codec() {}

#[distributed_cacheable(cache = "c", local_only, local_ttl = 1s)]
async fn local_only_with_local_ttl() {}

fn main() {}
