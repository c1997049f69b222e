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
pub(super) struct RequestBatch {
    pub requests: Requests,
    pub replies: Arc<SharedReplies>,
    bytes: usize,
}

impl RequestBatch {
    fn new(requests: Requests) -> Self {
        Self { requests, replies: Arc::default(), bytes: 0 }
    }

    fn receivers(&self) -> usize {
        Arc::strong_count(&self.replies) - 1
    }
}

impl Drop for RequestBatch {
    fn drop(&mut self) {
        if !self.replies.is_answered() {
            self.replies.answer(Err(StoreError::new("the connection is shutting down")));
        }
    }
}

#[derive(Default)]
pub(super) struct Unsent {
    max_batch: usize,
    reads: Option<RequestBatch>,
    /// Positions in `reads`, so that each key is asked for once.
    positions: HashTable<usize>,
    ops: Option<RequestBatch>,
    full: VecDeque<RequestBatch>,
    /// How many callers have queued since the flusher last took batches.
    callers: usize,
    /// Whether it was more than one the time before.
    crowded: bool,
    flusher_is_busy: bool,
    flusher_is_gathering: bool,
    is_sending_directly: bool,
    /// An direct_send that its caller dropped. It goes on, so that its timeout still finds a silent server.
    abandoned: Option<RoundTrip>,
    flusher: Option<Waker>,
    closed: bool,
}

impl Unsent {
    pub(super) fn read(&mut self, address: &Address) -> PendingReply {
        let capacity = if self.crowded { self.max_batch } else { 1 };
        let batch = self
            .reads
            .get_or_insert_with(|| RequestBatch::new(Requests::Reads(Vec::with_capacity(capacity))));
        let Requests::Reads(reads) = &mut batch.requests else { unreachable!() };
        let same = |&at: &usize| reads[at] == *address;
        let position = self.positions.entry(address.fingerprint(), same, |&at| reads[at].fingerprint());
        let position = *position.or_insert(reads.len()).get();
        if position == reads.len() {
            reads.push(address.clone());
        }
        let reply = batch.replies.pending(position);
        if reads.len() == self.max_batch {
            self.close_reads();
        }
        reply
    }

    pub(super) fn run(&mut self, op: Op) -> PendingReply {
        let batch = self.ops.get_or_insert_with(|| RequestBatch::new(Requests::Ops(Vec::new())));
        let Requests::Ops(ops) = &mut batch.requests else { unreachable!() };
        let reply = batch.replies.pending(ops.len());
        batch.bytes += script::data(&op).len();
        ops.push(op);
        if ops.len() == self.max_batch || batch.bytes >= MAX_BATCH_BYTES {
            self.full.extend(self.ops.take());
        }
        reply
    }

    fn close_reads(&mut self) {
        self.full.extend(self.reads.take());
        self.positions.clear();
    }

    fn is_empty(&self) -> bool {
        self.reads.is_none() && self.ops.is_none() && self.full.is_empty()
    }

    fn is_quiet(&self) -> bool {
        self.is_empty() && !(self.crowded || self.flusher_is_busy || self.is_sending_directly || self.closed)
    }

    /// Skips what nobody waits for any more, which bounds the queue when the server is slow.
    fn pop(&mut self) -> Option<RequestBatch> {
        while !self.is_empty() {
            if self.full.is_empty() {
                self.close_reads();
                self.full.extend(self.ops.take());
            }
            if let Some(batch) = self.full.pop_front().filter(|batch| batch.receivers() > 0) {
                return Some(batch);
            }
        }
        None
    }
}

type RoundTrip = BoxFuture<'static, ()>;
pub(super) type SendBatch = Box<dyn Fn(RequestBatch) -> RoundTrip + Send + Sync>;

struct Shared {
    queue: Mutex<Unsent>,
    send: SendBatch,
}

fn wake_flusher(mut queue: MutexGuard<'_, Unsent>) {
    let flusher = queue.flusher.take();
    drop(queue);
    flusher.into_iter().for_each(Waker::wake);
}

/// Dropping it ends the flusher, once the queue is empty.
pub(super) struct SendQueue(Arc<Shared>);

impl SendQueue {
    /// Starts the task that sends batches, on the current executor.
    pub(super) fn start(max_batch: usize, send: SendBatch) -> Self {
        let shared = Arc::new(Shared { queue: Mutex::new(Unsent { max_batch, ..Unsent::default() }), send });
        tokio::spawn(Flusher(Arc::clone(&shared)).run());
        Self(shared)
    }

