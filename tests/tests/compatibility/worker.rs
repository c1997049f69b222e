//! A process of either release, and the servers that it uses.

use std::process::{Command, Stdio};
use std::sync::LazyLock;

use sqlx::PgPool;
use testkit::{Child, Links, Postgres, Proxy, Redis, eventually};

#[derive(Clone, Copy)]
pub enum Build {
    Released,
    Today,
}

static RELEASED_WORKER: LazyLock<String> = LazyLock::new(|| {
    let mut script = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/build-released-worker"));
    let output = script.stderr(Stdio::inherit()).output().unwrap();
    assert!(output.status.success(), "the released worker did not build");
    String::from_utf8(output.stdout).unwrap().trim_end().to_owned()
});

pub struct Worker(pub Child);

impl Worker {
    pub async fn start(build: Build, url: &str) -> Self {
        let program = match build {
            Build::Released => RELEASED_WORKER.as_str(),
            Build::Today => env!("CARGO_BIN_EXE_compat_worker"),
        };
        let mut child = Child::start(program, [url]);
        child.expect("ready").await;
        Self(child)
    }

    pub async fn ask(&mut self, command: &str) -> String {
        self.0.send(command);
        self.0.line().await
    }

    pub async fn expect(&mut self, command: &str, answer: &str) {
        assert_eq!(self.ask(command).await, answer, "the answer to `{command}`");
    }

    pub async fn run(&mut self, command: &str) {
        self.expect(command, "ok").await;
    }

    /// Reads `local` until this value comes from the local tier. A body that runs gives `fresh`.
    pub async fn until_local(&mut self, id: u32, fresh: &str, value: &str) {
        let (command, answer) = (format!("get local {id} {fresh}"), format!("{value} local_hit"));
        eventually(&answer, async || self.ask(&command).await == answer).await;
    }

    /// Relays until the outbox is empty.
    pub async fn relay(&mut self, database: &Postgres) {
        self.0.send(&format!("relay {}", database.url()));
        eventually("an empty outbox", async || outbox_rows(database).await.is_empty()).await;
    }
}

/// Has a process commit evictions while it is cut off from Redis, and die.
pub async fn leave_outbox_rows(build: Build, database: &Postgres) {
    let redis = Redis::start();
    let proxy = Proxy::start(redis.port());
    let mut writer = Worker::start(build, &proxy.url()).await;
    proxy.refuse_connections(true);
    proxy.cut(Links::All);
    writer.run(&format!("commit {}", database.url())).await;
}

/// Each as `version|namespace|kind|cache|key`.
pub async fn outbox_rows(database: &Postgres) -> Vec<String> {
    let sql = "SELECT concat_ws('|', version, namespace, kind, cache, key) FROM cache_outbox ORDER BY 1";
    sqlx::query_scalar(sql).fetch_all(&PgPool::connect(&database.url()).await.unwrap()).await.unwrap()
}

/// The functions whose entry for id 1 the rows of [`leave_outbox_rows`] evict, apart from `local`.
pub const EVICTED_BY_OUTBOX: [&str; 3] = ["plain", "generic<u8>", "tagged"];
