//! Keeps a body's output while the runtime evicts, stores or unlocks after it, if its type allows that.

use std::error::Error;

use super::probe::{Fallback, Probe};

/// An output that can be held across an `await`.
pub struct Held<Kept, Output> {
    kept: Kept,
    restore: fn(Kept) -> Output,
}

/// `Err` is an output to return at once, leaving the rest of the work to a guard's drop.
pub type Holding<Kept, Output> = Result<Held<Kept, Output>, Output>;

impl<Kept, Output> Held<Kept, Output> {
    pub fn release(self) -> Output {
        (self.restore)(self.kept)
    }
}

impl<T> Fallback<T> {
    pub fn hold(&self, output: T) -> Holding<T, T> {
        Ok(Held { kept: output, restore: std::convert::identity })
    }
}

type Unsendable<'a, T> = Result<T, Box<dyn Error + 'a>>;

impl<'a, T> Probe<Unsendable<'a, T>> {
    /// Holding this error would stop a future from being `Send` that is `Send` without the attribute.
    pub fn hold(&self, output: Unsendable<'a, T>) -> Holding<T, Unsendable<'a, T>> {
        output.map(|kept| Held { kept, restore: Ok }).map_err(Err)
    }
}
