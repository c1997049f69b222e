//! `cargo run --release --manifest-path benches/Cargo.toml -- [part of a table's name]...`
//!
//! `ROUNDS` (5) and `ROUND_MS` (300) set the effort. `ONLY_OURS=1` leaves the alternatives out.

mod ours;
mod scale;
mod stampede;
mod table;

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use cache_runtime::CacheRuntime;
use harness::by_hand::{self, Ids};
use harness::load::Keys::{Distinct, Warm, Zipf};
use harness::origin::{Payload, TEXT_BYTES};
use harness::peers;
use table::Bench;
use testkit::{Cluster, Proxy, Redis};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main]
async fn main() {
    let args: Vec<_> = std::env::args().skip(1).collect();
    if let [role, url] = &args[..]
        && role.ends_with("-worker")
    {
        connect(url).await.install().unwrap();
        return match role.as_str() {
            "stampede-worker" => stampede::work(url).await,
            "notice-worker" => scale::watch_local_copy().await,
            _ => scale::fill_local_tier().await,
        };
    }
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().expect(name));
    let bench = Bench {
        redis: Redis::start(),
        rounds: setting("ROUNDS", 5) as usize,
        length: Duration::from_millis(setting("ROUND_MS", 300)),
        filters: args,
        only_ours: setting("ONLY_OURS", 0) == 1,
    };
    connect(&bench.redis.url()).await.install().unwrap();
    headline(&bench).await;
    shapes(&bench).await;
    operations(&bench).await;
    limits(&bench).await;
    deployments(&bench).await;
}

async fn connect(url: &str) -> CacheRuntime {
    CacheRuntime::connect(url).await.unwrap()
}

async fn hits(bench: &Bench, name: &str, payload: Payload, keys: u64, callers: usize) {
    if let Payload::Text(bytes) = payload {
        TEXT_BYTES.store(bytes, Relaxed);
    }
    let contenders =
        async || (ours::reader(payload), peers::redis_readers(&bench.redis.url(), payload).await);
    bench.compare(name, (Warm(keys), callers), contenders).await;
}

async fn headline(bench: &Bench) {
    let url = &bench.redis.url();
    hits(bench, "headline: hits, 256 callers, 5,000 keys, 60 B", Payload::Book, 5000, 256).await;
    hits(bench, "headline: hits, 256 callers, 5,000 keys, 1 KB", Payload::Page, 5000, 256).await;
    hits(bench, "headline: hits, 256 callers, one key", Payload::Book, 1, 256).await;
    hits(bench, "headline: hits, one caller", Payload::Book, 1000, 1).await;
    let local = async || (ours::local(), peers::local_readers(url).await);
    bench.compare("headline: local hits, 2 threads, 1,000 keys", (Warm(1000), 2), local).await;
    for (name, callers) in [("headline: misses, 256 callers", 256), ("headline: misses, one caller", 1)] {
        let others =
            async || [peers::lockers(url).await, peers::lock_free(url).await].into_iter().flatten().collect();
        bench
            .compare(name, (Distinct, callers), async || (ours::reader(Payload::Book), others().await))
            .await;
    }
    if bench.wants("headline: stampede") {
        stampede::run(bench).await;
    }
}

/// The two fastest alternatives.
async fn best_readers(url: &str) -> Vec<harness::load::Contender> {
    peers::redis_readers(url, Payload::Book).await.into_iter().take(2).collect()
}

async fn shapes(bench: &Bench) {
    let url = &bench.redis.url();
    hits(bench, "wide: 10 B hits, 256 callers", Payload::Text(10), 1000, 256).await;
    hits(bench, "wide: 100 KB hits, 16 callers", Payload::Text(100_000), 200, 16).await;
    hits(bench, "wide: 10 MB hits, 2 callers", Payload::Text(10_000_000), 4, 2).await;
    hits(bench, "wide: MessagePack-only hits, 256 callers", Payload::Event, 5000, 256).await;
    for (name, ours, work) in [
        ("wide: struct keys, 256 callers", ours::struct_keys(), (Warm(5000), 256)),
        ("wide: tagged hits, 256 callers", ours::tagged(), (Warm(5000), 256)),
        ("wide: 10,000 callers, 50,000 keys", ours::reader(Payload::Book), (Warm(50_000), 10_000)),
    ] {
        bench.compare(name, work, async || (ours, best_readers(url).await)).await;
    }
    let writes = async || (ours::with_writes(), vec![by_hand::with_writes(url).await]);
    bench.compare("wide: Zipf keys, 5% writes, 256 callers", (Zipf(5000), 256), writes).await;
}

async fn operations(bench: &Bench) {
    let url = &bench.redis.url();
    for (name, ours, other) in [
        ("wide: evict, 256 callers", ours::evict(), by_hand::delete(url).await),
        ("wide: put, 256 callers", ours::put(), by_hand::put(url).await),
        ("wide: lock, 256 callers", ours::lock(), by_hand::lock(url).await),
    ] {
        bench.compare(name, (Distinct, 256), async || (ours, vec![other])).await;
    }
    let all_hits: Ids = |first| (first * 100..).take(100).collect();
    let half_misses: Ids = |first| (0..50).chain((first * 50..).take(50)).collect();
    for (name, ids, keys) in [
        ("wide: batch of 100, all hits, one caller", all_hits, Warm(50)),
        ("wide: batch of 100, half misses, one caller", half_misses, Distinct),
    ] {
        let contenders =
            async || (ours::batch(ids), vec![ours::singles(ids), by_hand::batch(url, ids).await]);
        bench.compare(name, (keys, 1), contenders).await;
    }
}

async fn limits(bench: &Bench) {
    if bench.wants("scale: tag eviction") {
        scale::tag_eviction(bench).await;
    }
    if bench.wants("scale: notice delay") {
        scale::notice_delay(bench).await;
    }
    if bench.wants("scale: local bound") {
        scale::local_bound(bench).await;
    }
    if bench.wants("scale: small beside large") {
        scale::small_beside_large(bench).await;
    }
}

async fn deployments(bench: &Bench) {
    let url = &bench.redis.url();
    let memory = async || (ours::on(CacheRuntime::in_memory()), vec![peers::moka()]);
    bench.compare("wide: in-memory store, 2 threads", (Warm(1000), 2), memory).await;

    let name = "wide: Cluster of 3, 256 callers";
    if bench.wants(name) {
        let cluster = Cluster::start_without_replicas();
        let runtime = connect(&cluster.urls()[0].replace("redis:", "redis+cluster:")).await;
        let contenders = async || (ours::on(runtime), vec![by_hand::on_cluster(cluster.urls()).await]);
        bench.compare(name, (Warm(5000), 256), contenders).await;
    }

    let proxy = Proxy::start(bench.redis.port());
    proxy.delay_replies(Duration::from_millis(1));
    let delayed = async || (ours::on(connect(&proxy.url()).await), best_readers(&proxy.url()).await);
    bench.compare("wide: 1 ms of delay, 256 callers", (Warm(1000), 256), delayed).await;

    // Last, because a recorder cannot be removed.
    let recorded = async || {
        metrics_exporter_prometheus::PrometheusBuilder::new().install_recorder().unwrap();
        (ours::on(connect(url).await), best_readers(url).await)
    };
    bench.compare("wide: metrics recorder on, 256 callers", (Warm(5000), 256), recorded).await;
}
