//! `#[distributed_cacheable]` with a refresh that runs in a task of its own.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, OptionFuture};
use tokio::sync::oneshot;
use tracing::Instrument;

use super::cached::{load_one, look_up};
use super::{Item, NotFound, Site};
use crate::Entry;
use crate::context::Context;
use crate::flow::{Call, Lookup, Miss, Slot};
use crate::observe::Event;
use crate::runtime::ambient;
use crate::types::Types;

const OTHER_KEY: &str = "its key or tags render differently in a background task, so callers will refresh this cache \
    themselves. Carry task-locals over with `Builder::wrap_background_tasks`";

/// The first step of a body that may run in the background, where it has none of its caller's task-locals.
pub struct KeyCheck(Option<oneshot::Sender<Rendered>>);

/// What a background task made of the key. A part that is `None` cannot differ from the caller's.
struct Rendered {
    cache: Option<&'static str>,
    item: Option<Item>,
}

impl KeyCheck {
    /// In the background, renders the key again, and pauses the body until that has been compared.
    pub fn render(self, item: impl FnOnce() -> Option<Item>) -> OptionFuture<BoxFuture<'static, ()>> {
        self.send(|| Rendered { cache: None, item: item() })
    }

    pub fn render_entry<T>(self, entry: impl FnOnce() -> Entry<T>) -> OptionFuture<BoxFuture<'static, ()>> {
        self.send(|| {
            let entry = entry();
            Rendered { cache: Some(entry.cache()), item: Some(entry.item) }
        })
    }

    fn send(self, render: impl FnOnce() -> Rendered) -> OptionFuture<BoxFuture<'static, ()>> {
        let Some(sender) = self.0 else { return None.into() };
        drop(sender.send(render()));
        Some(tokio::task::yield_now().boxed()).into()
    }
}

/// As `cached`, but a refresh runs on the owned copies that `detach` makes.
#[inline]
#[expect(clippy::too_many_arguments, reason = "only generated code calls it")]
pub fn cached_with_refresh<T: Send + 'static, E: Send + 'static, Kept, A, Fut, Detached>(
    site: Site<'_>,
    item: Option<&Item>,
    types: &Types<T, E>,
    not_found: NotFound<E, Kept, impl FnOnce() -> E>,
    ttl_of: impl Fn(&T) -> Option<Duration> + Send + 'static,
    arguments: A,
    body: impl FnOnce(KeyCheck, A) -> Fut,
    detach: impl FnOnce(KeyCheck, A) -> Detached,
) -> impl Future<Output = Result<T, E>>
where
    Fut: Future<Output = Result<T, E>>,
    Detached: Future<Output = Result<T, E>> + Send + 'static,
{
    let body = |arguments| body(KeyCheck(None), arguments);
    look_up(
        site,
        item,
        types,
        not_found,
        (ttl_of, arguments),
        body,
        move |lookup, miss, (ttl_of, arguments)| {
            if lookup.call.cache.refreshes_inline.load(Relaxed) {
                return Some((miss, (ttl_of, arguments)));
            }
            spawn(lookup, item.cloned(), miss, ttl_of, |check| detach(check, arguments));
            None
        },
    )
}

#[cold]
fn spawn<T: Send + 'static, E: Send + 'static, Fut: Future<Output = Result<T, E>> + Send + 'static>(
    caller: &Lookup<'_, T, E>,
    item: Option<Item>,
    miss: Box<Miss>,
    ttl_of: impl Fn(&T) -> Option<Duration> + Send + 'static,
    body: impl FnOnce(KeyCheck) -> Fut,
) {
    let (runtime, cache) = (caller.call.runtime.clone(), Arc::clone(caller.call.cache));
    let (policy, types, can_be_not_found) = (*caller.call.policy(), *caller.types, caller.can_be_not_found);
    let mut slots = [Slot::new(caller.slots[0].target.clone(), None)];
    let (sender, mut rendered) = oneshot::channel();
    let body = body(KeyCheck(Some(sender)));
    let refresh = async move {
        let mut body = pin!(body);
        // Runs the body as far as its `KeyCheck`. A panic there drops the sender.
        drop(AssertUnwindSafe(body.as_mut()).catch_unwind().now_or_never());
        let is_same = |again: Rendered| {
            again.cache.is_none_or(|name| *name == *cache.name)
                && (again.item.is_none() || again.item == item)
        };
        if !rendered.try_recv().is_ok_and(is_same) {
            cache.refreshes_inline.store(true, Relaxed);
            cache.observer.report(Event::RefreshFailed, &OTHER_KEY);
            return;
        }
        let call = Call::new(&runtime, &cache.name, &policy, types.fail.is_some());
        let mut lookup = Lookup { call, types: &types, slots: &mut slots, can_be_not_found, counts: false };
        // A refresh reports its own failure.
        let _ = load_one(&mut lookup, miss, ttl_of, || body, drop).await;
    };
    let context = Context { runtime: ambient::nearby(), ..Context::default() };
    let task = context.enter(refresh).in_current_span().boxed();
    tokio::spawn(match &caller.call.engine.task_wrapper {
        Some(wrap) => wrap(task),
        None => task,
    });
}
