//! Finds somewhere to cache: the given Redis, else a private one, else memory.

use std::fmt;
use std::io::{BufRead, BufReader};
use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, bail};

#[derive(clap::Args)]
pub struct StoreOptions {
    /// The Redis to use. Default: a private `redis-server` if one is on the PATH, else memory.
    #[arg(long, env = "REDIS_URL", hide_env_values = true)]
    pub redis_url: Option<String>,
    /// How long Redis may take to answer before it counts as down.
    #[arg(long, env = "REDIS_TIMEOUT_MS", default_value_t = 2000)]
    pub redis_timeout_ms: u64,
}

impl StoreOptions {
    pub fn timeout(&self) -> Duration {
        Duration::from_millis(self.redis_timeout_ms)
    }
}

pub enum Store {
    Given(String),
    Private(PrivateRedis),
    Memory,
}

impl Store {
    /// A private server runs in `folder`.
    pub fn find(options: &StoreOptions, folder: &Path) -> anyhow::Result<Self> {
        let on_path = || Command::new("redis-server").arg("--version").output().is_ok();
        Ok(match options.redis_url.as_deref().filter(|url| !url.is_empty()) {
            Some(url) => Self::Given(url.to_owned()),
            None if cfg!(unix) && on_path() => {
                Self::Private(PrivateRedis::start(folder).context("cannot start a private redis-server")?)
            }
            None => Self::Memory,
        })
    }

    pub fn url(&self) -> Option<&str> {
        match self {
            Self::Given(url) | Self::Private(PrivateRedis { url, .. }) => Some(url),
            Self::Memory => None,
        }
    }
}

/// Leaves a given URL out, because it can hold a password.
impl fmt::Display for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Given(_) => f.write_str("the Redis at REDIS_URL"),
            Self::Private(redis) => write!(f, "a private redis-server at {}", redis.url),
            Self::Memory => f.write_str(
                "the in-memory store of one process (no REDIS_URL, and no redis-server on the PATH)",
            ),
        }
    }
}

static STOPPED: AtomicBool = AtomicBool::new(false);

/// An installed runtime lives as long as the process, so it sees the private server go and would warn of it.
pub fn private_redis_stopped() -> bool {
    STOPPED.load(Ordering::SeqCst)
}

/// A `redis-server` that ends with this process, even under `kill -9`.
pub struct PrivateRedis {
    url: String,
    server: Child,
}

/// The shell becomes the server, and leaves a watcher that stops it when our end of its input closes.
const WATCHED_SERVER: &str =
    r#"exec 3<&0; (read -r _ <&3; kill $$) >/dev/null 2>&1 & exec redis-server "$@" 2>&1"#;

impl PrivateRedis {
    fn start(folder: &Path) -> anyhow::Result<Self> {
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port().to_string();
        let mut command = Command::new("/bin/sh");
        command
            .args(["-c", WATCHED_SERVER, "sh", "--bind", "127.0.0.1", "--port", &port, "--save", ""])
            .current_dir(folder)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        // Out of the reach of Ctrl-C, so that it is still there while the service shuts down.
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut command, 0);

        let mut redis = Self { url: format!("redis://127.0.0.1:{port}"), server: command.spawn()? };
        let mut last_line = String::new();
        for line in BufReader::new(redis.server.stdout.take().expect("the output is piped")).lines() {
            last_line = line?;
            if last_line.contains("Ready to accept connections") {
                return Ok(redis);
            }
        }
        bail!("it exited, saying: {last_line}")
    }
}

impl Drop for PrivateRedis {
    fn drop(&mut self) {
        STOPPED.store(true, Ordering::SeqCst);
        // Waiting closes its input first.
        let _ = self.server.wait();
    }
}
