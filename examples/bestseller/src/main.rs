//! A small bookshop on axum, SQLite and Redis.
//!
//! `shop` is the application, and the part to copy from. `demo` is what shows it off.

mod demo;
mod serve;
mod shop;

use std::io::{self, IsTerminal};

use clap::{Parser, Subcommand};
use tracing::Level;
use tracing_subscriber::filter::{Targets, dynamic_filter_fn};
use tracing_subscriber::prelude::*;

use crate::demo::stampede;

/// A small bookshop whose queries are cached across a fleet. With no command, it serves HTTP.
#[derive(Parser)]
#[command(args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    serve: serve::Options,
}

#[derive(Subcommand)]
enum Command {
    /// Sends many callers from several processes at one cold key, and counts the database queries.
    Stampede(stampede::Options),
    #[command(hide = true)]
    StampedeWorker(stampede::worker::Options),
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let cli = Cli::parse();
    // sqlx would warn once for every caller that a stampede holds up.
    let levels = Targets::new().with_default(Level::INFO).with_target("sqlx", Level::ERROR);
    let log = tracing_subscriber::fmt::layer().with_writer(io::stderr).with_ansi(io::stderr().is_terminal());
    let until_stopped = dynamic_filter_fn(|_, _| !demo::private_redis_stopped());
    tracing_subscriber::registry().with(log).with(until_stopped).with(levels).init();

    match cli.command {
        None => serve::run(cli.serve).await,
        Some(Command::Stampede(options)) => stampede::run(options).await,
        Some(Command::StampedeWorker(options)) => stampede::worker::run(options).await,
    }
}
