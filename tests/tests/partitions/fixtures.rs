use std::collections::HashMap;

use cache_runtime::{CacheRuntime, distributed_cacheable, distributed_cacheable_batch};
use testkit::{Redis, eventually};

#[distributed_cacheable(cache = "plain", key = "{id}", skip(fresh))]
pub async fn plain(id: u32, fresh: u32) -> u32 {
    fresh
}

#[distributed_cacheable(cache = "plain", key = "1", skip(fresh), version = 2)]
async fn variant(fresh: u32) -> u32 {
    fresh
}

#[distributed_cacheable_batch(cache = "plain", key = "{id}", each(id in ids), skip(fresh))]
async fn batch(ids: &[u32], fresh: u32) -> HashMap<u32, u32> {
    ids.iter().map(|&id| (id, fresh)).collect()
}

#[distributed_cacheable(cache = "tagged", key = "1", tags = ["shelf"], skip(fresh))]
async fn tagged(fresh: u32) -> u32 {
    fresh
}

#[distributed_cacheable(cache = "generic", key = "", skip(fresh))]
async fn generic<T: Default>(fresh: u32) -> u32 {
    let _ = T::default();
    fresh
}

#[distributed_cacheable(cache = "local", key = "1", skip(fresh), ttl = 1h, local_ttl = 1h)]
async fn local(fresh: u32) -> u32 {
    fresh
}

#[distributed_cacheable(cache = "local-only", key = "1", skip(fresh), local_only)]
async fn local_only(fresh: u32) -> u32 {
    fresh
}

#[distributed_cacheable(cache = "outer", key = "1", skip(fresh))]
async fn outer(fresh: u32) -> u32 {
    plain(3, fresh).await
}

pub const CACHES: [&str; 6] = ["plain", "tagged", "generic", "local", "local-only", "outer"];

/// What a function of each kind answers, where a body that runs gives `fresh`.
pub async fn answers(runtime: &CacheRuntime, fresh: u32) -> [u32; 8] {
    let calls = async {
        [
            plain(1, fresh).await,
            variant(fresh).await,
            batch(&[2], fresh).await[&2],
            tagged(fresh).await,
            generic::<u8>(fresh).await,
            local(fresh).await,
            local_only(fresh).await,
            outer(fresh).await,
        ]
    };
    runtime.scope(calls).await
}

/// Checks that each runtime's functions all give its expected answer, where a body that runs gives `fresh`.
pub async fn assert_answers<const N: usize>(runtimes: &[CacheRuntime; N], fresh: u32, expected: [u32; N]) {
    for (index, (runtime, expected)) in runtimes.iter().zip(expected).enumerate() {
        assert_eq!(answers(runtime, fresh).await, [expected; 8], "runtime {index}");
    }
}

/// The root, `acme`, `eu` within `acme`, and `zenith`, whose entries hold 0, 1, 2 and 3.
pub async fn family(root: &CacheRuntime) -> [CacheRuntime; 4] {
    eventually("notices", async || root.health().subscribed).await;
    let acme = root.partition("acme");
    let family = [root.clone(), acme.clone(), acme.partition("eu"), root.partition("zenith")];
    for (runtime, value) in family.iter().zip(0..) {
        assert_eq!(answers(runtime, value).await, [value; 8]);
    }
    family
}

/// The keys that any partition has on a server.
pub fn partitioned_keys(server: &Redis) -> Vec<String> {
    server.query(("KEYS", "*#@*"))
}
