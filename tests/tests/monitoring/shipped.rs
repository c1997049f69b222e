//! The dashboard, the alerts and the manual name only metrics that traffic and faults really move.

use std::collections::BTreeSet;
use std::future::pending;
use std::time::Duration;

use cache_runtime::outbox::Outbox;
use cache_runtime::{CacheRuntime, cache_key};
use serde::{Deserialize, Serialize, Serializer};
use sqlx::SqlitePool;
use testkit::{Links, Proxy, Redis};

use crate::logs::Log;
use crate::watch::{SECRET, Watch, fail, key, load, load_and_expire, load_too_much};

const DASHBOARD: &str = include_str!("../../../docs/monitoring/grafana-dashboard.json");
const ALERTS: &str = include_str!("../../../docs/monitoring/alerts.yml");
const MANUAL: &str = include_str!("../../../docs/monitoring.md");

const MOMENT: Duration = Duration::from_millis(10);

#[derive(Deserialize)]
struct Unprintable;

impl Serialize for Unprintable {
    fn serialize<S: Serializer>(&self, _: S) -> Result<S::Ok, S::Error> {
        Err(serde::ser::Error::custom("it has no form"))
    }
}

fn metrics_in<'a>(lines: impl Iterator<Item = &'a str>) -> BTreeSet<&'a str> {
    let words = lines.flat_map(|line| line.split(|c: char| !c.is_ascii_alphanumeric() && c != '_'));
    words.filter(|word| word.starts_with("cache_")).collect()
}

async fn cause_faults_in_values(watch: &Watch) {
    let books = watch.runtime.cache("books");
    load(&books, 1).await.unwrap();
    load(&books.clone().version(1), 1).await.unwrap();
    watch.redis.run(("SET", format!("cache:books:{}", key(2)), "foreign data"));
    load(&books, 2).await.unwrap();
    load_too_much(&books, 3).await;
    let unprintable = Unprintable;
    for key in [key(4), cache_key!("{unprintable}")] {
        books.get_or_load(key, || async { Ok::<_, String>(Unprintable) }).await.unwrap();
    }
}

async fn cause_faults_in_loads(watch: &Watch) {
    let books = watch.runtime.cache("books").stale_while_revalidate(Duration::from_secs(3600));
    load_and_expire(&books, 5).await;
    fail(&books, 5).await.unwrap();
    books.get_or_load(key(6), || books.evict(key(6))).await.unwrap();
    books.load_timeout(MOMENT).get_or_load(key(7), pending::<Result<u32, String>>).await.unwrap_err();

    let lock = watch.runtime.lock(key(8)).wait(MOMENT);
    let _held = lock.acquire().await.unwrap();
    assert!(lock.acquire().await.is_err());
    watch.redis.run("FLUSHALL");
    watch.until_positive("cache_leases_lost_total").await;
}

async fn leave_rows_to_a_relay(watch: &Watch) {
    let folder = tempfile::tempdir().unwrap();
    let pool =
        SqlitePool::connect(&format!("sqlite://{}/db?mode=rwc", folder.path().display())).await.unwrap();
    let outbox = Outbox::new(pool.clone(), watch.runtime.clone());
    outbox.migrate().await.unwrap();
    for kind in ["nonsense", "nonsense", "nonsense", "key"] {
        let insert =
            sqlx::query("INSERT INTO cache_outbox VALUES (NULL, 1, 'cache', ?, 'books', ?, '2020-01-01')");
        insert.bind(kind).bind(SECRET).execute(&pool).await.unwrap();
    }
    let _relay = outbox.spawn_relay();
    watch.until_positive("cache_outbox_relayed_total").await;
}

async fn meet_a_silent_server(watch: &Watch) {
    let proxy = Proxy::start(watch.redis.port());
    let _silence = proxy.hold_replies(Links::All);
    let _impatient = CacheRuntime::builder().url(proxy.url()).timeout(MOMENT).connect_lazy().unwrap();
    watch.until_positive("cache_redis_timeouts_total").await;
}

/// The fault lasts until what this returns is dropped.
async fn meet_a_full_server() -> (Redis, CacheRuntime) {
    let redis = Redis::start();
    let runtime = cache_tests::connect(redis.url()).await;
    redis.run(("CONFIG", "SET", "maxmemory", 1));
    load(&runtime.cache("books"), 11).await.unwrap();
    (redis, runtime)
}

async fn lose_redis_during_a_load(watch: &Watch) {
    let books = watch.runtime.cache("books");
    let body = || async {
        watch.begin_outage();
        Ok::<u32, String>(9)
    };
    books.get_or_load(key(9), body).await.unwrap();
    load(&books, 10).await.unwrap();
    books.evict(key(10)).await.unwrap_err();
}

#[tokio::test]
async fn every_metric_that_we_name_moves_and_none_holds_a_key() {
    let (log, watch) = (Log::capture(), Watch::start().await);
    cause_faults_in_values(&watch).await;
    cause_faults_in_loads(&watch).await;
    leave_rows_to_a_relay(&watch).await;
    meet_a_silent_server(&watch).await;
    let _full = meet_a_full_server().await;
    lose_redis_during_a_load(&watch).await;

    let scrape = watch.scrape();
    let emitted = metrics_in(scrape.lines().filter(|line| line.starts_with("# TYPE")));
    assert_eq!(metrics_in(MANUAL.lines().filter(|line| line.starts_with("| `cache_"))), emitted);

    serde_json::from_str::<serde_json::Value>(DASHBOARD).unwrap();
    for shipped in [DASHBOARD, ALERTS] {
        let named = metrics_in(shipped.lines());
        assert!(!named.is_empty());
        for metric in named {
            assert!(watch.sum(metric, &[]) > Some(0.0), "{metric} has not moved:\n{scrape}");
        }
    }
    assert!(!scrape.contains(SECRET), "{scrape}");
    assert_eq!(log.count(&[SECRET]), 0);
    log.assert_sparing(&["outbox row is malformed"]);
}
