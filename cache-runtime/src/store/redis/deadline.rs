//! Deadlines for Redis calls, counted in pulses of the background thread.
//!
//! A stall of the caller's thread then counts as one pulse and is not blamed on the server, a caller's
//! paused clock has no effect, and a round trip arms no timer.

use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::watch;

const PULSES_PER_TIMEOUT: u32 = 8;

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

    /// Resolves after `timeouts` timeouts, or once the background thread is gone.
    pub(super) async fn passed(&self, timeouts: u32) {
        let mut pulse = self.pulse.clone();
        pulse.mark_unchanged();
        // One more, since the first pulse comes early.
        for _ in 0..=timeouts * PULSES_PER_TIMEOUT {
            if pulse.changed().await.is_err() {
                return;
            }
        }
    }
}
