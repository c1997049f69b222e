//! The two kinds of function, with the same methods, so that generated code treats both as returning a `Result`.

use std::convert::Infallible;
use std::marker::PhantomData;

use futures_util::FutureExt;
use futures_util::future::NeverError;

use super::Probe;
use crate::CacheError;
use crate::types::copy_for_any;

/// A function that returns `Result<T, E>`.
pub struct Fallible<T, E>(PhantomData<fn() -> (T, E)>);

/// A function that returns any other `T`.
pub struct Plain<T>(PhantomData<fn() -> T>);

#[diagnostic::on_unimplemented(
    message = "the function returns `{Self}`, which is not a `Result`",
    label = "this needs a function that can fail",
    note = "`#[distributed_lock]` and the options about errors work only on a function that returns a `Result`"
)]
pub trait IsResult {}

#[diagnostic::do_not_recommend]
impl<T, E> IsResult for Result<T, E> {}

pub fn needs_result<R: IsResult>(_: &Probe<R>) {}

/// Lets the compiler infer `R` from a body's value.
pub fn same_type<R>(_: &Probe<R>, _: &R) {}

/// Lets the compiler infer `R` from a body.
pub fn output_of<R>(_: &Probe<R>, _: impl Future<Output = R>) -> Infallible {
    unreachable!("generated code calls this only under `if false`")
}

#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be made from a `CacheError`",
    label = "a caller that gives up waiting fails with a `CacheError`",
    note = "implement `From<cache_runtime::CacheError>` for it if it is your own type, or add `map_err = |error| …`",
    note = "a cached function can instead run its body then, with `on_wait_timeout = load`"
)]
pub trait FromCacheError: From<CacheError> {}

#[diagnostic::do_not_recommend]
impl<E: From<CacheError>> FromCacheError for E {}

impl<T, E> Fallible<T, E> {
    pub(super) const NEW: Self = Self(PhantomData);

    pub fn value(self) -> Probe<T> {
        Probe::NEW
    }

    pub fn error(self) -> Probe<E> {
        Probe::NEW
    }

    pub fn converter(self) -> fn(CacheError) -> E
    where
        E: FromCacheError,
    {
        E::from
    }

    pub fn map_err(self, converter: fn(CacheError) -> E) -> fn(CacheError) -> E {
        converter
    }

    pub fn fail(self, converter: fn(CacheError) -> E) -> Option<fn(CacheError) -> E> {
        Some(converter)
    }

    pub fn not_found_if(self, matches: fn(&E) -> bool) -> Option<fn(&E) -> bool> {
        Some(matches)
    }

    pub fn make_error<Make: FnOnce() -> E>(self, make: Make) -> Make {
        make
    }

    pub fn lift<F>(self, body: F) -> F {
        body
    }

    pub fn output(self, result: Result<T, E>) -> Result<T, E> {
        result
    }

    pub fn ok(self, output: &Result<T, E>) -> Option<&T> {
        output.as_ref().ok()
    }
}

impl<T> Plain<T> {
    pub(super) const NEW: Self = Self(PhantomData);

    pub fn value(self) -> Probe<T> {
        Probe::NEW
    }

    pub fn error(self) -> Probe<Infallible> {
        Probe::NEW
    }

    pub fn converter(self) -> fn(CacheError) -> Infallible {
        |_| unreachable!("`fail` discards this converter")
    }

    /// This, `not_found_if` and `make_error` exist so that [`needs_result`] reports the only error.
    pub fn map_err<E>(self, _: fn(CacheError) -> E) -> fn(CacheError) -> Infallible {
        self.converter()
    }

    pub fn fail(self, _: fn(CacheError) -> Infallible) -> Option<fn(CacheError) -> Infallible> {
        None
    }

    pub fn not_found_if<E>(self, _: fn(&E) -> bool) -> Option<fn(&Infallible) -> bool> {
        None
    }

    pub fn make_error<E>(self, _: impl FnOnce() -> E) -> fn() -> Infallible {
        || unreachable!("such a function does not compile")
    }

    pub fn lift<F: Future>(self, body: F) -> NeverError<F> {
        body.never_error()
    }

    pub fn output(self, result: Result<T, Infallible>) -> T {
        let Ok(value) = result;
        value
    }

    pub fn ok(self, output: &T) -> Option<&T> {
        Some(output)
    }
}

copy_for_any!(Fallible<T, E>, Plain<T>);

/// Calls a closure from an option, whose parameter would have no known type if it were called in place.
pub fn ask<T, Answer>(value: &T, question: impl FnOnce(&T) -> Answer) -> Answer {
    question(value)
}
