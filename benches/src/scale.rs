//! Measurements that have no alternative to stand beside.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use cache_runtime::{CacheRuntime, Outcome, with_outcome};
use futures_util::future::join_all;
use harness::load::{Contender, Keys, percentile};
use harness::origin::{Payload, TEXT_BYTES};
use testkit::Child;

use crate::ours;
use crate::stampede::now;
use crate::table::Bench;

async fn fill(contender: &Contender, keys: u64) {
    join_all((0..256).map(|first| tokio::spawn(contender.call_each((first..keys).step_by(256))))).await;
}

pub async fn tag_eviction(bench: &Bench) {
    println!("\n### tag eviction\n\n| Entries | Median |\n|--:|--:|");
    for entries in [10, 100_000] {
        let mut times = Vec::new();
        for _ in 0..bench.rounds {
            fill(&ours::tagged(), entries).await;
            // The first round trip after a burst is slow whatever it carries.
            ours::reader(Payload::Book).call_each(0..200).await;
            let started = Instant::now();
            ours::evict_shelf().await;
            times.push(started.elapsed());
        }
        println!("| {entries} | {:.0?} |", percentile(times, 0.5));
    }
}

/// For each line, says when it has a local copy, and then when it has lost it.
pub async fn watch_local_copy() {
    let is_local = async || with_outcome(ours::local_book(0)).await.1 == Outcome::LocalHit;
    for _ in std::io::stdin().lines().map_while(Result::ok) {
        while !is_local().await {}
        println!("cached");
        let mut asked = now();
        while is_local().await {
            std::thread::yield_now();
            asked = now();
        }
        println!("{}", asked.as_micros());
    }
}

pub async fn notice_delay(bench: &Bench) {
    let mut other = Child::start(std::env::current_exe().unwrap(), ["notice-worker", &bench.redis.url()]);
    let mut delays = Vec::new();
    for _ in 0..1000 {
        other.send("");
        other.expect("cached").await;
        let evicted = now();
        ours::evict_book(0).await;
        delays.push(Duration::from_micros(other.line().await.parse().unwrap()).saturating_sub(evicted));
    }
    let [median, tail] = [0.5, 0.99].map(|share| percentile(delays.clone(), share));
    println!(
        "\n### notice delay\n\nFrom the start of an eviction until another process drops its copy: p50 {median:.0?}, p99 {tail:.0?}."
    );
}

fn resident_mib() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let kib =
        status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.split_whitespace().next()?.parse().ok());
    kib.unwrap_or(0u64) / 1024
}

/// Runs in a process of its own, so that the resident size is the tier's.
pub async fn fill_local_tier() {
    let before = resident_mib();
    for keys in [100_000, 1_000_000] {
        let started = Instant::now();
        fill(&ours::local(), keys).await;
        let counted =
            CacheRuntime::current().expect("one is installed").health().local_bytes as f64 / 1_048_576.0;
        println!("| {keys} | {:.1?} | {counted:.1} | {} |", started.elapsed(), resident_mib() - before);
    }
}

pub async fn local_bound(bench: &Bench) {
    bench.reset().await;
    println!(
        "\n### local bound: 64 MiB\n\n| Distinct keys | Time | Counted, MiB | Growth of the process, MiB |\n|--:|--:|--:|--:|"
    );
    let mut fill = std::process::Command::new(std::env::current_exe().unwrap());
    assert!(fill.args(["local-worker", &bench.redis.url()]).status().unwrap().success());
}

pub async fn small_beside_large(bench: &Bench) {
    TEXT_BYTES.store(10_000_000, Relaxed);
    println!(
        "\n### small hits beside a caller of 10 MB hits\n\n| Contender | Calls/s | p99 |\n|---|--:|--:|"
    );
    let by_hand = harness::by_hand::small_and_large(&bench.redis.url()).await;
    for (small, large) in [(ours::reader(Payload::Book), ours::reader(Payload::Text(0))), by_hand] {
        large.call_each(1 << 60..(1 << 60) + 1).await;
        let large = tokio::spawn(large.call_each(std::iter::repeat(1 << 60)));
        let (rate, tail) = small.round(Keys::Warm(32), 1, bench.length * 3).await;
        large.abort();
        assert!(large.await.is_err_and(|error| error.is_cancelled()));
        println!("| {} | {rate:.0} | {tail:.1?} |", small.name);
    }
}
