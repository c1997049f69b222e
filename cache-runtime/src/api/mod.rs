//! What users call by hand. It is built on the same entry points as the attributes, in `private/`.

mod cache;
mod entry;
mod lock;
mod partition;
mod scopes;
mod warm;

pub use self::cache::Cache;
pub use self::entry::{Entry, EntryValue};
pub use self::lock::{Lock, LockGuard, LockLease, current_lock};
pub use self::scopes::{bypass, force_refresh, transaction_scope, with_outcome};
pub use self::warm::Warmer;
