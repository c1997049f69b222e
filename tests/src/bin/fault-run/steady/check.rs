//! Holds what follows each hiccup against the rounds with no fault.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Function, GRACE, pauses};
use crate::check::Verdict;
use crate::history::{Call, Event, History, Micros, Round, Span};

/// How much longer than the slowest call with no fault any call may take, from the end of the grace.
const SLOWEST_MARGIN: Micros = 1_000_000;
/// How far the median may exceed three times that with no fault, beside the machine's share.
const MEDIAN_MARGIN: Micros = 50_000;
/// How far a window's loads may exceed one and a half times those with no fault.
const LOADS_MARGIN: f64 = 3.0;

const TABLE_HEAD: &str = "\
| Function | Calls | Errors in a fault | Errors after | Loads a window | Median, ms | Slowest, ms |
|---|--:|--:|--:|--:|--:|--:|
";

pub fn judge(history: &History, verdict: &mut Verdict) {
    let unjudged = history.rounds.iter().filter(|round| round.calm.is_none()).count();
    verdict.count("rounds not judged, since the machine was too busy", unjudged as u64);
    check_entries(history, verdict);
    check_locks(history, verdict);

    verdict.table = TABLE_HEAD.into();
    for (function, _) in Function::ALL {
        Record::of(function, history).check(verdict);
    }
}

/// The fault and the grace after it.
fn excused(round: &Round) -> Span {
    Span { end: round.disturbed.end + GRACE.as_micros() as Micros, ..round.disturbed }
}

/// The round in which this moment lies, if it is judged.
fn judged_round(history: &History, at: Micros) -> Option<&Round> {
    let round = history.rounds.iter().rfind(|round| round.disturbed.start <= at)?;
    round.calm.and(Some(round))
}

fn describe(round: &Round) -> String {
    format!("{:?} of {} ms at {}", round.fault, round.disturbed.length() / 1000, round.disturbed.start)
}

fn check_entries(history: &History, verdict: &mut Verdict) {
    for event in &history.events {
        let Event::Audit { at, entries, lost } = *event else { continue };
        let Some(round) = judged_round(history, at) else { continue };
        verdict.count("good entries checked", entries);
        verdict.count("good entries lost", lost);
        if lost > 0 {
            verdict
                .violations
                .push(format!("{lost} of {entries} good entries lost after {}", describe(round)));
        }
    }
}

fn check_locks(history: &History, verdict: &mut Verdict) {
    let mut locks = BTreeMap::<(&str, Duration), Vec<Span>>::new();
    for event in &history.events {
        if let Event::Hold { lock, lease, span } = event {
            locks.entry((lock, *lease)).or_default().push(*span);
        }
    }
    let (mut explained, mut unexplained) = (0, 0);
    for ((lock, lease), mut holds) in locks {
        verdict.count("locks held", holds.len() as u64);
        holds.sort_by_key(|hold| hold.start);
        for (index, first) in holds.iter().enumerate() {
            let Some(second) = holds.get(index + 1).filter(|second| second.start < first.end) else {
                continue;
            };
            // A reply that a stall held up can grant a lock after the stall.
            let at_risk = Span { start: first.start, end: second.start };
            let is_long = |round: &&Round| round.disturbed.length() >= lease.as_micros() as Micros / 2;
            let is_explained =
                history.rounds.iter().filter(is_long).any(|round| excused(round).overlaps(at_risk));
            match (judged_round(history, first.start), judged_round(history, second.start)) {
                (Some(_), Some(round)) if !is_explained => {
                    unexplained += 1;
                    let fault = describe(round);
                    verdict.violations.push(format!("two holders of {lock}, lease {lease:?}, after {fault}"));
                }
                _ => explained += 1,
            }
        }
    }
    verdict.count("second holders that a pause, or a fault of half the lease, explains", explained);
    verdict.count("second holders otherwise", unexplained);
}

/// What one function did in some rounds' windows.
struct Figures {
    loads_a_window: f64,
    median: Micros,
    slowest: Micros,
}

/// What one function did in the whole run.
struct Record<'a> {
    function: Function,
    history: &'a History,
    calls: Vec<&'a Call>,
    loads: Vec<Micros>,
}

