//! The store of a single process. It does to the same bytes what `redis/protocol.lua` does.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use foldhash::HashMap;
use futures_util::future::BoxFuture;
use parking_lot::{Mutex, RwLock};
use tokio::time::Instant;

use super::{
    Action, Ending, Intent, Listener, Notice, Op, PendingReplies, Source, Status, Store, StoreError,
};
use crate::address::Address;
use crate::entry::{Epoch, LOCK_LEN, LockState, ValueId, value_epoch};
use crate::time::{LONGEST, StoreTime};

pub(crate) struct MemoryStore {
    /// Time passes by tokio's clock, so that tests can pause and advance it.
    started: (Instant, Duration),
    keys: RwLock<Keys>,
    listeners: Mutex<Vec<Listener>>,
}

#[derive(Default)]
struct Keys {
    slots: HashMap<Address, Slot>,
    last_epoch_micros: u64,
    /// Counts down with each write, so that sweeping costs a constant per write.
    writes_until_sweep: usize,
}

#[derive(Clone, Default)]
struct Slot {
    lock: LockState,
    /// The whole entry as it was stored, or nothing. Its lock section is blank.
    stored: Bytes,
    expires: StoreTime,
}

impl Slot {
    fn lock_section(&self) -> Bytes {
        let mut section = Vec::with_capacity(LOCK_LEN);
        self.lock.write(&mut section);
        section.into()
    }

    fn entry(&self) -> Bytes {
        if self.stored.is_empty() {
            self.lock_section()
        } else if self.lock == LockState::default() {
            self.stored.clone()
        } else {
            [&self.lock_section(), &self.stored[LOCK_LEN..]].concat().into()
        }
    }

    fn status(&self, changed: bool) -> Status {
        match (changed, self.lock.waited) {
            (true, _) => Status::Changed,
            (false, true) => Status::Woke,
            (false, false) => Status::Done,
        }
    }
}

/// One operation at work on its key. A slot that it leaves expired is deleted.
struct Step<'a> {
    op: &'a Op,
    slot: Slot,
    now: StoreTime,
    fresh_epoch: Epoch,
    announced: Status,
}

impl Step<'_> {
    fn run(&mut self) -> Bytes {
        let status = match &self.op.action {
            Action::Claim { lease, intent, rejected } => return self.claim(*lease, *intent, rejected),
            Action::Tag if self.slot.lock.epoch.is_some() || !self.slot.stored.is_empty() => {
                self.extend();
                return self.slot.entry();
            }
            Action::Open | Action::Tag => {
                self.slot.lock.epoch = Some(self.fresh_epoch);
                self.extend();
                return self.slot.lock_section();
            }
            Action::Renew { lease } if self.owns() => {
                self.slot.lock.deadline = self.now.plus(*lease);
                self.extend();
                Status::Done
            }
            Action::Renew { .. } => Status::Refused,
            Action::Release(ending) => self.release(*ending),
            Action::Store { entry, is_put } => self.store(entry, *is_put),
            Action::Evict | Action::Delete => {
                self.slot = Slot::default();
                self.announce(self.slot.status(matches!(self.op.action, Action::Evict)))
            }
        };
        Bytes::from_static(status.bytes())
    }

    fn claim(&mut self, lease: Duration, intent: Intent, rejected: &ValueId) -> Bytes {
        let wants_value = matches!(intent, Intent::Load | Intent::Refresh);
        if wants_value && !self.slot.stored.is_empty() && ValueId::of(&self.slot.stored) != *rejected {
            return self.slot.entry();
        }
        let owns = self.owns();
        let lock = &mut self.slot.lock;
        let pending = !owns && lock.deadline > self.now;
        if pending && (intent == Intent::Refresh || lock.owner.is_some()) {
            lock.waited |= intent != Intent::Refresh;
            return self.slot.lock_section();
        }
        if lock.epoch.is_none() || (intent == Intent::Exclusive && !owns) {
            lock.epoch = Some(self.fresh_epoch);
        }
        (lock.owner, lock.deadline) = (Some(self.op.token), self.now.plus(lease));
        self.extend();
        self.slot.lock_section()
    }

    fn release(&mut self, ending: Ending) -> Status {
        if !self.owns() {
            return Status::Refused;
        }
        let status = self.slot.status(ending == Ending::Unstored && !self.slot.stored.is_empty());
        let LockState { waited, failures, epoch, .. } = self.slot.lock;
        self.slot.lock = match ending {
            Ending::Abandoned => LockState { waited, failures, epoch, ..LockState::default() },
            Ending::Unlocked => LockState { failures, epoch, ..LockState::default() },
            Ending::Failed { back_off } => LockState {
                failures: failures.saturating_add(1),
                deadline: self.now.plus(back_off),
                ..LockState::default()
            },
            Ending::Unstored => {
                self.slot.stored.clear();
                LockState::default()
            }
        };
        if self.slot.stored.is_empty() && !waited && ending != Ending::Unlocked {
            self.slot = Slot::default();
        } else {
            self.extend();
        }
        self.announce(status)
    }

    fn store(&mut self, entry: &Bytes, is_put: bool) -> Status {
        if self.slot.lock.epoch.is_none() || self.slot.lock.epoch != value_epoch(entry) {
            self.release(Ending::Abandoned);
            return Status::Refused;
        }
        let status = self.slot.status(is_put || !self.slot.stored.is_empty());
        self.slot = Slot { stored: entry.clone(), ..Slot::default() };
        self.extend();
        self.announce(status)
    }

    fn owns(&self) -> bool {
        self.slot.lock.owner == Some(self.op.token)
    }

    fn extend(&mut self) {
        self.slot.expires = self.slot.expires.max(self.now.plus(self.op.key_life));
    }

    fn announce(&mut self, status: Status) -> Status {
        self.announced = status;
        status
    }
}

