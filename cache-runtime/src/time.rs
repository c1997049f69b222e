//! The two clocks that the protocol compares: the store's, and the order of events in this process.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

/// Longer durations are cut to this, so that no sum overflows and no key is immortal.
pub(crate) const LONGEST: Duration = Duration::from_secs(10 * 365 * 24 * 60 * 60);

/// Whole milliseconds, rounded up and at most [`LONGEST`].
pub(crate) fn millis(duration: Duration) -> u64 {
    let duration = duration.min(LONGEST);
    duration.as_secs() * 1000 + u64::from(duration.subsec_nanos().div_ceil(1_000_000))
}

/// A time by the store's clock, in milliseconds since 1970.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct StoreTime(pub u64);

impl StoreTime {
    pub(crate) fn plus(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(millis(duration)))
    }

    pub(crate) fn minus(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(millis(duration)))
    }

    /// Zero if `later` has passed.
    pub(crate) fn until(self, later: Self) -> Duration {
        Duration::from_millis(later.0.saturating_sub(self.0))
    }
}

/// Orders events within this process. Unlike a clock it never ties, and it is nearly free to read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Tick(pub u64);

static TICKS: AtomicU64 = AtomicU64::new(0);

impl Tick {
    pub(crate) const BEFORE_ANY_CALL: Self = Self(0);

    /// Less than every later [`Tick::next`], and no less than any earlier one.
    pub(crate) fn now() -> Self {
        Self(TICKS.load(Ordering::SeqCst))
    }

    pub(crate) fn next() -> Self {
        Self(TICKS.fetch_add(1, Ordering::SeqCst) + 1)
    }
}
