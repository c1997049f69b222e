//! Merges the requests that wait to be sent to one server into batches, each of which takes one round trip.

use std::collections::VecDeque;
use std::sync::Arc;

use hashbrown::HashTable;

use super::script;
use crate::address::Address;
use crate::store::{Op, PendingReply, SharedReplies};

/// Bounds how long one script call keeps the server to itself.
const MAX_BATCH_BYTES: usize = 256 * 1024;
/// A batch that has waited this long, in pulses, shows that requests come faster than they can be sent.
pub(super) const OVERLOAD_PULSES: u32 = 2;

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

    pub(super) fn address(&self, index: usize) -> &Address {
        match self {
            Self::Reads(reads) => &reads[index],
            Self::Ops(ops) => &ops[index].address,
        }
    }
}

/// Requests that travel together. Dropping it fails them.
pub(super) struct RequestBatch {
    pub requests: Requests,
    pub replies: Arc<SharedReplies>,
    /// How long it was in the queue.
    pub pulses_waited: u32,
    bytes: usize,
}

impl RequestBatch {
    fn new(requests: Requests) -> Self {
        Self { requests, replies: Arc::default(), pulses_waited: 0, bytes: 0 }
    }

    fn is_awaited(&self) -> bool {
        Arc::strong_count(&self.replies) > 1
    }
}

impl Drop for RequestBatch {
    fn drop(&mut self) {
        self.replies.close();
    }
}

#[derive(Default)]
pub(super) struct Unsent {
    max_len: usize,
    /// Whether the next batch of reads is likely to fill up, so that room for it is best made at once.
    pub expects_many: bool,
    /// The batches that still take requests.
    reads: Option<RequestBatch>,
    ops: Option<RequestBatch>,
    /// Positions in `reads`, so that each key is asked for once.
    positions: HashTable<usize>,
    /// The batches that take no more, the oldest first.
    closed: VecDeque<RequestBatch>,
}

impl Unsent {
    pub(super) fn new(max_len: usize) -> Self {
        Self { max_len, ..Self::default() }
    }

    pub(super) fn add_read(&mut self, address: &Address) -> PendingReply {
        let capacity = if self.expects_many { self.max_len } else { 1 };
        let new_batch = || RequestBatch::new(Requests::Reads(Vec::with_capacity(capacity)));
        let batch = self.reads.get_or_insert_with(new_batch);
        let Requests::Reads(reads) = &mut batch.requests else { unreachable!() };
        let same = |&at: &usize| reads[at] == *address;
        let position = self.positions.entry(address.fingerprint(), same, |&at| reads[at].fingerprint());
        let position = *position.or_insert(reads.len()).get();
        if position == reads.len() {
            reads.push(address.clone());
        }
        let reply = batch.replies.pending(position);
        if reads.len() == self.max_len {
            self.close_reads();
        }
        reply
    }

    pub(super) fn add_op(&mut self, op: Op) -> PendingReply {
        let batch = self.ops.get_or_insert_with(|| RequestBatch::new(Requests::Ops(Vec::new())));
        let Requests::Ops(ops) = &mut batch.requests else { unreachable!() };
        let reply = batch.replies.pending(ops.len());
        batch.bytes += script::data(&op).len();
        ops.push(op);
        if ops.len() == self.max_len || batch.bytes >= MAX_BATCH_BYTES {
            self.closed.extend(self.ops.take());
        }
        reply
    }

    fn close_reads(&mut self) {
        self.closed.extend(self.reads.take());
        self.positions.clear();
    }

    fn close_all(&mut self) {
        self.close_reads();
        self.closed.extend(self.ops.take());
    }

    pub(super) fn is_empty(&self) -> bool {
        self.reads.is_none() && self.ops.is_none() && self.closed.is_empty()
    }

    pub(super) fn has_closed_batch(&self) -> bool {
        !self.closed.is_empty()
    }

    /// The next batch that someone still waits for.
    ///
    /// Under overload that is the newest. In their order, all would wait until too little of their time
    /// was left, and none would succeed.
    pub(super) fn pop(&mut self) -> Option<RequestBatch> {
        loop {
            if self.closed.is_empty() {
                self.close_all();
            }
            let is_overloaded = self.closed.front()?.pulses_waited >= OVERLOAD_PULSES;
            let batch = if is_overloaded { self.closed.pop_back() } else { self.closed.pop_front() }?;
            if batch.is_awaited() {
                return Some(batch);
            }
        }
    }

    /// Counts one more pulse of waiting, and takes out the batches that have then waited `limit`.
    pub(super) fn age(&mut self, limit: u32) -> Vec<RequestBatch> {
        self.close_all();
        self.closed.retain(RequestBatch::is_awaited);
        self.closed.iter_mut().for_each(|batch| batch.pulses_waited += 1);
        let expired = self.closed.partition_point(|batch| batch.pulses_waited >= limit);
        self.closed.drain(..expired).collect()
    }
}
