//! An entry and its tags, asked for and answered together.

use std::time::Duration;

use bytes::Bytes;

use super::{Action, Op, PendingReply, StoreError};
use crate::address::{Address, Target};
use crate::entry::{LOCK_LEN, LoadId, LockState, Stamp, Token, ValueHeader};
use crate::time::StoreTime;

impl Target {
    /// An operation on the entry, then one that gives each of its tags a generation for as long. A store
    /// only prolongs them, or it would bring back a tag that was purged during the load.
    pub(crate) fn ops(&self, token: Token, key_life: Duration, action: Action) -> impl Iterator<Item = Op> {
        let on_tags = if matches!(action, Action::Store { .. }) { Action::Prolong } else { Action::Tag };
        let mut action = Some(action);
        let op = move |address: &Address| Op {
            address: address.clone(),
            token,
            key_life,
            action: action.take().unwrap_or_else(|| on_tags.clone()),
        };
        self.addresses().map(op)
    }
}

/// What the store holds for one target.
pub(crate) struct Reading<'a> {
    pub entry: &'a Bytes,
    pub now: StoreTime,
    /// `None` if a tag has no generation.
    pub stamp: Option<Stamp>,
    tags: &'a [PendingReply],
}

impl<'a> Reading<'a> {
    /// Takes the replies for a target's addresses off the front of `replies`.
    #[inline]
    pub(crate) fn next(target: &Target, replies: &mut &'a [PendingReply]) -> Result<Self, &'a StoreError> {
        let (own, rest) = replies.split_at(1 + target.tags.len());
        *replies = rest;
        let (reply, mut stamp) = (own[0].reply()?, Some(Stamp::default()));
        for (tag, pending) in target.tags.iter().zip(&own[1..]) {
            let generation = pending.reply()?.bytes;
            stamp = stamp.and_then(|stamp| stamp.with(tag, generation));
        }
        Ok(Self { entry: reply.bytes, now: reply.now, stamp, tags: &own[1..] })
    }

    /// The same tags, with an entry that was read earlier.
    pub(crate) fn with_entry(&self, entry: &'a Bytes) -> Self {
        Self { entry, ..*self }
    }

    /// Whether an eviction of one of these tags could be what gave the entry another stamp. It cannot be if
    /// the entry has no tags, or if each of these has had its generation since before the entry's load.
    pub(crate) fn may_have_evicted(&self, entry: &ValueHeader) -> bool {
        let is_older = |tag: &PendingReply| {
            // An entry that serves as a tag changes its generation when it stores, later than its epoch says.
            let tag = tag.reply().ok().filter(|reply| reply.bytes.len() == LOCK_LEN);
            let generation = tag.and_then(|reply| LockState::read(reply.bytes)?.epoch);
            generation.is_some_and(|tag| entry.epoch.is_some_and(|entry| tag.micros <= entry.micros))
        };
        self.stamp != Some(entry.stamp) && entry.stamp != Stamp::default() && !self.tags.iter().all(is_older)
    }

    /// The load that could store a value now, if an epoch is open.
    pub(crate) fn load(&self) -> Option<LoadId> {
        Some(LoadId { epoch: LockState::read(self.entry)?.epoch?, stamp: self.stamp? })
    }
}
