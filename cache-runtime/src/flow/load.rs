//! Steps 4 and 5: run the body, store what it gives, and release the locks.

use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::time::Instant;
use tracing::Instrument;

use super::call::Call;
use super::entries::{Grant, Packed, Reading, with_tags};
use super::miss::Miss;
use super::search::{Search, Stance};
use crate::address::Target;
use crate::context::Context;
use crate::engine::{Hold, Landed, Lease, Loading, Locks, Permits, Stored};
use crate::error::CacheError;
use crate::local::Provenance;
use crate::observe::Event;
use crate::store::{Action, Ending, Op, PendingReply, Status};
use crate::time::{LONGEST, Tick};
use crate::types::Erased;

/// One claim, of any number of keys.
pub(super) struct Round {
    pub locks: Locks,
    /// When the claim was sent.
    pub as_of: Tick,
    pub sent: Instant,
}

/// The keys that one body loads. Dropping it releases their locks and then, in the order of these
/// fields, lets other callers take over.
pub(super) struct Load {
    _hold: Hold,
    pub round: Round,
    permits: Permits,
    pub parts: Vec<(Search, Option<Grant>)>,
    slots: Vec<usize>,
    pub loading: Arc<Loading>,
    began: (Tick, Instant),
}

/// One key's result, on its way to the store.
struct Sealed {
    /// What callers that share the load get.
    stored: Option<Stored>,
    /// Where its operations start among the load's.
    first_op: usize,
    is_sent: bool,
}

impl Load {
    /// Takes the chosen searches out of the miss.
    pub(super) fn start(
        call: &Call<'_>,
        miss: &mut Miss,
        round: Round,
        chosen: Vec<(usize, Option<Grant>)>,
    ) -> Self {
        let Locks { token, key_life, ending, .. } = round.locks;
        let mut parts: Vec<_> =
            chosen.into_iter().rev().map(|(at, grant)| (miss.searches.swap_remove(at), grant)).collect();
        // The body gets its ids in the order that they were asked for.
        parts.sort_unstable_by_key(|(search, _)| search.slot);
        // Nobody else should wait on this body for a key that it does not load.
        miss.searches.iter_mut().for_each(|search| drop(search.step_down()));
        miss.sweep();

        let mut unlocked = Vec::new();
        for (search, grant) in &parts {
            if let Stance::Leading(lead) = &search.stance {
                lead.start_loading(token);
            }
            if grant.is_none() {
                call.cache.observer.count(Event::UnlockedLoad);
                unlocked.push(search.target.address.clone());
            } else if search.is_refresh() {
                call.cache.observer.count(Event::Refresh);
            }
        }
        let began = (Tick::next(), Instant::now());
        let hold = call.engine.keeper.hold(Lease {
            cache: Arc::clone(call.cache),
            token,
            length: call.policy().lease(),
            key_life,
            ending,
            locked: round.locks.addresses.clone(),
            unlocked,
            until: began.1 + call.policy().max_hold(),
            confirmed: round.sent.into(),
            ended: Default::default(),
        });

        let (permits, parent) = (std::mem::take(&mut miss.permits), miss.parent.as_deref());
        let fence = parts[0].1.filter(|_| call.is_lock()).map(|grant| grant.epoch.micros);
        let loading = Arc::new(Loading {
            token,
            has_permit: permits.has_any() || parent.is_some_and(|parent| parent.has_permit),
            fills_cache: fence.is_none() || parent.is_some_and(|parent| parent.fills_cache),
            lock: fence.map(|fence| (Arc::clone(&hold.lease), fence)).or_else(|| parent?.lock.clone()),
            parent: miss.parent.clone(),
        });
        let slots = parts.iter().map(|(search, _)| search.slot).collect();
        Self { _hold: hold, round, permits, parts, slots, loading, began }
    }

    pub(super) fn slots(&self) -> &[usize] {
        &self.slots
    }

    /// Fails if the body runs past `load_timeout`.
    pub(super) async fn run<F: Future>(&self, call: &Call<'_>, body: F) -> Result<F::Output, CacheError> {
        let context =
            Context { loading: Some(Arc::clone(&self.loading)), outcome: None, ..Context::current() };
        let span = tracing::info_span!("cache.load", cache = &*call.cache.name, keys = self.parts.len());
        let body = std::pin::pin!(context.enter(body).instrument(span));
        let output = match call.policy().load_timeout.filter(|_| call.can_fail) {
            None => Ok(body.await),
            Some(limit) => {
                tokio::time::timeout(limit.min(LONGEST), body).await.map_err(|_| self.timed_out(call, limit))
            }
        };
        call.cache.observer.load_time(self.began.1.elapsed());
        output
    }

    fn timed_out(&self, call: &Call<'_>, limit: Duration) -> CacheError {
        let error = CacheError::LoadTimeout { subject: self.parts[0].0.subject(), limit };
        call.cache.observer.report(Event::LoadTimeout, &error);
        error
    }

