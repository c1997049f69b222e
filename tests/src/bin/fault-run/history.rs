//! What a run records. Workers send their part as lines of JSON.

use std::time::{Duration, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use crate::faults::Fault;
use crate::steady::Function;
use crate::steady::hiccups::Hiccup;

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

    pub fn length(self) -> Micros {
        self.end.saturating_sub(self.start)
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

/// A call of the steady run.
#[derive(Debug, Serialize, Deserialize)]
pub struct Call {
    pub function: Function,
    pub span: Span,
    /// The cache's, not the body's own.
    pub error: Option<String>,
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
    Call(Call),
    /// A timer was this late, so the machine did not let a worker or the proxies run.
    Pause(Span),
    /// A body of the steady run began.
    Load {
        function: Function,
        at: Micros,
    },
    /// A lock's holder was at work.
    Hold {
        lock: String,
        lease: Duration,
        span: Span,
    },
    /// The entries that were good before a fault have been read again.
    Audit {
        at: Micros,
        entries: u64,
        lost: u64,
    },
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
    /// In the steady run: when the oldest running call began.
    pub oldest_call: Option<Micros>,
}

/// A fault, the recovery from it, and a calm spell.
pub struct Round {
    pub fault: Fault,
    /// A replica or a snapshot took a primary's place.
    pub may_lose_writes: bool,
    /// Until every worker was healthy again. In the steady run, until Redis was back.
    pub disturbed: Span,
    /// `None` if a worker had trouble all the same. In the steady run, after a long pause.
    pub calm: Option<Span>,
    /// Of the worker that is never killed, after the calm spell.
    pub survivor: Sample,
}

impl Round {
    /// Whether it has no fault, and is there for comparison.
    pub fn is_control(&self) -> bool {
        self.fault == Fault::Hiccup(Hiccup::None)
    }
}

#[derive(Default)]
pub struct History {
    pub length: Duration,
    pub events: Vec<Event>,
    pub rounds: Vec<Round>,
}
