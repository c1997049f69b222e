//! Compares two values by `PartialEq` and `Debug`, which show fields that `Serialize` leaves out.

use std::fmt;

use serde::Serialize;

use super::debug::{self, DebugFn};
use super::fields::Fields;
use super::skipped::{Wanted, skipped_field};

/// How many pieces of `Debug` output are compared: a field takes about five.
const PIECES: usize = 1 << 17;
/// The same once `==` holds, which leaves only the fields that a hand-written `PartialEq` ignores.
const PIECES_IF_EQUAL: usize = 1 << 9;

pub(crate) type EqFn<T> = fn(&T, &T) -> bool;

/// Those of the two traits that generated code found on `T`.
pub(crate) struct Comparison<T> {
    pub eq: Option<EqFn<T>>,
    pub debug: Option<DebugFn<T>>,
}

impl<T> Comparison<T> {
    pub const NONE: Self = Self { eq: None, debug: None };

    /// `None` without `PartialEq`, or if `original` is unequal to itself, as with a NaN.
    pub fn equal(&self, original: &T, copy: &T) -> Option<bool> {
        let eq = self.eq?;
        if eq(original, copy) {
            return Some(true);
        }
        eq(original, original).then_some(false)
    }

    /// Whether either trait shows a difference.
    pub fn differ(&self, original: &T, copy: &T) -> bool {
        let pieces = match self.equal(original, copy) {
            Some(false) => return true,
            Some(true) => PIECES_IF_EQUAL,
            None => PIECES,
        };
        let Some(debug) = self.debug else { return false };
        let digest = |value| debug::digest(&fmt::from_fn(|formatter| debug(value, formatter)), pieces);
        digest(original).is_some_and(|original| digest(copy) != Some(original))
    }

    /// A field that `Debug` shows and `Serialize` leaves out.
    pub fn skipped_field(&self, value: &T, shape: u64, wanted: Wanted) -> Option<String>
    where
        T: Serialize,
    {
        let debug = self.debug?;
        skipped_field(value, shape, &fmt::from_fn(|formatter| debug(value, formatter)), wanted)
    }

    /// The first field in which `Debug` shows a difference.
    pub fn differing_field(&self, original: &T, copy: &T) -> Option<String> {
        let debug = self.debug?;
        let fields = |value| Fields::of_debug(&fmt::from_fn(|formatter| debug(value, formatter)));
        fields(original).first_difference(&fields(copy))
    }
}
