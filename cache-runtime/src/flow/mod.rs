//! The double-checked lock. Every cached call takes this flow: a single key is a batch of one.

mod answer;
mod call;
mod claim;
mod entries;
mod exclusive;
mod load;
mod miss;
mod put;
mod read;
mod search;
mod wait;

pub(crate) use self::answer::{Lookup, Slot};
pub(crate) use self::call::Call;
pub(crate) use self::exclusive::Exclusive;
pub(crate) use self::miss::Miss;
pub(crate) use self::put::Put;

impl<T, E> Lookup<'_, T, E> {
    /// Answers the slots that hit, and returns what is left for [`fill`](Self::fill).
    #[inline]
    pub(crate) async fn read(&mut self) -> Option<Box<Miss>> {
        // A loop of hits that need no I/O must still let other tasks run.
        tokio::task::coop::consume_budget().await;
        // 1. Read the cache, with no lock: the local tier, then the store.
        let started = self.read_local();
        if self.needs_store() { self.read_store(started).await } else { self.reloads() }
    }

    /// `body` loads the slots at the given positions. `None` in its result is "not found".
    pub(crate) async fn fill<Fut>(
        &mut self,
        mut miss: Box<Miss>,
        ttl_of: impl Fn(&T) -> Option<std::time::Duration>,
        mut body: impl FnMut(&[usize]) -> Fut,
    ) -> Result<(), E>
    where
        Fut: Future<Output = Result<Vec<Option<T>>, E>>,
    {
        while miss.is_open() {
            // 2. Take the lock, and 3. read the cache again, in one atomic step.
            if let Some(load) = miss.claim(&self.call).await {
                // 4. Run the body, while the lease is renewed.
                let values = match load.run(&self.call, body(load.slots())).await {
                    Ok(Ok(values)) => values,
                    Ok(Err(error)) => {
                        self.fail(load, Vec::new(), error)?;
                        continue;
                    }
                    Err(timeout) => return self.time_out(load, miss, timeout),
                };
                // 5. Store the values, unless an eviction has voided the load, and release the lock.
                let packed = self.pack(load.slots(), values, &ttl_of);
                let stored = load.store(&self.call, packed).await;
                self.keep_locally(stored);
            } else {
                // Someone else has the lock. Wait for their value, or for a turn at step 2.
                miss.wait(&self.call).await;
            }
            self.accept(&mut miss)?;
        }
        Ok(())
    }
}
