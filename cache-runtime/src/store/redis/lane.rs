//! Merges the requests that wait to be sent to one server. A lone request goes at once.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use hashbrown::HashTable;
use parking_lot::Mutex;

use super::script;
use crate::address::Address;
use crate::store::{Batch, Op, StoreError, Ticket};

const MAX_IN_FLIGHT: usize = 8;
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
    pub batch: Arc<Batch>,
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
    pump: Option<Waker>,
    closed: bool,
}

impl Queue {
    pub(super) fn read(&mut self, address: &Address) -> Ticket {
        let capacity = self.positions.capacity().min(self.max_batch);
        let draft =
            self.reads.get_or_insert_with(|| Draft::new(Requests::Reads(Vec::with_capacity(capacity))));
        let Requests::Reads(reads) = &mut draft.requests else { unreachable!() };
        let same = |&at: &usize| reads[at] == *address;
        let position = self.positions.entry(address.fingerprint(), same, |&at| reads[at].fingerprint());
        let position = *position.or_insert(reads.len()).get();
        if position == reads.len() {
            reads.push(address.clone());
        }
        let ticket = draft.batch.ticket(position);
        if reads.len() == self.max_batch {
            self.seal_reads();
        }
        ticket
    }

    pub(super) fn run(&mut self, op: Op) -> Ticket {
        let draft = self.ops.get_or_insert_with(|| Draft::new(Requests::Ops(Vec::new())));
        let Requests::Ops(ops) = &mut draft.requests else { unreachable!() };
        let ticket = draft.batch.ticket(ops.len());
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

/// Dropping it ends the pump, once the queue is empty.
pub(super) struct Lane(Arc<Mutex<Queue>>);

impl Lane {
    /// Starts the task that hands drafts to `send`, on the current executor.
    pub(super) fn start<Sent>(max_batch: usize, send: impl Fn(Draft) -> Sent + Send + 'static) -> Self
    where
        Sent: Future<Output = ()> + Send + 'static,
    {
        let queue = Arc::new(Mutex::new(Queue { max_batch, ..Queue::default() }));
        tokio::spawn(Pump(Arc::clone(&queue)).run(send));
        Self(queue)
    }

    #[inline]
    pub(super) fn push(&self, add: impl FnOnce(&mut Queue)) {
        let mut queue = self.0.lock();
        add(&mut queue);
        if queue.closed {
            while queue.pop().is_some() {}
        }
        let pump = queue.pump.take();
        drop(queue);
        pump.into_iter().for_each(Waker::wake);
    }

    /// Whether its executor is gone.
    pub(super) fn is_closed(&self) -> bool {
        self.0.lock().closed
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        let mut queue = self.0.lock();
        queue.closed = true;
        let pump = queue.pump.take();
        drop(queue);
        pump.into_iter().for_each(Waker::wake);
    }
}

struct Pump(Arc<Mutex<Queue>>);

impl Pump {
    async fn run<Sent: Future<Output = ()>>(self, send: impl Fn(Draft) -> Sent) {
        let mut in_flight = FuturesUnordered::new();
        let mut crowded = false;
        loop {
            let has_work = poll_fn(|cx| {
                while let Poll::Ready(Some(())) = in_flight.poll_next_unpin(cx) {}
                let mut queue = self.0.lock();
                match (queue.is_empty(), in_flight.len()) {
                    (true, 0) if queue.closed => return Poll::Ready(false),
                    (true, _) => queue.pump = Some(cx.waker().clone()),
                    (false, MAX_IN_FLIGHT..) => {}
                    (false, _) => return Poll::Ready(true),
                }
                Poll::Pending
            });
            if !has_work.await {
                return;
            }
            // The executor runs a woken task next, so without this each caller would travel alone.
            if crowded || !in_flight.is_empty() {
                tokio::task::yield_now().await;
            }
            let mut queue = self.0.lock();
            while in_flight.len() < MAX_IN_FLIGHT
                && let Some(draft) = queue.pop()
            {
                crowded = draft.tickets() > 1;
                in_flight.push(send(draft));
            }
        }
    }
}

impl Drop for Pump {
    fn drop(&mut self) {
        let mut queue = self.0.lock();
        queue.closed = true;
        while queue.pop().is_some() {}
    }
}
