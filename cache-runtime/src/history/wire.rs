//! One process's faulty connection to the shared store.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::Flaw;
use super::scenario::{Faults, ms, one_in, pause};
use crate::address::Address;
use crate::entry::{HEADER_LEN, LOCK_LEN, LockState, ValueHeader};
use crate::store::{
    Action, Listener, MemoryStore, Notice, Op, PendingReplies, SharedReplies, Source, Store, StoreError,
};
use crate::time::{LONGEST, StoreTime};

type Delivered = (Bytes, StoreTime);

pub(super) struct Wire {
    this: Weak<Self>,
    store: Arc<MemoryStore>,
    faults: Faults,
    is_down: AtomicBool,
    listener: OnceLock<Listener>,
    last_claims: Mutex<HashMap<Address, Bytes>>,
}

impl Wire {
    pub(super) fn to(store: Arc<MemoryStore>, faults: Faults) -> Arc<Self> {
        let (is_down, listener, last_claims) = Default::default();
        Arc::new_cyclic(|this| Self { this: this.clone(), store, faults, is_down, listener, last_claims })
    }

    pub(super) async fn suffer_outage(&self) {
        self.tell(Notice::TrustedUntil(Instant::now()));
        self.tell(Notice::Disrupted);
        self.is_down.store(true, Relaxed);
        pause(ms(80)).await;
        self.is_down.store(false, Relaxed);
        self.tell(Notice::Reachable);
        self.subscribe();
    }

    fn subscribe(&self) {
        self.tell(Notice::Subscribed);
        self.tell(Notice::TrustedUntil(Instant::now() + LONGEST));
    }

    fn tell(&self, notice: Notice<'_>) {
        if !self.is_down.load(Relaxed) {
            self.listener.get().unwrap()(notice);
        }
    }

    fn pass_on(self: Arc<Self>, notice: Notice<'_>) {
        let (Notice::Unlocked(address) | Notice::Changed(address)) = notice else { return };
        if self.faults.lost_notices && one_in(2) {
            return;
        }
        let (address, is_change) = (address.clone(), matches!(notice, Notice::Changed(_)));
        tokio::spawn(async move {
            pause(self.faults.notice_delay).await;
            self.tell(if is_change { Notice::Changed(&address) } else { Notice::Unlocked(&address) });
        });
    }

    /// One way, there or back.
    async fn travel(&self) -> Result<(), StoreError> {
        pause(self.faults.delay).await;
        let is_lost = self.is_down.load(Relaxed) || (self.faults.outages && one_in(30));
        if is_lost { Err(StoreError::new("no reply")) } else { Ok(()) }
    }

    async fn round_trip<T>(&self, deliver: impl Fn() -> T) -> Result<T, StoreError> {
        self.travel().await?;
        let mut reply = deliver();
        if self.faults.retries && one_in(4) {
            self.travel().await?;
            reply = deliver();
        }
        self.travel().await.map(|()| reply)
    }

    fn send<R: Clone + Send + Sync + 'static>(
        &self,
        requests: &[R],
        longest_pause: Duration,
        deliver: fn(&Self, &R) -> Delivered,
    ) -> PendingReplies {
        let mut replies = PendingReplies::default();
        for part in requests.chunks(if self.faults.shards { 1 } else { usize::MAX }) {
            let (wire, part, batch) =
                (self.this.upgrade().unwrap(), part.to_vec(), Arc::<SharedReplies>::default());
            replies.each.extend((0..part.len()).map(|index| batch.pending(index)));
            tokio::spawn(async move {
                pause(longest_pause).await;
                let deliver = || part.iter().map(|request| deliver(&wire, request)).collect::<Vec<_>>();
                batch.answer(wire.round_trip(deliver).await.map(|replies| {
                    let now = replies[0].1;
                    (replies.into_iter().map(|(bytes, _)| Ok(bytes)).collect(), now)
                }));
                if wire.faults.echoes && one_in(6) {
                    pause(ms(60)).await;
                    deliver();
                }
            });
        }
        replies
    }

    fn deliver_read(&self, address: &Address) -> Delivered {
        let (entry, now) = only(&self.store.read(&mut std::iter::once(address), Source::Primary));
        let mut entry = entry.to_vec();
        // A caller that is shown an evicted load as still under way shares it, as it would with no sharing rule.
        if entry.is_empty() && Flaw::SharingRule.is_planted() {
            entry = self.last_claims.lock().get(address).map(|lock| lock.to_vec()).unwrap_or_default();
        }
        if self.faults.damage && entry.len() > LOCK_LEN && one_in(4) {
            let at = fastrand::usize(LOCK_LEN..entry.len());
            entry[at] ^= 1 << fastrand::u8(..8);
        }
        (entry.into(), now)
    }

    fn deliver_op(&self, op: &Op) -> Delivered {
        let mut action = op.action.clone();
        match &mut action {
            Action::Renew { lease } if self.faults.lost_renewals => *lease = Duration::ZERO,
            Action::Claim { lease, .. } | Action::Lock { lease, .. } if Flaw::Lock.is_planted() => {
                *lease = Duration::ZERO
            }
            Action::Store { entry, .. } if Flaw::EpochCheck.is_planted() => *entry = self.forge(op, entry),
            _ => {}
        }
        let delivered = only(&self.store.run(vec![Op { action, ..op.clone() }]));
        if matches!(op.action, Action::Claim { .. }) && delivered.0.len() == LOCK_LEN {
            self.last_claims.lock().insert(op.address.clone(), delivered.0.clone());
        }
        delivered
    }

    /// Moves an entry to an epoch that is open, so that the store cannot refuse it.
    fn forge(&self, op: &Op, entry: &[u8]) -> Bytes {
        let (lock, _) = only(&self.store.run(vec![Op { action: Action::Open, ..op.clone() }]));
        let (header, payload) = ValueHeader::read(&op.address, entry).unwrap().unwrap();
        let mut forged = [&[0; HEADER_LEN], payload].concat();
        ValueHeader { epoch: LockState::read(&lock).unwrap().epoch, ..header }
            .write(&op.address, &mut forged);
        forged.into()
    }
}

/// The memory store answers at once.
fn only(replies: &PendingReplies) -> Delivered {
    let reply = replies.each[0].reply().unwrap();
    (reply.bytes.clone(), reply.now)
}

impl Store for Wire {
    fn read(&self, addresses: &mut dyn Iterator<Item = &Address>, _: Source) -> PendingReplies {
        let longest_pause = ms(if self.faults.slow_reads { 40 } else { 0 });
        self.send(&addresses.cloned().collect::<Vec<_>>(), longest_pause, Self::deliver_read)
    }

    fn run(&self, ops: Vec<Op>) -> PendingReplies {
        self.send(&ops, Duration::ZERO, Self::deliver_op)
    }

    fn clear<'a>(&'a self, prefixes: &'a [Address]) -> BoxFuture<'a, Result<(), StoreError>> {
        Box::pin(self.round_trip(|| self.store.clear(prefixes).now_or_never().unwrap().unwrap()))
    }

    fn listen(&self, listener: Listener) {
        self.listener.get_or_init(|| listener);
        self.subscribe();
        let this = self.this.clone();
        self.store.listen(Arc::new(move |notice| this.upgrade().into_iter().for_each(|w| w.pass_on(notice))));
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        self.store.spawn(task);
    }

    fn unreachable(&self) -> Vec<String> {
        Vec::new()
    }
}
