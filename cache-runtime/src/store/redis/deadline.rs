//! Deadlines for Redis calls, counted in pulses that the background thread sends at a steady rate.
//!
//! A caller whose thread was blocked sees all the pulses that it missed as one, so its own stall is not
//! blamed on the server. A paused tokio clock has no effect either, and a round trip arms no timer.

use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::watch;

pub(super) const PULSES_PER_TIMEOUT: u32 = 8;

#[derive(Clone)]
pub(super) struct Deadlines {
    pub timeout: Duration,
    pulse: watch::Receiver<()>,
}

impl Deadlines {
    pub(super) fn start(timeout: Duration, background: &Handle) -> Self {
        let (sender, pulse) = watch::channel(());
        background.spawn(async move {
            while sender.send(()).is_ok() {
                tokio::time::sleep(timeout / PULSES_PER_TIMEOUT).await;
            }
        });
        Self { timeout, pulse }
    }

    /// Runs `future` for at most this many timeouts.
    pub(super) async fn within<T>(&self, timeouts: u32, future: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            output = future => Some(output),
            // One more, since the first pulse can come at any moment.
            () = self.after_pulses(timeouts * PULSES_PER_TIMEOUT + 1) => None,
        }
    }

    /// Also resolves once the background thread is gone.
    pub(super) async fn after_pulses(&self, pulses: u32) {
        let mut pulse = self.pulse.clone();
        pulse.mark_unchanged();
        for _ in 0..pulses {
            if pulse.changed().await.is_err() {
                return;
            }
        }
    }
}
