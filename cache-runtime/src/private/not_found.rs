//! Turns absence back into the function's own error.

use std::convert::{Infallible, identity};

use super::probe::{Fallback, Probe};

/// Gives a caller the error that its own body returned, and otherwise makes one from `not_found = …`.
pub struct NotFound<E, Kept, Make> {
    own: Option<Kept>,
    keep: fn(E) -> Option<Kept>,
    restore: fn(Kept) -> E,
    make: Option<Make>,
}

impl<E, Kept, Make: FnOnce() -> E> NotFound<E, Kept, Make> {
    pub(super) fn can_be_made(&self) -> bool {
        self.make.is_some()
    }

    pub(super) fn keep(&mut self, own: E) {
        self.own = (self.keep)(own);
    }

    pub(super) fn into_error(self) -> E {
        match (self.own, self.make) {
            (Some(own), _) => (self.restore)(own),
            (None, make) => make.expect("absence comes only to a caller that can make the error")(),
        }
    }
}

impl<E> NotFound<E, Infallible, fn() -> E> {
    /// For a function with no `not_found`.
    pub const NEVER: Self = Self::made_by(None);
}

impl<E, Make> NotFound<E, Infallible, Make> {
    const fn made_by(make: Option<Make>) -> Self {
        Self { own: None, keep: |_| None, restore: |never| match never {}, make }
    }
}

impl<E: Send> Probe<E> {
    pub fn not_found<Make: FnOnce() -> E>(&self, make: Make) -> NotFound<E, E, Make> {
        NotFound { own: None, keep: Some, restore: identity, make: Some(make) }
    }
}

impl<E> Fallback<E> {
    /// Keeping this error while the absence is stored would stop the future from being `Send`.
    pub fn not_found<Make: FnOnce() -> E>(&self, make: Make) -> NotFound<E, Infallible, Make> {
        NotFound::made_by(Some(make))
    }
}
