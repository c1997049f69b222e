use std::time::Duration;

use cache_runtime::{Builder, CacheRuntime, ThreadGuard};
use testkit::{Proxy, Redis, eventually};

/// Its timeout is so long that a loaded machine cannot fake an outage.
pub fn builder(url: impl Into<String>) -> Builder {
    CacheRuntime::builder().url(url).timeout(Duration::from_secs(30))
}

pub async fn connect(url: impl Into<String>) -> CacheRuntime {
    builder(url).connect().await.unwrap()
}

/// Two runtimes that stand for two processes. `here` is the thread's default.
pub struct Fleet {
    pub here: CacheRuntime,
    pub there: CacheRuntime,
    _default: ThreadGuard,
}

impl Fleet {
    pub fn new(here: CacheRuntime, there: CacheRuntime) -> Self {
        Self { _default: here.install_for_thread(), here, there }
    }

    pub async fn on(redis: &Redis) -> Self {
        Self::new(connect(redis.url()).await, connect(redis.url()).await)
    }

    /// Only `here` goes through the proxy.
    pub async fn with_proxy(redis: &Redis) -> (Self, Proxy) {
        let proxy = Proxy::start(redis.port());
        (Self::new(connect(proxy.url()).await, connect(redis.url()).await), proxy)
    }

    /// `here` and `there` are one runtime.
    pub fn in_memory() -> Self {
        let runtime = CacheRuntime::in_memory();
        Self::new(runtime.clone(), runtime)
    }

    pub fn both(&self) -> [&CacheRuntime; 2] {
        [&self.here, &self.there]
    }

    /// Starts calls, in turn here and there, and returns once each has read and claimed.
    /// The future that it returns has their answers.
    pub async fn start<F, C>(
        &self,
        callers: usize,
        call: C,
    ) -> impl Future<Output = Vec<F::Output>> + use<F, C>
    where
        C: FnMut(usize) -> F,
        F: Future<Output: Send> + Send + 'static,
    {
        let calls = (0..callers).map(call).zip(self.both().into_iter().cycle());
        let tasks: Vec<_> = calls.map(|(call, runtime)| tokio::spawn(runtime.scope(call))).collect();
        for runtime in self.both() {
            catch_up(runtime).await;
        }
        async { testkit::soon("the callers", futures_util::future::try_join_all(tasks)).await.unwrap() }
    }
}

/// Returns once the tasks that this thread has spawned have had their read and their claim answered.
pub async fn catch_up(runtime: &CacheRuntime) {
    let cache = runtime.cache("catch-up");
    // Tasks run in the order spawned, and requests are answered in the order sent.
    let follow = async move {
        for _ in 0..3 {
            cache.get::<()>("key".parse().unwrap()).await.unwrap();
        }
    };
    tokio::spawn(follow).await.unwrap();
}

/// Waits until the runtime has no key in flight and no lease to renew.
pub async fn until_idle(runtime: &CacheRuntime) {
    eventually("an idle runtime", async || {
        let health = runtime.health();
        (health.keys_in_flight, health.running_bodies) == (0, 0)
    })
    .await;
}
