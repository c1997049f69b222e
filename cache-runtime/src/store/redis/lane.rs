//! Merges the requests that wait to be sent to one server. A lone request goes at once.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use futures_util::future::BoxFuture;
use hashbrown::HashTable;
use parking_lot::{Mutex, MutexGuard};

use super::script;
use crate::address::Address;
use crate::store::{Op, PendingReply, SharedReplies, StoreError};

const MAX_IN_FLIGHT: usize = 8;
/// This many are sent while others still run, so that the server works in the meantime.
const ENOUGH_CALLERS: usize = 64;
/// Bounds how long one script call keeps the server to itself.
const MAX_BATCH_BYTES: usize = 256 * 1024;

pub(super) enum Requests {
    Reads(Vec<Address>),
    Ops(Vec<Op>),
}

impl Requests {
    pub(super) fn len(&self) -> usize {
        match self {
            Self::Reads(reads) => reads.len(),
            Self::Ops(ops) => ops.len(),
        }
    }
}

/// Requests that travel together. Dropping it fails them.
pub(super) struct Draft {
    pub requests: Requests,
    pub batch: Arc<SharedReplies>,
    bytes: usize,
}

impl Draft {
    fn new(requests: Requests) -> Self {
        Self { requests, batch: Arc::default(), bytes: 0 }
    }

    fn tickets(&self) -> usize {
        Arc::strong_count(&self.batch) - 1
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if !self.batch.is_answered() {
            self.batch.answer(Err(StoreError::new("the connection is shutting down")));
        }
    }
}

#[derive(Default)]
pub(super) struct Queue {
    max_batch: usize,
    reads: Option<Draft>,
    /// Positions in `reads`, so that each key is asked for once.
    positions: HashTable<usize>,
    ops: Option<Draft>,
    full: VecDeque<Draft>,
    /// How many callers have queued since the pump last took drafts.
    callers: usize,
    /// Whether it was more than one the time before.
    crowded: bool,
    pump_is_busy: bool,
    pump_is_gathering: bool,
    errand_is_out: bool,
    /// An errand that its caller dropped. It goes on, so that its timeout still finds a silent server.
    orphan: Option<RoundTrip>,
    pump: Option<Waker>,
    closed: bool,
}

impl Queue {
    pub(super) fn read(&mut self, address: &Address) -> PendingReply {
        let capacity = if self.crowded { self.max_batch } else { 1 };
        let draft =
            self.reads.get_or_insert_with(|| Draft::new(Requests::Reads(Vec::with_capacity(capacity))));
        let Requests::Reads(reads) = &mut draft.requests else { unreachable!() };
        let same = |&at: &usize| reads[at] == *address;
        let position = self.positions.entry(address.fingerprint(), same, |&at| reads[at].fingerprint());
        let position = *position.or_insert(reads.len()).get();
        if position == reads.len() {
            reads.push(address.clone());
        }
        let ticket = draft.batch.pending(position);
        if reads.len() == self.max_batch {
            self.seal_reads();
        }
        ticket
    }

    pub(super) fn run(&mut self, op: Op) -> PendingReply {
        let draft = self.ops.get_or_insert_with(|| Draft::new(Requests::Ops(Vec::new())));
        let Requests::Ops(ops) = &mut draft.requests else { unreachable!() };
        let ticket = draft.batch.pending(ops.len());
        draft.bytes += script::data(&op).len();
        ops.push(op);
        if ops.len() == self.max_batch || draft.bytes >= MAX_BATCH_BYTES {
            self.full.extend(self.ops.take());
        }
        ticket
    }

    fn seal_reads(&mut self) {
        self.full.extend(self.reads.take());
        self.positions.clear();
    }

    fn is_empty(&self) -> bool {
        self.reads.is_none() && self.ops.is_none() && self.full.is_empty()
    }

    fn is_quiet(&self) -> bool {
        self.is_empty() && !(self.crowded || self.pump_is_busy || self.errand_is_out || self.closed)
    }

    /// Skips what nobody waits for any more, which bounds the queue when the server is slow.
    fn pop(&mut self) -> Option<Draft> {
        while !self.is_empty() {
            if self.full.is_empty() {
                self.seal_reads();
                self.full.extend(self.ops.take());
            }
            if let Some(draft) = self.full.pop_front().filter(|draft| draft.tickets() > 0) {
                return Some(draft);
            }
        }
        None
    }
}

type RoundTrip = BoxFuture<'static, ()>;
pub(super) type Sender = Box<dyn Fn(Draft) -> RoundTrip + Send + Sync>;

struct Shared {
    queue: Mutex<Queue>,
    send: Sender,
}

