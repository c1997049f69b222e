//! `#[distributed_lock]`.

use std::sync::Arc;

use super::Holding;
use crate::context::Context;
use crate::error::CacheError;
use crate::exclusive::HeldLock;
use crate::key::Key;
use crate::policy::Policy;
use crate::runtime::{CacheRuntime, ambient};

pub async fn locked<T, E, Kept>(
    runtime: Option<&CacheRuntime>,
    key: Key,
    policy: &Policy,
    fail: fn(CacheError) -> E,
    body: impl Future<Output = Result<T, E>>,
    hold: impl FnOnce(Result<T, E>) -> Holding<Kept, Result<T, E>>,
) -> Result<T, E> {
    let lock = match Box::pin(HeldLock::acquire(&ambient::runtime(runtime), &key, policy)).await {
        Ok(lock) => Box::new(lock),
        Err(error) => return Err(fail(error)),
    };
    let mut context = Context::current();
    context.enclosing.tokens.push(lock.lease.owner.token);
    context.enclosing.lock = Some(Arc::clone(&lock.lease));
    let held = match hold(context.enter(body).await) {
        Ok(held) => held,
        Err(result) => return result,
    };
    lock.release().await;
    held.release()
}
