//! Steps 4 and 5: run the body, store what it gives, and release the locks.

use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::time::Instant;
use tracing::Instrument;

use super::call::{Call, EncodedValue, Grant};
use super::miss::HeldLocks;
use super::progress::{MissedKey, Progress};
use crate::context::{Context, Enclosing};
use crate::engine::{
    Attempt, Lease, POLL_INTERVAL, Permits, Phase, Renewal, Reported, SharedError, Validity,
};
use crate::entry::{Content, StoredValue};
use crate::error::CacheError;
use crate::local::Provenance;
use crate::observe::Event;
use crate::store::{Action, Ending, Op, Purpose, Reading, Status};
use crate::time::{LONGEST, Tick};

/// The keys that one body loads. In the order of these fields, dropping it stops the renewals, releases
/// the locks and the permits, and lets other callers take over.
pub(super) struct Load {
    _renewal: Renewal,
    held: HeldLocks,
    permits: Permits,
    pub keys: Vec<MissedKey>,
    /// What calls inside the body inherit.
    enclosing: Enclosing,
    began: (Tick, Instant),
}

/// One key's part in step 5.
struct Storing {
    /// What callers that share the load get.
    value: Option<StoredValue>,
    /// Where its operations start among the load's.
    first_op: usize,
    is_for_later_calls: bool,
}

impl Load {
    pub(super) fn start(
        call: &Call<'_>,
        mut held: HeldLocks,
        keys: Vec<MissedKey>,
        permits: Permits,
        mut enclosing: Enclosing,
    ) -> Self {
        let (owner, began) = (held.locks.owner, (Tick::next(), Instant::now()));
        let until = began.1 + call.policy().max_hold();
        let mut locked = Vec::with_capacity(held.locks.addresses.len());
        for key in &keys {
            let load = key.grant().map(|grant| grant.load);
            if let Progress::Loading(Some(lead), _) = &key.progress {
                lead.enter(Phase::Loading {
                    token: owner.token,
                    validity: Validity { as_of: began.0, load },
                    until,
                });
            }
            match load {
                Some(load) => locked.push((key.target.clone(), load)),
                None => call.cache.observer.count(Event::UnlockedLoad),
            }
            if key.is_refresh() {
                call.cache.observer.count(Event::Refresh);
            } else if key.target.is_variant() {
                call.cache.observer.report(Event::ShapeMismatch, &"this function keeps its own beside it");
            }
        }
        held.locks.ending = Ending::Cancelled;
        let lease = Lease::new(call.cache, owner, locked, held.sent.1, until);
        enclosing.tokens.push(owner.token);
        enclosing.has_permit |= permits.has_any();
        enclosing.is_loading = true;
        Self { _renewal: call.backend.leases.renew(lease), held, permits, keys, enclosing, began }
    }

    pub(super) fn slots(&self) -> Vec<usize> {
        self.keys.iter().map(|key| key.slot).collect()
    }

    /// `fail` makes the error for a body that runs past `load_timeout`.
    pub(super) async fn run<V, E>(
        &self,
        call: &Call<'_>,
        fail: Option<fn(CacheError) -> E>,
        body: impl Future<Output = Result<V, E>>,
    ) -> Result<V, E> {
        let context = Context { enclosing: self.enclosing.clone(), outcome: None, ..Context::current() };
        let span = tracing::info_span!("cache.load", cache = &*call.cache.name, keys = self.keys.len());
        let body = std::pin::pin!(context.enter(body).instrument(span));
        let result = match (call.policy().load_timeout, fail) {
            (Some(limit), Some(fail)) => tokio::time::timeout(limit.min(LONGEST), body)
                .await
                .unwrap_or_else(|_| Err(fail(self.timed_out(call, limit)))),
            _ => body.await,
        };
        call.cache.observer.load_time(self.began.1.elapsed());
        result
    }

    fn timed_out(&self, call: &Call<'_>, limit: Duration) -> CacheError {
        let error = CacheError::LoadTimeout { subject: self.keys[0].subject(), limit };
        call.cache.observer.report(Event::LoadTimeout, &error);
        error
    }

