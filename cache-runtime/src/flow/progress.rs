//! One missed key's way to its answer. Every change of its [`Progress`] is in this file.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use super::call::{Cached, Call, Grant};
use crate::address::Target;
use crate::engine::{Attempt, Caller, Follower, Lead, Phase, Report, Reported, Role, Start, Validity, Wake};
use crate::entry::{LoadId, LockState, StoredValue, Token, ValueId};
use crate::error::{CacheError, Subject};
use crate::observe::Outcome;
use crate::policy::{Age, OnOutage, Policy};
use crate::store::{Claimed, Intent, Reading, StoreError};
use crate::time::{StoreTime, Tick};
use crate::types::Erased;

/// After this many loads that gave it nothing, a caller stops waiting, so that no key becomes a long queue.
const MAX_USELESS_LOADS: u8 = 2;

#[derive(Default)]
pub(super) enum Progress {
    /// It has yet to join the key's flight.
    #[default]
    Missed,
    /// Another caller in this process leads the flight.
    Following(Follower),
    /// It is to claim the lock: as the flight's leader, or for itself if it has stopped waiting.
    Claiming(Option<Lead>),
    /// It leads, but another process has the lock, whose lease has this much time left.
    Blocked(Lead, Duration),
    /// The body is to load it. With no grant, that is without the lock, and nothing is stored.
    Loading(Option<Lead>, Option<Grant>),
    Answered(Answer),
    /// It needs nothing more.
    Done,
}

/// The function's types may still turn a value or a shared error down.
pub(super) enum Answer {
    Value(StoredValue, Outcome),
    SharedError(Arc<Erased>),
    CacheError(CacheError),
}

pub(super) struct MissedKey {
    /// Its position among the call's slots.
    pub slot: usize,
    pub target: Target,
    pub intent: Intent,
    pub progress: Progress,
    pub read_error: Option<StoreError>,
    /// The stored value that will not do. A claim returns any other.
    pub rejected: ValueId,
    /// The rejected entry, if its tags seemed evicted. They are read apart from it, and may have been read first.
    seemingly_evicted: Option<Bytes>,
    /// An expired value for `stale_if_error`, and until when it may stand in.
    fallback: Option<Box<(StoredValue, Instant)>>,
    /// The load that the first read found under way.
    seen: Option<LoadId>,
    /// The load in another process that the last claim found under way.
    awaited: Option<Box<(Attempt, Validity)>>,
    useless_loads: u8,
    last_useless: Option<Attempt>,
    /// Whether the last load that it waited for ran in this process.
    last_load_was_here: bool,
    has_stopped_waiting: bool,
}

impl MissedKey {
    pub(super) fn new(slot: usize, target: Target, intent: Intent) -> Self {
        let (progress, read_error, rejected, seemingly_evicted, fallback, seen, awaited) = Default::default();
        Self {
            slot,
            target,
            intent,
            progress,
            read_error,
            rejected,
            seemingly_evicted,
            fallback,
            seen,
            awaited,
            useless_loads: 0,
            last_useless: None,
            last_load_was_here: false,
            has_stopped_waiting: false,
        }
    }

    /// `None` if a refresh is under way, here or elsewhere, or the last one has just failed.
    #[cold]
    pub(super) fn refresh(
        call: &Call<'_>,
        slot: usize,
        target: &Target,
        reading: &Reading<'_>,
    ) -> Option<Self> {
        if LockState::read(reading.entry)?.deadline > reading.now {
            return None;
        }
        let progress = Progress::Claiming(Some(call.backend.flights.try_lead(&target.address)?));
        let rejected = ValueId::of(reading.entry);
        Some(Self { progress, rejected, ..Self::new(slot, target.clone(), Intent::Refresh) })
    }

    /// A refresh has its answer already, so it never waits, fails or loads without the lock.
    pub(super) fn is_refresh(&self) -> bool {
        self.intent == Intent::Refresh
    }

    pub(super) fn is_busy(&self) -> bool {
        matches!(self.progress, Progress::Following(_) | Progress::Blocked(..))
    }

    pub(super) fn subject(&self) -> Subject {
        Subject::of(&self.target.address)
    }

    pub(super) fn note_first_read(
        &mut self,
        call: &Call<'_>,
        reading: &Reading<'_>,
        cached: Option<&Cached<'_>>,
    ) {
        self.seen = reading.load();
        self.note_unusable(call, reading, cached);
    }

