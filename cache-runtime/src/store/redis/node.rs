//! One server: its connections, its clock and its circuit breaker.

use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use backon::{BackoffBuilder, ExponentialBuilder};
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use redis::{ConnectionInfo, Pipeline, Value};
use tokio::runtime::{Handle, Id};
use tokio::sync::{Notify, watch};

use super::clock::ServerClock;
use super::connection::{Connection, SendError};
use super::deadline::Deadlines;
use super::queue::{SendBatch, SendQueue, Unsent};
use crate::observe::StoreObserver;
use crate::store::{Listener, Notice, StoreError};

const HEARTBEAT: Duration = Duration::from_secs(1);

/// What the nodes of one store have in common.
pub(super) struct Common {
    pub deadlines: Deadlines,
    pub channel: String,
    /// A key that nothing is ever stored under.
    pub probe_key: String,
    pub clustered: bool,
    pub observer: Arc<StoreObserver>,
    pub background: Handle,
    pub listener: OnceLock<Listener>,
    /// Asks for the topology to be looked up again.
    pub refresh_topology: Notify,
}

impl Common {
    pub(super) fn notify(&self, notice: Notice<'_>) {
        if let Some(listener) = self.listener.get() {
            listener(notice);
        }
    }
}

/// Pauses between attempts to reach a server, short enough that its return is noticed in a second.
pub(super) fn retry_pauses() -> impl Iterator<Item = Duration> {
    ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(20))
        .with_max_delay(Duration::from_millis(400))
        .with_jitter()
        .without_max_times()
        .build()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Role {
    Primary,
    Replica,
}

/// Large values have a connection of their own, so that nothing small waits behind them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Traffic {
    Small,
    Large,
}

/// A connection and its queue, on one executor. Each executor has its own: a request then crosses
/// no thread, and neither the end of an executor nor a blocked one affects the others.
struct ExecutorQueue {
    executor: Id,
    traffic: Traffic,
    queue: SendQueue,
}

pub(super) struct Node {
    pub name: String,
    pub info: ConnectionInfo,
    pub clock: ServerClock,
    role: Role,
    common: Arc<Common>,
    /// Holds the cause while the breaker is open.
    breaker: watch::Sender<Option<StoreError>>,
    queues: ArcSwap<Vec<Arc<ExecutorQueue>>>,
    adding_queue: Mutex<()>,
    /// For heartbeats and rare commands. It lives on the background executor.
    control: Connection,
}

impl Node {
    pub(super) fn start(info: ConnectionInfo, role: Role, common: Arc<Common>) -> Arc<Self> {
        let node = Arc::new(Self {
            name: info.addr().to_string(),
            control: Self::connection_to(&info, role, &common),
            clock: ServerClock::new(),
            breaker: watch::Sender::new(None),
            queues: ArcSwap::default(),
            adding_queue: Mutex::default(),
            info,
            role,
            common,
        });
        node.common.observer.reset_breaker(&node.name);
        node.common.background.spawn(Self::watch(Arc::downgrade(&node), node.breaker.subscribe()));
        node
    }

    fn connection_to(info: &ConnectionInfo, role: Role, common: &Common) -> Connection {
        Connection::new(
            info,
            (common.clustered && role == Role::Replica).then_some("READONLY"),
            common.deadlines.clone(),
        )
    }

