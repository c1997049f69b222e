//! One process of a stampede, and its parent's handle on it.
//!
//! The worker writes a line when it is ready, starts on a line from its parent, and writes its tally.
//! It exits as soon as its input closes, so it cannot outlive its parent.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::ValueEnum;
use tokio::io::{self, AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};

use crate::demo::StoreOptions;
use crate::demo::crowd::{Approach, Tally};
use crate::shop::{self, Database, Shop, Summarizer, SummaryOptions};

#[derive(clap::Args)]
pub struct Options {
    approach: Approach,
    callers: u32,
    database: PathBuf,
    #[command(flatten)]
    store: StoreOptions,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let shop =
        open_shop(&options.database, options.store.redis_url.as_deref(), options.store.timeout()).await?;
    let mut input = BufReader::new(io::stdin()).lines();
    println!("ready");
    if input.next_line().await?.is_some() {
        tokio::select! {
            tally = options.approach.stampede(&shop, options.callers) => println!("{}", serde_json::json!(tally)),
            _ = input.next_line() => {}
        }
    }
    shop.cache.shutdown().await;
    Ok(())
}

pub async fn open_shop(database: &Path, redis_url: Option<&str>, timeout: Duration) -> anyhow::Result<Shop> {
    let database = Database::open(database).await?;
    let cache = shop::install_cache(redis_url, timeout, &database).await?;
    Ok(Shop::new(database, cache, Summarizer::new(SummaryOptions::default())?).await?)
}

pub struct Worker {
    process: Child,
    output: Lines<BufReader<ChildStdout>>,
}

impl Worker {
    /// Returns once the worker has connected to the database and to Redis.
    pub async fn start(
        approach: Approach,
        callers: u32,
        database: &Path,
        redis_url: &str,
        timeout: Duration,
    ) -> anyhow::Result<Self> {
        let approach = approach.to_possible_value().expect("no approach is hidden");
        let mut process = Command::new(std::env::current_exe()?)
            .args(["stampede-worker", approach.get_name(), &callers.to_string()])
            .arg(database)
            // Other users can read a command line, and the URL can hold a password.
            .env("REDIS_URL", redis_url)
            .env("REDIS_TIMEOUT_MS", timeout.as_millis().to_string())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        let output = BufReader::new(process.stdout.take().expect("the output is piped")).lines();
        let mut worker = Self { process, output };
        worker.output.next_line().await?.context("a worker could not start")?;
        Ok(worker)
    }

    pub async fn stampede(&mut self) -> anyhow::Result<Tally> {
        self.process.stdin.as_mut().expect("the input is piped").write_all(b"go\n").await?;
        let tally = self.output.next_line().await?.context("a worker exited during the stampede")?;
        Ok(serde_json::from_str(&tally)?)
    }

    pub async fn finish(mut self) -> anyhow::Result<()> {
        // Waiting closes its input first.
        let status = self.process.wait().await?;
        ensure!(status.success(), "a worker failed: {status}");
        Ok(())
    }
}
