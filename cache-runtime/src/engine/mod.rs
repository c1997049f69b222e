//! The state that all calls of one runtime share.

mod caches;
mod flights;
mod keeper;
mod limits;
mod loading;

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Weak};

use tokio::sync::Semaphore;

pub(crate) use self::caches::CacheState;
use self::caches::Caches;
pub(crate) use self::flights::{Flights, Landed, Landing, Lead, Seat, Stored, Turn};
pub(crate) use self::keeper::{Hold, Keeper, Lease, Locks};
pub(crate) use self::limits::{Needs, Permits};
pub(crate) use self::loading::Loading;
pub(crate) use crate::address::Evictable;
use crate::address::{Address, TAGS};
pub(crate) use crate::evictor::Evictor;
use crate::local::LocalTier;
use crate::observe::StoreObserver;
use crate::settings::Settings;
use crate::store::{Notice, Store, StoreError};

pub(crate) struct Engine {
    pub store: Arc<dyn Store>,
    pub settings: Settings,
    /// False for `CacheRuntime::disabled`, whose store serves only locks.
    pub caching: bool,
    pub tag_prefix: Address,
    pub local: Arc<LocalTier>,
    pub flights: Arc<Flights>,
    pub keeper: Arc<Keeper>,
    pub evictor: Arc<Evictor>,
    pub origin: Arc<Semaphore>,
    pub observer: Arc<StoreObserver>,
    caches: Caches,
    shut_down: AtomicBool,
}

impl Engine {
    pub(crate) fn start(
        store: Arc<dyn Store>,
        settings: Settings,
        observer: Arc<StoreObserver>,
        caching: bool,
    ) -> Arc<Self> {
        let local = Arc::new(LocalTier::new(settings.max_local_bytes));
        let flights = Arc::new(Flights::new(Arc::clone(&store)));
        let evictor =
            Evictor::new(store.clone(), local.clone(), observer.clone(), settings.max_queued_evictions);
        let engine = Arc::new(Self {
            tag_prefix: Address::prefix_of(&settings.namespace, TAGS),
            keeper: Arc::new(Keeper::new(Arc::clone(&store), Arc::clone(&flights))),
            evictor: Arc::new(evictor),
            origin: Arc::new(Semaphore::new(settings.origin_limit)),
            caches: Caches::new(),
            shut_down: AtomicBool::new(false),
            store,
            settings,
            caching,
            local,
            flights,
            observer,
        });
        let weak = Arc::downgrade(&engine);
        engine
            .store
            .listen(Arc::new(move |notice| Weak::upgrade(&weak).into_iter().for_each(|e| e.hear(notice))));
        engine
    }

    fn hear(&self, notice: Notice<'_>) {
        match notice {
            Notice::Unlocked(address) => self.flights.wake(address),
            Notice::Changed(address) => {
                self.local.void(address);
                if address.key().is_empty() { self.flights.wake_all() } else { self.flights.wake(address) }
            }
            Notice::Subscribed => {
                self.local.subscribed();
                self.flights.wake_all();
            }
            Notice::HeardUntil(until) => self.local.heard_until(until),
            Notice::Disrupted => {}
            Notice::Lost(targets) => self.evictor.repeat(targets),
            Notice::Reachable => self.flights.wake_all(),
        }
    }

    #[inline]
    pub(crate) fn cache(&self, name: &str) -> &Arc<CacheState> {
        self.caches.get(name, &self.settings)
    }

    /// Applies any queued eviction of these addresses, which must happen before they are trusted.
    #[inline]
    pub(crate) fn settle<'a>(
        &self,
        addresses: impl Iterator<Item = &'a Address>,
    ) -> Option<futures_util::future::BoxFuture<'_, Result<(), StoreError>>> {
        self.evictor.apply_queued(addresses)
    }

    pub(crate) fn is_shut_down(&self) -> bool {
        self.shut_down.load(SeqCst)
    }

    pub(crate) async fn shut_down(&self) {
        self.shut_down.store(true, SeqCst);
        self.keeper.release_all().await;
        self.evictor.flush().await;
        let lost = self.evictor.queued();
        if lost > 0 {
            tracing::warn!(evictions = lost, "shutting down with evictions that Redis has not taken");
        }
    }
}
