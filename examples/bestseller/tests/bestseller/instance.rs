//! Running services, and an HTTP client for them.

use std::process::Command;

use futures_util::future::join_all;
use reqwest::{Client, Method};
use serde_json::Value;
use tempfile::TempDir;
use testkit::{Child, Redis, eventually, soon};

/// The binary, with none of the developer's settings.
pub fn bestseller() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_bestseller"));
    command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    // So that a busy machine cannot fake an outage.
    command.env("REDIS_TIMEOUT_MS", "30000");
    command
}

pub fn service() -> Command {
    let mut command = bestseller();
    command.args(["--listen", "127.0.0.1:0"]);
    command
}

pub struct Instance {
    pub process: Child,
    /// What it said about its cache when it started.
    pub store: String,
    url: String,
    client: Client,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub outcome: Option<String>,
    pub text: String,
}

impl Reply {
    pub fn json(&self) -> Value {
        assert!(self.status < 300, "{self:?}");
        serde_json::from_str(&self.text).unwrap()
    }

    pub fn was(&self, outcome: &str) -> bool {
        self.outcome.as_deref() == Some(outcome)
    }
}

impl Instance {
    /// The process starts at once, and the future waits until it is healthy.
    pub fn start(command: &mut Command) -> impl Future<Output = Self> + use<> {
        let mut process = Child::spawn(command);
        async {
            let store = process.line().await;
            let url = process.line().await.strip_prefix("Listening on ").unwrap().to_owned();
            #[allow(deprecated, reason = "the client needs a provider, though the tests use no TLS")]
            let _ = rustls::crypto::ring::default_provider().install_default();
            let client = Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
            let instance = Self { process, store, url, client };
            instance.await_health("ok").await;
            instance
        }
    }

    pub async fn get(&self, path: &str) -> Reply {
        self.send(Method::GET, path, Value::Null).await
    }

    pub async fn put(&self, path: &str, body: Value) -> Reply {
        self.send(Method::PUT, path, body).await
    }

    pub async fn post(&self, path: &str, body: Value) -> Reply {
        self.send(Method::POST, path, body).await
    }

    async fn send(&self, method: Method, path: &str, body: Value) -> Reply {
        let request = self.client.request(method, format!("{}{path}", self.url));
        let request = if body.is_null() { request } else { request.json(&body) };
        let response = soon("an HTTP response", request.send()).await.unwrap();
        let outcome = response.headers().get("x-cache").map(|outcome| outcome.to_str().unwrap().to_owned());
        Reply { status: response.status().as_u16(), outcome, text: response.text().await.unwrap() }
    }

    pub async fn await_health(&self, status: &str) {
        eventually(status, async || self.get("/health").await.json()["status"] == status).await;
    }

    /// Waits until a caller here is loading a key or waiting for one.
    pub async fn await_miss(&self) {
        eventually("a miss", async || self.get("/health").await.json()["cache"]["keys_in_flight"] != 0).await;
    }

    pub async fn price(&self, id: u32) -> Value {
        self.get(&format!("/books/{id}")).await.json()["price_cents"].take()
    }

    /// The sum of the series in `/metrics` that start like this.
    pub async fn metric(&self, prefix: &str) -> u64 {
        let metrics = self.get("/metrics").await.text;
        let series = metrics.lines().filter(|line| line.starts_with(prefix));
        series.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
    }

    pub async fn queries(&self, query: &str) -> u64 {
        self.metric(&format!(r#"shop_database_queries_total{{query="{query}"}}"#)).await
    }

    pub fn terminate(&self) {
        assert!(
            Command::new("sh")
                .args(["-c", &format!("kill {}", self.process.id())])
                .status()
                .unwrap()
                .success()
        );
    }
}

/// Two instances on one Redis and one new database, started at the same moment.
pub struct Fleet {
    pub instances: [Instance; 2],
    _redis: Redis,
    _folder: TempDir,
}

impl Fleet {
    pub async fn start(settings: &[(&str, &str)]) -> Self {
        let (redis, folder) = (Redis::start(), TempDir::new().unwrap());
        let mut command = service();
        command.env("REDIS_URL", redis.url()).envs(settings.iter().copied()).env("TMPDIR", folder.path());
        command.arg("--database").arg(folder.path().join("shop.db"));
        let instances = tokio::join!(Instance::start(&mut command), Instance::start(&mut command)).into();
        Self { instances, _redis: redis, _folder: folder }
    }

    /// Sends the requests at once, spread over the instances.
    pub async fn crowd(&self, requests: usize, path: &str) -> Vec<Reply> {
        join_all(self.instances.iter().cycle().take(requests).map(|instance| instance.get(path))).await
    }

    pub async fn queries(&self, query: &str) -> u64 {
        self.instances[0].queries(query).await + self.instances[1].queries(query).await
    }
}

/// One instance by itself, and the folder that holds its temporary files.
pub async fn alone(configure: impl FnOnce(&mut Command) -> &mut Command) -> (Instance, TempDir) {
    let folder = TempDir::new().unwrap();
    (Instance::start(configure(service().env("TMPDIR", folder.path()))).await, folder)
}

/// Whether the private Redis that this line announces still takes connections.
pub fn private_redis_is_up(announcement: &str) -> bool {
    let (_, rest) = announcement.split_once("a private redis-server at redis://").expect(announcement);
    std::net::TcpStream::connect(rest.split([',', '\n']).next().unwrap()).is_ok()
}