    /// Returns the slots that the local tier may keep.
    pub(super) async fn store(
        mut self,
        call: &Call<'_>,
        results: Vec<Option<Packed>>,
    ) -> Vec<(usize, Provenance)> {
        self.permits = Permits::default();
        let load_time = self.began.1.elapsed();
        let sent = call.policy().local_ttl.map(|_| call.engine.local.start());
        let (ops, sealed) = self.seal(call, results, load_time);
        let tickets = call.engine.store.run(ops).answered().await;

        self.round.locks.addresses.clear();
        let mut keepable = Vec::new();
        for ((mut search, grant), sealed) in std::mem::take(&mut self.parts).into_iter().zip(sealed) {
            if let Some(grant) = grant
                && let mut tickets = &tickets[sealed.first_op..]
                && self.hear(call, &search.target, &tickets[0])
                && let Some((sent, stored)) = sent.zip(sealed.stored.as_ref().filter(|_| sealed.is_sent))
                // The store is accepted even if a tag was evicted meanwhile, and the notice may be late.
                && Reading::next(&search.target, &mut tickets).is_ok_and(|reading| reading.stamp == Some(grant.stamp))
            {
                let now = grant.now.plus(load_time);
                keepable.push((
                    search.slot,
                    Provenance::new(self.round.as_of, sent, now, &stored.header, call.policy()),
                ));
            }
            self.land(&mut search, grant, || sealed.stored.map_or(Landed::Nothing(None), Landed::Loaded));
        }
        keepable
    }

    /// Gives each locked key the operation that stores its result, or else releases it.
    fn seal(
        &self,
        call: &Call<'_>,
        results: Vec<Option<Packed>>,
        load_time: Duration,
    ) -> (Vec<Op>, Vec<Sealed>) {
        let (token, mut ops) = (self.round.locks.token, Vec::with_capacity(results.len()));
        let seal = |((Search { target, .. }, grant), packed): (&(Search, Option<Grant>), Option<Packed>)| {
            let life = packed.as_ref().and_then(|packed| packed.life);
            let (entry, stored) =
                packed.map(|packed| call.seal(&target.address, packed, *grant, load_time)).unzip();
            let first_op = ops.len();
            match (grant, entry.zip(life)) {
                (None, _) => {}
                (Some(_), Some((entry, life))) => {
                    let action = Action::Store { entry, purpose: crate::store::Purpose::Load };
                    ops.extend(with_tags(target, token, life + call.policy().grace(), action));
                }
                (Some(_), None) => {
                    let (key_life, action) = (call.policy().lease(), Action::Release(Ending::Unstored));
                    ops.push(Op { address: target.address.clone(), token, key_life, action });
                }
            }
            Sealed { stored, first_op, is_sent: life.is_some() }
        };
        let sealed = self.parts.iter().zip(results).map(seal).collect();
        (ops, sealed)
    }

    /// Whether the operation went through and replaced nothing.
    fn hear(&mut self, call: &Call<'_>, target: &Target, ticket: &PendingReply) -> bool {
        match ticket.reply().map(|reply| Status::read(reply.bytes)) {
            Err(error) => {
                call.cache.observer.report(Event::StoreFailed, error);
                self.round.locks.addresses.push(target.address.clone());
            }
            Ok(Status::Refused) => call.cache.observer.count(Event::StoreRefused),
            Ok(Status::Changed) => call.engine.local.void(&target.address),
            Ok(Status::Done | Status::Woke) => return true,
        }
        false
    }

    /// Hands the searches back.
    pub(super) fn fail(mut self, error: Option<Arc<Erased>>) -> Vec<Search> {
        self.announce_failure(error)
    }

    fn announce_failure(&mut self, error: Option<Arc<Erased>>) -> Vec<Search> {
        let failures = self.parts.iter().filter_map(|(_, grant)| Some(grant.as_ref()?.failures)).max();
        self.round.locks.ending = Ending::Failed { back_off: back_off(failures.unwrap_or(0)) };
        drop(self.round.locks.take());
        self.permits = Permits::default();
        let parts = std::mem::take(&mut self.parts);
        let land = |(mut search, grant): (Search, Option<Grant>)| {
            self.land(&mut search, grant, || Landed::Failed(grant.map(|grant| grant.epoch), error.clone()));
            search
        };
        parts.into_iter().map(land).collect()
    }

    fn land(&self, search: &mut Search, grant: Option<Grant>, result: impl FnOnce() -> Landed) {
        if let Some(lead) = search.step_down() {
            lead.land(|| search.landing(self.began.0, grant, result()));
        }
    }
}

impl Drop for Load {
    /// A panic counts as a failed round. Otherwise a body that always panics would run once for each waiter.
    fn drop(&mut self) {
        if std::thread::panicking() && self.round.locks.ending == Ending::Unused {
            self.announce_failure(None);
        }
    }
}

/// How long refreshes pause after a failure, given how many came just before it.
fn back_off(earlier_failures: u8) -> Duration {
    let longest = Duration::from_secs(30);
    let pauses = ExponentialBuilder::new().with_min_delay(Duration::from_millis(250)).with_max_delay(longest);
    pauses.without_max_times().build().nth(earlier_failures.into()).unwrap_or(longest)
}
