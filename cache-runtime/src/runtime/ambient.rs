//! Which runtime an annotated function uses: its own, else the scope's, the thread's or the process's.

use std::borrow::Cow;
use std::cell::RefCell;
use std::marker::PhantomData;
use std::sync::OnceLock;

use super::CacheRuntime;
use crate::context::Context;
use crate::error::AlreadyInstalled;

static INSTALLED: OnceLock<CacheRuntime> = OnceLock::new();

thread_local! {
    static FOR_THREAD: RefCell<Option<CacheRuntime>> = const { RefCell::new(None) };
}

/// The scope's runtime, else the thread's.
#[inline]
pub(crate) fn nearby() -> Option<CacheRuntime> {
    let for_thread = || FOR_THREAD.try_with(|runtime| runtime.borrow().clone()).ok().flatten();
    Context::read(|context| context.runtime.clone()).flatten().or_else(for_thread)
}

/// Borrows where it can, since every thread would contend for the reference count.
#[inline]
pub(crate) fn runtime(own: Option<&CacheRuntime>) -> Cow<'_, CacheRuntime> {
    match own {
        Some(runtime) => Cow::Borrowed(runtime),
        None => {
            nearby().map_or_else(|| Cow::Borrowed(INSTALLED.get().unwrap_or_else(|| missing())), Cow::Owned)
        }
    }
}

/// A silent in-process fallback would hide a misconfigured fleet.
#[cold]
fn missing() -> ! {
    panic!(
        "no cache runtime is installed. At start-up, call `CacheRuntime::connect(url).await?.install()?`. \
         If each tenant has a partition, run this call in `partition.scope(..)`, in a spawned task too. \
         In a test, begin with `let _guard = CacheRuntime::in_memory().install_for_thread();`"
    )
}

impl CacheRuntime {
    /// Makes this the process's default.
    ///
    /// # Errors
    /// If a runtime has been installed already.
    pub fn install(&self) -> Result<(), AlreadyInstalled> {
        INSTALLED.set(self.clone()).map_err(|_| AlreadyInstalled)
    }

    /// Makes this the current thread's default until the guard is dropped. In a `#[tokio::test]`,
    /// which has one thread, that includes the tasks that the test spawns.
    pub fn install_for_thread(&self) -> ThreadGuard {
        ThreadGuard { previous: FOR_THREAD.replace(Some(self.clone())), not_send: PhantomData }
    }

    /// Makes this the default inside one future. Tasks that it spawns are outside the scope.
    pub fn scope<F: Future>(&self, future: F) -> impl Future<Output = F::Output> + use<F> {
        let runtime = Some(self.clone());
        async move { Context { runtime, ..Context::current() }.enter(future).await }
    }

    /// The runtime that an annotated function would use here, if there is one.
    pub fn current() -> Option<Self> {
        nearby().or_else(|| INSTALLED.get().cloned())
    }
}

/// Restores the thread's previous default when dropped.
#[must_use = "the runtime is the thread's default only until this guard is dropped"]
pub struct ThreadGuard {
    previous: Option<CacheRuntime>,
    not_send: PhantomData<*const ()>,
}

impl Drop for ThreadGuard {
    fn drop(&mut self) {
        let _ = FOR_THREAD.try_with(|runtime| runtime.replace(self.previous.take()));
    }
}

impl std::fmt::Debug for ThreadGuard {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ThreadGuard").finish_non_exhaustive()
    }
}