fn wake_pump(mut queue: MutexGuard<'_, Queue>) {
    let pump = queue.pump.take();
    drop(queue);
    pump.into_iter().for_each(Waker::wake);
}

/// Dropping it ends the pump, once the queue is empty.
pub(super) struct Lane(Arc<Shared>);

impl Lane {
    /// Starts the task that sends drafts, on the current executor.
    pub(super) fn start(max_batch: usize, send: Sender) -> Self {
        let shared = Arc::new(Shared { queue: Mutex::new(Queue { max_batch, ..Queue::default() }), send });
        tokio::spawn(Pump(Arc::clone(&shared)).run());
        Self(shared)
    }

    /// A caller that has the lane to itself gets the round trip to run. Going through the pump would
    /// cost it two more task switches, and with them a wake-up of another thread.
    #[inline]
    pub(super) fn push(&self, add: impl FnOnce(&mut Queue)) -> Option<RoundTrip> {
        let mut queue = self.0.queue.lock();
        let was_quiet = queue.is_quiet();
        add(&mut queue);
        if was_quiet && queue.full.is_empty() {
            let draft = queue.pop()?;
            queue.errand_is_out = true;
            drop(queue);
            return Some(Box::pin(Errand { trip: Some((self.0.send)(draft)), lane: Arc::clone(&self.0) }));
        }
        queue.callers += 1;
        while queue.closed && queue.pop().is_some() {}
        if !queue.pump_is_gathering || queue.callers >= ENOUGH_CALLERS {
            wake_pump(queue);
        }
        None
    }

    /// Whether its executor is gone.
    pub(super) fn is_closed(&self) -> bool {
        self.0.queue.lock().closed
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        let mut queue = self.0.queue.lock();
        queue.closed = true;
        wake_pump(queue);
    }
}

struct Errand {
    trip: Option<RoundTrip>,
    lane: Arc<Shared>,
}

impl Future for Errand {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        if let Some(trip) = &mut self.trip {
            ready!(trip.as_mut().poll(cx));
        }
        self.trip = None;
        Poll::Ready(())
    }
}

impl Drop for Errand {
    fn drop(&mut self) {
        let mut queue = self.lane.queue.lock();
        if self.trip.is_some() && !queue.closed {
            queue.orphan = self.trip.take();
            wake_pump(queue);
        } else {
            queue.errand_is_out = false;
        }
    }
}

struct Pump(Arc<Shared>);

impl Pump {
    async fn run(self) {
        let mut in_flight = Vec::new();
        while poll_fn(|cx| self.poll_work(&mut in_flight, cx)).await {
            self.gather().await;
            let mut queue = self.0.queue.lock();
            queue.pump_is_gathering = false;
            if let Some(orphan) = queue.orphan.take() {
                queue.errand_is_out = false;
                in_flight.push(orphan);
            }
            (queue.crowded, queue.callers, queue.pump_is_busy) = (queue.callers > 1, 0, true);
            while in_flight.len() < MAX_IN_FLIGHT
                && let Some(draft) = queue.pop()
            {
                in_flight.push((self.0.send)(draft));
            }
        }
    }

    /// Lets runnable callers queue. The executor runs a woken task next, so each would otherwise travel alone.
    async fn gather(&self) {
        let pump = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
        {
            let mut queue = self.0.queue.lock();
            if queue.callers >= ENOUGH_CALLERS {
                return;
            }
            (queue.pump, queue.pump_is_gathering) = (Some(pump), true);
        }
        tokio::task::yield_now().await;
    }

    /// Drives the round trips until there is room and work for another. False once the lane is done.
    fn poll_work(&self, in_flight: &mut Vec<RoundTrip>, cx: &mut Context<'_>) -> Poll<bool> {
        // Not `FuturesUnordered`, which yields, and so puts this task behind every caller that it has woken.
        in_flight.retain_mut(|trip| trip.as_mut().poll(cx).is_pending());
        let mut queue = self.0.queue.lock();
        queue.pump_is_busy = !in_flight.is_empty();
        match (queue.is_empty() && queue.orphan.is_none(), in_flight.len()) {
            (true, 0) if queue.closed => return Poll::Ready(false),
            (true, _) => queue.pump = Some(cx.waker().clone()),
            (false, MAX_IN_FLIGHT..) => {}
            (false, _) => {
                return Poll::Ready(true);
            }
        }
        Poll::Pending
    }
}

impl Drop for Pump {
    fn drop(&mut self) {
        let mut queue = self.0.queue.lock();
        queue.closed = true;
        while queue.pop().is_some() {}
        // It may own the node, whose drop takes this lock.
        let orphan = queue.orphan.take();
        drop(queue);
        drop(orphan);
    }
}
