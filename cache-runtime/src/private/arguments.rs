//! What the attributes need of a function's arguments. The traits exist for their error messages.

use std::borrow::Borrow;

use futures_util::future::BoxFuture;
use serde::Serialize;

use super::KeyBuilder;
use crate::key::Key;

#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be part of a key",
    label = "keys are rendered through `serde::Serialize`",
    note = "derive `Serialize`, name a field as in `key = \"{{user.id}}\"`, or unwrap it in the signature as in `Json(user): Json<User>`",
    note = "if it does not change the value, leave it out with `skip(…)`"
)]
pub trait KeyPart: Serialize {}

#[diagnostic::do_not_recommend]
impl<T: Serialize + ?Sized> KeyPart for T {}

#[inline]
pub fn write_value<T: KeyPart + ?Sized>(key: &mut KeyBuilder, value: &T) {
    key.value(value);
}

#[inline]
pub fn write_hashed<T: KeyPart + ?Sized>(key: &mut KeyBuilder, value: &T) {
    key.hashed(value);
}

#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a tag",
    label = "expected a template in quotes, or a `Key`",
    note = "make a `Key` with `cache_key!`, in a function that the readers and the writers both call"
)]
pub trait Tag: Borrow<Key> {}

#[diagnostic::do_not_recommend]
impl<T: Borrow<Key>> Tag for T {}

#[inline]
pub fn tag(tag: &impl Tag) -> Key {
    tag.borrow().clone()
}

#[diagnostic::on_unimplemented(
    message = "a background refresh cannot take `{Self}` to another task",
    label = "this is not `Send + 'static`",
    note = "add `refresh = inline`, so that the caller who wins the lock runs the refresh"
)]
pub trait Detachable: Send + 'static {}

#[diagnostic::do_not_recommend]
impl<T: Send + 'static> Detachable for T {}

pub fn detach<T: Detachable>(argument: T) -> T {
    argument
}

#[diagnostic::on_unimplemented(
    message = "a background refresh cannot make its own copy of `{Self}`",
    label = "this is borrowed from the caller, who does not wait for the refresh",
    note = "implement `Clone` (cheaply, with shared state behind an `Arc`), or take an `Arc`",
    note = "or add `refresh = inline`, so that the caller who wins the lock runs the refresh"
)]
pub trait Copyable<Owned> {
    fn copy(&self) -> Owned;
}

#[diagnostic::do_not_recommend]
impl<T: ToOwned<Owned = Owned> + ?Sized, Owned> Copyable<Owned> for T {
    fn copy(&self) -> Owned {
        self.to_owned()
    }
}

pub fn copy<T: Copyable<Owned> + ?Sized, Owned>(argument: &T) -> Owned {
    argument.copy()
}

#[diagnostic::on_unimplemented(
    message = "a background refresh cannot take this body to another task",
    label = "it holds something across an `await` that is not `Send`",
    note = "add `refresh = inline`, so that the caller who wins the lock runs the refresh"
)]
pub trait DetachableBody<Output> {
    fn boxed(self) -> BoxFuture<'static, Output>;
}

/// If the trait were on the future itself, rustc would print the message of `Send` in place of ours.
pub struct Body<F>(F);

#[diagnostic::do_not_recommend]
impl<F: Future + Send + 'static> DetachableBody<F::Output> for Body<F> {
    fn boxed(self) -> BoxFuture<'static, F::Output> {
        Box::pin(self.0)
    }
}

pub fn detach_body<F: Future>(body: F) -> BoxFuture<'static, F::Output>
where
    Body<F>: DetachableBody<F::Output>,
{
    Body(body).boxed()
}
