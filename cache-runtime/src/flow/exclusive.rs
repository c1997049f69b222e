//! The lock alone: the same claim, wait and renewal, with no value.

use std::sync::Arc;
use std::time::Duration;

use super::call::Call;
use super::load::Load;
use super::miss::Miss;
use super::search::{Offer, Search};
use crate::address::{LOCKS, Target};
use crate::engine::{Engine, Loading};
use crate::error::{CacheError, Subject};
use crate::key::Key;
use crate::policy::{OnOutage, Policy};
use crate::store::{Intent, Status};
use crate::time::LONGEST;

/// How long this process's next caller waits for the notice that other processes get.
const HEAD_START: Duration = Duration::from_millis(50);

/// A lock that is held. Dropping it releases the lock in the background.
pub(crate) struct Exclusive(Load);

impl Exclusive {
    pub(crate) async fn acquire(engine: &Arc<Engine>, key: &Key, given: &Policy) -> Result<Self, CacheError> {
        let Policy { wait, lease, .. } = *given;
        let policy =
            Policy { wait, lease, max_hold: Some(LONGEST), on_outage: OnOutage::Fail, ..Policy::DEFAULT };
        let call = Call::new(engine, LOCKS, &policy, true);
        let key = key.shared_text().map_err(|cause| CacheError::InvalidKey {
            subject: Subject::cache(LOCKS),
            cause: cause.into(),
        })?;
        let target = Target { address: call.cache.prefix.child(key), tags: Vec::new() };
        let mut miss = Miss::of(vec![Search::new(0, target, Intent::Reload)]).expect("there is one search");
        loop {
            if let Some(load) = miss.claim(&call).await {
                return Ok(Self(load));
            }
            miss.wait(&call).await;
            if let Some(Offer::Error(error)) = miss.searches[0].offer.take() {
                return Err(error);
            }
        }
    }

    /// What a body that runs under this lock is inside.
    pub(crate) fn loading(&self) -> &Arc<Loading> {
        &self.0.loading
    }

    pub(crate) async fn release(mut self) {
        let status = self.0.round.locks.release().await;
        // Claiming at once would let this process keep the lock from all others.
        if let Some(lead) = self.0.parts[0].0.step_down().filter(|_| status == Some(Status::Woke)) {
            lead.park(HEAD_START);
        }
    }
}
