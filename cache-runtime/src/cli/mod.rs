//! `cachectl`. It lives in the library because it reads entries with the runtime's own code.

mod args;
mod doctor;
mod evict;
mod output;
mod show;
mod survey;

use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use self::args::{Args, Command};
use self::output::{print, printable};
use crate::address::Address;
use crate::runtime::CacheRuntime;
use crate::store::redis::RedisStore;
use crate::store::{Source, Store};
use crate::time::StoreTime;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let args = Args::from_process();
    let executor = tokio::runtime::Builder::new_current_thread().enable_all().build();
    executor.map_err(Into::into).and_then(|executor| executor.block_on(run(&args))).unwrap_or_else(|error| {
        eprintln!("cachectl: {}", printable(&error.to_string()));
        ExitCode::FAILURE
    })
}

async fn run(args: &Args) -> Result<ExitCode> {
    let session = Session::start(args)?;
    match &args.command {
        Command::Caches => print(&survey::caches(&session).await?, args.json)?,
        Command::Locks => print(&survey::locks(&session).await?, args.json)?,
        Command::Show { cache, key } => print(&show::entry(&session, cache, key).await?, args.json)?,
        Command::Evict(what) => print(&evict::evict(&session, what).await?, args.json)?,
        Command::Doctor => {
            let report = doctor::examine(&session).await;
            print(&report, args.json)?;
            if report.has_problem() {
                return Ok(ExitCode::FAILURE);
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

struct Session {
    runtime: CacheRuntime,
    store: Arc<RedisStore>,
}

impl Session {
    /// Skips the check of permissions, so that a user who may only read can still look.
    fn start(args: &Args) -> Result<Self> {
        let url = args.url.as_ref().ok_or("pass --url or set REDIS_URL")?;
        let mut builder = CacheRuntime::builder().url(url).namespace(&args.namespace).timeout(args.timeout);
        if let Some(roots) = &args.cacert {
            builder = builder.root_certificates(read_file(roots)?);
        }
        if let (Some(chain), Some(key)) = (&args.client_cert, &args.client_key) {
            builder = builder.client_certificate(read_file(chain)?, read_file(key)?);
        }
        let (runtime, store) = builder.start()?;
        let runtime = args.partition.iter().fold(runtime, |outer, name| outer.partition(name));
        Ok(Self { runtime, store })
    }

    fn namespace(&self) -> &str {
        &self.runtime.engine.settings.namespace
    }

    /// What a key holds, which is nothing if it is missing, and the store's time.
    async fn read(&self, cache: &str, key: &str) -> Result<(Address, bytes::Bytes, StoreTime)> {
        let address =
            self.runtime.partition.address(&Address::prefix_of(self.namespace(), cache), key.as_bytes());
        self.store.primaries().await?;
        let replies = self.store.read(&mut std::iter::once(&address), Source::Primary).answered().await;
        let reply = replies[0].reply().map_err(Clone::clone)?;
        Ok((address, reply.bytes.clone(), reply.now))
    }
}

fn read_file(path: &Path) -> Result<Vec<u8>> {
    Ok(std::fs::read(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?)
}
