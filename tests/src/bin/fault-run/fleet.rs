//! The worker processes, and the events that they have reported.

use std::time::Duration;

use tempfile::TempDir;
use testkit::{Child, soon};

use crate::history::{Event, Sample};

const WORKERS: usize = 4;

pub struct Fleet {
    workers: Vec<Child>,
    role: &'static str,
    url: String,
    truth: TempDir,
    pub events: Vec<Event>,
}

impl Fleet {
    /// `role` is the argument that makes this program a worker.
    pub fn start(role: &'static str, url: String) -> Self {
        let mut fleet =
            Self { workers: Vec::new(), role, url, truth: TempDir::new().unwrap(), events: Vec::new() };
        fleet.workers = (0..WORKERS).map(|_| fleet.spawn()).collect();
        fleet
    }

    fn spawn(&self) -> Child {
        let args = [self.role, &self.url, self.truth.path().to_str().unwrap()];
        Child::start(std::env::current_exe().unwrap(), args)
    }

    pub fn any_worker(&mut self) -> &mut Child {
        &mut self.workers[fastrand::usize(..WORKERS)]
    }

    /// Spares the first, in which a leak would then show.
    pub async fn kill_and_replace_one(&mut self) {
        let (index, successor) = (fastrand::usize(1..WORKERS), self.spawn());
        let mut victim = std::mem::replace(&mut self.workers[index], successor);
        victim.kill();
        next_sample(&mut victim, &mut self.events).await;
    }

    pub async fn ask_one(&mut self, index: usize, request: &str) -> Sample {
        let worker = &mut self.workers[index];
        worker.send(request);
        next_sample(worker, &mut self.events).await.expect("a worker has died")
    }

    pub async fn sample(&mut self) -> Vec<Sample> {
        let mut samples = Vec::new();
        for index in 0..WORKERS {
            samples.push(self.ask_one(index, "sample").await);
        }
        samples
    }

    /// Waits until every worker is healthy.
    pub async fn recover(&mut self) -> Vec<Sample> {
        self.until(|sample| sample.is_healthy).await
    }

    pub async fn until(&mut self, holds: impl Fn(&Sample) -> bool) -> Vec<Sample> {
        soon("the workers to recover", async {
            loop {
                let samples = self.sample().await;
                if samples.iter().all(&holds) {
                    return samples;
                }
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        })
        .await
    }

    pub async fn finish(mut self) -> Vec<Event> {
        for worker in &mut self.workers {
            assert!(worker.finish().await.success(), "a worker has failed");
            next_sample(worker, &mut self.events).await;
        }
        self.events
    }
}

/// Collects a worker's events up to its next sample, or to the end of its output.
async fn next_sample(worker: &mut Child, events: &mut Vec<Event>) -> Option<Sample> {
    loop {
        match serde_json::from_str(&worker.next_line().await?).expect("a worker's line is an event") {
            Event::Sample(sample) => return Some(sample),
            event => events.push(event),
        }
    }
}
