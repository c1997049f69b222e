//! What each operation does to its key. `redis/protocol.lua` does the same, and a test compares the two.

use std::time::Duration;

use bytes::Bytes;

use crate::entry::{Epoch, LOCK_LEN, LockState, VALUE_ID_LEN, ValueId, value_epoch};
use crate::store::{Action, Ending, Intent, LAST_TRY, Op, Purpose, Status};
use crate::time::StoreTime;

/// What a key holds. The default is a missing key.
#[derive(Clone, Default)]
pub(super) struct KeyState {
    pub lock: LockState,
    /// The entry's value section, or nothing.
    pub value: Bytes,
    pub expires: StoreTime,
}

impl KeyState {
    pub(super) fn entry_len(&self) -> usize {
        LOCK_LEN + self.value.len()
    }

    pub(super) fn write_entry(&self, out: &mut Vec<u8>) {
        self.lock.write(out);
        out.extend_from_slice(&self.value);
    }

    fn value_id(&self) -> &[u8] {
        &self.value[..self.value.len().min(VALUE_ID_LEN)]
    }

    /// The lock section, followed by `rest`.
    fn reply(&self, rest: &[u8]) -> Bytes {
        let mut reply = Vec::with_capacity(LOCK_LEN + rest.len());
        self.lock.write(&mut reply);
        reply.extend_from_slice(rest);
        reply.into()
    }

    fn lock_section(&self) -> Bytes {
        self.reply(&[])
    }

    fn status(&self, changed: bool) -> Status {
        match (changed, self.lock.waited) {
            (true, _) => Status::Changed,
            (false, true) => Status::Woke,
            (false, false) => Status::Done,
        }
    }
}

/// One operation at work on its key.
pub(super) struct Operation<'a> {
    pub op: &'a Op,
    pub key: &'a mut KeyState,
    pub now: StoreTime,
    /// The epoch to open, if it opens one.
    pub fresh_epoch: Epoch,
    /// What listeners are to be told.
    pub announced: Status,
}

impl Operation<'_> {
    /// Returns the reply.
    pub(super) fn run(&mut self) -> Bytes {
        let status = match &self.op.action {
            Action::Claim { lease, intent, rejected } => return self.claim(*lease, *intent, rejected),
            Action::Lock { lease, seniority } => return self.lock(*lease, *seniority),
            Action::Tag | Action::Prolong if self.key.lock.epoch.is_some() || !self.key.value.is_empty() => {
                self.extend();
                return self.key.reply(self.key.value_id());
            }
            Action::Prolong => return Bytes::new(),
            Action::Open | Action::Tag => {
                self.key.lock.epoch = Some(self.fresh_epoch);
                self.extend();
                return self.key.lock_section();
            }
            Action::Renew { lease } if self.owns() => {
                self.key.lock.deadline = self.now.plus(*lease);
                self.extend();
                Status::Done
            }
            Action::Renew { .. } => Status::Refused,
            Action::Release(ending) => self.release(*ending),
            Action::Store { entry, purpose } => self.store(entry, *purpose),
            Action::Evict | Action::Delete => {
                *self.key = KeyState::default();
                self.announce(self.key.status(matches!(self.op.action, Action::Evict)))
            }
        };
        Bytes::from_static(status.bytes())
    }

    fn claim(&mut self, lease: Duration, intent: Intent, rejected: &ValueId) -> Bytes {
        let wants_value = matches!(intent, Intent::Load | Intent::Refresh);
        if wants_value && !self.key.value.is_empty() && self.key.value_id() != rejected.bytes() {
            return self.key.reply(&self.key.value);
        }
        let owns = self.owns();
        let lock = &mut self.key.lock;
        let pending = !owns && lock.deadline > self.now;
        if pending && (intent == Intent::Refresh || lock.owner.is_some()) {
            lock.waited |= intent != Intent::Refresh;
            return self.key.lock_section();
        }
        // The former owner may still store, so the epoch must outlast this claim.
        lock.waited |= lock.owner.is_some() && !owns;
        lock.epoch.get_or_insert(self.fresh_epoch);
        self.grant(lease)
    }

    /// A lock's key keeps the seniority of its most senior waiter in `failures`.
    fn lock(&mut self, lease: Duration, seniority: u8) -> Bytes {
        if !self.owns() {
            let lock = &mut self.key.lock;
            if lock.deadline > self.now && (lock.owner.is_some() || seniority < lock.failures) {
                if seniority != LAST_TRY {
                    (lock.waited, lock.failures) = (true, lock.failures.max(seniority));
                }
                return self.key.lock_section();
            }
            (lock.epoch, lock.failures) = (Some(self.fresh_epoch), 0);
        }
        self.grant(lease)
    }

    fn grant(&mut self, lease: Duration) -> Bytes {
        (self.key.lock.owner, self.key.lock.deadline) = (Some(self.op.token), self.now.plus(lease));
        self.extend();
        self.key.lock_section()
    }

    fn release(&mut self, ending: Ending) -> Status {
        if !self.owns() {
            return Status::Refused;
        }
        let status = self.key.status(ending == Ending::Unstored && !self.key.value.is_empty());
        let LockState { waited, failures, epoch, .. } = self.key.lock;
        let is_shared = waited || epoch.is_some_and(|epoch| epoch.nonce != self.op.token.0);
        let unfinished = LockState {
            waited,
            failures,
            epoch: if is_shared { epoch } else { None },
            ..LockState::default()
        };
        let after = |pause: Duration| if pause.is_zero() { StoreTime(0) } else { self.now.plus(pause) };
        self.key.lock = match ending {
            Ending::Unused => unfinished,
            Ending::Cancelled => LockState { failures: failures.saturating_add(1), ..unfinished },
            Ending::Unlocked { reserve_for } => {
                LockState { failures, epoch, deadline: after(reserve_for), ..LockState::default() }
            }
            Ending::Failed { back_off } => LockState {
                failures: failures.saturating_add(1),
                deadline: after(back_off),
                ..LockState::default()
            },
            Ending::Unstored => {
                self.key.value.clear();
                LockState::default()
            }
        };
        if self.key.value.is_empty() && !waited && !matches!(ending, Ending::Unlocked { .. }) {
            *self.key = KeyState::default();
        } else {
            self.extend();
        }
        self.announce(status)
    }

    fn store(&mut self, entry: &Bytes, purpose: Purpose) -> Status {
        if self.key.lock.epoch.is_none() || self.key.lock.epoch != value_epoch(entry) {
            self.release(Ending::Unused);
            return Status::Refused;
        }
        let status = self.key.status(purpose == Purpose::Put || !self.key.value.is_empty());
        if purpose == Purpose::ForWaiters && !self.key.lock.waited {
            *self.key = KeyState::default();
        } else {
            *self.key = KeyState { value: entry.slice(LOCK_LEN..), ..KeyState::default() };
            self.extend();
        }
        self.announce(status)
    }

    fn owns(&self) -> bool {
        self.key.lock.owner == Some(self.op.token)
    }

    fn extend(&mut self) {
        self.key.expires = self.key.expires.max(self.now.plus(self.op.key_life));
    }

    fn announce(&mut self, status: Status) -> Status {
        self.announced = status;
        status
    }
}
