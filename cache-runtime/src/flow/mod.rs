//! The double-checked lock. Every cached call takes this flow: a single key is a batch of one.
//!
//! [`read`] is step 1, and all that a hit does. [`load`] is steps 2 to 5, for the keys that missed.
//!
//! - A *flight* is the callers in this process that miss one key. One leads, and the others follow.
//! - A *lease* is how long a lock lasts unless it is renewed.
//! - An *epoch* is one round of loading a key. An eviction ends it, and a load of an ended epoch cannot store.

mod call;
mod first_read;
mod known;
mod load;
mod lookup;
mod miss;
mod progress;
mod put;

use std::time::Duration;

pub(crate) use self::call::Call;
pub(crate) use self::lookup::{Loaded, Lookup, Slot};
pub(crate) use self::miss::Miss;
use self::miss::Next;
pub(crate) use self::put::Put;

/// Answers the slots that hit, and returns the keys that are left to load or refresh.
#[inline]
pub(crate) async fn read<T, E>(lookup: &mut Lookup<'_, T, E>) -> Option<Box<Miss>> {
    // A loop of hits that need no I/O must still let other tasks run.
    tokio::task::coop::consume_budget().await;
    if lookup.call.is_forced() {
        return first_read::skip(lookup);
    }
    // 1. Read the cache, with no lock: the local tier, then the store.
    let started = first_read::read_local_tier(lookup);
    if lookup.is_answered() {
        return None;
    }
    first_read::read_store(lookup, started).await
}

/// Answers the slots that missed. `body` runs at most once, and gets the positions of the slots to load.
pub(crate) async fn load<T, E, Fut: Future<Output = Result<Vec<Loaded<T>>, E>>>(
    lookup: &mut Lookup<'_, T, E>,
    mut miss: Box<Miss>,
    ttl_of: impl Fn(&T) -> Option<Duration>,
    body: impl FnOnce(Vec<usize>) -> Fut,
) -> Result<(), E> {
    // Each function's body has a type of its own.
    let function = typeid::of::<Fut>();
    let load = loop {
        // 2. Take the lock, and 3. read the cache again, in one atomic step.
        match miss.claim(&lookup.call).await {
            // The second read hit, or the load that this caller waited for has ended.
            Next::TakeAnswers => lookup.take_answers(&mut miss, function)?,
            Next::Return => return Ok(()),
            // Someone else has the lock. Wait for their result, or for a turn at step 2.
            Next::Wait => miss.wait(&lookup.call).await,
            Next::Queue(needs) => miss.queue_for_permits(&lookup.call, needs).await,
            // This caller has the lock, or does without: Redis is down, or it has waited enough.
            Next::RunBody(load) => break load,
        }
    };

    // 4. Run the body, while the lease is renewed.
    let values = match load.run(&lookup.call, lookup.types.fail, body(load.slots())).await {
        Ok(values) => values,
        Err(error) => return lookup.fail(load, function, error),
    };

    // 5. Store the values, unless an eviction has voided the load, and release the lock.
    let encoded = lookup.answer_from_body(&load, values, &ttl_of);
    let stored = load.store(&lookup.call, encoded).await;
    lookup.keep_locally(stored);
    Ok(())
}
