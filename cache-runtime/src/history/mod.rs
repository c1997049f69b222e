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
use self::scenario::{PARTITION_SETS, Scenario, any_of, ms};

const DEFAULT_SEEDS: u64 = 300;
/// How many seeds a planted flaw may survive.
const SEEDS_TO_CATCH_A_FLAW: u64 = 2000;

/// A part of the protocol that is taken out, to show that the test would miss it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Flaw {
    EpochCheck,
    SharingRule,
    Lock,
}

thread_local! {
    static PLANTED: Cell<Option<Flaw>> = const { Cell::new(None) };
}

impl Flaw {
    fn is_planted(self) -> bool {
        PLANTED.get() == Some(self)
    }

    fn is_caught_as(self, expected: fn(&Violation) -> bool) -> bool {
        PLANTED.set(Some(self));
        let caught = (0..SEEDS_TO_CATCH_A_FLAW).any(|seed| {
            let (scenario, history) = play(seed, Scenario::draw);
            rules::violations(&scenario, &history).iter().any(expected)
        });
        PLANTED.set(None);
        caught
    }
}

fn play(seed: u64, draw: impl Fn() -> Scenario) -> (Scenario, History) {
    fastrand::seed(seed);
    let scenario = draw();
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
        None => (0..number("HISTORY_SEEDS").unwrap_or(DEFAULT_SEEDS)).collect(),
    }
}

fn assert_guarantees(draw: fn() -> Scenario) {
    let is_replay = seeds().len() == 1;
    let keeps_them = |seed| {
        let (scenario, history) = play(seed, draw);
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
fn every_history_keeps_the_guarantees() {
    assert_guarantees(Scenario::draw);
}

/// On slow wires a waiter learns of a failure from its leader, and again from the next load's lock.
#[test]
fn a_failure_that_shows_twice_counts_once() {
    assert_guarantees(|| {
        let mut scenario = Scenario::calm();
        (scenario.faults.useless_bodies, scenario.faults.delay, scenario.shares_errors) =
            (true, ms(8), false);
        scenario
    });
}

#[test]
fn a_lock_that_is_given_back_for_lack_of_a_permit_counts_as_no_load() {
    assert_guarantees(|| {
        let mut scenario = Scenario::calm();
        (scenario.policy.max_concurrent_loads, scenario.processes, scenario.keys) = (Some(1), 3, 3);
        scenario
    });
}

#[test]
fn a_load_between_the_reads_of_a_tag_and_of_its_entry_is_not_repeated() {
    assert_guarantees(|| {
        let mut scenario = Scenario::calm();
        (scenario.has_tags, scenario.faults.shards, scenario.faults.slow_reads) = (true, true, true);
        Scenario { longest_body: ms(3), ..scenario }
    });
}

#[test]
fn absence_that_is_not_stored_reaches_only_the_calls_that_waited_for_it() {
    assert_guarantees(|| {
        let mut scenario = Scenario::calm();
        (scenario.has_absent_rows, scenario.policy.negative_ttl) = (true, None);
        scenario
    });
}

#[test]
fn partitions_keep_the_guarantees_through_clears_and_purges() {
    assert_guarantees(|| Scenario { partitions: any_of(PARTITION_SETS), writes: 3, ..Scenario::draw() });
}

#[test]
fn two_versions_of_a_value_do_not_take_turns_loading_it() {
    assert_guarantees(|| {
        let mut scenario = Scenario::calm();
        (scenario.faults.mixed_versions, scenario.policy.ttl) = (true, Some(ms(60_000)));
        (scenario.policy.negative_ttl, scenario.policy.xfetch) = (scenario.policy.ttl, None);
        Scenario { writes: 0, ..scenario }
    });
}

#[test]
fn a_seed_always_gives_the_same_history() {
    for seed in 0..20 {
        let history = || play(seed, Scenario::draw).1.to_string();
        assert!(history() == history(), "seed {seed}");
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

#[test]
fn without_the_lock_two_callers_hold_it() {
    assert!(Flaw::Lock.is_caught_as(|violation| matches!(violation, Violation::SecondHolder(..))));
}

#[test]
fn without_the_epoch_check_an_evicted_absence_is_served() {
    assert!(Flaw::EpochCheck.is_caught_as(|violation| matches!(violation, Violation::WrongAbsence(..))));
}
