//! Decisions that generated code makes by type, so that they see through aliases.
//!
//! A method call on a [`Probe`] finds the method there if the type fits its `impl`, and otherwise
//! dereferences to the method of the same name on [`Fallback`].

use std::fmt::Debug;
use std::marker::PhantomData;
use std::ops::Deref;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::returns::{Fallible, Plain};
use super::{Cloner, Format};
use crate::Codec;
use crate::key::Decoder;
use crate::value::{DebugFn, EqFn};

/// Stands for the type `T`.
pub struct Probe<T: ?Sized>(Fallback<T>);

/// Answers for the types that [`Probe`] has no answer for.
pub struct Fallback<T: ?Sized>(PhantomData<fn() -> Box<T>>);

impl<T: ?Sized> Deref for Probe<T> {
    type Target = Fallback<T>;

    fn deref(&self) -> &Fallback<T> {
        &self.0
    }
}

#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be cached",
    label = "a cached value must be `Serialize + DeserializeOwned`",
    note = "add `#[derive(serde::Serialize, serde::Deserialize)]`, and return owned data",
    note = "for a type that is not yours, such as axum's `Json<T>` or a response, cache a function that returns the data, and wrap its value in the caller"
)]
pub trait Cacheable: Serialize + DeserializeOwned {}

#[diagnostic::do_not_recommend]
impl<T: Serialize + DeserializeOwned> Cacheable for T {}

#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be kept in this process",
    label = "`local_ttl` and `local_only` need a value that is `Clone + Send + Sync + 'static`",
    note = "derive `Clone`, or return an `Arc`, which also makes local hits free of copies"
)]
pub trait Local: Clone + Send + Sync + 'static {}

#[diagnostic::do_not_recommend]
impl<T: Clone + Send + Sync + 'static> Local for T {}

impl<T: ?Sized> Probe<T> {
    pub const NEW: Self = Self(Fallback(PhantomData));
}

impl<T> Probe<T> {
    pub fn of(_: &T) -> Self {
        Self::NEW
    }

    pub fn automatic(&self) -> Format<T>
    where
        T: Cacheable,
    {
        Format::automatic()
    }

    pub fn pinned<C: Codec>(&self) -> Format<T>
    where
        T: Cacheable,
    {
        Format::pinned::<C>()
    }

    pub fn local(&self) -> Option<Cloner<T>>
    where
        T: Local,
    {
        Some(Cloner::new())
    }
}

impl<X> Probe<Option<X>> {
    pub fn local_only(&self) -> (Format<Option<X>>, Option<Cloner<Option<X>>>)
    where
        X: Local,
    {
        (Format::LOCAL_ONLY_OPTION, Some(Cloner::UNWRAPPING))
    }
}

impl<T> Fallback<T> {
    pub fn local_only(&self) -> (Format<T>, Option<Cloner<T>>)
    where
        T: Local,
    {
        (Format::LOCAL_ONLY, Some(Cloner::new()))
    }
}

impl<T: Clone> Probe<&T> {
    pub fn by_value(&self, element: &T) -> T {
        element.clone()
    }
}

impl<T, E> Probe<Result<T, E>> {
    pub fn returns(&self) -> Fallible<T, E> {
        Fallible::NEW
    }
}

// Method lookup ignores `'static`, so an error that is a type parameter without it would match here and then
// fail to compile. `Unpin` keeps those out: real errors have it, and bounds on parameters hardly ever do.
impl<E: Clone + Send + Sync + Unpin + 'static> Probe<E> {
    pub fn cloner(&self) -> Option<Cloner<E>> {
        Some(Cloner::new())
    }
}

impl<T: PartialEq + ?Sized> Probe<T> {
    pub fn equality(&self) -> Option<EqFn<T>> {
        Some(T::eq)
    }
}

impl<T: Debug + ?Sized> Probe<T> {
    pub fn debug(&self) -> Option<DebugFn<T>> {
        Some(T::fmt)
    }
}

// A type that borrows has `Deserialize<'static>` too. Method lookup ignores lifetimes, so such a type would pass
// for `DeserializeOwned` and then fail to compile.
impl<T: Deserialize<'static>> Probe<T> {
    pub fn decoder(&self) -> Option<Decoder<T>> {
        Some(Decoder::NEW)
    }
}

impl<T: ?Sized> Fallback<T> {
    pub fn decoder<Part>(&self) -> Option<Decoder<Part>> {
        None
    }

    pub fn equality(&self) -> Option<EqFn<T>> {
        None
    }

    pub fn debug(&self) -> Option<DebugFn<T>> {
        None
    }
}

impl<T> Fallback<T> {
    pub fn returns(&self) -> Plain<T> {
        Plain::NEW
    }

    pub fn cloner(&self) -> Option<Cloner<T>> {
        None
    }

    pub fn by_value(&self, element: T) -> T {
        element
    }
}
