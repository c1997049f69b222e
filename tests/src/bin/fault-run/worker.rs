//! A worker process. It answers each line of input with a sample, and stops when its input ends.

use std::cell::Cell;
use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::time::Duration;

use cache_runtime::{CacheError, CacheRuntime, cache_key, cache_put, distributed_cacheable};
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::time::{sleep, timeout};

use crate::history::{Access, Event, Sample, Span, now};
use crate::truth::Truth;

pub const ROWS: u32 = 16;
pub const LOCAL_TTL: Duration = Duration::from_secs(1);
const CALLERS: usize = 6;
const EDITION_MICROS: u64 = 300_000;
/// `wait`, the longest pause and a few Redis timeouts, with room for an overloaded machine.
pub const HUNG: Duration = Duration::from_secs(20);

pub fn is_kept_locally(row: u32) -> bool {
    row >= ROWS / 2
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Row {
    id: u32,
    version: u64,
    text: String,
}

impl Row {
    fn new(id: u32, version: u64) -> Self {
        Self { id, version, text: format!("{id} at {version};").repeat(20) }
    }
}

async fn dawdle(most_millis: u64) {
    sleep(Duration::from_millis(fastrand::u64(..most_millis))).await;
}

pub struct Worker {
    pub runtime: CacheRuntime,
    truth: Truth,
}

impl Worker {
    pub fn start(url: &str, truth: &Path) -> Self {
        let runtime = CacheRuntime::builder().url(url).connect_lazy().unwrap();
        runtime.install().unwrap();
        Self { runtime, truth: Truth(truth.into()) }
    }

    #[distributed_cacheable(cache = "rows", key = "{shelf}:{id}", skip(self), tags = ["shelf:{shelf}"], wait = 3s)]
    async fn row(&self, id: u32, shelf: u32) -> Result<Row, CacheError> {
        Ok(self.query(id).await)
    }

    #[distributed_cacheable(cache = "near", key = "{shelf}:{id}", skip(self), tags = ["shelf:{shelf}"], wait = 3s, local_ttl = LOCAL_TTL)]
    async fn near_row(&self, id: u32, shelf: u32) -> Result<Row, CacheError> {
        Ok(self.query(id).await)
    }

    #[cache_put(cache = "rows", key = "{shelf}:{id}", tags = ["shelf:{shelf}"])]
    async fn put_row(&self, id: u32, shelf: u32) -> Row {
        let row = Row::new(id, self.truth.commit(id));
        dawdle(40).await;
        row
    }

    /// Dawdles after reading, so that writes overtake it.
    async fn query(&self, id: u32) -> Row {
        let row = Row::new(id, self.truth.version(id));
        dawdle(80).await;
        row
    }

    async fn read(&self, id: u32) -> Result<Event, CacheError> {
        let start = now();
        let row = match is_kept_locally(id) {
            true => self.near_row(id, shelf_of(id)).await?,
            false => self.row(id, shelf_of(id)).await?,
        };
        Ok(match row == Row::new(id, row.version) && row.version <= self.truth.version(id) {
            true => Event::Read(access(id, row.version, start)),
            false => Event::Violation(format!("wrong value for row {id}: {row:?}")),
        })
    }

    async fn write(&self, id: u32) -> Result<Event, CacheError> {
        let (start, shelf) = (now(), shelf_of(id));
        if !is_kept_locally(id) && fastrand::bool() {
            let row = self.put_row(id, shelf).await;
            let is_acknowledged = self.runtime.health().queued_evictions == 0;
            return Ok(if is_acknowledged {
                Event::Write(access(id, row.version, start))
            } else {
                Event::QueuedWrite
            });
        }
        let version = self.truth.commit(id);
        let cache = self.runtime.cache(cache_of(id));
        match fastrand::u8(..20) {
            0 => cache.clear().await?,
            1..5 => self.runtime.evict_tag(cache_key!("shelf:{shelf}")).await?,
            _ => cache.evict(cache_key!("{shelf}:{id}")).await?,
        }
        Ok(Event::Write(access(id, version, start)))
    }

    async fn read_edition(&self) -> Result<Event, CacheError> {
        let (start, loaded) = (now(), Cell::new(false));
        let number = start / EDITION_MICROS;
        let editions = self.runtime.cache("editions").ttl(HUNG).wait(Duration::from_secs(3));
        let load = || async {
            loaded.set(true);
            dawdle(200).await;
            Ok::<_, CacheError>(number)
        };
        Ok(match editions.get_or_load(cache_key!("{number}"), load).await? {
            found if found == number => {
                Event::Edition { number, loaded: loaded.get(), span: Span::since(start) }
            }
            found => Event::Violation(format!("wrong value for edition {number}: {found}")),
        })
    }

    pub async fn read_or_write(&self) -> Result<Event, CacheError> {
        let id = fastrand::u32(..ROWS);
        match fastrand::u8(..10) {
            0 => self.write(id).await,
            1..3 => self.read_edition().await,
            _ => self.read(id).await,
        }
    }

    async fn call(&self) -> Event {
        match timeout(HUNG, self.read_or_write()).await {
            Ok(Ok(event)) => event,
            Ok(Err(CacheError::EvictionQueued { .. })) => Event::QueuedWrite,
            Ok(Err(CacheError::WaitTimeout { .. })) => Event::GaveUp,
            Ok(Err(error)) => Event::Violation(format!("failed call: {error}")),
            Err(_) => Event::Violation(format!("hung call, until {}", now())),
        }
    }

    pub fn sample(&self) -> Sample {
        let (redis, editions) = (self.runtime.stats(), self.runtime.cache("editions").stats());
        let files = fs::read_dir("/dev/fd").unwrap().flatten().flat_map(|file| fs::metadata(file.path()));
        Sample {
            is_healthy: self.runtime.health().is_healthy(),
            troubles: redis.timeouts + redis.errors + editions.leases_lost,
            memory_kib: memory_kib().unwrap_or(0),
            tasks: tokio::runtime::Handle::current().metrics().num_alive_tasks() as u64,
            sockets: files.filter(|file| file.file_type().is_socket()).count() as u64,
            ..Sample::default()
        }
    }
}

fn shelf_of(id: u32) -> u32 {
    id % 4
}

fn cache_of(id: u32) -> &'static str {
    if is_kept_locally(id) { "near" } else { "rows" }
}

/// Of a row and of its tag.
pub fn redis_keys(id: u32) -> [String; 2] {
    let (cache, shelf) = (cache_of(id), shelf_of(id));
    [format!("cache:{cache}:{shelf}:{id}"), format!("cache:#tag:shelf:{shelf}")]
}

fn access(row: u32, version: u64, start: u64) -> Access {
    Access { process: std::process::id(), row, version, span: Span::since(start) }
}

/// Resident memory apart from mapped files. Only Linux tells.
fn memory_kib() -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    status.split_once("RssAnon:")?.1.split_whitespace().next()?.parse().ok()
}

pub fn report(event: &Event) {
    println!("{}", serde_json::to_string(event).unwrap());
}

pub async fn run(url: &str, truth: &Path) {
    let (worker, is_running) = (Worker::start(url, truth), Cell::new(true));
    let callers = (0..CALLERS).map(|_| async {
        while is_running.get() {
            dawdle(150).await;
            report(&worker.call().await);
        }
    });
    let sampler = async {
        let mut requests = BufReader::new(tokio::io::stdin()).lines();
        while let Ok(Some(_)) = requests.next_line().await {
            report(&Event::Sample(worker.sample()));
        }
        is_running.set(false);
    };
    tokio::join!(join_all(callers), sampler);
    worker.runtime.shutdown().await;
}
