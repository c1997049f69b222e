//! Runs worker processes against a source of truth while it injects faults, then checks their history.
//! See docs/fault-run.md.

mod check;
mod faults;
mod fleet;
mod history;
mod site;
mod steady;
mod truth;
mod worker;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use tokio::time::sleep;

use crate::fleet::Fleet;
use crate::history::{History, Round, Span, now};
use crate::site::Site;

const USAGE: &str = "usage: fault-run [steady] standalone|sentinel|cluster SECONDS [SEED]";
const CALM: Duration = Duration::from_millis(1200);

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let args: Vec<_> = std::env::args().skip(1).collect();
    let passed = match *args.iter().map(String::as_str).collect::<Vec<_>>() {
        ["worker", url, truth] => {
            worker::run(url, truth.as_ref()).await;
            Some(true)
        }
        ["steady-worker", url, truth] => {
            steady::traffic::run(url, truth.as_ref()).await;
            Some(true)
        }
        ["steady", ref args @ ..] => run(args, true).await,
        ref args => run(args, false).await,
    };
    match passed {
        Some(true) => ExitCode::SUCCESS,
        Some(false) => ExitCode::FAILURE,
        None => {
            eprintln!("{USAGE}");
            ExitCode::from(2)
        }
    }
}

/// `None` on a bad argument.
async fn run(args: &[&str], is_steady: bool) -> Option<bool> {
    let (topology, seconds, seed) = match *args {
        [topology, seconds] => (topology, seconds, fastrand::u32(..).into()),
        [topology, seconds, seed] => (topology, seconds, seed.parse().ok()?),
        _ => return None,
    };
    let length = Duration::from_secs(seconds.parse().ok()?);
    fastrand::seed(seed);
    let site = Site::start(topology)?;
    println!("{topology}, seed {seed}");
    let history = if is_steady { steady::record(&site, length).await } else { record(&site, length).await };
    let mut verdict = check::judge(&history);
    if is_steady {
        steady::check::judge(&history, &mut verdict);
    }
    print!("{verdict}");
    Some(verdict.violations.is_empty())
}

/// Takes the faults in turn until the time is up, and each at least once.
async fn record(site: &Site, length: Duration) -> History {
    let mut fleet = Fleet::start("worker", site.url());
    let mut faults = faults::possible_on(site);
    fastrand::shuffle(&mut faults);
    fleet.recover().await;

    let (started, mut rounds, mut primaries) = (Instant::now(), Vec::new(), site.primary_ports());
    for &fault in faults.iter().cycle() {
        if rounds.len() >= faults.len() && started.elapsed() >= length {
            break;
        }
        let struck = now();
        fault.inject(site, &mut fleet).await;
        site.settle().await;
        let before = fleet.recover().await;
        let disturbed = Span::since(struck);

        sleep(CALM).await;
        let calm = Span::since(disturbed.end);
        let samples = fleet.sample().await;
        let is_untroubled = before.iter().zip(&samples).all(|(a, b)| a.troubles == b.troubles);
        let earlier = std::mem::replace(&mut primaries, site.primary_ports());
        rounds.push(Round {
            fault,
            may_lose_writes: earlier != primaries || fault == faults::Fault::RestartFromSnapshot,
            disturbed,
            calm: is_untroubled.then_some(calm),
            survivor: samples[0],
        });
    }
    History { length: started.elapsed(), events: fleet.finish().await, rounds }
}

#[test]
fn check_raises_no_false_alarm() {
    cache_runtime::check().unwrap();
}