    /// Queues requests on this executor's queue. A new queue sends them through `sender(its connection)`.
    #[inline]
    pub(super) fn push(
        &self,
        traffic: Traffic,
        sender: impl FnOnce(Connection) -> SendBatch,
        add: impl FnOnce(&mut Unsent),
    ) -> Option<BoxFuture<'static, ()>> {
        let executor = Handle::current().id();
        let is_ours = |entry: &&Arc<ExecutorQueue>| entry.executor == executor && entry.traffic == traffic;
        if let Some(entry) = self.queues.load().iter().find(is_ours) {
            return entry.queue.push(add);
        }
        let _adding = self.adding_queue.lock();
        let queues = self.queues.load_full();
        if let Some(entry) = queues.iter().find(is_ours) {
            return entry.queue.push(add);
        }
        let max_batch = if traffic == Traffic::Small { 256 } else { 8 };
        let queue =
            SendQueue::start(max_batch, sender(Self::connection_to(&self.info, self.role, &self.common)));
        let direct_send = queue.push(add);
        let open = queues.iter().filter(|entry| !entry.queue.is_closed()).cloned();
        self.queues
            .store(Arc::new(open.chain([Arc::new(ExecutorQueue { executor, traffic, queue })]).collect()));
        direct_send
    }

    pub(super) fn is_reachable(&self) -> bool {
        self.breaker.borrow().is_none()
    }

    /// Sends through the breaker: at once an error while it is open, and a failure opens it.
    pub(super) async fn send(
        &self,
        connection: &Connection,
        commands: &Pipeline,
        traffic: Traffic,
    ) -> Result<Vec<Value>, StoreError> {
        if let Some(cause) = self.breaker.borrow().clone() {
            return Err(cause.unsent());
        }
        let started = Instant::now();
        let replies = match traffic {
            Traffic::Small => connection.send(commands, 1).await,
            Traffic::Large => Box::pin(self.send_large(connection, commands)).await,
        };
        let replies = replies.map_err(|error| self.trip(&error))?;
        self.common.observer.latency(started.elapsed());
        Ok(replies)
    }

    /// A transfer may take many timeouts, but only while the server still answers its heartbeat.
    async fn send_large(
        &self,
        connection: &Connection,
        commands: &Pipeline,
    ) -> Result<Vec<Value>, SendError> {
        let mut breaker = self.breaker.subscribe();
        tokio::select! {
            replies = connection.send(commands, 20) => replies,
            _ = breaker.wait_for(Option::is_some) => Err(SendError::Timeout),
        }
    }

    /// Sends rare commands, from any executor.
    pub(super) async fn query(self: &Arc<Self>, commands: Pipeline) -> Result<Vec<Value>, StoreError> {
        let node = Arc::clone(self);
        let send = async move { node.send(&node.control, &commands, Traffic::Small).await };
        self.common.background.spawn(send).await.map_err(StoreError::new)?
    }

    /// Sends on a new connection, whose state the commands may change, and past the breaker, which a
    /// denied heartbeat opens too.
    pub(super) async fn query_on_new_connection(
        &self,
        commands: &Pipeline,
    ) -> Result<Vec<Value>, StoreError> {
        let replies =
            Connection::new(&self.info, None, self.common.deadlines.clone()).send(commands, 1).await;
        replies.map_err(|error| StoreError::new(format_args!("{}: {error}", self.name)))
    }

    fn trip(&self, error: &SendError) -> StoreError {
        let Common { observer, refresh_topology, .. } = &*self.common;
        match error {
            SendError::Timeout => observer.timeout(&self.name),
            SendError::Failed(cause) => observer.error(&self.name, cause),
        }
        let cause = StoreError::new(format_args!("{}: {error}", self.name));
        if self.breaker.send_replace(Some(cause.clone())).is_none() {
            observer.breaker_opened(&self.name);
            refresh_topology.notify_one();
            if self.role == Role::Primary {
                self.common.notify(Notice::Disrupted);
            }
        }
        cause
    }

    /// Beats while the breaker is closed, and probes for the server's return while it is open.
    async fn watch(node: Weak<Self>, mut breaker: watch::Receiver<Option<StoreError>>) {
        let mut pauses = retry_pauses();
        while let Some(reachable) = Self::beat(&node).await {
            if reachable {
                pauses = retry_pauses();
                let _ = tokio::time::timeout(HEARTBEAT, breaker.wait_for(Option::is_some)).await;
            } else {
                tokio::time::sleep(pauses.next().unwrap_or(HEARTBEAT)).await;
            }
        }
    }

    async fn beat(node: &Weak<Self>) -> Option<bool> {
        let node = node.upgrade()?;
        let recovering = !node.is_reachable();
        let mut commands = redis::pipe();
        commands.cmd("TIME");
        if recovering {
            // A server that is loading, or no longer the primary, still tells the time.
            commands.cmd(if node.role == Role::Primary { "DEL" } else { "GET" }).arg(&node.common.probe_key);
        }
        let sent = Instant::now();
        let result = node.control.send(&commands, 1).await;
        match result.and_then(|mut replies| Ok(node.clock.observe_reply(replies.swap_remove(0), sent)?)) {
            Ok(()) if recovering => {
                node.common.observer.breaker_closed(&node.name);
                node.breaker.send_replace(None);
                node.common.notify(Notice::Reachable);
            }
            Ok(()) => {}
            Err(error) => drop(node.trip(&error)),
        }
        Some(node.is_reachable())
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        // A server that left the topology is no longer an outage.
        if !self.is_reachable() {
            self.common.observer.reset_breaker(&self.name);
        }
    }
}
