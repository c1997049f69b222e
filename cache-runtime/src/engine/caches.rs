//! Each cache's state, found by name on every call.

use std::hash::BuildHasher;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use super::limits::{Limits, OriginLimit};
use crate::address::Address;
use crate::observe::CacheObserver;
use crate::settings::{CacheSettings, Settings};
use crate::variant::Variants;

pub(crate) struct CacheState {
    pub name: Box<str>,
    pub prefix: Address,
    pub overrides: Option<CacheSettings>,
    pub limits: Arc<Limits>,
    /// Set once a background task has rendered another key than its caller did.
    pub refreshes_inline: AtomicBool,
    pub variants: Variants,
    pub observer: CacheObserver,
}

/// A hash table that only grows. A look-up writes to no shared memory, which a map behind a lock would.
pub(super) struct Caches([Chain; 64]);

#[derive(Default)]
struct Chain(OnceLock<Box<(Arc<CacheState>, Chain)>>);

impl Caches {
    pub(super) fn new() -> Self {
        Self(std::array::from_fn(|_| Chain::default()))
    }

    #[inline]
    pub(super) fn get(&self, name: &str, settings: &Settings, origin: &Arc<OriginLimit>) -> &Arc<CacheState> {
        let mut chain = &self.0[foldhash::fast::FixedState::default().hash_one(name) as usize % self.0.len()];
        loop {
            let (cache, rest) =
                &**chain.0.get_or_init(|| Box::new((new_state(name, settings, origin), Chain::default())));
            if *cache.name == *name {
                return cache;
            }
            chain = rest;
        }
    }
}

fn new_state(name: &str, settings: &Settings, origin: &Arc<OriginLimit>) -> Arc<CacheState> {
    Arc::new(CacheState {
        name: name.into(),
        prefix: Address::prefix_of(&settings.namespace, name),
        overrides: settings.caches.get(name).cloned(),
        limits: Arc::new(Limits::new(Arc::clone(origin))),
        refreshes_inline: AtomicBool::new(false),
        variants: Variants::default(),
        observer: CacheObserver::new(name),
    })
}
