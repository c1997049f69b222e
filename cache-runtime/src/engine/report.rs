//! What a leader tells its followers, and the rule for which of them may use it.

use std::any::TypeId;
use std::sync::Arc;

use crate::address::Address;
use crate::entry::{Epoch, LoadId, StoredValue};
use crate::time::{StoreTime, Tick};
use crate::types::Erased;

/// One run of a body under the lock. A cancelled run keeps its epoch, and raises the count of failures.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Attempt {
    pub epoch: Epoch,
    pub earlier_failures: u8,
}

/// When a call started, and the load that its own read found under way.
#[derive(Clone, Copy)]
pub(crate) struct Start {
    pub at: Tick,
    pub seen: Option<LoadId>,
}

/// How new a result is. It reflects every eviction that was applied or queued before `as_of`, and comes from `load`.
#[derive(Clone, Copy)]
pub(crate) struct Validity {
    pub as_of: Tick,
    pub load: Option<LoadId>,
}

impl Validity {
    /// The sharing rule. A call must not get a result that was evicted before the call started. So it has to
    /// have started first, or to have seen for itself that the load was still current.
    pub(crate) fn covers(self, call: Start) -> bool {
        self.as_of > call.at || (self.load.is_some() && self.load == call.seen)
    }
}

/// A copy of a body's error. It is only for callers of the same function, since another might never give it.
pub(crate) struct SharedError {
    pub function: TypeId,
    pub error: Erased,
}

pub(crate) struct Report {
    pub validity: Validity,
    pub result: Reported,
}

pub(crate) enum Reported {
    /// The claim found this value at this time. `tags` are the leader's.
    Found { value: StoredValue, now: StoreTime, tags: Vec<Address>, has_those_tags: bool },
    /// The leader's body gave this value, or one that cannot be shared.
    Loaded(Option<StoredValue>),
    /// The leader's body failed, with this error if it can be shared.
    Failed { attempt: Option<Attempt>, error: Option<Arc<SharedError>> },
    /// The leader's body gave an error that means absence, and that its function cannot make from an entry.
    NotFound(Option<Arc<SharedError>>),
    /// Another process's load has ended with no value, and a new one has the lock.
    EndedElsewhere { attempt: Attempt, has_failed: bool },
}
