//! Chooses, by an output's type, whether it can be held across an `await`.

use std::error::Error;

use super::probe::{Fallback, Probe};
use crate::api::{Held, Holding};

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
