//! Tries to break the protocol. A seed picks a [`Scenario`], a fleet of runtimes acts it out over
//! faulty wires to one store, and the recorded history is held against the guarantees.
//!
//! One thread, a paused clock and one seeded generator make each run repeatable.
//! `HISTORY_SEEDS=N` tries N seeds, and `HISTORY_SEED=N` replays one and prints its history.

mod fleet;
mod record;
mod rules;
mod scenario;
mod wire;

use std::cell::Cell;

use self::fleet::Fleet;
use self::record::History;
use self::rules::Violation;
use self::scenario::Scenario;

const DEFAULT_SEEDS: u64 = 300;
/// Rare interleavings: a failure that a caller hears of twice, and locks given back for lack of a permit.
const RARE_SEEDS: [u64; 4] = [30127, 33228, 4348, 55659];
/// How many seeds a planted flaw may survive.
const SEEDS_TO_CATCH_A_FLAW: u64 = 2000;

/// A part of the protocol that is taken out, to show that the test would miss it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Flaw {
    EpochCheck,
    SharingRule,
    Lock,
}

thread_local! {
    static PLANTED: Cell<Option<Flaw>> = const { Cell::new(None) };
}

impl Flaw {
    pub(crate) fn is_planted(self) -> bool {
        PLANTED.get() == Some(self)
    }

    fn is_caught_as(self, expected: fn(&Violation) -> bool) -> bool {
        PLANTED.set(Some(self));
        let caught = (0..SEEDS_TO_CATCH_A_FLAW).any(|seed| {
            let (scenario, history) = play(seed);
            rules::violations(&scenario, &history).iter().any(expected)
        });
        PLANTED.set(None);
        caught
    }
}

fn play(seed: u64) -> (Scenario, History) {
    fastrand::seed(seed);
    let scenario = Scenario::draw();
    let executor = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    (scenario, executor.unwrap().block_on(Fleet::play(scenario)))
}

fn seeds() -> Vec<u64> {
    let number = |name| {
        let text = std::env::var(name).ok()?;
        Some(text.parse::<u64>().unwrap_or_else(|_| panic!("{name} must be a number, not {text:?}")))
    };
    match number("HISTORY_SEED") {
        Some(seed) => vec![seed],
        None => RARE_SEEDS.into_iter().chain(0..number("HISTORY_SEEDS").unwrap_or(DEFAULT_SEEDS)).collect(),
    }
}

#[test]
fn every_history_keeps_the_guarantees() {
    let is_replay = seeds().len() == 1;
    let keeps_them = |seed| {
        let (scenario, history) = play(seed);
        if is_replay {
            println!("{scenario:#?}\n{history}");
        }
        let violations = rules::violations(&scenario, &history);
        violations.first().inspect(|violation| println!("seed {seed}: {violation:?}")).is_none()
    };
    let fails = |&seed: &u64| !std::panic::catch_unwind(|| keeps_them(seed)).unwrap_or(false);
    let failed: Vec<_> = seeds().into_iter().filter(fails).take(10).collect();
    assert!(failed.is_empty(), "replay these with HISTORY_SEED: {failed:?}");
}

#[test]
fn a_seed_always_gives_the_same_history() {
    for seed in 0..20 {
        assert!(play(seed).1.to_string() == play(seed).1.to_string(), "seed {seed}");
    }
}

#[test]
fn without_the_epoch_check_an_evicted_value_is_served() {
    assert!(Flaw::EpochCheck.is_caught_as(|violation| matches!(violation, Violation::EvictedValue(..))));
}

#[test]
fn without_the_epoch_check_an_older_put_wins() {
    assert!(Flaw::EpochCheck.is_caught_as(|violation| matches!(violation, Violation::OlderPutWon(..))));
}

#[test]
fn without_the_sharing_rule_an_evicted_value_is_served() {
    assert!(Flaw::SharingRule.is_caught_as(|violation| matches!(violation, Violation::EvictedValue(..))));
}

#[test]
fn without_the_lock_a_miss_loads_twice() {
    assert!(Flaw::Lock.is_caught_as(|violation| matches!(violation, Violation::SecondLoad(..))));
}
