//! Freshness across real processes.

use std::collections::BTreeSet;
use std::process::Command;
use std::time::Duration;

use cache_tests::hot_key::{Load, Report, TTL, wall_clock};
use testkit::{Child, Redis};

use crate::ms;

const WORKER: &str = env!("CARGO_BIN_EXE_freshness_worker");
/// The cold load, and one for each of ten expiries.
const LOADS: u64 = 11;

/// Checks that no caller has any other outcome, and that each load replaces the one before, no
/// sooner than `least_age`. Returns the age of the oldest value served.
async fn hammer(policy: &str, outcomes: &[&str], least_age: Duration) -> Duration {
    let redis = Redis::start();
    let mut workers = [(); 3].map(|()| Child::start(WORKER, [redis.url()]));
    for worker in &mut workers {
        worker.line().await;
    }
    workers.iter_mut().for_each(|worker| worker.send(&format!("hammer {policy} {LOADS}")));
    let (mut served, mut oldest, mut calls) = (BTreeSet::new(), Duration::ZERO, 0);
    for worker in &mut workers {
        let report: Report = serde_json::from_str(&worker.line().await).unwrap();
        assert!(report.outcomes.keys().all(|outcome| outcomes.contains(&&**outcome)), "{report:?}");
        served.extend(report.served);
        oldest = oldest.max(report.oldest);
        calls += report.outcomes.values().sum::<u64>();
    }
    assert!((1..=LOADS).all(|load| served.contains(&load)), "a load was wasted: {served:?}");

    let records: Vec<String> = redis.query(("LRANGE", "loads", 0, -1));
    let loads: Vec<Load> = records.iter().map(|record| serde_json::from_str(record).unwrap()).collect();
    assert!(loads.windows(2).all(|pair| pair[1].began >= pair[0].ended + least_age), "{loads:#?}");
    println!("{policy}: {calls} calls, {} loads, oldest value {oldest:?}", loads.len());
    oldest
}

#[tokio::test]
async fn a_hot_key_with_stale_while_revalidate() {
    hammer("stale_while_revalidate", &["hit", "stale"], TTL / 5).await;
}

#[tokio::test]
async fn a_hot_key_with_refresh_ahead() {
    assert!(hammer("refresh_ahead", &["hit"], TTL / 10).await < TTL);
}

#[tokio::test]
async fn a_hot_key_with_xfetch() {
    assert!(hammer("xfetch", &["hit"], Duration::ZERO).await < TTL);
}

async fn worker_with_clock_off_by(hours: i64, redis: &Redis) -> Child {
    let mut faketime = Command::new("faketime");
    faketime.args(["-m", "--exclude-monotonic", "-f", &format!("{hours:+}h"), WORKER, &redis.url()]);
    let mut worker = Child::spawn(&mut faketime);
    let skew = worker.line().await.parse::<i64>().unwrap() - wall_clock().as_secs() as i64;
    assert!((skew - hours * 3600).abs() < 120, "faketime moved the clock by {skew} s");
    worker
}

#[tokio::test]
async fn freshness_is_the_same_where_the_clock_is_an_hour_off() {
    let (redis, mut workers) = (Redis::start(), Vec::new());
    for hours in [-1, 0, 1] {
        workers.push(worker_with_clock_off_by(hours, &redis).await);
    }
    for (writer, reader) in (0..3).flat_map(|writer| (0..3).map(move |reader| (writer, reader))) {
        for (ttl, second_outcome) in [(600_000, "hit"), (20, "loaded")] {
            let get = format!("get {writer}-{reader}-{ttl} {ttl}");
            workers[writer].send(&get);
            workers[writer].expect("loaded").await;
            tokio::time::sleep(ms(50)).await;
            workers[reader].send(&get);
            workers[reader].expect(second_outcome).await;
        }
    }
    for worker in &mut workers {
        assert!(worker.finish().await.success());
    }
}
