//! Decides when batches are sent. A lone request goes at once, in its caller's task. Otherwise a task
//! of the queue's own, the flusher, sends them and waits for their replies.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use futures_util::future::BoxFuture;
use parking_lot::{Mutex, MutexGuard};

use super::batch::{OVERLOAD_PULSES, RequestBatch, Unsent};
use super::deadline::{Deadlines, PULSES_PER_TIMEOUT};
use super::exchange::Dispatcher;

/// The flusher stops gathering at this many callers, so that the server works while more of them queue.
const ENOUGH_CALLERS: usize = 64;

#[derive(Clone, Copy)]
pub(super) struct QueueLimits {
    /// Requests in a batch.
    pub batch_len: usize,
    /// Batches on their way at once.
    pub window: usize,
    /// How many more may follow at each pulse, so that a distant server is not taken for a busy one.
    pub window_growth: usize,
    /// How many timeouts a request may take, counting its time in the queue.
    pub timeouts: u32,
}

impl QueueLimits {
    fn pulses(self) -> u32 {
        self.timeouts * PULSES_PER_TIMEOUT
    }
}

type RoundTrip = BoxFuture<'static, ()>;

#[derive(Default)]
struct State {
    unsent: Unsent,
    /// How many callers have queued since the flusher last took batches.
    callers: usize,
    flusher: Option<Waker>,
    flusher_is_busy: bool,
    flusher_is_gathering: bool,
    is_sending_directly: bool,
    /// A direct send that its caller dropped. The flusher finishes it, so that a silent server is still
    /// found out if all callers give up before the timeout.
    abandoned: Option<RoundTrip>,
    is_closed: bool,
}

impl State {
    fn is_idle(&self) -> bool {
        let is_in_use = self.unsent.expects_many || self.flusher_is_busy || self.is_sending_directly;
        self.unsent.is_empty() && !is_in_use && !self.is_closed
    }

    fn fail_unsent(&mut self) {
        while self.unsent.pop().is_some() {}
    }
}

fn wake_flusher(mut state: MutexGuard<'_, State>) {
    let flusher = state.flusher.take();
    drop(state);
    if let Some(flusher) = flusher {
        flusher.wake();
    }
}

struct Shared {
    state: Mutex<State>,
    dispatcher: Arc<Dispatcher>,
    limits: QueueLimits,
    deadlines: Deadlines,
}

impl Shared {
    fn send(&self, batch: RequestBatch) -> RoundTrip {
        let dispatcher = Arc::clone(&self.dispatcher);
        if batch.pulses_waited < OVERLOAD_PULSES {
            return Box::pin(dispatcher.dispatch(batch));
        }
        // Its callers get what is left of their time. The server still gets a whole timeout to answer.
        let (replies, deadlines) = (Arc::clone(&batch.replies), self.deadlines.clone());
        let pulses_left = self.limits.pulses() + 1 - batch.pulses_waited;
        Box::pin(async move {
            let mut round_trip = Box::pin(Arc::clone(&dispatcher).dispatch(batch));
            tokio::select! {
                biased;
                () = &mut round_trip => {}
                () = deadlines.after_pulses(pulses_left) => {
                    replies.answer(Err(dispatcher.on_overload()));
                    round_trip.await;
                }
            }
        })
    }
}

/// Dropping it ends the flusher, once the queue is empty.
pub(super) struct SendQueue(Arc<Shared>);

impl SendQueue {
    /// Starts the flusher on the current executor.
    pub(super) fn start(dispatcher: Dispatcher, deadlines: Deadlines) -> Self {
        let limits = dispatcher.transport.queue_limits();
        let state = Mutex::new(State { unsent: Unsent::new(limits.batch_len), ..State::default() });
        let shared = Arc::new(Shared { state, dispatcher: Arc::new(dispatcher), limits, deadlines });
        let flusher = Flusher {
            shared: Arc::clone(&shared),
            in_flight: Vec::new(),
            window: limits.window,
            pulse: None,
        };
        tokio::spawn(flusher.run());
        Self(shared)
    }

    /// A caller that has the queue to itself gets the round trip to run. Going through the flusher would
    /// cost it two more task switches, and with them a wake-up of another thread.
    #[inline]
    pub(super) fn push(&self, add: impl FnOnce(&mut Unsent)) -> Option<RoundTrip> {
        let mut state = self.0.state.lock();
        let was_idle = state.is_idle();
        add(&mut state.unsent);
        if was_idle && !state.unsent.has_closed_batch() {
            let batch = state.unsent.pop()?;
            state.is_sending_directly = true;
            drop(state);
            let round_trip = Some(self.0.send(batch));
            return Some(Box::pin(DirectSend { round_trip, shared: Arc::clone(&self.0) }));
        }
        state.callers += 1;
        if state.is_closed {
            state.fail_unsent();
        }
        if !state.flusher_is_gathering || state.callers >= ENOUGH_CALLERS {
            wake_flusher(state);
        }
        None
    }
}

