//! A runtime on Redis, with a Prometheus recorder of its own.

use std::time::Duration;

use cache_runtime::{Builder, Cache, CacheRuntime, Key, cache_key};
use metrics::LocalRecorderGuard;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use testkit::{Links, Proxy, Redis, eventually};

pub const MAX_VALUE_BYTES: usize = 1024;

/// In every key, so that a leak can be searched for.
pub const SECRET: &str = "s3cret";

pub fn key(id: u32) -> Key {
    cache_key!("{SECRET}:{id}")
}

pub async fn load(cache: &Cache, id: u32) -> Result<u32, String> {
    cache.get_or_load(key(id), || async { Ok(id) }).await
}

pub async fn fail(cache: &Cache, id: u32) -> Result<u32, String> {
    cache.get_or_load(key(id), || async { Err("the database is down".to_owned()) }).await
}

pub async fn load_too_much(cache: &Cache, id: u32) {
    cache.get_or_load(key(id), || async { Ok::<_, String>("x".repeat(2 * MAX_VALUE_BYTES)) }).await.unwrap();
}

/// Stores a value, and lets it pass its TTL.
pub async fn load_and_expire(cache: &Cache, id: u32) {
    load(&cache.clone().ttl(Duration::from_millis(1)), id).await.unwrap();
    tokio::time::sleep(Duration::from_millis(50)).await;
}

fn builder(url: String) -> Builder {
    CacheRuntime::builder().url(url).timeout(Duration::from_secs(60)).max_value_bytes(MAX_VALUE_BYTES)
}

pub struct Watch {
    pub runtime: CacheRuntime,
    pub proxy: Proxy,
    pub redis: Redis,
    metrics: PrometheusHandle,
    _recording: LocalRecorderGuard<'static>,
}

impl Watch {
    pub async fn start() -> Self {
        let recorder = PrometheusBuilder::new().set_buckets(&[0.01, 1.0]).unwrap().build_recorder();
        let metrics = recorder.handle();
        let _recording = metrics::set_default_local_recorder(Box::leak(Box::new(recorder)));
        let redis = Redis::start();
        let proxy = Proxy::start(redis.port());
        let runtime = builder(proxy.url()).connect().await.unwrap();
        Self { runtime, proxy, redis, metrics, _recording }
    }

    /// It goes past the proxy, and records to the same metrics.
    pub async fn other_process(&self) -> CacheRuntime {
        builder(self.redis.url()).connect().await.unwrap()
    }

    pub fn scrape(&self) -> String {
        self.metrics.render()
    }

    /// The sum of a metric's series that have all these labels, if there are any.
    pub fn sum(&self, metric: &str, labels: &[(&str, &str)]) -> Option<f64> {
        let is_wanted = |series: &str| {
            series.split('{').next() == Some(metric)
                && labels.iter().all(|(name, value)| series.contains(&format!("{name}=\"{value}\"")))
        };
        let scrape = self.scrape();
        let samples = scrape.lines().filter_map(|line| line.rsplit_once(' '));
        samples
            .filter(|(series, _)| is_wanted(series))
            .map(|(_, value)| value.parse().unwrap())
            .reduce(|a, b| a + b)
    }

    pub async fn until_positive(&self, metric: &str) {
        eventually(metric, async || self.sum(metric, &[]) > Some(0.0)).await;
    }

    pub fn begin_outage(&self) {
        self.proxy.refuse_connections(true);
        self.proxy.cut(Links::All);
    }

    pub async fn end_outage(&self) {
        self.proxy.refuse_connections(false);
        eventually("recovery", async || self.runtime.health().is_healthy()).await;
    }
}
