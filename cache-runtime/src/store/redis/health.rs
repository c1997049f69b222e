//! Whether a server answers and whether it takes writes, and the heartbeat that notices when it does again.

use std::sync::Weak;
use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBuilder};
use redis::Value;
use tokio::sync::watch;

use super::connection::{SendError, describe};
use super::node::{Node, Role};
use crate::address::Address;
use crate::store::{Notice, StoreError};

const HEARTBEAT: Duration = Duration::from_secs(1);

pub(super) const READ_ONLY: &str = "READONLY";
/// The error codes of a server that serves reads and refuses writes.
const REFUSALS: [&str; 4] = ["OOM", "NOREPLICAS", "MISCONF", READ_ONLY];

/// Older servers put a script's line number before the code.
fn refusal_in(cause: &str) -> Option<&'static str> {
    cause.split([' ', '-']).find_map(|word| REFUSALS.into_iter().find(|&code| code == word))
}

/// Pauses between attempts to reach a server. With their jitter they stay under a quarter of a second.
pub(super) fn retry_pauses() -> impl Iterator<Item = Duration> {
    ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(20))
        .with_max_delay(Duration::from_millis(120))
        .with_jitter()
        .without_max_times()
        .build()
}

#[derive(Clone, Default)]
pub(super) struct Condition {
    /// Why the circuit breaker is open, if it is.
    outage: Option<StoreError>,
    refusal: Option<Refusal>,
}

impl Condition {
    fn is_well(&self) -> bool {
        self.outage.is_none() && self.refusal.is_none()
    }
}

#[derive(Clone)]
struct Refusal {
    code: &'static str,
    /// Whose write was refused. Probes use it, because a Cluster node redirects those for another's key.
    key: Address,
}

impl Node {
    pub(super) fn is_reachable(&self) -> bool {
        self.condition.borrow().outage.is_none()
    }

    /// The error code with which it refuses writes, if it does.
    pub(super) fn refusal(&self) -> Option<&'static str> {
        self.condition.borrow().refusal.as_ref().map(|refusal| refusal.code)
    }

    pub(super) fn is_read_only(&self) -> bool {
        self.refusal() == Some(READ_ONLY)
    }

    pub(super) fn check_breaker(&self) -> Result<(), StoreError> {
        self.condition.borrow().outage.clone().map_or(Ok(()), |cause| Err(cause.unsent()))
    }

    pub(super) async fn breaker_opens(&self) {
        let _ = self.condition.subscribe().wait_for(|condition| condition.outage.is_some()).await;
    }

    /// Opens the breaker, unless the sockets have been retired since the request began in `generation`:
    /// its failure is then news of an outage that has ended.
    pub(super) fn on_failure(&self, error: &SendError, generation: u64) -> StoreError {
        if error.source.is_timeout() {
            self.common.observer.timeout(&self.name);
        } else {
            self.common.observer.error(&self.name, error);
        }
        let cause = error.on(&self.name);
        let has_opened = self.condition.send_if_modified(|condition| {
            if generation != self.connector.generation() {
                return false;
            }
            self.observer.breaker_opened();
            condition.outage.replace(cause.clone()).is_none()
        });
        if has_opened {
            self.suspect_failover();
        }
        cause
    }

    /// A request ran out of time while it waited its turn. The server answers, so the breaker stays closed.
    pub(super) fn on_overload(&self) -> StoreError {
        self.common.observer.timeout(&self.name);
        StoreError::new(format_args!("{}: no reply in time, behind other requests", self.name))
    }

    /// The server that was the primary has turned a write away as a replica would.
    pub(super) fn on_demotion(&self) {
        self.connector.retire_sockets();
        self.suspect_failover();
    }

    /// Takes note of an error in the reply to a request for `key`.
    pub(super) fn on_error_reply(&self, key: &Address, cause: &str) -> StoreError {
        self.common.observer.error(&self.name, &cause);
        if let Some(code) = refusal_in(cause) {
            self.set_refusal(Some(Refusal { code, key: key.clone() }));
        }
        StoreError::new(format_args!("{}: {cause}", self.name))
    }

    fn suspect_failover(&self) {
        self.common.refresh_topology.notify_one();
        if self.role == Role::Primary {
            self.common.notify(Notice::Disrupted);
        }
    }

    fn set_refusal(&self, refusal: Option<Refusal>) {
        self.condition.send_modify(|condition| {
            self.observer.writes_refused(refusal.as_ref().map(|refusal| refusal.code));
            condition.refusal = refusal;
        });
    }

    /// Sends heartbeats while all is well, and probes more often while it is not.
    pub(super) async fn monitor(node: Weak<Self>, mut condition: watch::Receiver<Condition>) {
        let mut pauses = retry_pauses();
        while let Some(node) = node.upgrade() {
            let before = condition.borrow().clone();
            let generation = node.connector.generation();
            let result = if before.is_well() { node.heartbeat().await } else { node.probe(before).await };
            if let Err(error) = result {
                node.on_failure(&error, generation);
            }
            // Held through the pause, it would outlive its place in the topology.
            drop(node);
            if condition.borrow().is_well() {
                pauses = retry_pauses();
                let _ = tokio::time::timeout(HEARTBEAT, condition.wait_for(|now| !now.is_well())).await;
            } else {
                tokio::time::sleep(pauses.next().unwrap_or(HEARTBEAT)).await;
            }
        }
    }

    async fn heartbeat(&self) -> Result<(), SendError> {
        let (mut commands, sent) = (redis::pipe(), Instant::now());
        commands.cmd("TIME");
        tokio::select! {
            replies = self.control.send(&commands, 1) => {
                Ok(self.clock.observe_reply(replies?.swap_remove(0), sent)?)
            }
            () = self.breaker_opens() => Ok(()),
        }
    }

    /// Finds out whether the trouble is over.
    async fn probe(&self, before: Condition) -> Result<(), SendError> {
        let was_read_only = self.is_read_only();
        if was_read_only {
            self.control.disconnect().await;
        }
        let key = match &before.refusal {
            Some(refusal) => refusal.key.clone(),
            None => Address::new(self.common.probe_key.as_bytes()),
        };
        // A server that is loading, full or demoted still tells the time.
        let mut commands = redis::pipe();
        match self.role {
            // This writes nothing, and is refused whenever a write would be.
            Role::Primary => commands.cmd("TIME").cmd("SETRANGE").arg(key.bytes()).arg(0).arg(""),
            Role::Replica => commands.cmd("TIME").cmd("GET").arg(key.bytes()),
        };
        let sent = Instant::now();
        let mut replies = self.control.send_hedged(&commands).await?;
        let code = match replies.pop() {
            Some(Value::ServerError(error)) => refusal_in(&describe(&error)),
            _ => None,
        };
        self.clock.observe_reply(replies.swap_remove(0), sent)?;

        let was_unreachable = before.outage.is_some();
        if was_unreachable || (was_read_only && code != Some(READ_ONLY)) {
            // Sockets from before may be dead, or lead to a former primary.
            self.connector.retire_sockets();
        }
        self.set_refusal(code.map(|code| Refusal { code, key }));
        if was_unreachable {
            self.condition.send_modify(|condition| {
                self.observer.breaker_closed();
                condition.outage = None;
            });
        }
        if was_unreachable || code.is_none() {
            self.common.notify(Notice::Reachable);
        }
        Ok(())
    }
}
