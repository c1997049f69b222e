//! Functions that an attribute cannot wrap.
#![allow(unused)]

use cache_runtime::*;

#[distributed_cacheable(cache = "c")]
fn not_async() {}

trait Bodiless {
    #[cache_evict(cache = "c", all)]
    async fn method(&self);
}

#[distributed_lock(key = "k")]
struct NotAFunction;

#[distributed_cacheable(cache = "c", skip(tx), stale_while_revalidate = 1m)]
async fn refreshes_a_transaction(tx: &mut String) {
    tx.clear();
}

#[distributed_cacheable(cache = "c", stale_while_revalidate = 1m)]
async fn refreshes_nested_borrows(names: &[&str]) -> usize {
    names.len()
}

#[distributed_cacheable_batch(cache = "c", each(id in ids))]
async fn batch_changes_ids(ids: &mut Vec<u8>) {}

fn main() {}
