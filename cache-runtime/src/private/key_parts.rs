//! Reaches through the references, slices and `Option`s of a key's argument, to the values that it is made of.
//!
//! As with a [`Probe`], a method that does not fit the type gives way to one of the same name on a trait.

use std::iter::{self, Once};
use std::marker::PhantomData;

use serde::Serialize;

use super::{KeyBuilder, Probe};
use crate::key::Decoder;
use crate::value::{Comparison, DebugFn, EqFn};

/// Iterates over the values of type `T` in an argument.
pub struct Parts<'a, T: ?Sized, I>(I, PhantomData<&'a T>);

/// A method and not a function, so that rustc adds no second error for an argument whose type has one.
pub trait HasParts {
    #[inline]
    fn __parts(&self) -> Parts<'_, Self, Once<&Self>> {
        Parts::new(iter::once(self))
    }
}

impl<T: ?Sized> HasParts for T {}

macro_rules! inner {
    ($(impl<$($lifetime:lifetime,)? T $(: ?$sized:ident)?> $outer:ty => $values:expr;)*) => {$(
        impl<'a, $($lifetime,)? T $(: ?$sized)?, I: Iterator<Item = &'a $outer>> Parts<'a, $outer, I> {
            #[inline]
            pub fn inner(self) -> Parts<'a, T, impl Iterator<Item = &'a T>> {
                Parts::new(self.0.flat_map($values))
            }
        }
    )*};
}

inner! {
    impl<'b, T: ?Sized> &'b T => |outer| Some(&**outer);
    impl<'b, T: ?Sized> &'b mut T => |outer| Some(&**outer);
    impl<T> Option<T> => Option::as_ref;
    impl<T> [T] => <[T]>::iter;
    impl<T> Vec<T> => |outer| outer.iter();
}

/// Answers for the types that have no further parts, or are not `Sized`.
pub trait PartsFallback: Sized {
    #[inline]
    fn inner(self) -> Self {
        self
    }

    #[inline]
    fn check<E, D>(self, _: &mut KeyBuilder, _: Option<Decoder<()>>, _: E, _: D) {}
}

impl<T: ?Sized, I> PartsFallback for Parts<'_, T, I> {}

impl<'a, T: ?Sized, I: Iterator<Item = &'a T>> Parts<'a, T, I> {
    #[inline]
    fn new(values: I) -> Self {
        Self(values, PhantomData)
    }

    pub fn probe(&self) -> Probe<T> {
        Probe::NEW
    }
}

impl<'a, T: Serialize, I: Iterator<Item = &'a T>> Parts<'a, T, I> {
    /// Keeps the key from naming an entry if another value has the same one. The options come from [`Self::probe`].
    #[inline]
    pub fn check(
        self,
        key: &mut KeyBuilder,
        decoder: Option<Decoder<T>>,
        eq: Option<EqFn<T>>,
        debug: Option<DebugFn<T>>,
    ) {
        key.check(self.0, decoder, Comparison { eq, debug });
    }
}