    fn note_unusable(&mut self, call: &Call<'_>, reading: &Reading<'_>, cached: Option<&Cached<'_>>) {
        (self.rejected, self.seemingly_evicted, self.fallback) = (ValueId::of(reading.entry), None, None);
        let Some(cached) = cached else { return };
        match (cached.age, call.policy().stale_if_error) {
            (Age::Evicted, _) => self.seemingly_evicted = Some(reading.entry.clone()),
            (Age::Expired, Some(grace)) => {
                let time_left = reading.now.until(call.policy().expiry(&cached.header).plus(grace));
                self.fallback = Some(Box::new((cached.to_owned(), Instant::now() + time_left)));
            }
            _ => {}
        }
    }

    pub(super) fn take_fallback(&mut self) -> Option<StoredValue> {
        let (value, until) = *self.fallback.take()?;
        (Instant::now() < until).then_some(value)
    }

    /// Before step 2: within a process, only one caller at a time asks the store for a key's lock.
    pub(super) fn join_flight(&mut self, call: &Call<'_>, enclosing: &[Token]) {
        match &self.progress {
            Progress::Missed => {}
            // It was taken over while it waited.
            Progress::Claiming(Some(lead)) if !lead.enter(Phase::Claiming) => {}
            _ => return,
        }
        // Loads that were of no use elsewhere may be of use here, so the process shares one more.
        let has_had_enough = self.useless_loads >= MAX_USELESS_LOADS;
        if self.is_refresh() || self.has_stopped_waiting || (has_had_enough && self.last_load_was_here) {
            return self.stop_waiting();
        }
        let caller = Caller {
            start: self.start(call),
            patience: call.policy().patience(),
            is_nested: !enclosing.is_empty(),
            waits_for_other_processes: !has_had_enough,
            keeps_its_place: false,
        };
        match call.backend.flights.join(&self.target.address, caller, enclosing) {
            Role::Leader(lead) => self.progress = Progress::Claiming(Some(lead)),
            Role::Follower(follower) => self.progress = Progress::Following(follower),
            // It would wait for itself, where the plain function would simply run again.
            Role::Reentrant => self.stop_waiting(),
        }
    }

    /// Steps 2 and 3 have a reply, to a claim that was sent at `as_of`.
    pub(super) fn on_claimed(
        &mut self,
        call: &Call<'_>,
        claimed: Claimed,
        reading: &Reading<'_>,
        as_of: Tick,
    ) {
        let Progress::Claiming(lead) = std::mem::take(&mut self.progress) else { return };
        if claimed != Claimed::Value
            && let Some(entry) = self.seemingly_evicted.take()
            && let with_new_tags = reading.with_entry(&entry)
            && let Some(cached) = call.cached(&self.target, &with_new_tags)
            && !matches!(cached.age, Age::Evicted | Age::Expired)
        {
            // It is not for the followers, whose calls may have started after this entry was read.
            return self.on_second_read(call, None, &with_new_tags, as_of);
        }
        match claimed {
            Claimed::Granted { epoch, failures } => {
                let load = LoadId { epoch, stamp: reading.stamp.unwrap_or_default() };
                self.progress = Progress::Loading(lead, Some(Grant { load, now: reading.now, failures }));
            }
            _ if self.is_refresh() => self.progress = Progress::Done,
            Claimed::Value => self.on_second_read(call, lead, reading, as_of),
            Claimed::Held(lock) => self.on_held(lead, &lock, reading, as_of),
        }
    }

    /// Someone has stored a value since the first read.
    fn on_second_read(&mut self, call: &Call<'_>, lead: Option<Lead>, reading: &Reading<'_>, as_of: Tick) {
        let cached = call.cached(&self.target, reading);
        let validity = match &cached {
            Some(Cached { age: Age::Fresh | Age::Due | Age::Stale | Age::Foreign, .. }) => {
                Some(Validity { as_of, load: None })
            }
            // It is only for those who knew of its load before that ended.
            Some(Cached { age: Age::Expired, header, .. }) if header.is_for_waiters() => {
                match &self.awaited {
                    Some(awaited) if awaited.1.load == header.load() => Some(awaited.1),
                    _ => Some(Validity { as_of: Tick::default(), load: header.load() }),
                }
            }
            _ => None,
        };
        self.note_unusable(call, reading, cached.as_ref());
        let (Some(cached), Some(validity)) = (cached, validity) else {
            self.count_useless_value();
            let keeps_trying = self.useless_loads < MAX_USELESS_LOADS;
            self.progress =
                if keeps_trying { Progress::Claiming(lead) } else { Progress::Loading(lead, None) };
            return;
        };
        let (tags, has_those_tags) = (self.target.tags.clone(), Some(cached.header.stamp) == reading.stamp);
        let result = Reported::Found { value: cached.to_owned(), now: reading.now, tags, has_those_tags };
        let report = Report { validity, result };
        self.on_report(call, &report);
        if let Some(lead) = lead {
            lead.finish(|| report);
        }
    }

