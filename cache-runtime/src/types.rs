//! What a function's types allow. They travel as function pointers, so the flow itself needs no bounds.

use std::any::{Any, TypeId};

use crate::entry::Content;
use crate::error::CacheError;
use crate::value::{DecodeError, Format};

pub(crate) type Erased = Box<dyn Any + Send + Sync>;

/// Copies values that outlive their call: into the local tier, or to other callers.
#[doc(hidden)]
pub struct Cloner<X> {
    pub(crate) erase: fn(&X) -> Erased,
    pub(crate) restore: fn(&Erased) -> Option<X>,
    pub(crate) type_id: fn() -> TypeId,
}

#[doc(hidden)]
impl<X: Clone + Send + Sync + 'static> Cloner<X> {
    #[allow(clippy::new_without_default, reason = "only generated code calls it")]
    pub const fn new() -> Self {
        Self {
            erase: |value| Box::new(value.clone()),
            restore: |erased| erased.downcast_ref().cloned(),
            type_id: TypeId::of::<X>,
        }
    }
}

impl<X: Clone + Send + Sync + 'static> Cloner<Option<X>> {
    /// Copies `Some(x)` as `x`, so that functions that return `X` and `Option<X>` can share it.
    pub(crate) const UNWRAPPING: Self = Self {
        erase: |value| Box::new(value.clone().expect("`None` is kept as absence")),
        restore: |erased| erased.downcast_ref().cloned().map(Some),
        type_id: TypeId::of::<X>,
    };
}

/// A function that returns no `Result` has `E = Infallible`.
#[doc(hidden)]
pub struct Types<T, E> {
    pub format: Format<T>,
    /// Without it, a caller loads where it would have failed.
    pub fail: Option<fn(CacheError) -> E>,
    pub errors: Option<Cloner<E>>,
    pub local: Option<Cloner<T>>,
    /// Recognises the error that means absence.
    pub is_not_found: Option<fn(&E) -> bool>,
}

// Deriving these would demand them of the type parameters.
macro_rules! copy_for_any {
    ($($name:ident<$($parameter:ident),*>),*) => {$(
        impl<$($parameter),*> Copy for $name<$($parameter),*> {}
        impl<$($parameter),*> Clone for $name<$($parameter),*> {
            fn clone(&self) -> Self {
                *self
            }
        }
    )*};
}
copy_for_any!(Cloner<X>, Types<T, E>);
pub(crate) use copy_for_any;

impl<T, E> Types<T, E> {
    /// For a call that no macro has looked at, so that nothing more is known of its error.
    pub(crate) fn by_hand((format, local): (Format<T>, Option<Cloner<T>>)) -> Self
    where
        E: From<CacheError>,
    {
        Self { format, local, fail: Some(E::from), errors: None, is_not_found: None }
    }

    /// `Ok(None)` is "not found", for a caller that `can_be_not_found`. Either kind of absence stands in for
    /// the other, so that functions with different signatures can share entries.
    #[inline]
    pub(crate) fn decode(
        &self,
        content: Content,
        payload: &[u8],
        can_be_not_found: bool,
    ) -> Result<Option<T>, DecodeError> {
        match content {
            Content::Value(encoding) => self.format.decode(encoding, payload).map(Some),
            Content::NotFound if can_be_not_found => Ok(None),
            Content::None | Content::NotFound => match self.format.none() {
                None if !can_be_not_found => Err(DecodeError::Mismatch),
                none => Ok(none),
            },
        }
    }
}
