//! Spans, and how much a fault logs.

use std::io;
use std::sync::{Mutex, Once};
use std::time::Instant;

use tracing_subscriber::fmt::format::FmtSpan;

use crate::watch::{SECRET, Watch, key, load, load_too_much};

/// Global, because a runtime also logs from its own thread. Each test picks out its cache or its server.
static LINES: Mutex<Vec<String>> = Mutex::new(Vec::new());

struct Writer;

impl io::Write for Writer {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        LINES.lock().unwrap().push(String::from_utf8_lossy(line).into_owned());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub struct Log {
    since: Instant,
}

impl Log {
    pub fn capture() -> Self {
        static INSTALL: Once = Once::new();
        let subscriber = tracing_subscriber::fmt().with_ansi(false).with_span_events(FmtSpan::CLOSE);
        INSTALL.call_once(|| subscriber.with_writer(|| Writer).init());
        Self { since: Instant::now() }
    }

    pub fn count(&self, parts: &[&str]) -> usize {
        LINES.lock().unwrap().iter().filter(|line| parts.iter().all(|part| line.contains(part))).count()
    }

    /// It was logged, and at most once in ten seconds.
    #[track_caller]
    pub fn assert_sparing(&self, parts: &[&str]) {
        let (lines, most) = (self.count(parts), 1 + self.since.elapsed().as_secs() as usize / 10);
        assert!((1..=most).contains(&lines), "{lines} lines with {parts:?}");
    }
}

#[tokio::test]
async fn spans_cover_loads_and_waits_and_not_hits() {
    let (log, watch) = (Log::capture(), Watch::start().await);
    let cache = watch.runtime.cache("traced");
    let body = || async {
        tracing::info!("querying");
        Ok::<u32, String>(1)
    };
    let (loaded, waited) = tokio::join!(cache.get_or_load(key(1), body), cache.get_or_load(key(1), body));
    assert_eq!((loaded, waited), (Ok(1), Ok(1)));
    assert_eq!(log.count(&[r#"cache.load{cache="traced" keys=1}"#, "querying"]), 1);
    assert_eq!(log.count(&[r#"cache.wait{cache="traced"}"#, "close"]), 1);

    let before = log.count(&["traced"]);
    load(&cache, 1).await.unwrap();
    assert_eq!(log.count(&["traced"]), before);
    assert_eq!(log.count(&[SECRET]), 0);
}

#[tokio::test]
async fn a_repeating_fault_is_counted_in_full_and_logged_sparingly() {
    let (log, watch) = (Log::capture(), Watch::start().await);
    let cache = watch.runtime.cache("bulky");
    for id in 0..50 {
        load_too_much(&cache, id).await;
    }
    assert_eq!(watch.sum("cache_oversized_values_total", &[("cache", "bulky")]), Some(50.0));
    log.assert_sparing(&["WARN", "bulky"]);
}

#[tokio::test]
async fn an_outage_shows_on_a_gauge_that_was_there_before_and_logs_its_start_and_end() {
    let (log, watch) = (Log::capture(), Watch::start().await);
    let node = format!("127.0.0.1:{}", watch.proxy.port());
    let gauge = || watch.sum("cache_redis_breaker_open", &[("node", &node)]);
    assert_eq!((gauge(), log.count(&[&node])), (Some(0.0), 0));

    watch.begin_outage();
    for id in 0..100 {
        load(&watch.runtime.cache("books"), id).await.unwrap();
    }
    assert_eq!((gauge(), watch.runtime.stats().open_breakers), (Some(1.0), 1));

    watch.end_outage().await;
    assert_eq!(gauge(), Some(0.0));
    for message in ["breaker opened", "request to Redis failed", "breaker closed"] {
        log.assert_sparing(&[&node, message]);
    }
}

#[tokio::test]
async fn a_runtime_that_ends_in_an_outage_does_not_log_a_recovery() {
    let (log, mut watch) = (Log::capture(), Watch::start().await);
    let node = format!("127.0.0.1:{}", watch.proxy.port());
    watch.begin_outage();
    load(&watch.runtime.cache("books"), 1).await.unwrap();
    watch.until_positive("cache_redis_breaker_open").await;
    watch.runtime = cache_runtime::CacheRuntime::disabled();
    let gauge = || watch.sum("cache_redis_breaker_open", &[("node", &node)]);
    testkit::eventually("the end of the runtime", async || gauge() == Some(0.0)).await;
    assert_eq!((log.count(&[&node, "breaker opened"]), log.count(&[&node, "breaker closed"])), (1, 0));
}

#[tokio::test]
async fn a_flapping_link_does_not_flood_the_log() {
    let (log, watch) = (Log::capture(), Watch::start().await);
    let cache = watch.runtime.cache("books");
    for id in 0..5 {
        watch.begin_outage();
        load(&cache, id).await.unwrap();
        watch.end_outage().await;
    }
    assert!(watch.sum("cache_redis_breaker_trips_total", &[]) >= Some(5.0));
    let node = format!("127.0.0.1:{}", watch.proxy.port());
    log.assert_sparing(&[&node, "breaker opened"]);
    log.assert_sparing(&[&node, "breaker closed"]);
}

#[tokio::test]
async fn a_partition_shares_the_metrics_and_its_name_shows_nowhere() {
    let (log, watch) = (Log::capture(), Watch::start().await);
    let partition = watch.runtime.partition(SECRET);
    load(&watch.runtime.cache("tenants"), 1).await.unwrap();
    load_too_much(&partition.cache("tenants"), 1).await;
    assert_eq!(watch.sum("cache_calls_total", &[("cache", "tenants")]), Some(2.0));

    watch.begin_outage();
    let errors =
        [partition.purge().await, partition.cache("tenants").evict(key(1)).await].map(Result::unwrap_err);
    assert!(errors[0].to_string().starts_with("cache partition: the eviction is queued"), "{}", errors[0]);
    assert_eq!(watch.sum("cache_evictions_total", &[("cache", "#partition")]), Some(1.0));
    let shown = format!("{errors:?} {} {partition:?} {}", errors[1], watch.scrape());
    assert!(!shown.contains(SECRET) && !shown.contains("#@"), "{shown}");
    assert_eq!((log.count(&[SECRET]), log.count(&["#@"])), (0, 0));
}