    /// A caller that has the queue to itself gets the round trip to run. Going through the flusher would
    /// cost it two more task switches, and with them a wake-up of another thread.
    #[inline]
    pub(super) fn push(&self, add: impl FnOnce(&mut Unsent)) -> Option<RoundTrip> {
        let mut queue = self.0.queue.lock();
        let was_quiet = queue.is_quiet();
        add(&mut queue);
        if was_quiet && queue.full.is_empty() {
            let batch = queue.pop()?;
            queue.is_sending_directly = true;
            drop(queue);
            return Some(Box::pin(DirectSend {
                trip: Some((self.0.send)(batch)),
                queue: Arc::clone(&self.0),
            }));
        }
        queue.callers += 1;
        while queue.closed && queue.pop().is_some() {}
        if !queue.flusher_is_gathering || queue.callers >= ENOUGH_CALLERS {
            wake_flusher(queue);
        }
        None
    }

    /// Whether its executor is gone.
    pub(super) fn is_closed(&self) -> bool {
        self.0.queue.lock().closed
    }
}

impl Drop for SendQueue {
    fn drop(&mut self) {
        let mut queue = self.0.queue.lock();
        queue.closed = true;
        wake_flusher(queue);
    }
}

struct DirectSend {
    trip: Option<RoundTrip>,
    queue: Arc<Shared>,
}

impl Future for DirectSend {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        if let Some(trip) = &mut self.trip {
            ready!(trip.as_mut().poll(cx));
        }
        self.trip = None;
        Poll::Ready(())
    }
}

impl Drop for DirectSend {
    fn drop(&mut self) {
        let mut queue = self.queue.queue.lock();
        if self.trip.is_some() && !queue.closed {
            queue.abandoned = self.trip.take();
            wake_flusher(queue);
        } else {
            queue.is_sending_directly = false;
        }
    }
}

struct Flusher(Arc<Shared>);

impl Flusher {
    async fn run(self) {
        let mut in_flight = Vec::new();
        while poll_fn(|cx| self.poll_work(&mut in_flight, cx)).await {
            self.gather().await;
            let mut queue = self.0.queue.lock();
            queue.flusher_is_gathering = false;
            if let Some(abandoned) = queue.abandoned.take() {
                queue.is_sending_directly = false;
                in_flight.push(abandoned);
            }
            (queue.crowded, queue.callers, queue.flusher_is_busy) = (queue.callers > 1, 0, true);
            while in_flight.len() < MAX_IN_FLIGHT
                && let Some(batch) = queue.pop()
            {
                in_flight.push((self.0.send)(batch));
            }
        }
    }

    /// Lets runnable callers queue. The executor runs a woken task next, so each would otherwise travel alone.
    async fn gather(&self) {
        let flusher = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
        {
            let mut queue = self.0.queue.lock();
            if queue.callers >= ENOUGH_CALLERS {
                return;
            }
            (queue.flusher, queue.flusher_is_gathering) = (Some(flusher), true);
        }
        tokio::task::yield_now().await;
    }

    /// Drives the round trips until there is room and work for another. False once the queue is done.
    fn poll_work(&self, in_flight: &mut Vec<RoundTrip>, cx: &mut Context<'_>) -> Poll<bool> {
        // Not `FuturesUnordered`, which yields, and so puts this task behind every caller that it has woken.
        in_flight.retain_mut(|trip| trip.as_mut().poll(cx).is_pending());
        let mut queue = self.0.queue.lock();
        queue.flusher_is_busy = !in_flight.is_empty();
        match (queue.is_empty() && queue.abandoned.is_none(), in_flight.len()) {
            (true, 0) if queue.closed => return Poll::Ready(false),
            (true, _) => queue.flusher = Some(cx.waker().clone()),
            (false, MAX_IN_FLIGHT..) => {}
            (false, _) => {
                return Poll::Ready(true);
            }
        }
        Poll::Pending
    }
}

impl Drop for Flusher {
    fn drop(&mut self) {
        let mut queue = self.0.queue.lock();
        queue.closed = true;
        while queue.pop().is_some() {}
        // It may own the node, whose drop takes this lock.
        let abandoned = queue.abandoned.take();
        drop(queue);
        drop(abandoned);
    }
}