impl Keys {
    fn run(&mut self, op: &Op, now: StoreTime) -> (Bytes, Status) {
        self.last_epoch_micros = (self.last_epoch_micros + 1).max(now.0 * 1000);
        let fresh_epoch = Epoch { micros: self.last_epoch_micros, nonce: op.token.0 };
        let slot = self.slots.remove(&op.address).filter(|slot| slot.expires > now).unwrap_or_default();
        let mut step = Step { op, slot, now, fresh_epoch, announced: Status::Done };
        let reply = step.run();
        if step.slot.expires > now {
            self.slots.insert(op.address.clone(), step.slot);
        }
        self.writes_until_sweep = self.writes_until_sweep.checked_sub(1).unwrap_or_else(|| {
            self.slots.retain(|_, slot| slot.expires > now);
            self.slots.capacity()
        });
        (reply, step.announced)
    }
}

impl MemoryStore {
    pub(crate) fn new() -> Self {
        let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self { started: (Instant::now(), since_1970), keys: RwLock::default(), listeners: Mutex::default() }
    }

    fn now(&self) -> StoreTime {
        StoreTime((self.started.1 + self.started.0.elapsed()).as_millis() as u64)
    }

    fn publish(&self, notice: Notice<'_>) {
        let listeners = self.listeners.lock().clone();
        listeners.iter().for_each(|listener| listener(notice));
    }
}

impl Store for MemoryStore {
    fn read(&self, addresses: &mut dyn Iterator<Item = &Address>, _: Source) -> PendingReplies {
        let (keys, now) = (self.keys.read(), self.now());
        let live = |address| keys.slots.get(address).filter(|slot| slot.expires > now);
        PendingReplies::ready(
            addresses.map(|a| Ok(live(a).map(Slot::entry).unwrap_or_default())).collect(),
            now,
        )
    }

    fn run(&self, ops: Vec<Op>) -> PendingReplies {
        let now = self.now();
        let run = |op: &Op| {
            let (reply, announced) = self.keys.write().run(op, now);
            match announced {
                Status::Woke => self.publish(Notice::Unlocked(&op.address)),
                Status::Changed => self.publish(Notice::Changed(&op.address)),
                Status::Done | Status::Refused => {}
            }
            Ok(reply)
        };
        PendingReplies::ready(ops.iter().map(run).collect(), now)
    }

    fn clear<'a>(&'a self, prefix: &'a Address) -> BoxFuture<'a, Result<(), StoreError>> {
        Box::pin(async move {
            self.keys.write().slots.retain(|address, _| !address.bytes().starts_with(prefix.bytes()));
            self.publish(Notice::Changed(prefix));
            Ok(())
        })
    }

    fn listen(&self, listener: Listener) {
        self.listeners.lock().push(listener.clone());
        listener(Notice::Subscribed);
        listener(Notice::HeardUntil(Instant::now() + LONGEST));
    }

    /// With no other process to take a lock over, the caller's executor will do. Without one, what
    /// is dropped here is made up for: locks lapse, and readers apply queued evictions.
    fn spawn(&self, task: BoxFuture<'static, ()>) {
        if let Ok(executor) = tokio::runtime::Handle::try_current() {
            executor.spawn(task);
        }
    }

    fn unreachable(&self) -> Vec<String> {
        Vec::new()
    }
}