    /// Takes one result for each key, or `None` where it cannot be shared. Returns the slots that the local
    /// tier may keep.
    pub(super) async fn store(
        mut self,
        call: &Call<'_>,
        results: Vec<Option<EncodedValue>>,
    ) -> Vec<(usize, Provenance)> {
        self.permits = Permits::default();
        let load_time = self.began.1.elapsed();
        let sent = call.policy().local_ttl.map(|_| call.engine.local.start());
        let mut ops = Vec::with_capacity(results.len());
        let prepare = |(key, result)| self.prepare(call, key, result, load_time, &mut ops);
        let storing: Vec<_> = self.keys.iter().zip(results).map(prepare).collect();
        let replies = call.backend.store.run(ops).answered().await;

        let HeldLocks { locks, sent: (claimed, _) } = &mut self.held;
        locks.addresses.clear();
        let mut keepable = Vec::new();
        for (key, Storing { value, first_op, is_for_later_calls }) in self.keys.iter_mut().zip(storing) {
            if let Some(grant) = key.grant() {
                let mut replies = &replies[first_op..];
                match replies[0].reply().map(|reply| Status::read(reply.bytes)) {
                    Err(error) => {
                        call.cache.observer.report(Event::StoreFailed, error);
                        locks.addresses.push(key.target.address.clone());
                    }
                    Ok(Status::Refused) => call.cache.observer.count(Event::StoreRefused),
                    Ok(Status::Changed) => call.note_replaced(&key.target.address),
                    // The store is accepted even if a tag was evicted meanwhile, and the notice may be late.
                    Ok(Status::Done | Status::Woke) => {
                        if let (true, Some(sent), Some(value)) = (is_for_later_calls, sent, &value)
                            && let Ok(reading) = Reading::next(&key.target, &mut replies)
                            && reading.stamp == Some(grant.load.stamp)
                        {
                            let now = grant.now.plus(load_time);
                            let provenance =
                                Provenance::new(*claimed, sent, now, &value.header, call.policy());
                            keepable.push((key.slot, provenance));
                        }
                    }
                }
            }
            key.finish(self.began.0, |_| Reported::Loaded(value));
        }
        keepable
    }

    /// Adds the operations that store a locked key's result, or else release it.
    fn prepare(
        &self,
        call: &Call<'_>,
        key: &MissedKey,
        result: Option<EncodedValue>,
        load_time: Duration,
        ops: &mut Vec<Op>,
    ) -> Storing {
        let (owner, first_op) = (self.held.locks.owner, ops.len());
        let purpose = match &result {
            Some(EncodedValue { life: Some(life), .. }) => {
                Some((Purpose::Load, *life + call.policy().grace()))
            }
            // Absence that is not to be cached still answers other processes' waiters, if they look in time.
            Some(EncodedValue { content: Content::None | Content::NotFound, .. }) => {
                Some((Purpose::ForWaiters, 3 * POLL_INTERVAL))
            }
            _ => None,
        };
        let (entry, value) =
            result.map(|result| call.entry(&key.target.address, result, key.grant(), load_time)).unzip();
        match (key.grant(), entry, purpose) {
            (None, ..) => {}
            (_, Some(entry), Some((purpose, key_life))) => {
                ops.extend(key.target.ops(owner.token, key_life, Action::Store { entry, purpose }));
            }
            _ => ops.push(Op {
                key_life: owner.lease,
                ..owner.op(&key.target.address, Action::Release(Ending::Unstored))
            }),
        }
        Storing { value, first_op, is_for_later_calls: matches!(purpose, Some((Purpose::Load, _))) }
    }

    /// `error` is given if the followers may have a copy.
    pub(super) fn fail(&mut self, error: Option<Arc<SharedError>>) {
        let failures = self.keys.iter().filter_map(|key| Some(key.grant()?.failures)).max();
        self.end(Ending::Failed { back_off: back_off(failures.unwrap_or(0)) }, |grant| Reported::Failed {
            attempt: grant.map(|grant| Attempt { epoch: grant.load.epoch, earlier_failures: grant.failures }),
            error: error.clone(),
        });
    }

    /// Releases the locks with nothing to store, and tells each key's followers.
    pub(super) fn end(&mut self, ending: Ending, result: impl Fn(Option<Grant>) -> Reported) {
        let locks = &mut self.held.locks;
        locks.ending = ending;
        let addresses = std::mem::take(&mut locks.addresses);
        locks.release_later(addresses);
        self.permits = Permits::default();
        self.keys.iter_mut().for_each(|key| key.finish(self.began.0, &result));
    }
}

impl Drop for Load {
    /// A panic is a failure. As a mere cancellation, it would have the waiters run the body one after another.
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.fail(None);
        }
    }
}

/// How long refreshes pause after a failure, given how many came just before it.
fn back_off(earlier_failures: u8) -> Duration {
    let longest = Duration::from_secs(30);
    let pauses = ExponentialBuilder::new().with_min_delay(Duration::from_millis(250)).with_max_delay(longest);
    pauses.without_max_times().build().nth(earlier_failures.into()).unwrap_or(longest)
}
