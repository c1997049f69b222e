//! The store of a single process. It does to the same bytes what `redis/protocol.lua` does.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use foldhash::HashMap;
use futures_util::future::BoxFuture;
use parking_lot::{Mutex, RwLock};
use tokio::time::Instant;

use super::{
    Action, Ending, Intent, LAST_TRY, Listener, Notice, Op, PendingReplies, Purpose, Source, Status, Store,
    StoreError,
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
            Action::Lock { lease, seniority } => return self.lock(*lease, *seniority),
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
            Action::Store { entry, purpose } => self.store(entry, *purpose),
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
        // The former owner may still store, so the epoch must outlast this claim.
        lock.waited |= lock.owner.is_some() && !owns;
        lock.epoch.get_or_insert(self.fresh_epoch);
        self.grant(lease)
    }

    /// A lock's key keeps the seniority of its most senior waiter in `failures`.
    fn lock(&mut self, lease: Duration, seniority: u8) -> Bytes {
        if !self.owns() {
            let lock = &mut self.slot.lock;
            if lock.deadline > self.now && (lock.owner.is_some() || seniority < lock.failures) {
                if seniority != LAST_TRY {
                    (lock.waited, lock.failures) = (true, lock.failures.max(seniority));
                }
                return self.slot.lock_section();
            }
            (lock.epoch, lock.failures) = (Some(self.fresh_epoch), 0);
        }
        self.grant(lease)
    }

    fn grant(&mut self, lease: Duration) -> Bytes {
        (self.slot.lock.owner, self.slot.lock.deadline) = (Some(self.op.token), self.now.plus(lease));
        self.extend();
        self.slot.lock_section()
    }

    fn release(&mut self, ending: Ending) -> Status {
        if !self.owns() {
            return Status::Refused;
        }
        let status = self.slot.status(ending == Ending::Unstored && !self.slot.stored.is_empty());
        let LockState { waited, failures, epoch, .. } = self.slot.lock;
        let is_shared = waited || epoch.is_some_and(|epoch| epoch.nonce != self.op.token.0);
        let unfinished = LockState {
            waited,
            failures,
            epoch: if is_shared { epoch } else { None },
            ..LockState::default()
        };
        let after = |pause: Duration| if pause.is_zero() { StoreTime(0) } else { self.now.plus(pause) };
        self.slot.lock = match ending {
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
                self.slot.stored.clear();
                LockState::default()
            }
        };
        if self.slot.stored.is_empty() && !waited && !matches!(ending, Ending::Unlocked { .. }) {
            self.slot = Slot::default();
        } else {
            self.extend();
        }
        self.announce(status)
    }

    fn store(&mut self, entry: &Bytes, purpose: Purpose) -> Status {
        if self.slot.lock.epoch.is_none() || self.slot.lock.epoch != value_epoch(entry) {
            self.release(Ending::Unused);
            return Status::Refused;
        }
        let status = self.slot.status(purpose == Purpose::Put || !self.slot.stored.is_empty());
        if purpose == Purpose::ForWaiters && !self.slot.lock.waited {
            self.slot = Slot::default();
        } else {
            self.slot = Slot { stored: entry.clone(), ..Slot::default() };
            self.extend();
        }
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

    fn clear<'a>(&'a self, prefixes: &'a [Address]) -> BoxFuture<'a, Result<(), StoreError>> {
        Box::pin(async move {
            for prefix in prefixes {
                self.keys.write().slots.retain(|address, _| !address.bytes().starts_with(prefix.bytes()));
                self.publish(Notice::Changed(prefix));
            }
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