    /// Another process has the lock.
    fn on_held(&mut self, lead: Option<Lead>, lock: &LockState, reading: &Reading<'_>, as_of: Tick) {
        let current = lock.epoch.map(|epoch| Attempt { epoch, earlier_failures: lock.failures });
        let awaited = current.map(|attempt| Box::new((attempt, Validity { as_of, load: reading.load() })));
        if let Some((ended, _)) = std::mem::replace(&mut self.awaited, awaited).map(|awaited| *awaited)
            && Some(ended) != current
        {
            let has_failed = lock.failures > 0;
            if let Some(lead) = &lead {
                let result = Reported::EndedElsewhere { attempt: ended, has_failed };
                lead.report(|| Report { validity: Validity { as_of, load: None }, result });
            }
            self.count_useless_load(Some(ended));
            if has_failed && self.answer_with_fallback() {
                return;
            }
        }
        self.progress = match lead {
            Some(lead) if self.useless_loads < MAX_USELESS_LOADS => {
                Progress::Blocked(lead, reading.now.until(lock.deadline))
            }
            // A leader stays one, so that this process's other callers share its load.
            lead => Progress::Loading(lead, None),
        };
    }

    /// The claim has failed.
    pub(super) fn on_outage(&mut self, call: &Call<'_>, error: &StoreError) {
        let Progress::Claiming(lead) = std::mem::take(&mut self.progress) else { return };
        if self.is_refresh() {
            self.progress = Progress::Done;
        } else if !(call.can_fail && call.policy().on_outage == OnOutage::Fail) {
            self.progress = Progress::Loading(lead, None);
        } else if !self.answer_with_fallback() {
            let error = CacheError::Unavailable { subject: self.subject(), cause: error.to_string() };
            self.progress = Progress::Answered(Answer::CacheError(error));
        }
    }

    /// Waits for whoever has the key, if it [is busy](Self::is_busy).
    pub(super) async fn wait(&mut self, deadline: Instant) -> Wake {
        match std::mem::take(&mut self.progress) {
            Progress::Following(follower) => follower.wait(deadline).await,
            Progress::Blocked(lead, time_left) => lead.wait_for_unlock(time_left, deadline).await,
            _ => Wake::Rejoin,
        }
    }

    pub(super) fn on_wake(&mut self, call: &Call<'_>, wake: Wake) {
        match wake {
            Wake::Lead(lead) => self.progress = Progress::Claiming(Some(lead)),
            Wake::Report(report) => self.on_report(call, &report),
            Wake::Rejoin => {}
            Wake::TimedOut => self.on_timeout(call),
        }
    }

    /// Takes a leader's result as the answer if it may. Otherwise the key is to join a flight again.
    fn on_report(&mut self, call: &Call<'_>, report: &Report) {
        if !report.validity.covers(self.start(call)) {
            return;
        }
        self.last_load_was_here =
            !matches!(report.result, Reported::Found { .. } | Reported::EndedElsewhere { .. });
        let policy = call.policy();
        match &report.result {
            Reported::Found { .. } if self.intent == Intent::Reload => {}
            Reported::Found { value, .. } | Reported::Loaded(Some(value))
                if value.header.version != policy.version =>
            {
                self.on_foreign_value(call, value);
            }
            Reported::Found { value, now, tags, has_those_tags } => {
                match (*tags == self.target.tags, has_those_tags) {
                    (true, true) => self.take_if_fresh(policy, value, *now),
                    (true, false) | (false, true) => self.on_foreign_value(call, value),
                    // Only a claim of its own can tell.
                    (false, false) => {}
                }
            }
            Reported::Loaded(Some(value)) => {
                self.progress = Progress::Answered(Answer::Value(value.clone(), Outcome::Waited));
            }
            Reported::Loaded(None) => self.count_useless_load(None),
            Reported::NotFound(error) => {
                self.fallback = None;
                self.count_useless_load(None);
                if let Some(error) = error {
                    self.progress = Progress::Answered(Answer::SharedError(Arc::clone(error)));
                }
            }
            Reported::Failed { attempt, error } => {
                self.count_useless_load(*attempt);
                if !self.answer_with_fallback()
                    && let Some(error) = error
                {
                    self.progress = Progress::Answered(Answer::SharedError(Arc::clone(error)));
                }
            }
            Reported::EndedElsewhere { attempt, has_failed } => {
                self.count_useless_load(Some(*attempt));
                if *has_failed {
                    self.answer_with_fallback();
                }
            }
        }
    }

