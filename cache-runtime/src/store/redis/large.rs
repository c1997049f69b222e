//! Remembers which keys hold large values, so that reading them holds up nothing small.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use bytes::Bytes;

use super::batch::Requests;
use super::traffic::Traffic;
use crate::address::Address;
use crate::entry::HEADER_LEN;
use crate::store::{Action, Op, StoreError};

const LARGE_BYTES: usize = 32 * 1024;
const BUCKETS: usize = 16 * 1024;

/// A hash table of fixed size that holds part of each large key's hash. It is only a hint: a key that is
/// forgotten, or mistaken for another, takes the other queue.
#[derive(Default)]
pub(super) struct LargeKeys(OnceLock<Box<[AtomicU32]>>);

fn bucket_and_mark(address: &Address) -> (usize, u32) {
    (address.fingerprint() as usize % BUCKETS, (address.fingerprint() >> 32) as u32 | 1)
}

impl LargeKeys {
    #[inline]
    pub(super) fn for_read(&self, address: &Address) -> Traffic {
        let (bucket, mark) = bucket_and_mark(address);
        match self.0.get() {
            Some(marks) if marks[bucket].load(Relaxed) == mark => Traffic::Large,
            _ => Traffic::Small,
        }
    }

    pub(super) fn for_op(&self, op: &Op) -> Traffic {
        match &op.action {
            Action::Claim { .. } => self.for_read(&op.address),
            Action::Store { entry, .. } => {
                self.note(&op.address, entry.len());
                self.for_read(&op.address)
            }
            Action::Renew { .. } => Traffic::Renewal,
            _ => Traffic::Small,
        }
    }

    pub(super) fn learn(&self, requests: &Requests, replies: &[Result<Bytes, StoreError>]) {
        for (index, reply) in replies.iter().enumerate() {
            // A shorter reply is a status or a lock, which says nothing about the value's size.
            if let Ok(entry) = reply
                && entry.len() >= HEADER_LEN
            {
                self.note(requests.address(index), entry.len());
            }
        }
    }

    /// Marks the keys of a failed read. A value too large to arrive in time would never be known otherwise.
    pub(super) fn suspect(&self, requests: &Requests) {
        if let Requests::Reads(reads) = requests {
            reads.iter().for_each(|address| self.note(address, LARGE_BYTES));
        }
    }

    fn note(&self, address: &Address, bytes: usize) {
        let (bucket, mark) = bucket_and_mark(address);
        let is_large = bytes >= LARGE_BYTES;
        if is_large != (self.for_read(address) == Traffic::Large) {
            let marks = self.0.get_or_init(|| (0..BUCKETS).map(|_| AtomicU32::new(0)).collect());
            marks[bucket].store(if is_large { mark } else { 0 }, Relaxed);
        }
    }
}
