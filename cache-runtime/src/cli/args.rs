//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, Subcommand};

use super::output::printable;
use crate::address::{NAME_RULE, is_name};
use crate::key::Key;
use crate::settings::Settings;

/// Inspects and evicts what cache-runtime keeps in Redis.
#[derive(Parser)]
#[command(name = "cachectl", version)]
pub(super) struct Args {
    /// Where Redis is: redis://, rediss://, redis+unix://, redis+cluster:// or redis+sentinel://
    #[arg(long, global = true, env = "REDIS_URL", hide_env_values = true)]
    pub url: Option<String>,
    /// The application's namespace
    #[arg(long, short, global = true, env = "CACHE_NAMESPACE", default_value_t = Settings::default().namespace)]
    pub namespace: String,
    /// Act within this partition. Repeat it for a partition of a partition
    #[arg(long, short, global = true, value_name = "NAME")]
    pub partition: Vec<String>,
    /// The deadline of each Redis call
    #[arg(long, global = true, default_value = "5s", value_parser = humantime::parse_duration)]
    pub timeout: Duration,
    /// Root certificates to trust in place of the system's, in PEM
    #[arg(long, global = true, value_name = "FILE")]
    pub cacert: Option<PathBuf>,
    /// A client certificate chain, in PEM
    #[arg(long, global = true, value_name = "FILE", requires = "client_key")]
    pub client_cert: Option<PathBuf>,
    /// That certificate's private key, in PEM
    #[arg(long, global = true, value_name = "FILE", requires = "client_cert")]
    pub client_key: Option<PathBuf>,
    /// Print one JSON document
    #[arg(long, global = true)]
    pub json: bool,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub(super) enum Command {
    /// List the caches, with their entry counts and sizes
    Caches,
    /// Show one entry's state, lock, age and codec
    Show {
        #[arg(value_parser = cache_name)]
        cache: String,
        /// As Redis has it, after `<namespace>:<cache>:`
        #[arg(allow_negative_numbers = true)]
        key: String,
    },
    /// List the locks that are held
    Locks,
    /// Evict, and tell every process's local tier
    #[command(subcommand)]
    Evict(Evict),
    /// Check the permissions, and each shard's memory, evictions and CPU
    Doctor,
}

#[derive(Subcommand)]
pub(super) enum Evict {
    /// One entry
    Key {
        #[arg(value_parser = cache_name)]
        cache: String,
        /// As Redis has it, after `<namespace>:<cache>:`
        #[arg(allow_negative_numbers = true)]
        key: Key,
    },
    /// Every entry that has a tag, in any cache
    Tag {
        /// As Redis has it, after `<namespace>:#tag:`
        tag: Key,
    },
    /// Every entry of one cache
    Cache {
        #[arg(value_parser = cache_name)]
        cache: String,
    },
    /// Every entry and tag of one partition
    Partition { name: String },
}

fn cache_name(name: &str) -> Result<String, &'static str> {
    is_name(name).then(|| name.to_owned()).ok_or(NAME_RULE)
}

impl Args {
    /// Exits on a usage error. clap would quote a misplaced URL, password and all.
    pub(super) fn from_process() -> Self {
        Self::try_parse().unwrap_or_else(|error| {
            if !error.use_stderr() {
                error.exit();
            }
            let mut message = error.render().to_string();
            for argument in std::env::args_os().skip(1) {
                let argument = argument.to_string_lossy();
                let value = argument.strip_prefix("--").and_then(|option| option.split_once('='));
                let value = value.map_or(&*argument, |(_, value)| value);
                if value.contains("://") {
                    message = message.replace(value, "<a URL>");
                }
            }
            message.lines().for_each(|line| eprintln!("{}", printable(line)));
            std::process::exit(error.exit_code())
        })
    }
}
