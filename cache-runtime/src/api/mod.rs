//! The ways into the flow: what the attributes expand to, and the by-hand API on top of that.

mod batch;
mod by_hand;
mod cached;
mod eviction;
mod held;
mod lock;
mod put;
mod scopes;
mod warm;

pub use self::batch::cached_batch;
pub use self::by_hand::Cache;
pub use self::cached::{cached, cached_with_refresh};
pub use self::eviction::Eviction;
pub use self::held::{Held, Holding};
pub use self::lock::{Lock, LockGuard, LockLease, current_lock, locked};
pub use self::put::put;
pub use self::scopes::{bypass, force_refresh, transaction_scope, with_outcome};
pub use self::warm::Warmer;
use crate::key::Key;
use crate::policy::Policy;
use crate::runtime::CacheRuntime;

/// The part of a call that comes from the function and not from its arguments.
#[derive(Clone, Copy)]
#[doc(hidden)]
pub struct Site<'a> {
    /// `None` is the scoped runtime, else the installed one.
    pub runtime: Option<&'a CacheRuntime>,
    pub cache: &'a str,
    pub policy: &'a Policy,
    /// Tells the instantiations of a generic function apart.
    pub instance: Option<u64>,
}

/// A rendered key and its tags.
#[doc(hidden)]
pub struct Item {
    pub key: Key,
    pub tags: Vec<Key>,
}
