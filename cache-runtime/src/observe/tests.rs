use std::thread;
use std::time::{Duration, Instant};

use metrics::Counter;
use metrics_exporter_prometheus::PrometheusBuilder;

use super::hot_keys::{HotKeys, Sampler};
use super::occurrences::Occurrences;
use super::*;

const MINUTE: Duration = Duration::from_secs(60);

#[test]
fn counts_are_exact_across_threads_that_come_and_go() {
    let observer = CacheObserver::new("books");
    for _ in 0..2 {
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| (0..1000).for_each(|_| observer.outcome(Outcome::Hit, b"1")));
            }
        });
    }
    assert_eq!(observer.stats().hits, 8000);
}

#[test]
fn each_outcome_has_its_own_count_and_waiting_is_not_a_hit() {
    let observer = CacheObserver::new("books");
    assert_eq!(observer.stats().hit_ratio(), 0.0);
    for (outcome, calls) in Outcome::ALL.into_iter().zip(1..) {
        (0..calls).for_each(|_| observer.outcome(outcome, b""));
        assert_eq!(observer.stats().count(outcome), calls);
        assert_eq!(serde_json::to_value(outcome).unwrap(), outcome.to_string());
    }
    let stats = observer.stats();
    assert_eq!((stats.calls(), stats.hit_ratio()), (28, 6.0 / 28.0));
    assert_eq!(stats.hottest_keys, []);
}

#[test]
fn each_event_has_a_field_named_like_its_metric() {
    let observer = CacheObserver::new("books");
    for (event, times) in Event::ALL.into_iter().zip(1..) {
        (0..times).for_each(|_| observer.count(event));
        let field = event.metric().trim_start_matches("cache_").trim_end_matches("_total");
        assert_eq!(serde_json::to_value(observer.stats()).unwrap()[field], times, "{field}");
    }
}

#[test]
fn percentiles_are_within_one_percent_and_take_any_duration() {
    let observer = CacheObserver::new("books");
    (1..=100).for_each(|millis| observer.load_time(Duration::from_millis(millis)));
    observer.wait_time(Duration::ZERO);
    observer.wait_time(Duration::MAX);

    let CacheStats { load_time, wait_time, value_size, .. } = observer.stats();
    for (time, seconds) in [(load_time.p50, 0.05), (load_time.p95, 0.095), (load_time.p99, 0.099)] {
        assert!((time.as_secs_f64() / seconds - 1.0).abs() <= 0.01, "{load_time:?}");
    }
    assert_eq!((wait_time.count, wait_time.p50), (2, Duration::ZERO));
    assert_eq!(value_size, Percentiles::default());
}

#[test]
fn the_hottest_key_stands_out_from_periodic_traffic() {
    fastrand::seed(1);
    let observer = CacheObserver::new("books");
    for call in 0..3000 {
        let key = if call % 4 == 3 { "hot".to_owned() } else { call.to_string() };
        observer.outcome(Outcome::Hit, key.as_bytes());
    }
    let hottest = observer.stats().hottest_keys;
    assert_eq!((hottest[0].key.as_str(), hottest.len()), ("hot", 10));
}

#[test]
fn hot_keys_forget_old_traffic() {
    let mut keys = HotKeys::default();
    keys.add(b"old", 1000, Duration::ZERO);
    keys.add(b"new", 100, 5 * MINUTE);
    let hottest: Vec<_> = keys.hottest(5 * MINUTE).into_iter().map(|hot| (hot.key, hot.calls)).collect();
    assert_eq!(hottest, [("new".into(), 100), ("old".into(), 31)]);
    assert_eq!(keys.hottest(1000 * MINUTE), []);
}

#[test]
fn sampling_thins_out_under_load_and_recovers_after_it() {
    fastrand::seed(1);
    let sampler = Sampler::default();
    let weights: Vec<_> =
        (0..100_000).filter(|_| sampler.is_due()).map(|_| sampler.take(Duration::ZERO)).collect();
    assert!(weights.len() < 1000);
    assert!((85_000..115_000).contains(&weights.iter().sum::<u64>()));

    sampler.take(10 * MINUTE);
    assert!(sampler.is_due());
}

#[test]
fn the_largest_keys_are_bounded_and_follow_the_latest_size() {
    let observer = CacheObserver::new("books");
    (1..=100).for_each(|bytes| observer.value_size(bytes.to_string().as_bytes(), bytes));
    observer.value_size(b"100", 1);
    observer.value_size(b"99", 500);
    let sizes: Vec<_> = observer.stats().largest_keys.iter().map(|large| large.bytes).collect();
    assert_eq!(sizes, [500, 98, 97, 96, 95, 94, 93, 92, 91, 1]);
}

#[test]
fn keys_are_serialized_but_never_debug_printed() {
    let observer = CacheObserver::new("users");
    observer.outcome(Outcome::Loaded, b"secret");
    observer.value_size(b"secret", 10);
    let stats = observer.stats();
    assert!(!format!("{stats:?}").contains("secret"));
    assert_eq!(serde_json::to_string(&stats).unwrap().matches("secret").count(), 2);
}

#[test]
fn metrics_are_exported_with_descriptions_and_without_keys() {
    let recorder = PrometheusBuilder::new().build_recorder();
    let _node = metrics::with_local_recorder(&recorder, || {
        let (cache, store) = (CacheObserver::new("books"), StoreObserver::default());
        cache.outcome(Outcome::LocalHit, b"secret");
        cache.count(Event::LeaseLost);
        cache.load_time(Duration::from_secs(2));
        cache.value_size(b"secret", 10);
        store.latency(Duration::from_millis(250));
        let node = store.node("redis:6379", "primary");
        node.breaker_opened();
        store.queued_evictions(3);

        let stats = store.stats();
        assert_eq!((stats.round_trips, stats.open_breakers, stats.queued_evictions), (1, 1, 3));
        node
    });
    let page = recorder.handle().render();
    for line in [
        r#"cache_calls_total{cache="books",outcome="local_hit"} 1"#,
        r#"cache_leases_lost_total{cache="books"} 1"#,
        r#"cache_wait_timeouts_total{cache="books"} 0"#,
        r#"cache_load_duration_seconds_sum{cache="books"} 2"#,
        r#"cache_value_size_bytes_sum{cache="books"} 10"#,
        r#"cache_redis_breaker_open{node="redis:6379",role="primary"} 1"#,
        "cache_redis_latency_seconds_sum 0.25",
        "cache_queued_evictions 3",
    ] {
        assert!(page.lines().any(|exported| exported == line), "no `{line}` in:\n{page}");
    }
    assert_eq!(page.matches("# HELP").count(), page.matches("# TYPE").count());
    assert!(!page.contains("secret"));
}

#[test]
fn the_next_log_line_says_how_many_were_suppressed() {
    let faults = Occurrences::logged_every(Duration::from_millis(5), Counter::noop());
    let mut lines = Vec::new();
    let start = Instant::now();
    while lines.len() < 3 {
        faults.report(|suppressed| lines.push(suppressed));
    }
    assert!(start.elapsed() >= Duration::from_millis(10));
    assert_eq!(lines.iter().sum::<u64>() + 3, faults.total());
}
