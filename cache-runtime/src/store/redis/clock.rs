//! A server's time, as far as this process can tell. The wall clock here plays no part.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Instant;

use redis::Value;

use crate::time::StoreTime;

const UNSET: i64 = 0;

pub(super) struct ServerClock {
    origin: Instant,
    /// The server's microseconds at `origin`.
    offset: AtomicI64,
}

impl ServerClock {
    pub(super) fn new() -> Self {
        Self { origin: Instant::now(), offset: AtomicI64::new(UNSET) }
    }

    pub(super) fn is_set(&self) -> bool {
        self.offset.load(Relaxed) != UNSET
    }

    pub(super) fn now(&self) -> StoreTime {
        StoreTime((self.offset.load(Relaxed) + self.micros_at(Instant::now())) as u64 / 1000)
    }

    /// The server's clock showed `micros` at some moment between `sent` and now. That gives a range for the
    /// offset, which moves only if it lies outside, so a slow reply does not make it less exact.
    pub(super) fn observe(&self, micros: i64, sent: Instant) {
        let (least, most) = (micros - self.micros_at(Instant::now()), micros - self.micros_at(sent));
        self.offset.store(self.offset.load(Relaxed).clamp(least, most), Relaxed);
    }

    /// Takes in a reply to `TIME`.
    pub(super) fn observe_reply(&self, reply: Value, sent: Instant) -> Result<(), redis::RedisError> {
        let (seconds, micros): (i64, i64) = redis::from_redis_value(reply.extract_error()?)?;
        self.observe(seconds * 1_000_000 + micros, sent);
        Ok(())
    }

    fn micros_at(&self, instant: Instant) -> i64 {
        instant.saturating_duration_since(self.origin).as_micros() as i64
    }
}
