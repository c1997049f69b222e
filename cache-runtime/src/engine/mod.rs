//! The state that all calls of one runtime share.

mod caches;
mod flights;
mod leases;
mod limits;
mod locks;
mod report;
mod wait_time;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use futures_util::future::BoxFuture;
use tokio::sync::Notify;

pub(crate) use self::caches::CacheState;
use self::caches::Caches;
pub(crate) use self::flights::{Caller, Flights, Follower, Lead, POLL_INTERVAL, Phase, Role, Wake};
pub(crate) use self::leases::{Lease, Leases, Renewal};
pub(crate) use self::limits::{Needs, OriginLimit, Permits};
pub(crate) use self::locks::{Locks, Owner};
pub(crate) use self::report::{Attempt, Report, Reported, SharedError, Start, Validity};
pub(crate) use self::wait_time::WaitTime;
use crate::address::{Address, TAGS};
use crate::entry::Tokens;
use crate::evictor::Evictor;
use crate::local::LocalTier;
use crate::observe::StoreObserver;
use crate::settings::Settings;
use crate::store::{Notice, Store};
use crate::time::Tick;

/// Gives a background task the task-locals of the call that starts it.
pub(crate) type TaskWrapper = Arc<dyn Fn(BoxFuture<'static, ()>) -> BoxFuture<'static, ()> + Send + Sync>;

/// A store, and this process's flights and leases on it.
pub(crate) struct Backend {
    pub store: Arc<dyn Store>,
    pub flights: Arc<Flights>,
    pub leases: Arc<Leases>,
}

impl Backend {
    fn on(store: Arc<dyn Store>) -> Self {
        Self { flights: Arc::default(), leases: Arc::new(Leases::new(Arc::clone(&store))), store }
    }
}

pub(crate) struct Engine {
    pub backend: Backend,
    local_only_backend: OnceLock<Backend>,
    pub settings: Settings,
    /// False for `CacheRuntime::disabled`, whose store serves only locks.
    pub caching: bool,
    pub tag_prefix: Address,
    pub local: Arc<LocalTier>,
    pub tokens: Tokens,
    pub task_wrapper: Option<TaskWrapper>,
    pub evictor: Arc<Evictor>,
    pub origin: Arc<OriginLimit>,
    pub observer: Arc<StoreObserver>,
    caches: Caches,
    /// The tick at which a server last came back.
    reachable_since: AtomicU64,
    reachable: Notify,
    shut_down: AtomicBool,
}

impl Engine {
    pub(crate) fn start(
        store: Arc<dyn Store>,
        settings: Settings,
        observer: Arc<StoreObserver>,
        task_wrapper: Option<TaskWrapper>,
        caching: bool,
    ) -> Arc<Self> {
        crate::registry::log_mistakes(&settings);
        let local = Arc::new(LocalTier::new(settings.max_local_bytes, settings.max_local_only_values));
        let evictor =
            Evictor::new(store.clone(), local.clone(), observer.clone(), settings.max_queued_evictions);
        let engine = Arc::new(Self {
            tag_prefix: Address::prefix_of(&settings.namespace, TAGS),
            backend: Backend::on(store),
            local_only_backend: OnceLock::new(),
            tokens: Tokens::new(),
            task_wrapper,
            reachable_since: AtomicU64::new(0),
            reachable: Notify::new(),
            evictor: Arc::new(evictor),
            origin: Arc::new(OriginLimit::new(settings.origin_limit)),
            caches: Caches::new(),
            shut_down: AtomicBool::new(false),
            settings,
            caching,
            local,
            observer,
        });
        let weak = Arc::downgrade(&engine);
        engine.backend.store.listen(Arc::new(move |notice| {
            if let Some(engine) = weak.upgrade() {
                engine.on_notice(notice);
            }
        }));
        engine
    }

    fn on_notice(&self, notice: Notice<'_>) {
        match notice {
            Notice::Unlocked(_) | Notice::Disrupted => {}
            Notice::Changed(address) => self.local.invalidate(address),
            Notice::Subscribed => self.local.subscribed(),
            Notice::TrustedUntil(until) => self.local.trust_until(until),
            Notice::Lost(targets) => self.evictor.repeat(targets),
            Notice::Reachable => {
                self.reachable_since.store(Tick::next().0, SeqCst);
                self.reachable.notify_waiters();
            }
        }
        self.backend.flights.notify(notice);
    }

    /// Resolves once a server that was unreachable has come back, later than `tick`.
    pub(crate) async fn store_reachable_after(&self, tick: Tick) {
        let reachable = self.reachable.notified();
        if self.reachable_since.load(SeqCst) <= tick.0 {
            reachable.await;
        }
    }

    pub(crate) fn local_only_backend(&self) -> &Backend {
        self.local_only_backend.get_or_init(|| {
            let backend = Backend::on(self.local.only().store.clone());
            let flights = Arc::clone(&backend.flights);
            backend.store.listen(Arc::new(move |notice| flights.notify(notice)));
            backend
        })
    }

    pub(crate) fn backends(&self) -> impl Iterator<Item = &Backend> {
        std::iter::once(&self.backend).chain(self.local_only_backend.get())
    }

    #[inline]
    pub(crate) fn cache(&self, name: &str) -> &Arc<CacheState> {
        self.caches.get(name, &self.settings, &self.origin)
    }

    pub(crate) fn is_shut_down(&self) -> bool {
        self.shut_down.load(SeqCst)
    }

    pub(crate) async fn shut_down(&self) {
        self.shut_down.store(true, SeqCst);
        self.backend.leases.release_loads().await;
        self.evictor.flush().await;
        let lost = self.evictor.queued();
        if lost > 0 {
            tracing::warn!(evictions = lost, "shutting down with evictions that Redis has not taken");
        }
    }
}