impl Drop for SendQueue {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.is_closed = true;
        wake_flusher(state);
    }
}

/// A round trip in its caller's task.
struct DirectSend {
    round_trip: Option<RoundTrip>,
    shared: Arc<Shared>,
}

impl Future for DirectSend {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        if let Some(round_trip) = &mut self.round_trip {
            ready!(round_trip.as_mut().poll(cx));
        }
        self.round_trip = None;
        Poll::Ready(())
    }
}

impl Drop for DirectSend {
    fn drop(&mut self) {
        let mut state = self.shared.state.lock();
        if self.round_trip.is_some() && !state.is_closed {
            state.abandoned = self.round_trip.take();
            wake_flusher(state);
        } else {
            state.is_sending_directly = false;
        }
    }
}

struct Flusher {
    shared: Arc<Shared>,
    in_flight: Vec<RoundTrip>,
    /// How many round trips may be in flight now.
    window: usize,
    /// The next pulse, while batches wait for room in the window.
    pulse: Option<BoxFuture<'static, ()>>,
}

impl Flusher {
    async fn run(mut self) {
        while poll_fn(|cx| self.poll_work(cx)).await {
            Self::gather(&self.shared).await;
            self.flush();
        }
    }

    /// Drives the round trips until there is a batch to send and room for it. False once the queue is done.
    fn poll_work(&mut self, cx: &mut Context<'_>) -> Poll<bool> {
        let before = self.in_flight.len();
        // Not `FuturesUnordered`, which yields, and so puts this task behind every caller that it has woken.
        self.in_flight.retain_mut(|round_trip| round_trip.as_mut().poll(cx).is_pending());
        let finished = before - self.in_flight.len();
        self.window = self.window.saturating_sub(finished).max(self.shared.limits.window);
        loop {
            if self.pulse.as_mut().is_some_and(|pulse| pulse.as_mut().poll(cx).is_ready()) {
                self.on_pulse();
            }
            let mut state = self.shared.state.lock();
            state.flusher_is_busy = !self.in_flight.is_empty();
            if state.unsent.is_empty() && state.abandoned.is_none() {
                self.pulse = None;
                if state.is_closed && self.in_flight.is_empty() {
                    return Poll::Ready(false);
                }
                state.flusher = Some(cx.waker().clone());
                return Poll::Pending;
            }
            if self.in_flight.len() < self.window {
                return Poll::Ready(true);
            }
            if self.pulse.is_some() {
                return Poll::Pending;
            }
            let deadlines = self.shared.deadlines.clone();
            self.pulse = Some(Box::pin(async move { deadlines.after_pulses(1).await }));
        }
    }

    fn on_pulse(&mut self) {
        let Shared { state, dispatcher, limits, .. } = &*self.shared;
        self.pulse = None;
        self.window = limits.window.max(self.in_flight.len() + limits.window_growth);
        let expired = state.lock().unsent.age(limits.pulses());
        for batch in expired {
            batch.replies.answer(Err(dispatcher.on_overload().unsent()));
        }
    }

    /// Lets the other runnable callers queue. The executor runs a woken task next, so each request would
    /// otherwise be sent alone.
    async fn gather(shared: &Shared) {
        let flusher = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
        {
            let mut state = shared.state.lock();
            if state.callers >= ENOUGH_CALLERS {
                return;
            }
            state.flusher = Some(flusher);
            state.flusher_is_gathering = true;
        }
        tokio::task::yield_now().await;
    }

    fn flush(&mut self) {
        let mut state = self.shared.state.lock();
        state.flusher_is_gathering = false;
        state.flusher_is_busy = true;
        state.unsent.expects_many = std::mem::take(&mut state.callers) > 1;
        if let Some(abandoned) = state.abandoned.take() {
            state.is_sending_directly = false;
            self.in_flight.push(abandoned);
        }
        while self.in_flight.len() < self.window
            && let Some(batch) = state.unsent.pop()
        {
            self.in_flight.push(self.shared.send(batch));
        }
    }
}

impl Drop for Flusher {
    fn drop(&mut self) {
        let mut state = self.shared.state.lock();
        state.is_closed = true;
        state.fail_unsent();
        // It may own the node, whose drop takes this lock.
        let abandoned = state.abandoned.take();
        drop(state);
        drop(abandoned);
    }
}
