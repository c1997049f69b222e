//! The double-checked lock. Every cached call takes this flow: a single key is a batch of one.

mod answer;
mod call;
mod claim;
mod exclusive;
mod load;
mod put;
mod read;
mod search;
mod wait;

pub(crate) use self::answer::{Lookup, Slot};
pub(crate) use self::call::Call;
pub(crate) use self::exclusive::Exclusive;
pub(crate) use self::put::Put;
pub(crate) use self::search::Miss;

impl<T, E> Lookup<'_, T, E> {
    /// Answers what step 1, [`Lookup::read`], has missed: it reads the cache and takes no lock.
    ///
    /// `body` loads the slots at the given positions. `None` in its result is "not found".
    pub(crate) async fn fill<Loading>(
        &mut self,
        mut miss: Box<Miss>,
        keep: impl Fn(&T) -> Option<std::time::Duration>,
        mut body: impl FnMut(&[usize]) -> Loading,
    ) -> Result<(), E>
    where
        Loading: Future<Output = Result<Vec<Option<T>>, E>>,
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
                let packed = self.pack(load.slots(), values, &keep);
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
