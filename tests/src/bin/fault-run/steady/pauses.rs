//! Notices when the machine does not let a worker or the proxies run.

use std::time::Duration;

use crate::history::{Event, Micros, Span, now};

/// How often to check that timers are on time, and how late one must be to count as a pause.
const TICK: Micros = 20_000;

/// Reports each pause of the thread that runs it.
pub async fn watch(report: impl Fn(Event)) {
    loop {
        let due = now() + TICK;
        tokio::time::sleep(Duration::from_micros(TICK)).await;
        let lateness = Span::since(due);
        if lateness.length() > TICK {
            report(Event::Pause(lateness));
        }
    }
}

/// The longest pause of any thread in this time.
pub fn longest(events: &[Event], time: Span) -> Micros {
    let length = |event: &Event| match event {
        Event::Pause(pause) if pause.overlaps(time) => pause.length(),
        _ => 0,
    };
    events.iter().map(length).max().unwrap_or(0)
}
