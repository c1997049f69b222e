//! What partitions cost. It is alone in its process, because it installs a runtime and counts threads and bytes.

use std::alloc::System;

use cache_runtime::{CacheRuntime, distributed_cacheable};
use cache_tests::{connect, until_idle};
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use testkit::Redis;

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

#[distributed_cacheable(cache = "rows", key = "1", tags = ["shelf"], skip(fresh))]
async fn row(fresh: u32) -> u32 {
    fresh
}

fn bytes_in_use() -> usize {
    let stats = ALLOCATOR.stats();
    stats.bytes_allocated - stats.bytes_deallocated
}

/// `None` on a system that does not list them.
fn threads() -> Option<usize> {
    std::fs::read_dir("/proc/self/task").ok().map(Iterator::count)
}

async fn use_partitions(numbers: std::ops::Range<u32>) -> Vec<CacheRuntime> {
    let (outer, mut partitions) = (CacheRuntime::current().unwrap(), Vec::new());
    for number in numbers {
        let partition = outer.partition(&format!("tenant {number}"));
        assert_eq!((partition.scope(row(number)).await, partition.scope(row(0)).await), (number, number));
        partitions.push(partition);
    }
    until_idle(&outer).await;
    partitions
}

#[tokio::test]
async fn a_thousand_partitions_cost_no_connection_thread_or_lasting_memory() {
    let redis = Redis::start();
    let root = connect(redis.url()).await;
    root.partition("installed").install().unwrap();
    assert_eq!(
        (row(1).await, root.scope(row(2)).await, root.partition("installed").scope(row(3)).await),
        (1, 2, 1)
    );

    // Fills the tables of fixed size, such as the hot keys.
    use_partitions(0..1000).await;
    let (before, bytes_before) = ((redis.client_count(), threads()), bytes_in_use());
    let partitions = use_partitions(1000..2000).await;
    assert_eq!((redis.client_count(), threads()), before);
    drop(partitions);
    let growth = bytes_in_use().saturating_sub(bytes_before);
    assert!(growth < 16 * 1000, "{growth} bytes");
}
