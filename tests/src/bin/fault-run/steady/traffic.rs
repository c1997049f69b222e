//! A worker process of the steady run. Its calls start on time, however many are still running.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use cache_runtime::CacheError;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::task::{LocalSet, spawn_local};
use tokio::time::{Instant, interval_at, timeout};

use super::functions::{self, Error, Function, KEPT_IDS, Value};
use super::pauses;
use super::stock::Stock;
use crate::history::{Call, Event, Micros, Sample, Span, now};
use crate::worker::{HUNG, Worker, report};

struct Traffic {
    worker: Worker,
    /// When each running call began.
    running: RefCell<BTreeSet<(Micros, Function)>>,
}

/// An id that is new each second, so that the whole fleet misses it at once.
fn new_id() -> u64 {
    now() / 1_000_000
}

fn any_id() -> u64 {
    if fastrand::u8(..5) == 0 { new_id() } else { fastrand::u64(..KEPT_IDS) }
}

fn check(id: u64, value: Option<&Value>) {
    if value.is_none_or(|value| value.id != id) {
        report(&Event::Violation(format!("wrong value for id {id}: {value:?}")));
    }
}

impl Traffic {
    async fn generate(self: Rc<Self>, function: Function, per_second: u32) {
        let period = Duration::from_secs(1) / per_second;
        let mut ticks = interval_at(Instant::now() + period.mul_f64(fastrand::f64()), period);
        loop {
            ticks.tick().await;
            spawn_local(self.clone().record(function));
        }
    }

    async fn record(self: Rc<Self>, function: Function) {
        let start = now();
        self.running.borrow_mut().insert((start, function));
        match timeout(HUNG, Box::pin(self.call(function))).await {
            Ok(result) => {
                let error = result.err().map(|error| error.to_string());
                report(&Event::Call(Call { function, span: Span::since(start), error }));
            }
            Err(_) => report(&Event::Violation(format!("hung call of {function:?}"))),
        }
        self.running.borrow_mut().remove(&(start, function));
    }

    async fn call(&self, function: Function) -> Result<(), CacheError> {
        let id = any_id();
        match function {
            Function::Rows => report(&self.worker.read_or_write().await?),
            Function::Fast => check(id, Some(&functions::fast(id).await?)),
            Function::Slow => check(id, Some(&functions::slow(id).await?)),
            Function::Nested => check(id, Some(&functions::nested(id).await?)),
            Function::Spawned => check(id, Some(&functions::spawned(id).await)),
            Function::Failing => match functions::failing(id).await {
                Err(Error::Query) => {}
                Err(Error::Cache(error)) => return Err(error),
                Ok(value) => report(&Event::Violation(format!("a failing function gave {value:?}"))),
            },
            Function::Batch => {
                let ids: Vec<_> = std::iter::repeat_with(any_id).take(10).collect();
                let values = functions::batch(&ids).await?;
                ids.iter().for_each(|id| check(*id, values.get(id)));
            }
            Function::BriefLock => functions::brief_lock(fastrand::u64(..8)).await?,
            Function::LongLock => functions::long_lock(&self.worker.runtime, fastrand::u64(..24)).await?,
        }
        Ok(())
    }

    /// Answers each line of input with a sample, until the input ends.
    async fn serve(&self) {
        let (mut requests, mut stock) = (BufReader::new(tokio::io::stdin()).lines(), Stock::default());
        while let Ok(Some(request)) = requests.next_line().await {
            match request.as_str() {
                // It fails only in a round that is not judged, or that has other errors to show.
                "restock" => stock = Stock::renew(&self.worker.runtime).await.unwrap_or_default(),
                "audit" => report(&stock.audit().await),
                _ => {}
            }
            let oldest_call = self.running.borrow().first().map(|&(start, _)| start);
            report(&Event::Sample(Sample { oldest_call, ..self.worker.sample() }));
        }
    }
}

pub async fn run(url: &str, truth: &Path) {
    let worker = Worker::start(url, truth);
    let traffic = Rc::new(Traffic { worker, running: RefCell::default() });
    let tasks = LocalSet::new();
    tasks.spawn_local(pauses::watch(|pause| report(&pause)));
    for (function, per_second) in Function::ALL {
        tasks.spawn_local(traffic.clone().generate(function, per_second));
    }
    tasks.run_until(traffic.serve()).await;
    drop(tasks);
    traffic.worker.runtime.shutdown().await;
}
