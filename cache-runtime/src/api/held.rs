//! Keeps a body's output while the runtime evicts, stores or unlocks after it.

/// An output that can be held across an `await`.
#[doc(hidden)]
pub struct Held<Kept, Output> {
    pub(crate) kept: Kept,
    pub(crate) restore: fn(Kept) -> Output,
}

/// `Err` is an output to return at once, leaving the rest of the work to a guard's drop.
#[doc(hidden)]
pub type Holding<Kept, Output> = Result<Held<Kept, Output>, Output>;

#[doc(hidden)]
impl<Kept, Output> Held<Kept, Output> {
    pub fn release(self) -> Output {
        (self.restore)(self.kept)
    }
}
