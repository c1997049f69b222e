//! The `stampede` command.

pub mod worker;

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::bail;
use clap::{ValueEnum, value_parser};
use futures_util::future::try_join_all;
use serde_json::json;

use self::worker::Worker;
use super::crowd::{Approach, CUT_OFF, Tally};
use super::{Store, StoreOptions};
use crate::serve::stop_signal;
use crate::shop::{Database, Shop};

#[derive(clap::Args)]
pub struct Options {
    /// How many callers, in all processes together.
    #[arg(long, default_value_t = 10_000, value_parser = value_parser!(u32).range(1..=100_000))]
    callers: u32,
    /// How many processes they come from.
    #[arg(long, default_value_t = 4, value_parser = value_parser!(u32).range(1..=32))]
    processes: u32,
    /// Runs only the attribute, and prints its row as one JSON object.
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    store: StoreOptions,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let stop = stop_signal()?;
    let scratch = tempfile::tempdir()?;
    let store = Store::find(&options.store, scratch.path())?;
    let database = scratch.path().join("shop.db");
    let fleet = match store.url() {
        Some(redis_url) => Fleet::Workers { redis_url, database: &database },
        None => Fleet::ThisProcess(worker::open_shop(&database, None, options.store.timeout()).await?),
    };
    // Seeded here, so that the workers need not queue for it. Its namespace is new, so every key is cold.
    Database::open(&database).await?.close().await;

    eprintln!("Cache: {store}");
    let report = async {
        if options.json { print_json(&fleet, &options).await } else { print_table(&fleet, &options).await }
    };
    tokio::select! {
        result = report => result,
        () = stop => bail!("interrupted"),
    }
}

async fn print_json(fleet: &Fleet<'_>, options: &Options) -> anyhow::Result<()> {
    let (Tally { callers, loads, errors }, time) = fleet.stampede(Approach::Attribute, options).await?;
    let (processes, seconds) = (fleet.processes(options), time.as_secs_f64());
    let row = json!({ "callers": callers, "processes": processes, "loads": loads, "errors": errors, "seconds": seconds });
    println!("{row}");
    Ok(())
}

async fn print_table(fleet: &Fleet<'_>, options: &Options) -> anyhow::Result<()> {
    let processes = fleet.processes(options);
    let plural = if processes == 1 { "" } else { "es" };
    println!("{} callers in {processes} process{plural} ask for one cold key.\n", options.callers);
    println!("{:<26}{:>18}{:>10}{:>10}", "approach", "database queries", "errors", "time");
    for &approach in Approach::value_variants() {
        let (Tally { loads, errors, .. }, time) = fleet.stampede(approach, options).await?;
        println!("{:<26}{loads:>18}{errors:>10}{:>8.2} s", approach.label(), time.as_secs_f64());
    }
    println!(
        "\nThe first two are cut off after {CUT_OFF:?}. Callers that are still waiting then count as errors."
    );
    Ok(())
}

/// Where the callers run.
enum Fleet<'a> {
    Workers {
        redis_url: &'a str,
        database: &'a Path,
    },
    /// Processes cannot share the in-memory store.
    ThisProcess(Shop),
}

impl Fleet<'_> {
    fn processes(&self, options: &Options) -> u32 {
        match self {
            Self::Workers { .. } => options.processes,
            Self::ThisProcess(_) => 1,
        }
    }

    async fn stampede(&self, approach: Approach, options: &Options) -> anyhow::Result<(Tally, Duration)> {
        let (redis_url, database) = match self {
            Self::Workers { redis_url, database } => (redis_url, database),
            Self::ThisProcess(shop) => {
                let start = Instant::now();
                return Ok((approach.stampede(shop, options.callers).await, start.elapsed()));
            }
        };
        let mut workers = Vec::new();
        for index in 0..options.processes {
            let share = (options.callers + index) / options.processes;
            workers.push(Worker::start(approach, share, database, redis_url, options.store.timeout()).await?);
        }
        let start = Instant::now();
        let tallies = try_join_all(workers.iter_mut().map(Worker::stampede)).await?;
        let time = start.elapsed();
        try_join_all(workers.into_iter().map(Worker::finish)).await?;

        let total = tallies.into_iter().fold(Tally::default(), |total, tally| Tally {
            callers: total.callers + tally.callers,
            loads: total.loads + tally.loads,
            errors: total.errors + tally.errors,
        });
        Ok((total, time))
    }
}
