//! What a call has learnt about a key that it missed, from its reads, claims and waits.

use bytes::Bytes;
use tokio::time::Instant;

use super::call::{Cached, Call};
use crate::address::Target;
use crate::engine::{Attempt, Validity};
use crate::entry::{LoadId, LockState, StoredValue, ValueId};
use crate::policy::Age;
use crate::store::{Reading, StoreError};
use crate::time::Tick;

/// After this many loads that gave it nothing, a caller stops waiting, so that no key becomes a long queue.
const MAX_USELESS_LOADS: u8 = 2;

#[derive(Default)]
pub(super) struct Known {
    pub read_error: Option<StoreError>,
    /// The load that the first read found under way.
    pub seen: Option<LoadId>,
    /// The stored value that will not do. A claim returns any other.
    pub rejected: ValueId,
    /// The rejected entry, if its tags seemed evicted.
    seemingly_evicted: Option<Bytes>,
    /// An expired value for `stale_if_error`, and until when it may stand in.
    stale: Option<Box<(StoredValue, Instant)>>,
    /// The load in another process that the last claim found under way.
    holder: Option<Box<(Attempt, Validity)>>,
    useless_loads: u8,
    last_useless: Option<Attempt>,
    /// Whether the last load that it waited for ran in this process.
    pub last_load_was_here: bool,
}

impl Known {
    /// Notes the entry that the store has, in case it turns out not to answer the call.
    pub(super) fn note_entry(&mut self, call: &Call<'_>, reading: &Reading<'_>, cached: Option<&Cached<'_>>) {
        (self.rejected, self.seemingly_evicted, self.stale) = (ValueId::of(reading.entry), None, None);
        let Some(cached) = cached else { return };
        match (cached.age, call.policy().stale_if_error) {
            (Age::Evicted, _) => self.seemingly_evicted = Some(reading.entry.clone()),
            (Age::Expired, Some(grace)) => {
                let time_left = reading.now.until(call.policy().expiry(&cached.header).plus(grace));
                self.stale = Some(Box::new((cached.to_owned(), Instant::now() + time_left)));
            }
            _ => {}
        }
    }

    /// A read can pair a new entry with tags from before its load, and the entry then looks evicted. Returns that
    /// entry, if the tags of a later `reading` show that it was not.
    pub(super) fn recheck_tags(
        &mut self,
        call: &Call<'_>,
        target: &Target,
        reading: &Reading<'_>,
    ) -> Option<Bytes> {
        let entry = self.seemingly_evicted.take()?;
        let serves_some_caller = call.cached(target, &reading.with_entry(&entry))?.age.serves_some_caller();
        serves_some_caller.then_some(entry)
    }

    /// Notes who has the lock in another process. Returns the load that had it before, if that was another.
    pub(super) fn note_holder(&mut self, lock: &LockState, validity: Validity) -> Option<Attempt> {
        let current = lock.epoch.map(|epoch| Attempt { epoch, earlier_failures: lock.failures });
        let (earlier, _) =
            *std::mem::replace(&mut self.holder, current.map(|attempt| Box::new((attempt, validity))))?;
        (Some(earlier) != current).then_some(earlier)
    }

    /// Who may take an entry that is only for the waiters of `load`: calls that saw that load under way, and calls
    /// that had started when this one last saw it.
    pub(super) fn validity_of(&self, load: Option<LoadId>) -> Validity {
        match self.holder.as_deref() {
            Some((_, validity)) if validity.load == load => *validity,
            _ => Validity { as_of: Tick::BEFORE_ANY_CALL, load },
        }
    }

    pub(super) fn take_stale_value(&mut self) -> Option<StoredValue> {
        let (value, until) = *self.stale.take()?;
        (Instant::now() < until).then_some(value)
    }

    /// The row is gone, so its old value must not stand in for it.
    pub(super) fn forget_stale_value(&mut self) {
        self.stale = None;
    }

    pub(super) fn reject(&mut self, value: &StoredValue) {
        if value.header.content.is_absence() {
            self.forget_stale_value();
        }
        self.rejected = value.id.clone();
        self.count_rejected_value();
    }

    pub(super) fn count_rejected_value(&mut self) {
        self.count_useless_load(self.rejected.epoch().map(|epoch| Attempt { epoch, earlier_failures: 0 }));
    }

    /// One load can show twice: by its unusable value or its failure, and by the next load's lock.
    pub(super) fn count_useless_load(&mut self, attempt: Option<Attempt>) {
        if attempt.is_none() || attempt != self.last_useless {
            self.useless_loads = self.useless_loads.saturating_add(1);
        }
        self.last_useless = attempt;
    }

    pub(super) fn has_waited_enough(&self) -> bool {
        self.useless_loads >= MAX_USELESS_LOADS
    }
}
