//! Releases locks, however their holder ends.

use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::time::Instant;

use crate::address::Address;
use crate::entry::Token;
use crate::store::{Action, Ending, Op, Store};

/// Who takes locks, and for how long.
#[derive(Clone, Copy)]
pub(crate) struct Owner {
    pub token: Token,
    pub lease: Duration,
    /// How long a locked key must live.
    pub key_life: Duration,
}

impl Owner {
    pub(crate) fn op(self, address: &Address, action: Action) -> Op {
        Op { address: address.clone(), token: self.token, key_life: self.key_life, action }
    }
}

/// The locks that an owner has, or may have. Dropping this releases them in the background.
pub(crate) struct Locks {
    store: Arc<dyn Store>,
    pub owner: Owner,
    pub addresses: Vec<Address>,
    pub ending: Ending,
}

impl Locks {
    pub(crate) fn new(store: &Arc<dyn Store>, owner: Owner, ending: Ending) -> Self {
        Self { store: Arc::clone(store), owner, addresses: Vec::new(), ending }
    }

    /// Releases them now. What fails is left to the drop.
    pub(crate) async fn release(&mut self) {
        let ops = self.addresses.iter().map(|address| self.owner.op(address, Action::Release(self.ending)));
        let replies = self.store.run(ops.collect()).answered().await;
        let mut replies = replies.iter();
        self.addresses.retain(|_| replies.next().is_some_and(|pending| pending.reply().is_err()));
    }

    /// Releases some of them in the background.
    pub(crate) fn release_later(&self, addresses: Vec<Address>) {
        if addresses.is_empty() {
            return;
        }
        let Self { owner, ending, .. } = *self;
        let mut ops: Vec<_> =
            addresses.iter().map(|address| owner.op(address, Action::Release(ending))).collect();
        // Sent from here, it follows a claim that is still on the wire and precedes the next.
        let mut sent =
            tokio::runtime::Handle::try_current().ok().map(|_| self.store.run(ops.clone()).dispatched());
        let store = Arc::clone(&self.store);
        // A stalled server runs the claim when it comes back, so the release must still be trying then.
        self.store.spawn(Box::pin(async move {
            let give_up_at = Instant::now() + owner.key_life;
            for pause in retry_pauses() {
                let replies = sent.take().unwrap_or_else(|| store.run(ops.clone())).answered().await;
                let mut replies = replies.iter();
                ops.retain(|_| replies.next().is_some_and(|pending| pending.reply().is_err()));
                if ops.is_empty() || Instant::now() >= give_up_at {
                    return;
                }
                tokio::time::sleep(pause).await;
            }
        }));
    }
}

impl Drop for Locks {
    fn drop(&mut self) {
        let addresses = std::mem::take(&mut self.addresses);
        self.release_later(addresses);
    }
}

fn retry_pauses() -> impl Iterator<Item = Duration> {
    let pauses = ExponentialBuilder::new().with_min_delay(Duration::from_millis(5));
    pauses.with_max_delay(Duration::from_millis(200)).without_max_times().build()
}