    fn take_if_fresh(&mut self, policy: &Policy, value: &StoredValue, now: StoreTime) {
        let age = if value.header.is_for_waiters() { Age::Fresh } else { policy.age(&value.header, now) };
        match age.outcome(Outcome::Waited) {
            Some(outcome) => self.progress = Progress::Answered(Answer::Value(value.clone(), outcome)),
            None => self.reject(value),
        }
    }

    pub(super) fn answer(&self) -> Option<&Answer> {
        if let Progress::Answered(answer) = &self.progress { Some(answer) } else { None }
    }

    /// If the function's types did not take its answer, the key starts again.
    pub(super) fn on_answer_tried(&mut self, call: &Call<'_>, is_taken: bool) {
        match std::mem::take(&mut self.progress) {
            _ if is_taken => self.progress = Progress::Done,
            Progress::Answered(Answer::Value(value, _)) => self.on_foreign_value(call, &value),
            _ => {}
        }
    }

    /// Its call has to wait for other keys, and nobody should wait for this one meanwhile.
    pub(super) fn defer(&mut self) {
        if let Progress::Claiming(lead) | Progress::Loading(lead, _) = &mut self.progress {
            if let Some(lead) = lead.take() {
                lead.disband();
            }
            self.progress = if self.is_refresh() { Progress::Done } else { Progress::Missed };
        }
    }

    /// Its call has to queue for a permit, or still does, and then claims again.
    pub(super) fn queue(&mut self) {
        let (Progress::Loading(lead, _) | Progress::Claiming(lead)) = &mut self.progress else { return };
        let lead = lead.take();
        if let Some(lead) = &lead {
            lead.enter(Phase::Queued);
        }
        self.progress = if self.is_refresh() { Progress::Done } else { Progress::Claiming(lead) };
    }

    /// Takes the old value if there is one. Otherwise it fails or, if it must not, loads without the lock.
    pub(super) fn on_timeout(&mut self, call: &Call<'_>) {
        if self.answer_with_fallback() {
            return;
        }
        if call.fails_on_giving_up() {
            let error = CacheError::WaitTimeout { subject: self.subject(), wait: call.policy().wait };
            self.progress = Progress::Answered(Answer::CacheError(error));
        } else {
            self.stop_waiting();
        }
    }

    pub(super) fn stop_waiting(&mut self) {
        self.has_stopped_waiting = true;
        self.progress = if self.is_refresh() { Progress::Done } else { Progress::Loading(None, None) };
    }

    /// The body has ended, and the key's followers learn how.
    pub(super) fn finish(&mut self, began: Tick, result: impl FnOnce(Option<Grant>) -> Reported) {
        if let Progress::Loading(Some(lead), grant) = std::mem::replace(&mut self.progress, Progress::Done) {
            let validity = Validity { as_of: began, load: grant.map(|grant| grant.load) };
            lead.finish(|| Report { validity, result: result(grant) });
        }
    }

    pub(super) fn grant(&self) -> Option<Grant> {
        match self.progress {
            Progress::Loading(_, grant) => grant,
            _ => None,
        }
    }

    fn start(&self, call: &Call<'_>) -> Start {
        Start { at: call.started, seen: self.seen }
    }

    fn answer_with_fallback(&mut self) -> bool {
        let Some(value) = self.take_fallback() else { return false };
        self.progress = Progress::Answered(Answer::Value(value, Outcome::Stale));
        true
    }

    /// The value is for callers of another type, version or tags. If it is stored, it stays, and this key moves
    /// to its variant.
    fn on_foreign_value(&mut self, call: &Call<'_>, value: &StoredValue) {
        if !value.header.is_for_waiters() && call.may_use_variant_of(&self.target, value.header.loaded()) {
            let has_stopped_waiting = self.has_stopped_waiting;
            *self = Self { has_stopped_waiting, ..Self::new(self.slot, self.target.variant(), self.intent) };
            return;
        }
        // The row is gone, so its old value must not stand in for it.
        if value.header.content.is_absence() {
            self.fallback = None;
        }
        self.reject(value);
    }

    fn reject(&mut self, value: &StoredValue) {
        self.rejected = value.id.clone();
        self.count_useless_value();
    }

    fn count_useless_value(&mut self) {
        self.count_useless_load(self.rejected.epoch().map(|epoch| Attempt { epoch, earlier_failures: 0 }));
    }

    /// One load can show twice: by its unusable value or its failure, and by the next load's lock.
    fn count_useless_load(&mut self, attempt: Option<Attempt>) {
        if attempt.is_none() || attempt != self.last_useless {
            self.useless_loads = (self.useless_loads + 1).min(MAX_USELESS_LOADS);
        }
        self.last_useless = attempt;
    }
}
