//! The protocol's operations, and what their replies mean.

use std::time::Duration;

use bytes::Bytes;

use crate::address::Address;
use crate::entry::{Epoch, LOCK_LEN, LockState, Token, ValueId};

#[derive(Clone, Debug)]
pub(crate) struct Op {
    pub address: Address,
    /// The lock's owner, and the nonce of any epoch that the operation opens.
    pub token: Token,
    /// How long the key must live from now on.
    pub key_life: Duration,
    pub action: Action,
}

impl Op {
    pub(crate) fn evict(address: Address) -> Self {
        Self { address, token: Token(0), key_life: Duration::ZERO, action: Action::Evict }
    }

    pub(crate) fn delete(address: Address) -> Self {
        Self { action: Action::Delete, ..Self::evict(address) }
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Action {
    /// Takes the lock and checks again, in one step. Replies with a [`Claimed`].
    Claim { lease: Duration, intent: Intent, rejected: ValueId },
    /// Takes a `#[distributed_lock]`, in a new epoch. Replies with a [`Claimed`].
    ///
    /// A caller that is refused leaves its `seniority`, which grows as it waits. After the next release
    /// the lock is reserved for callers at least as senior, so that a distant process gets its turn.
    Lock { lease: Duration, seniority: u8 },
    /// For the owner only. Replies with a [`Status`].
    Renew { lease: Duration },
    /// For the owner only. Replies with a [`Status`].
    Release(Ending),
    /// Writes a whole entry if its epoch is still open, and unlocks. Replies with a [`Status`].
    Store { entry: Bytes, purpose: Purpose },
    /// Opens a new epoch, which voids any load in flight. Replies with the lock section.
    Open,
    /// Prolongs a key, and gives it an epoch (a tag's generation) if it has none. Replies with the start of its entry.
    Tag,
    /// As `Tag`, but where there is no epoch it does nothing and replies with no bytes, so what was evicted stays gone.
    Prolong,
    /// Deletes the key and announces it.
    Evict,
    /// Deletes the key in silence, for a clear, which announces all its keys at once.
    Delete,
}

/// Why a lock is wanted. `protocol.lua` knows these numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Intent {
    /// To fill a miss: any value but the rejected one will do instead.
    Load = 0,
    /// As `Load`, but nobody waits, and a failed refresh's back-off is respected.
    Refresh = 1,
    /// To load whatever value there is.
    Reload = 2,
}

/// The seniority of a caller that will not wait again. It takes a reserved lock, and reserves none.
pub(crate) const LAST_TRY: u8 = u8::MAX;

/// Why an entry is written. `protocol.lua` knows these numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    Load = 0,
    /// Announced even if it replaces nothing, because local copies may outlive a key.
    Put = 1,
    /// Only to answer those who wait for the lock. If nobody does, it ends as [`Ending::Unstored`].
    ForWaiters = 2,
}

/// How a lock's holder ended without storing a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    /// It ran no body. Waiters see the same epoch and count of failures, and so no load that ended.
    Unused,
    /// Its body was dropped. That counts as a failure, but a load that has lost the lock may still store.
    Cancelled,
    /// Its body failed. Any old value stays, and refreshes pause.
    Failed { back_off: Duration },
    /// Its result is not to be stored, so any old value is out of date and goes.
    Unstored,
    /// It held a `#[distributed_lock]`. The key stays, so that the next fencing token is greater, and
    /// the most senior waiter has this long to take it.
    Unlocked { reserve_for: Duration },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Claimed {
    /// The reply is an entry with a value.
    Value,
    /// Someone else has the lock.
    Held(LockState),
    Granted {
        epoch: Epoch,
        failures: u8,
    },
}

impl Claimed {
    pub(crate) fn read(reply: &[u8], token: Token) -> Self {
        if reply.len() != LOCK_LEN {
            return Self::Value;
        }
        match LockState::read(reply) {
            Some(LockState { owner, epoch: Some(epoch), failures, .. }) if owner == Some(token) => {
                Self::Granted { epoch, failures }
            }
            Some(lock) => Self::Held(lock),
            None => Self::Value,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Status {
    /// Not the owner, or not the open epoch.
    Refused,
    Done,
    /// Done, and waiters in other processes were told.
    Woke,
    /// Done, an older value is gone, and everyone was told.
    Changed,
}

impl Status {
    pub(crate) fn read(reply: &[u8]) -> Self {
        [Self::Done, Self::Woke, Self::Changed]
            .into_iter()
            .find(|status| status.bytes() == reply)
            .unwrap_or(Self::Refused)
    }

    pub(crate) fn bytes(self) -> &'static [u8] {
        match self {
            Self::Refused => b"r",
            Self::Done => b"d",
            Self::Woke => b"w",
            Self::Changed => b"c",
        }
    }
}
