//! What the callers did and saw. Nothing here looks inside a runtime or the store.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::observe::Outcome;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Moment {
    /// Orders events that the clock cannot tell apart.
    pub step: u32,
    pub time: Duration,
}

impl fmt::Debug for Moment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "#{}@{}ms", self.step, self.time.as_millis())
    }
}

/// The names that lead from the root to a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Path {
    Root,
    A,
    B,
    BInA,
}

impl Path {
    pub(super) fn names(self) -> &'static [&'static str] {
        match self {
            Self::Root => &[],
            Self::A => &["a"],
            Self::B => &["b"],
            Self::BInA => &["a", "b"],
        }
    }
}

/// Callers that differ in any of this must never get each other's values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Identity {
    pub partition: Path,
    pub key: u8,
    pub instance: Option<u64>,
    pub version: u32,
}

/// The cached value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Row {
    pub of: Identity,
    /// The step at which it was read from the database, or written to it.
    pub as_of: u32,
    pub is_put: bool,
    pub is_storable: bool,
    /// The body found no row. Callers get no `Row` then, so this is only in the history.
    pub is_absent: bool,
}

/// One call of the cached function, for one key or a batch.
#[derive(Clone, Debug)]
pub(super) struct Call {
    pub process: usize,
    pub asked: Vec<Identity>,
    pub is_batch: bool,
    pub is_forced: bool,
    pub began: Moment,
    /// `None` if it was cancelled.
    pub answer: Option<Answer>,
}

#[derive(Clone, Debug)]
pub(super) enum Answer {
    /// One for each key, or `None` for "not found".
    Rows(Vec<Option<Row>>, Outcome),
    WaitTimeout,
    OtherError,
}

/// One key's part in one run of a body.
#[derive(Clone, Debug)]
pub(super) struct Load {
    pub row: Row,
    pub call: usize,
    pub began: Moment,
    /// `None` if it was dropped.
    pub ended: Option<Moment>,
}

/// One run of a body under the lock alone.
#[derive(Clone, Debug)]
pub(super) struct Hold {
    pub partition: Path,
    pub fencing_token: u64,
    pub began: Moment,
    /// `None` if it was dropped.
    pub ended: Option<Moment>,
}

/// A change to the database, with its put or eviction.
#[derive(Clone, Debug)]
pub(super) struct Write {
    pub process: usize,
    pub kind: WriteKind,
    pub partition: Path,
    pub keys: Vec<u8>,
    pub began: Moment,
    /// `None` if it was cancelled before that.
    pub committed: Option<Moment>,
    /// When it returned or was cancelled. Its eviction may have been queued.
    pub returned: Moment,
    /// When its process next had no eviction queued.
    pub acknowledged: Moment,
}

impl Write {
    pub(super) fn reaches(&self, of: Identity) -> bool {
        let reaches_partition = match self.kind {
            WriteKind::Clear | WriteKind::Purge => of.partition.names().starts_with(self.partition.names()),
            _ => of.partition == self.partition,
        };
        reaches_partition && self.keys.contains(&of.key)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum WriteKind {
    Put(Identity),
    Evict,
    EvictTag,
    Clear,
    Purge,
}

#[derive(Default)]
pub(super) struct History {
    pub calls: Vec<Call>,
    pub loads: Vec<Load>,
    pub writes: Vec<Write>,
    pub holds: Vec<Hold>,
    /// Every row that a body made.
    pub rows: Vec<Row>,
}

impl fmt::Display for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let calls = self.calls.iter().enumerate().map(|(id, call)| (call.began, format!("{id}: {call:?}")));
        let loads = self.loads.iter().map(|load| (load.began, format!("{load:?}")));
        let writes = self.writes.iter().map(|write| (write.began, format!("{write:?}")));
        // Fencing tokens come from the time of day, so they differ from run to run.
        let holds = self.holds.iter().map(|hold| (hold.began, format!("Hold until {:?}", hold.ended)));
        let mut lines: Vec<_> = calls.chain(loads).chain(writes).chain(holds).collect();
        lines.sort();
        lines.iter().try_for_each(|(began, line)| writeln!(f, "{began:?} {line}"))
    }
}
