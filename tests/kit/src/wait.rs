use std::sync::LazyLock;
use std::time::{Duration, Instant};

use tokio::runtime::{Builder, Runtime};
use tokio::time::Sleep;

/// Long enough for a failover on an overloaded machine.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// Runs the proxies and timers, so that a blocked or paused test runtime does not stall them.
pub(crate) static BACKGROUND: LazyLock<Runtime> = LazyLock::new(|| {
    Builder::new_multi_thread().worker_threads(1).thread_name("testkit").enable_all().build().unwrap()
});

/// Runs a task on the thread of the proxies, to learn how busy that is.
pub fn spawn_beside_proxies(task: impl Future<Output = ()> + Send + 'static) {
    BACKGROUND.spawn(task);
}

/// Polls until the condition holds. Panics with the description after a minute.
pub async fn eventually(description: &str, mut condition: impl AsyncFnMut() -> bool) {
    soon(description, async {
        while !condition().await {
            sleep(POLL_INTERVAL).await;
        }
    })
    .await;
}

/// Awaits the future. Panics with the description after a minute, where the test would otherwise hang.
pub async fn soon<T>(description: &str, future: impl Future<Output = T>) -> T {
    tokio::select! {
        biased;
        output = future => output,
        () = sleep(PATIENCE) => give_up(description),
    }
}

/// [`eventually`] for a plain closure. The compiler cannot prove that a borrowing async closure is `Send`.
pub(crate) async fn until(description: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        sleep(next_poll(start, description)).await;
    }
}

/// The blocking form of [`eventually`].
pub(crate) fn block_until(description: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        std::thread::sleep(next_poll(start, description));
    }
}

fn next_poll(start: Instant, description: &str) -> Duration {
    if start.elapsed() < PATIENCE { POLL_INTERVAL } else { give_up(description) }
}

fn sleep(time: Duration) -> Sleep {
    let _context = BACKGROUND.enter();
    tokio::time::sleep(time)
}

fn give_up(description: &str) -> ! {
    panic!("waited {PATIENCE:?} in vain for: {description}")
}