impl<'a> Record<'a> {
    fn of(function: Function, history: &'a History) -> Self {
        let (mut calls, mut loads) = (Vec::new(), Vec::new());
        for event in &history.events {
            match event {
                Event::Call(call) if call.function == function => calls.push(call),
                Event::Load { function: loaded, at } if *loaded == function => loads.push(*at),
                _ => {}
            }
        }
        Self { function, history, calls, loads }
    }

    fn check(&self, verdict: &mut Verdict) {
        let (function, rounds) = (self.function, &self.history.rounds);
        verdict.count("calls", self.calls.len() as u64);
        let (controls, faults): (Vec<_>, Vec<_>) = rounds.iter().partition(|round| round.is_control());
        let (Some(usual), Some(after)) = (self.figures(&controls), self.figures(&faults)) else {
            return verdict.violations.push(format!("{function:?}: too few rounds were judged to compare"));
        };

        let (mut errors_in_faults, mut errors_after) = (0, 0);
        for call in &self.calls {
            let Some(error) = &call.error else { continue };
            if faults.iter().any(|round| excused(round).overlaps(call.span)) {
                errors_in_faults += 1;
            } else if let Some(round) = judged_round(self.history, call.span.start) {
                errors_after += 1;
                verdict.violations.push(format!("{function:?}: \"{error}\" after {}", describe(round)));
            }
        }
        for round in faults {
            for excess in self.excesses(round, &usual) {
                verdict.violations.push(format!("{function:?}: {excess} after {}", describe(round)));
            }
        }

        let change = |figure: fn(&Figures) -> f64| format!("{:.1} → {:.1}", figure(&usual), figure(&after));
        verdict.table += &format!(
            "| {function:?} | {} | {errors_in_faults} | {errors_after} | {} | {} | {} |\n",
            self.calls.len(),
            if self.loads.is_empty() { String::new() } else { change(|figures| figures.loads_a_window) },
            change(|figures| figures.median as f64 / 1000.0),
            change(|figures| figures.slowest as f64 / 1000.0),
        );
    }

    /// `None` if none of the rounds is judged.
    fn figures(&self, rounds: &[&Round]) -> Option<Figures> {
        let windows: Vec<_> = rounds.iter().filter_map(|round| round.calm).collect();
        let is_inside = |at: &Micros| windows.iter().any(|window| (window.start..window.end).contains(at));
        let spans = self.calls.iter().map(|call| call.span);
        let mut latencies: Vec<_> = spans.filter(|span| is_inside(&span.start)).map(Span::length).collect();
        latencies.sort_unstable();
        let loads = self.loads.iter().copied().filter(is_inside).count();
        Some(Figures {
            slowest: *latencies.last()?,
            median: latencies[latencies.len() / 2],
            loads_a_window: loads as f64 / windows.len() as f64,
        })
    }

    /// Where a round's loads and latency are out of line with those of the rounds with no fault.
    fn excesses(&self, round: &Round, usual: &Figures) -> Vec<String> {
        let mut excesses = Vec::new();
        let (Some(window), Some(figures)) = (round.calm, self.figures(&[round])) else { return excesses };
        if figures.loads_a_window > 1.5 * usual.loads_a_window + LOADS_MARGIN {
            excesses.push(format!("{} loads (usually {:.1})", figures.loads_a_window, usual.loads_a_window));
        }
        // A call needs the machine to run it a few times.
        let machines_share = 3 * pauses::longest(&self.history.events, window);
        if figures.median > 3 * usual.median + MEDIAN_MARGIN + machines_share {
            excesses.push(format!(
                "a median of {} ms (usually {})",
                figures.median / 1000,
                usual.median / 1000
            ));
        }
        // A call that began in the fault counts from the end of the grace.
        let spans = self.calls.iter().map(|call| call.span).filter(|span| span.overlaps(window));
        let slowest = spans.map(|span| span.end - span.start.max(window.start)).max().unwrap_or(0);
        if slowest > usual.slowest + SLOWEST_MARGIN {
            excesses.push(format!(
                "a call of {} ms (usually up to {})",
                slowest / 1000,
                usual.slowest / 1000
            ));
        }
        excesses
    }
}

#[cfg(test)]
mod tests;
