//! The chain of bodies that a call runs inside.

use std::sync::Arc;

use super::keeper::Lease;
use crate::entry::Token;

/// A body that runs under a lock or a permit, within those that called it.
pub(crate) struct Loading {
    pub token: Token,
    pub parent: Option<Arc<Loading>>,
    /// Whether it, or any body around it, has a permit.
    pub has_permit: bool,
    /// Whether it, or any body around it, fills a cache and does not just hold a lock.
    pub fills_cache: bool,
    /// The innermost `#[distributed_lock]`, and its fencing token.
    pub lock: Option<(Arc<Lease>, u64)>,
}

impl Loading {
    pub(crate) fn is_within(&self, token: Token) -> bool {
        std::iter::successors(Some(self), |loading| loading.parent.as_deref())
            .any(|loading| loading.token == token)
    }
}
