//! Remembers the claims that are still on their way.
//!
//! A cancelled caller releases its lock without waiting for its claim's reply. If the two travel on
//! different connections, the release may arrive first, and the claim then takes a lock that nobody
//! holds. So such a release is sent again once the claim has been answered.

use std::sync::{Arc, Weak};

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::store::{Op, PendingReply, SharedReplies};

const MIN_PRUNE_AT: usize = 64;

/// Stands for one token's lock on one key.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct ClaimId(u64, u64);

impl ClaimId {
    pub(super) fn of(op: &Op) -> Self {
        Self(op.token.0, op.address.fingerprint())
    }
}

#[derive(Default)]
pub(super) struct RecentClaims(Mutex<State>);

#[derive(Default)]
struct State {
    /// Weak, so that a batch whose callers have all left is still not sent.
    replies: HashMap<ClaimId, Weak<SharedReplies>>,
    prune_at: usize,
}

fn unanswered(replies: &Weak<SharedReplies>) -> Option<Arc<SharedReplies>> {
    replies.upgrade().filter(|replies| !replies.is_answered())
}

impl RecentClaims {
    pub(super) fn record(&self, claim: ClaimId, reply: &PendingReply) {
        let mut state = self.0.lock();
        if state.replies.len() >= state.prune_at {
            state.replies.retain(|_, replies| unanswered(replies).is_some());
            let prune_at = MIN_PRUNE_AT.max(2 * state.replies.len());
            state.replies.shrink_to(prune_at);
            state.prune_at = prune_at;
        }
        state.replies.insert(claim, reply.downgrade());
    }

    /// Forgets the claim that a release ends. Returns something to wait on if it has no answer yet.
    pub(super) fn take_unanswered(&self, claim: ClaimId) -> Option<PendingReply> {
        let replies = self.0.lock().replies.remove(&claim)?;
        Some(unanswered(&replies)?.pending(0))
    }

    pub(super) fn contains(&self, claim: ClaimId) -> bool {
        self.0.lock().replies.contains_key(&claim)
    }
}
