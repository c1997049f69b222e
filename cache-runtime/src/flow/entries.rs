//! How a call reads and writes entries.

use std::time::Duration;

use bytes::Bytes;

use super::call::Call;
use crate::address::{Address, Target};
use crate::engine::Stored;
use crate::entry::{Content, Damaged, Epoch, HEADER_LEN, Stamp, Token, ValueHeader, ValueId};
use crate::observe::Event;
use crate::policy::Age;
use crate::store::{Action, Op, PendingReply, StoreError};
use crate::time::StoreTime;
use crate::value::{EncodeError, Encoded, Format};

/// What the store holds for one target.
pub(super) struct Reading<'a> {
    pub entry: &'a Bytes,
    pub now: StoreTime,
    /// `None` if a tag has no generation.
    pub stamp: Option<Stamp>,
}

impl<'a> Reading<'a> {
    /// Takes the tickets of a target's addresses off the front of `tickets`.
    #[inline]
    pub(super) fn next(target: &Target, tickets: &mut &'a [PendingReply]) -> Result<Self, &'a StoreError> {
        let (own, rest) = tickets.split_at(1 + target.tags.len());
        *tickets = rest;
        let (reply, mut stamp) = (own[0].reply()?, Some(Stamp::default()));
        for (tag, ticket) in target.tags.iter().zip(&own[1..]) {
            let generation = ticket.reply()?.bytes;
            stamp = stamp.and_then(|stamp| stamp.with(tag, generation));
        }
        Ok(Self { entry: reply.bytes, now: reply.now, stamp })
    }
}

/// A sound value of this caller's version, whose tags have not been evicted.
pub(super) struct Sighting<'a> {
    entry: &'a Bytes,
    pub header: ValueHeader,
    pub payload: &'a [u8],
    pub age: Age,
}

impl Sighting<'_> {
    pub(super) fn to_stored(&self) -> Stored {
        Stored { id: ValueId::of(self.entry), header: self.header, payload: self.entry.slice(HEADER_LEN..) }
    }
}

/// A body's result as bytes, with room for a header.
#[derive(Clone)]
pub(super) struct Packed {
    entry: Vec<u8>,
    content: Content,
    /// How long it is fresh. `None` if it is only for the callers that share its load.
    pub life: Option<Duration>,
}

/// Under what a loader may store.
#[derive(Clone, Copy)]
pub(super) struct Grant {
    pub epoch: Epoch,
    pub stamp: Stamp,
    pub now: StoreTime,
    pub failures: u8,
}

impl Call<'_> {
    #[inline]
    pub(super) fn sight<'r>(&self, target: &Target, reading: &Reading<'r>) -> Option<Sighting<'r>> {
        let value = ValueHeader::read(&target.address, reading.entry).unwrap_or_else(|Damaged| {
            self.cache.observer.report(Event::DamagedEntry, &"a wrong checksum, or an unknown format");
            None
        });
        let (header, payload) = value?;
        if Some(header.stamp) != reading.stamp {
            // Between two sets of tags, a disagreement looks like an eviction.
            if (header.stamp == Stamp::default()) != target.tags.is_empty() {
                self.cache
                    .observer
                    .report(Event::ShapeMismatch, &"only one of its writer and its reader has tags");
            }
            return None;
        }
        if header.version != self.policy().version {
            self.cache.observer.count(Event::ShapeMismatch);
            return None;
        }
        Some(Sighting { entry: reading.entry, header, payload, age: self.policy().age(&header, reading.now) })
    }

    /// Encodes a result, where `None` is "not found".
    pub(super) fn pack<T>(
        &self,
        format: Format<T>,
        value: Option<&T>,
        ttl_of: impl Fn(&T) -> Option<Duration>,
    ) -> Option<Packed> {
        let mut entry = Vec::with_capacity(256);
        entry.resize(HEADER_LEN, 0);
        let content = match value.map(|v| format.encode(v, self.engine.settings.max_value_bytes, &mut entry))
        {
            None => Content::NotFound,
            Some(Ok(Encoded::Value(encoding))) => Content::Value(encoding),
            Some(Ok(Encoded::None)) => Content::None,
            Some(Ok(Encoded::Err)) => return None,
            Some(Err(error)) => {
                let too_large = matches!(error, EncodeError::TooLarge { .. });
                self.cache
                    .observer
                    .report(if too_large { Event::ValueTooLarge } else { Event::EncodeFailed }, &error);
                return None;
            }
        };
        Some(Packed { entry, content, life: self.policy().lifetime(content, value.and_then(ttl_of)) })
    }

    /// Finishes an entry whose load took `load_time` after its grant.
    pub(super) fn seal(
        &self,
        address: &Address,
        packed: Packed,
        grant: Option<Grant>,
        load_time: Duration,
    ) -> (Bytes, Stored) {
        let Packed { mut entry, content, life } = packed;
        let header = ValueHeader {
            epoch: grant.map(|grant| grant.epoch),
            expires: grant
                .zip(life)
                .map(|(grant, life)| grant.now.plus(load_time + life))
                .unwrap_or_default(),
            load_time,
            version: self.policy().version,
            content,
            stamp: grant.map(|grant| grant.stamp).unwrap_or_default(),
        };
        header.seal(address, &mut entry);
        self.cache.observer.value_size(address.key(), entry.len() - HEADER_LEN);
        let entry = Bytes::from(entry);
        let stored = Stored { id: ValueId::of(&entry), header, payload: entry.slice(HEADER_LEN..) };
        (entry, stored)
    }
}

/// An operation on a target's entry, then one that gives each of its tags a generation for as long.
pub(super) fn with_tags(
    target: &Target,
    token: Token,
    key_life: Duration,
    action: Action,
) -> impl Iterator<Item = Op> {
    let mut action = Some(action);
    let op = move |address: &Address| Op {
        address: address.clone(),
        token,
        key_life,
        action: action.take().unwrap_or(Action::Tag),
    };
    target.addresses().map(op)
}
