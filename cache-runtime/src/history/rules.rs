//! The guarantees, as checks on a history.

use std::time::Duration;

use super::record::{Answer, Call, History, Hold, Identity, Load, Moment, Row, Write, WriteKind};
use super::scenario::{PATIENT, Scenario};
use crate::observe::Outcome;
use crate::policy::OnOutage;

#[derive(Debug)]
#[expect(dead_code, reason = "the fields are the evidence that a failure prints")]
pub(super) enum Violation {
    /// A miss ran a second body.
    SecondLoad(Load, Load),
    /// A call got a value from before an eviction that it came after.
    EvictedValue(Call, Write),
    /// Of two puts, the older one's value stayed.
    OlderPutWon(Call, Write),
    /// A call got another's value, or one that no body made.
    WrongValue(Call),
    /// A call was told "not found", and no load that it may share found that.
    WrongAbsence(Call),
    /// The lock alone had two holders, or a later one had a lesser fencing token.
    SecondHolder(Hold, Hold),
    /// A call waited for far longer than any load takes.
    Stuck(Call),
}

pub(super) fn violations(scenario: &Scenario, history: &History) -> Vec<Violation> {
    let mut found = Vec::new();
    for call in &history.calls {
        match &call.answer {
            Some(Answer::Rows(rows, outcome)) => {
                let lag = local_lag(scenario, call, *outcome);
                for (row, &asked) in rows.iter().zip(&call.asked) {
                    match row {
                        Some(row) if row.of == asked && history.rows.contains(row) => {
                            found.extend(
                                history.writes.iter().find_map(|write| outdated(call, row, write, lag)),
                            );
                        }
                        Some(_) => found.push(Violation::WrongValue(call.clone())),
                        None if may_be_absent(scenario, history, call, asked, lag) => {}
                        None => found.push(Violation::WrongAbsence(call.clone())),
                    }
                }
            }
            Some(Answer::WaitTimeout) if scenario.policy.wait == PATIENT => {
                found.push(Violation::Stuck(call.clone()));
            }
            _ => {}
        }
    }
    if scenario.promises_one_load() {
        for (index, first) in history.loads.iter().enumerate() {
            let mut later = history.loads[index + 1..].iter().filter(|load| load.row.of == first.row.of);
            let needless = later.find(|second| is_needless(scenario, history, first, second));
            found.extend(needless.map(|second| Violation::SecondLoad(first.clone(), second.clone())));
        }
    }
    if !(scenario.faults.lost_renewals || scenario.faults.outages) {
        for (index, first) in history.holds.iter().enumerate() {
            let next = history.holds[index + 1..].iter().find(|hold| hold.partition == first.partition);
            let overlapping = next.filter(|second| {
                first.ended.is_some_and(|ended| ended > second.began)
                    || first.fencing_token >= second.fencing_token
            });
            found.extend(overlapping.map(|second| Violation::SecondHolder(first.clone(), second.clone())));
        }
    }
    found
}

fn may_be_absent(
    scenario: &Scenario,
    history: &History,
    call: &Call,
    asked: Identity,
    lag: Option<Duration>,
) -> bool {
    // Absence that is not stored is only for calls that started before its load's store had been answered.
    let is_recent = |load: &Load| {
        let answered = load.ended.map(|ended| ended.time + 3 * scenario.faults.delay);
        load.row.is_storable || answered.is_some_and(|answered| answered >= call.began.time)
    };
    let is_evicted =
        |load: &Load| history.writes.iter().any(|write| outdated(call, &load.row, write, lag).is_some());
    history
        .loads
        .iter()
        .any(|load| load.row.of == asked && load.row.is_absent && is_recent(load) && !is_evicted(load))
}

