//! One missed key's way to its answer. Every change of its [`Progress`] is in this file.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::call::{Call, Grant};
use super::known::Known;
use crate::address::Target;
use crate::engine::{
    Caller, Follower, Lead, Phase, Report, Reported, Role, SharedError, Start, Validity, Wake,
};
use crate::entry::{LoadId, LockState, StoredValue, Token, ValueId};
use crate::error::{CacheError, Subject};
use crate::observe::Outcome;
use crate::policy::{Age, OnOutage};
use crate::store::{Claimed, Intent, Reading, StoreError};
use crate::time::{StoreTime, Tick};

pub(super) enum Progress {
    /// It has yet to join the key's flight, or to join it again.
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
    SharedError(Arc<SharedError>),
    CacheError(CacheError),
}

pub(super) struct MissedKey {
    /// Its position among the call's slots.
    pub slot: usize,
    pub target: Target,
    pub intent: Intent,
    pub progress: Progress,
    pub known: Known,
    has_stopped_waiting: bool,
}

impl MissedKey {
    pub(super) fn new(slot: usize, target: Target, intent: Intent) -> Self {
        Self {
            slot,
            target,
            intent,
            progress: Progress::Missed,
            known: Known::default(),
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
        let mut key = Self::new(slot, target.clone(), Intent::Refresh);
        key.progress = Progress::Claiming(Some(call.backend.flights.try_lead(&target.address)?));
        key.known.rejected = ValueId::of(reading.entry);
        Some(key)
    }

    /// A refresh has its answer already, so it never waits, fails or loads without the lock.
    pub(super) fn is_refresh(&self) -> bool {
        self.intent == Intent::Refresh
    }

    pub(super) fn is_busy(&self) -> bool {
        matches!(self.progress, Progress::Following(_) | Progress::Blocked(..))
    }

    pub(super) fn grant(&self) -> Option<Grant> {
        if let Progress::Loading(_, grant) = self.progress { grant } else { None }
    }

    pub(super) fn subject(&self) -> Subject {
        Subject::of(&self.target.address)
    }

    /// Moves the key on. `next` gets the old state, and so owns any lead in it.
    fn advance(&mut self, next: impl FnOnce(&mut Self, Progress) -> Progress) {
        let old = std::mem::replace(&mut self.progress, Progress::Done);
        self.progress = next(self, old);
    }

    /// Before step 2: within a process, only one caller at a time asks the store for a key's lock.
    pub(super) fn join_flight(&mut self, call: &Call<'_>, enclosing: &[Token]) {
        // A leader that has waited tells its flight that it claims again, and may find that it was taken over.
        if let Progress::Claiming(Some(lead)) = &self.progress {
            let still_leads = lead.enter(Phase::Claiming);
            if !still_leads {
                self.progress = Progress::Missed;
            }
        }
        if !matches!(self.progress, Progress::Missed) {
            return;
        }
        // After two loads that gave it nothing, it loads alone if the last ran here. Otherwise this process's
        // callers first share one load of their own.
        let has_had_enough = self.known.has_waited_enough();
        if self.is_refresh() || self.has_stopped_waiting || (has_had_enough && self.known.last_load_was_here)
        {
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

    /// Steps 2 and 3 have a reply, to a claim that was sent at `as_of`. The caller releases a lock that is granted
    /// and not used.
    pub(super) fn on_claimed(
        &mut self,
        call: &Call<'_>,
        claimed: Claimed,
        reading: &Reading<'_>,
        as_of: Tick,
    ) {
        self.advance(|key, old| {
            let Progress::Claiming(lead) = old else { return old };
            if claimed != Claimed::Value
                && let Some(entry) = key.known.recheck_tags(call, &key.target, reading)
            {
                // The followers are not told, since their calls may have started after this entry was read.
                return key.on_second_read(call, None, &reading.with_entry(&entry), as_of);
            }
            match claimed {
                Claimed::Granted { epoch, failures } => {
                    let load = LoadId { epoch, stamp: reading.stamp.unwrap_or_default() };
                    Progress::Loading(lead, Some(Grant { load, now: reading.now, failures }))
                }
                _ if key.is_refresh() => Progress::Done,
                Claimed::Value => key.on_second_read(call, lead, reading, as_of),
                Claimed::Held(lock) => key.on_held(lead, &lock, reading, as_of),
            }
        });
    }

    /// Someone has stored an entry since the first read. It is judged as the followers will judge it.
    fn on_second_read(
        &mut self,
        call: &Call<'_>,
        lead: Option<Lead>,
        reading: &Reading<'_>,
        as_of: Tick,
    ) -> Progress {
        let cached = call.cached(&self.target, reading);
        self.known.note_entry(call, reading, cached.as_ref());
        let (cached, validity) = match cached {
            Some(cached) if cached.age.serves_some_caller() => (cached, Validity { as_of, load: None }),
            Some(cached) if cached.age == Age::Expired && cached.header.is_for_waiters() => {
                let validity = self.known.validity_of(cached.header.load());
                (cached, validity)
            }
            _ => {
                self.known.count_rejected_value();
                return if self.known.has_waited_enough() {
                    Progress::Loading(lead, None)
                } else {
                    Progress::Claiming(lead)
                };
            }
        };
        let (tags, has_those_tags) = (self.target.tags.clone(), Some(cached.header.stamp) == reading.stamp);
        let result = Reported::Found { value: cached.to_owned(), now: reading.now, tags, has_those_tags };
        let report = Report { validity, result };
        let next = self.on_report(call, &report);
        if let Some(lead) = lead {
            lead.finish(|| report);
        }
        next
    }

    /// Another process has the lock.
    fn on_held(
        &mut self,
        lead: Option<Lead>,
        lock: &LockState,
        reading: &Reading<'_>,
        as_of: Tick,
    ) -> Progress {
        if let Some(attempt) = self.known.note_holder(lock, Validity { as_of, load: reading.load() }) {
            let has_failed = lock.failures > 0;
            if let Some(lead) = &lead {
                let result = Reported::EndedElsewhere { attempt, has_failed };
                lead.report(|| Report { validity: Validity { as_of, load: None }, result });
            }
            self.known.count_useless_load(Some(attempt));
            if has_failed && let Some(stale) = self.stale_answer() {
                return stale;
            }
        }
        match lead {
            Some(lead) if !self.known.has_waited_enough() => {
                Progress::Blocked(lead, reading.now.until(lock.deadline))
            }
            // A leader stays one, so that this process's other callers share its load.
            lead => Progress::Loading(lead, None),
        }
    }

    /// The claim has failed.
    pub(super) fn on_outage(&mut self, call: &Call<'_>, error: &StoreError) {
        self.advance(|key, old| match old {
            Progress::Claiming(_) if key.is_refresh() => Progress::Done,
            Progress::Claiming(_) if call.can_fail && call.policy().on_outage == OnOutage::Fail => {
                let error = CacheError::Unavailable { subject: key.subject(), cause: error.to_string() };
                key.stale_answer().unwrap_or(Progress::Answered(Answer::CacheError(error)))
            }
            Progress::Claiming(lead) => Progress::Loading(lead, None),
            other => other,
        });
    }

    /// Waits for whoever has the key, if it [is busy](Self::is_busy).
    pub(super) async fn wait(&mut self, deadline: Instant) -> Wake {
        match std::mem::replace(&mut self.progress, Progress::Missed) {
            Progress::Following(follower) => follower.wait(deadline).await,
            Progress::Blocked(lead, time_left) => lead.wait_for_unlock(time_left, deadline).await,
            _ => Wake::Rejoin,
        }
    }

    pub(super) fn on_wake(&mut self, call: &Call<'_>, wake: Wake) {
        self.progress = match wake {
            Wake::Lead(lead) => Progress::Claiming(Some(lead)),
            Wake::Report(report) => self.on_report(call, &report),
            Wake::Rejoin | Wake::TimedOut => Progress::Missed,
        };
    }

    /// Takes a leader's result as the answer, if it may.
    fn on_report(&mut self, call: &Call<'_>, report: &Report) -> Progress {
        if !report.validity.covers(self.start(call)) {
            return Progress::Missed;
        }
        self.known.last_load_was_here =
            !matches!(report.result, Reported::Found { .. } | Reported::EndedElsewhere { .. });
        let shared = |error: &Option<_>| {
            error.clone().map_or(Progress::Missed, |error| Progress::Answered(Answer::SharedError(error)))
        };
        match &report.result {
            Reported::Found { .. } if self.intent == Intent::Reload => Progress::Missed,
            Reported::Found { value, .. } | Reported::Loaded(Some(value))
                if value.header.version != call.policy().version =>
            {
                self.on_foreign_value(call, value)
            }
            Reported::Found { value, now, tags, has_those_tags } => {
                let has_leaders_tags = *tags == self.target.tags;
                if has_leaders_tags && *has_those_tags {
                    self.on_found(call, value, *now)
                } else if has_leaders_tags || *has_those_tags {
                    self.on_foreign_value(call, value)
                } else {
                    // The value is not the leader's, and only a claim of its own can tell whether it is this caller's.
                    Progress::Missed
                }
            }
            Reported::Loaded(Some(value)) => {
                Progress::Answered(Answer::Value(value.clone(), Outcome::Waited))
            }
            Reported::Loaded(None) => {
                self.known.count_useless_load(None);
                Progress::Missed
            }
            Reported::NotFound(error) => {
                self.known.forget_stale_value();
                self.known.count_useless_load(None);
                shared(error)
            }
            Reported::Failed { attempt, error } => {
                self.known.count_useless_load(*attempt);
                self.stale_answer().unwrap_or_else(|| shared(error))
            }
            Reported::EndedElsewhere { attempt, has_failed } => {
                self.known.count_useless_load(Some(*attempt));
                if *has_failed { self.stale_answer().unwrap_or(Progress::Missed) } else { Progress::Missed }
            }
        }
    }

    /// This caller's `ttl` may be shorter than that of the leader who found the value.
    fn on_found(&mut self, call: &Call<'_>, value: &StoredValue, now: StoreTime) -> Progress {
        let age =
            if value.header.is_for_waiters() { Age::Fresh } else { call.policy().age(&value.header, now) };
        let Some(outcome) = age.outcome(Outcome::Waited) else {
            self.known.reject(value);
            return Progress::Missed;
        };
        Progress::Answered(Answer::Value(value.clone(), outcome))
    }

    /// The value is for callers of another type, version or tags. If it is stored, it stays, and this key starts
    /// again at its variant.
    fn on_foreign_value(&mut self, call: &Call<'_>, value: &StoredValue) -> Progress {
        if !value.header.is_for_waiters() && call.turn_to_variant_of(&self.target, value.header.loaded()) {
            (self.target, self.known) = (self.target.variant(), Known::default());
        } else {
            self.known.reject(value);
        }
        Progress::Missed
    }

    /// `is_taken` says whether the function's types accepted the answer.
    pub(super) fn on_answer_tried(&mut self, call: &Call<'_>, is_taken: bool) {
        self.advance(|key, old| match old {
            _ if is_taken => Progress::Done,
            Progress::Answered(Answer::Value(value, _)) => key.on_foreign_value(call, &value),
            _ => Progress::Missed,
        });
    }

    /// Gives up the lead, since its call has to wait for other keys and nobody should wait for this one meanwhile.
    pub(super) fn step_aside(&mut self) {
        self.advance(|key, old| {
            let (Progress::Claiming(lead) | Progress::Loading(lead, _)) = old else { return old };
            lead.into_iter().for_each(Lead::disband);
            if key.is_refresh() { Progress::Done } else { Progress::Missed }
        });
    }

    /// Keeps the lead while its call queues for a permit, and then claims again.
    pub(super) fn queue(&mut self) {
        self.advance(|key, old| {
            let (Progress::Claiming(lead) | Progress::Loading(lead, _)) = old else { return old };
            if let Some(lead) = &lead {
                lead.enter(Phase::Queued);
            }
            if key.is_refresh() { Progress::Done } else { Progress::Claiming(lead) }
        });
    }

    /// Takes the old value if there is one. Otherwise it fails or, if it must not, loads without the lock.
    pub(super) fn on_timeout(&mut self, call: &Call<'_>) {
        if let Some(stale) = self.stale_answer() {
            self.progress = stale;
        } else if call.fails_on_giving_up() {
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

    fn start(&self, call: &Call<'_>) -> Start {
        Start { at: call.started, seen: self.known.seen }
    }

    /// The answer that `stale_if_error` gives, if any.
    fn stale_answer(&mut self) -> Option<Progress> {
        Some(Progress::Answered(Answer::Value(self.known.take_stale_value()?, Outcome::Stale)))
    }
}
