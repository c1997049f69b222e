//! Replies that are still to come. Requests that travel together share one [`SharedReplies`], so a call
//! allocates nothing to wait for its own.

use std::future::poll_fn;
use std::sync::{Arc, OnceLock, Weak};
use std::task::{Poll, Waker, ready};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use smallvec::SmallVec;

use super::StoreError;
use crate::time::StoreTime;

type Replies = Result<(Vec<Result<Bytes, StoreError>>, StoreTime), StoreError>;

/// The fields' order and the gap keep the replies off the cache line of the `Arc`'s count, which every
/// caller writes.
#[derive(Default)]
#[repr(C)]
pub(crate) struct SharedReplies {
    wakers: Mutex<Vec<Waker>>,
    _gap: [u64; 4],
    replies: OnceLock<Replies>,
}

impl SharedReplies {
    /// Only the first answer counts.
    pub(crate) fn answer(&self, replies: Replies) {
        if self.replies.set(replies).is_ok() {
            let wakers = std::mem::take(&mut *self.wakers.lock());
            wakers.into_iter().for_each(Waker::wake);
        }
    }

    /// Fails the requests if they have no answer yet.
    pub(crate) fn close(&self) {
        if !self.is_answered() {
            self.answer(Err(StoreError::new("the connection is shutting down")));
        }
    }

    pub(crate) fn is_answered(&self) -> bool {
        self.replies.get().is_some()
    }

    #[inline]
    pub(crate) fn pending(self: &Arc<Self>, index: usize) -> PendingReply {
        PendingReply { shared: Arc::clone(self), index }
    }
}

pub(crate) struct PendingReply {
    shared: Arc<SharedReplies>,
    index: usize,
}

#[derive(Clone, Copy)]
pub(crate) struct Reply<'a> {
    pub bytes: &'a Bytes,
    /// The store's time when it replied.
    pub now: StoreTime,
}

impl PendingReply {
    pub(crate) fn failed(error: StoreError) -> Self {
        let shared = Arc::new(SharedReplies::default());
        shared.answer(Err(error));
        Self { shared, index: 0 }
    }

    pub(crate) fn downgrade(&self) -> Weak<SharedReplies> {
        Arc::downgrade(&self.shared)
    }

    /// The reply, once [`PendingReplies::answered`] has returned.
    #[inline]
    pub(crate) fn reply(&self) -> Result<Reply<'_>, &StoreError> {
        let (replies, now) = self.shared.replies.get().expect("replies are awaited first").as_ref()?;
        Ok(Reply { bytes: replies[self.index].as_ref()?, now: *now })
    }
}

/// One reply for each request, in order.
#[derive(Default)]
#[must_use]
pub(crate) struct PendingReplies {
    pub each: SmallVec<[PendingReply; 1]>,
    /// The round trip, if the store leaves it to the caller's task. Once this is dropped, the store runs it.
    pub direct_send: Option<BoxFuture<'static, ()>>,
}

impl PendingReplies {
    pub(crate) fn ready(replies: Vec<Result<Bytes, StoreError>>, now: StoreTime) -> Self {
        let shared = Arc::new(SharedReplies::default());
        let each = (0..replies.len()).map(|index| shared.pending(index)).collect();
        shared.answer(Ok((replies, now)));
        Self { each, direct_send: None }
    }

    /// Has the requests sent now, and not when they are awaited.
    pub(crate) fn dispatched(self) -> Self {
        Self { direct_send: None, ..self }
    }

    /// Waits for every reply.
    #[inline]
    pub(crate) fn answered(mut self) -> impl Future<Output = SmallVec<[PendingReply; 1]>> {
        let mut next = 0;
        let mut waker_index = None;
        poll_fn(move |cx| {
            if let Some(direct_send) = &mut self.direct_send {
                ready!(direct_send.as_mut().poll(cx));
                self.direct_send = None;
            }
            while let Some(PendingReply { shared, .. }) = self.each.get(next) {
                if !shared.is_answered() {
                    let mut wakers = shared.wakers.lock();
                    // Checked again under the lock, which `answer` takes after it sets the replies.
                    if !shared.is_answered() {
                        let index = *waker_index.get_or_insert(wakers.len());
                        match wakers.get_mut(index) {
                            Some(waker) => waker.clone_from(cx.waker()),
                            None => wakers.push(cx.waker().clone()),
                        }
                        return Poll::Pending;
                    }
                }
                (next, waker_index) = (next + 1, None);
            }
            Poll::Ready(std::mem::take(&mut self.each))
        })
    }
}
