//! What a run records. Workers send their part as lines of JSON.

use std::time::{Duration, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use crate::faults::Fault;

/// By the machine's clock, which all the processes share.
pub type Micros = u64;

pub fn now() -> Micros {
    UNIX_EPOCH.elapsed().unwrap().as_micros() as Micros
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Span {
    pub start: Micros,
    pub end: Micros,
}

impl Span {
    pub fn since(start: Micros) -> Self {
        Self { start, end: now() }
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.start <= other.end && other.start <= self.end
    }

    pub fn contains(self, other: Self) -> bool {
        self.start <= other.start && other.end <= self.end
    }
}

/// A call that returned, or committed, this version of a row.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Access {
    pub process: u32,
    pub row: u32,
    pub version: u64,
    pub span: Span,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Event {
    Read(Access),
    /// Redis has acknowledged its eviction or put.
    Write(Access),
    QueuedWrite,
    /// A call for an edition: a key that all workers miss at once and nobody evicts.
    Edition {
        number: u64,
        loaded: bool,
        span: Span,
    },
    GaveUp,
    /// What a worker can tell by itself: a wrong value, a failed call or a hung one.
    Violation(String),
    Sample(Sample),
}

/// One worker's state.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Sample {
    pub is_healthy: bool,
    /// Timeouts, errors and lost leases so far. An overloaded machine causes them with no fault injected.
    pub troubles: u64,
    pub memory_kib: u64,
    pub tasks: u64,
    pub sockets: u64,
}

/// A fault, the recovery from it, and a calm spell.
pub struct Round {
    pub fault: Fault,
    /// A replica or a snapshot took a primary's place.
    pub may_lose_writes: bool,
    /// Until every worker was healthy again.
    pub disturbed: Span,
    /// `None` if a worker had trouble all the same.
    pub calm: Option<Span>,
    /// Of the worker that is never killed, after the calm spell.
    pub survivor: Sample,
}

#[derive(Default)]
pub struct History {
    pub length: Duration,
    pub events: Vec<Event>,
    pub rounds: Vec<Round>,
}
