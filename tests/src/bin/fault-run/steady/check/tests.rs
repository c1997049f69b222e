use super::*;
use crate::faults::Fault;
use crate::history::Sample;
use crate::steady::hiccups::Hiccup;

fn span(start_millis: u64, end_millis: u64) -> Span {
    Span { start: start_millis * 1000, end: end_millis * 1000 }
}

fn call(function: Function, span: Span, error: Option<&str>) -> Event {
    Event::Call(Call { function, span, error: error.map(str::to_owned) })
}

/// Adds events to a run with no fault at 0 s, and a stall from 10 s to 10.6 s.
fn violations(events: impl IntoIterator<Item = Event>) -> usize {
    let round = |hiccup, start, end| Round {
        fault: Fault::Hiccup(hiccup),
        may_lose_writes: false,
        disturbed: span(start, end),
        calm: Some(span(end + 1000, end + 4000)),
        survivor: Sample::default(),
    };
    let rounds = vec![round(Hiccup::None, 0, 0), round(Hiccup::Stall, 10_000, 10_600)];
    let usual = Function::ALL
        .into_iter()
        .flat_map(|(function, _)| [2000, 12_000, 13_000].map(|at| call(function, span(at, at + 1), None)));
    let mut verdict = Verdict::default();
    judge(&History { events: usual.chain(events).collect(), rounds, ..History::default() }, &mut verdict);
    verdict.violations.len()
}

#[test]
fn an_error_is_a_violation_from_a_second_after_the_fault() {
    let failure = |at| [call(Function::Fast, span(at, at + 1), Some("failed"))];
    assert_eq!([10_100, 11_500, 11_700, 500].map(|at| violations(failure(at))), [0, 0, 1, 1]);
}

#[test]
fn more_loads_are_a_violation_after_the_grace() {
    let loads = |at: u64| (0..10).map(move |_| Event::Load { function: Function::Slow, at: at * 1000 });
    assert_eq!([11_000, 12_000].map(|at| violations(loads(at))), [0, 1]);
}

#[test]
fn slower_calls_are_a_violation() {
    assert_eq!(violations((0..3).map(|_| call(Function::Fast, span(12_000, 12_100), None))), 1);
    let begun_in_the_fault = |end| [call(Function::Fast, span(10_100, end), None)];
    assert_eq!([12_000, 13_000].map(|end| violations(begun_in_the_fault(end))), [0, 1]);
}

#[test]
fn a_second_holder_is_a_violation_unless_the_fault_took_half_the_lease() {
    let holds = |lease, second| {
        [span(9000, 13_000), span(second, 14_000)].map(|span| Event::Hold {
            lock: "a".into(),
            lease: Duration::from_secs(lease),
            span,
        })
    };
    assert_eq!([holds(2, 12_000), holds(1, 12_000), holds(2, 13_001)].map(violations), [1, 0, 0]);
}

#[test]
fn a_lost_entry_is_a_violation() {
    assert_eq!([0, 1].map(|lost| violations([Event::Audit { at: 15_000_000, entries: 9, lost }])), [0, 1]);
}
