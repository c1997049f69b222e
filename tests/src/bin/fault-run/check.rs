//! Holds a history against the guarantees.

use std::collections::BTreeMap;
use std::fmt;

use crate::history::{Access, Event, History, Micros, Round, Sample, Span};
use crate::worker::{LOCAL_TTL, is_kept_locally};

/// How far a replica may lag before a fault strikes.
const REPLICATION_LAG: Micros = 500_000;

/// A name, how to read it, and how much it may grow as buffers and connections are first used.
type Gauge = (&'static str, fn(&Sample) -> u64, u64);
const GAUGES: [Gauge; 3] = [
    ("memory in KiB", |sample| sample.memory_kib, 2048),
    ("tasks", |sample| sample.tasks, 20),
    ("sockets", |sample| sample.sockets, 20),
];

#[derive(Default)]
pub struct Verdict {
    pub violations: Vec<String>,
    counts: BTreeMap<String, u64>,
    /// Printed after the counts.
    pub table: String,
}

pub fn judge(history: &History) -> Verdict {
    let mut verdict = Verdict::default();
    verdict.tally(history);
    verdict.check_one_load(history);
    verdict.check_eviction_wins(history);
    verdict.check_flatness(&history.rounds);
    verdict
}

impl Verdict {
    pub fn count(&mut self, name: impl Into<String>, amount: u64) {
        *self.counts.entry(name.into()).or_default() += amount;
    }

    fn tally(&mut self, history: &History) {
        self.count("seconds", history.length.as_secs());
        for round in history.rounds.iter().filter(|round| !round.is_control()) {
            self.count("faults", 1);
            self.count(format!("faults: {:?}", round.fault), 1);
        }
        for event in &history.events {
            let kind = match event {
                Event::Read(_) | Event::Edition { .. } => "reads",
                Event::Write(_) => "acknowledged writes",
                Event::QueuedWrite => "writes with a queued eviction",
                Event::GaveUp => "gave up after `wait`",
                Event::Violation(violation) => {
                    self.violations.push(violation.clone());
                    continue;
                }
                _ => continue,
            };
            self.count("calls on rows", 1);
            self.count(format!("calls on rows: {kind}"), 1);
        }
    }

    /// The guarantee needs a reachable Redis, so it is checked where all of a key's calls were in a calm spell.
    fn check_one_load(&mut self, history: &History) {
        let mut editions = BTreeMap::<u64, (Span, u32)>::new();
        for event in &history.events {
            if let Event::Edition { number, loaded, span } = *event {
                let (all, loads) = editions.entry(number).or_insert((span, 0));
                *all = Span { start: all.start.min(span.start), end: all.end.max(span.end) };
                *loads += u32::from(loaded);
            }
        }
        for (number, (span, loads)) in editions {
            if history.rounds.iter().filter_map(|round| round.calm).any(|calm| calm.contains(span)) {
                self.count("stampedes checked for one load", 1);
                if loads > 1 {
                    self.violations.push(format!("{loads} loads of edition {number} in {span:?}"));
                }
            }
        }
    }

    fn check_eviction_wins(&mut self, history: &History) {
        let mut writes = BTreeMap::new();
        for event in &history.events {
            if let Event::Write(write) = event {
                writes.insert((write.row, write.version), write);
            }
        }
        let may_be_lost = |write: &Access| {
            let at_risk = Span { end: write.span.end + REPLICATION_LAG, ..write.span };
            history.rounds.iter().any(|round| round.may_lose_writes && round.disturbed.overlaps(at_risk))
        };
        for event in &history.events {
            let Event::Read(read) = event else { continue };
            let newer =
                writes.range((read.row, read.version + 1)..(read.row + 1, 0)).map(|(_, write)| *write);
            let missed: Vec<_> = newer.filter(|write| must_see(read, write)).collect();
            match missed.iter().find(|write| !may_be_lost(write)) {
                Some(write) => {
                    let round = history.rounds.iter().rfind(|round| round.disturbed.start <= read.span.end);
                    let fault = round.map(|round| (round.fault, round.disturbed));
                    self.violations
                        .push(format!("stale read {read:?} after {write:?}, last fault {fault:?}"));
                }
                None => self.count("stale reads that lost writes explain", u64::from(!missed.is_empty())),
            }
        }
    }

    fn check_flatness(&mut self, rounds: &[Round]) {
        let third = rounds.len().div_ceil(3);
        for (name, gauge, allowance) in GAUGES {
            let [first, last] = [&rounds[..third], &rounds[rounds.len() - third..]].map(|rounds| {
                let mut values: Vec<_> = rounds.iter().map(|round| gauge(&round.survivor)).collect();
                values.sort_unstable();
                values.get(third / 2).copied().unwrap_or(0)
            });
            self.count(format!("{name}, first third"), first);
            self.count(format!("{name}, last third"), last);
            if last > first + allowance {
                self.violations.push(format!("{name} grew from {first} to {last}"));
            }
        }
    }
}

/// Another process's local copy may outlive an eviction by `local_ttl`.
fn must_see(read: &Access, write: &Access) -> bool {
    let may_lag = is_kept_locally(read.row) && read.process != write.process;
    write.span.end + (if may_lag { LOCAL_TTL.as_micros() as Micros } else { 0 }) < read.span.start
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (name, count) in &self.counts {
            writeln!(f, "{count:>8}  {name}")?;
        }
        f.write_str(&self.table)?;
        writeln!(f, "{:>8}  violations", self.violations.len())?;
        let mut repeats = BTreeMap::<&str, u32>::new();
        self.violations.iter().for_each(|violation| *repeats.entry(violation).or_default() += 1);
        repeats.iter().take(50).try_for_each(|(violation, times)| writeln!(f, "{times:>8}  {violation}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::faults::Fault;

    fn second(at: u64) -> Span {
        Span { start: at * 1_000_000, end: at * 1_000_000 + 1 }
    }

    fn round(may_lose_writes: bool, tasks: u64) -> Round {
        let (calm, survivor) = (Span { start: 0, ..second(9) }, Sample { tasks, ..Sample::default() });
        Round { fault: Fault::Failover, may_lose_writes, disturbed: second(10), calm: Some(calm), survivor }
    }

    fn violations(events: Vec<Event>, rounds: Vec<Round>) -> usize {
        judge(&History { events, rounds, ..History::default() }).violations.len()
    }

    #[test]
    fn a_stale_read_is_a_violation_unless_a_failover_may_have_lost_the_write() {
        let access = |version, at| Access { process: 1, row: 0, version, span: second(at) };
        let stale = |written| vec![Event::Write(access(2, written)), Event::Read(access(1, 20))];
        assert_eq!(violations(stale(10), vec![round(false, 0)]), 1);
        assert_eq!(violations(stale(10), vec![round(true, 0)]), 0);
        assert_eq!(violations(stale(5), vec![round(true, 0)]), 1);
    }

    #[test]
    fn a_second_load_is_a_violation_in_a_calm_spell() {
        let twice =
            |at| (0..2).map(|_| Event::Edition { number: 1, loaded: true, span: second(at) }).collect();
        assert_eq!(violations(twice(5), vec![round(false, 0)]), 1);
        assert_eq!(violations(twice(10), vec![round(false, 0)]), 0);
    }

    #[test]
    fn growth_is_a_violation() {
        assert_eq!(violations(Vec::new(), [5, 25, 45].map(|tasks| round(false, tasks)).into()), 1);
    }
}
