//! 4 processes × 2,500 callers at one cold key, whose body takes 100 ms.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use futures_util::future::join_all;
use harness::load::{Contender, percentile};
use harness::origin::{DELAY_MS, LOADS, Payload};
use harness::peers;
use testkit::Child;

use crate::ours;
use crate::table::Bench;

const BODY_MS: u64 = 100;
/// Taking a lock in turn would go on for minutes.
const LIMIT: Duration = Duration::from_secs(3);

async fn contenders(url: &str) -> Vec<Contender> {
    let others = [peers::lockers(url).await, peers::lock_free(url).await];
    [ours::reader(Payload::Book)].into_iter().chain(others.into_iter().flatten()).collect()
}

pub fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap()
}

/// For each line `<contender> <id> <start in µs>`, answers `<loads> <last answer in µs after the start>`.
pub async fn work(url: &str) {
    let contenders = contenders(url).await;
    for contender in &contenders {
        contender.call_each(0..1).await;
    }
    DELAY_MS.store(BODY_MS, Relaxed);
    println!("ready");
    for line in std::io::stdin().lines().map_while(Result::ok) {
        let [contender, id, start] =
            line.split(' ').map(|n| n.parse::<u64>().unwrap()).collect::<Vec<_>>()[..]
        else {
            panic!("a bad order: {line}");
        };
        let (start, (go, gate)) = (Duration::from_micros(start), tokio::sync::watch::channel(()));
        let caller = |_| {
            let (call, mut gate) = (contenders[contender as usize].call_each(id..id + 1), gate.clone());
            tokio::spawn(async move {
                gate.changed().await.unwrap();
                tokio::select! { _ = call => now() - start, _ = gate.changed() => LIMIT }
            })
        };
        let callers = join_all((0..2500).map(caller));
        std::thread::sleep(start.saturating_sub(now()));
        LOADS.store(0, Relaxed);
        go.send_replace(());
        let _deadline = tokio::spawn(async move {
            tokio::time::sleep(LIMIT).await;
            drop(go);
        });
        let last = callers.await.into_iter().map(Result::unwrap).max().unwrap();
        println!("{} {}", LOADS.load(Relaxed), last.as_micros());
    }
}

pub async fn run(bench: &Bench) {
    let url = bench.redis.url();
    let names: Vec<_> = contenders(&url).await.into_iter().map(|contender| contender.name).collect();
    let names = &names[..if bench.only_ours { 1 } else { names.len() }];
    let mut workers =
        [(); 4].map(|()| Child::start(std::env::current_exe().unwrap(), ["stampede-worker", &url]));
    for worker in &mut workers {
        worker.expect("ready").await;
    }
    let mut results = vec![[const { Vec::new() }; 3]; names.len()];
    for round in 0..bench.rounds {
        for (contender, [loads, delays, commands]) in results.iter_mut().enumerate() {
            let (id, start) = (1 + round * names.len() + contender, now() + Duration::from_millis(200));
            bench.redis.reset_command_counts();
            workers
                .iter_mut()
                .for_each(|worker| worker.send(&format!("{contender} {id} {}", start.as_micros())));
            let (mut total, mut last) = (0, 0);
            for worker in &mut workers {
                let line = worker.line().await;
                let (loaded, micros) = line.split_once(' ').unwrap();
                (total, last) = (total + loaded.parse::<u64>().unwrap(), last.max(micros.parse().unwrap()));
            }
            loads.push(total);
            delays.push((last / 1000u64).saturating_sub(BODY_MS));
            commands.push(bench.redis.command_counts().values().sum::<u64>());
        }
    }
    println!("\n### stampede: 4 × 2,500 callers, a 100 ms body, cut off at {LIMIT:?}\n");
    println!(
        "| Contender | Loads | Last answer after the body, ms | Spread, ms | Redis commands |\n|---|--:|--:|--:|--:|"
    );
    for (name, result) in names.iter().zip(results) {
        let [least, most] = [0.0, 1.0].map(|share| percentile(result[1].clone(), share));
        let [loads, delay, commands] = result.map(|samples| percentile(samples, 0.5));
        println!("| {name} | {loads} | {delay} | {least}–{most} | {commands} |");
    }
}
