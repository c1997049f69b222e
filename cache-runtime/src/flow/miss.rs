//! What a call still has to do after step 1.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};
use tracing::Instrument;

use super::call::Call;
use super::search::{Search, Stance};
use crate::context::Context;
use crate::engine::{CacheState, Loading, Permits};
use crate::error::CacheError;
use crate::time::LONGEST;

/// The keys of one call that step 1 left to be loaded or refreshed.
pub(crate) struct Miss {
    pub(super) searches: Vec<Search>,
    /// The body that this call runs in.
    pub(super) parent: Option<Arc<Loading>>,
    pub(super) permits: Permits,
    /// When waiting on others began, and how much of it there has been.
    pub(super) waited: Option<Waited>,
}

impl Miss {
    #[inline]
    pub(super) fn of(searches: Vec<Search>) -> Option<Box<Self>> {
        (!searches.is_empty()).then(|| {
            let parent = Context::read(|context| context.loading.clone()).flatten();
            Box::new(Self { searches, parent, permits: Permits::default(), waited: None })
        })
    }

    pub(super) fn is_open(&self) -> bool {
        !self.searches.is_empty()
    }

    pub(super) fn sweep(&mut self) {
        self.searches.retain(|search| !matches!(search.stance, Stance::Closed));
    }

    /// Whether every slot has its answer, so that the rest can happen in the background.
    pub(crate) fn only_refreshes(&self) -> bool {
        self.searches.iter().all(Search::is_refresh)
    }

    /// Takes it out of the caller's body, whose permit it would otherwise count on.
    pub(crate) fn detached(mut self: Box<Self>) -> Box<Self> {
        self.parent = None;
        self
    }

    pub(crate) fn read_error(&self) -> Option<CacheError> {
        let search = self.searches.first()?;
        Some(CacheError::Unavailable {
            subject: search.subject(),
            cause: search.unread.as_ref()?.to_string(),
        })
    }
}

/// Dropping it records how long the call waited.
pub(super) struct Waited {
    cache: Arc<CacheState>,
    deadline: Instant,
    total: Duration,
}

impl Drop for Waited {
    fn drop(&mut self) {
        self.cache.observer.wait_time(self.total);
    }
}

impl Waited {
    /// `None` if the deadline came first.
    pub(super) async fn within<T>(
        waited: &mut Option<Self>,
        call: &Call<'_>,
        future: impl Future<Output = T>,
    ) -> Option<T> {
        let started = Instant::now();
        let waited = waited.get_or_insert_with(|| Self {
            cache: Arc::clone(call.cache),
            deadline: started + call.policy().wait.min(LONGEST),
            total: Duration::ZERO,
        });
        let span = tracing::info_span!("cache.wait", cache = &*call.cache.name);
        let output = match waited.deadline > started {
            true => timeout_at(waited.deadline, future).instrument(span).await.ok(),
            false => None,
        };
        waited.total += started.elapsed();
        output
    }
}