/// For how long after another process's eviction this call may still be given a local copy.
fn local_lag(scenario: &Scenario, call: &Call, outcome: Outcome) -> Option<Duration> {
    let Scenario { policy, faults, .. } = scenario;
    let local_ttl = policy.local_ttl?;
    // A batch reports only its costliest outcome.
    let may_be = |expected| call.is_batch || outcome == expected;
    if faults.outages && policy.on_outage == OnOutage::Stale && may_be(Outcome::Stale) {
        return Some(Duration::MAX);
    }
    may_be(Outcome::LocalHit)
        .then(|| if faults.lost_notices { local_ttl } else { local_ttl.min(faults.notice_delay) })
}

fn outdated(call: &Call, row: &Row, write: &Write, lag: Option<Duration>) -> Option<Violation> {
    let is_older = write.reaches(row.of) && row.as_of < write.committed?.step;
    let must_know = match lag {
        _ if call.process == write.process => call.began > write.returned,
        None => call.began > write.acknowledged,
        Some(lag) => call.began.time > write.acknowledged.time.saturating_add(lag),
    };
    let are_puts = row.is_put && matches!(write.kind, WriteKind::Put(_));
    let violation = if are_puts { Violation::OlderPutWon } else { Violation::EvictedValue };
    (is_older && must_know).then(|| violation(call.clone(), write.clone()))
}

/// Whether `second` ran though `first` held the lock or had stored a value that was still fresh.
fn is_needless(scenario: &Scenario, history: &History, first: &Load, second: &Load) -> bool {
    let (first_call, second_call) = (&history.calls[first.call], &history.calls[second.call]);
    let Some(first_ended) = first.ended else { return false };
    // The longest that a request is on its way, a retry included.
    let in_transit = 2 * scenario.faults.delay;
    let fresh_for = match scenario.policy.xfetch {
        Some(_) => Duration::ZERO,
        None => scenario.policy.ttl.unwrap() - scenario.policy.refresh_ahead.unwrap_or_default(),
    };
    let between = || {
        let loads = history.loads.iter().filter(|load| load.row.of == first.row.of);
        loads.filter(|load| load.began < second.began && load.began != first.began)
    };
    // A reload whose result is not to be stored takes the old value with it.
    let was_removed = between().any(|load| load.began > first.began && !load.row.is_storable);
    // A call that is cancelled may not get to store.
    let is_stored = first.row.is_storable && first_call.answer.is_some() && !was_removed;
    // An entry's life counts from its claim, whose reply was on its way too.
    let is_fresh = is_stored && second.began.time + 2 * in_transit < first_ended.time + fresh_for;
    let is_covered = second.began < first_ended || (is_fresh && !second_call.is_forced);

    let since = first_call.began.min(second_call.began).time;
    let was_written = history.writes.iter().any(|write| {
        write.reaches(first.row.of)
            && write.began < second.began
            && write.acknowledged.time + in_transit >= since
    });

    // A caller stops waiting after two rounds that gave it nothing. It may hear of one a lease late.
    let was_heard_of = |ended: Moment| ended.time + scenario.policy.lease + in_transit >= since;
    let shares_the_lock =
        |load: &&Load| Identity { version: first.row.of.version, ..load.row.of } == first.row.of;
    let mut waited_for = history.loads.iter().filter(shares_the_lock).filter(|load| {
        load.began < second.began && load.began != first.began && load.ended.is_none_or(was_heard_of)
    });
    let is_out_of_rounds = waited_for.nth(1).is_some();
    // A store can arrive after its call's cancellation, and so win against the load that took over.
    let was_overtaken = history.loads.iter().filter(shares_the_lock).any(|load| {
        let is_storing = |ended: Moment| ended < first.began && ended.time + in_transit >= first.began.time;
        history.calls[load.call].answer.is_none()
            && load.row.is_storable
            && load.ended.is_some_and(is_storing)
    });
    // A variant lasts only as long as the entry that it stands beside, which a forced call replaces too.
    let key = first.row.of.key;
    let is_forced = |call: &Call| call.is_forced && call.asked.iter().any(|of| of.key == key);
    let was_displaced = scenario.faults.mixed_versions
        && (scenario.writes > 0 || fresh_for < PATIENT || history.calls.iter().any(is_forced));
    is_covered && !was_displaced && !was_written && !is_out_of_rounds && !was_overtaken
}
