//! One server, and how commands are sent to it. `health` has its circuit breaker.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use redis::{ConnectionInfo, Pipeline, Value};
use tokio::runtime::Handle;
use tokio::sync::{Notify, watch};

use super::clock::ServerClock;
use super::connection::{Connection, Connector, SendError};
use super::deadline::Deadlines;
use super::health::{Condition, READ_ONLY};
use super::pool::Pool;
use super::traffic::{LARGE_TIMEOUTS, QueuesByExecutor, Transport};
use crate::observe::{NodeObserver, StoreObserver};
use crate::store::{Listener, Notice, StoreError};

/// Renewals pass the breaker and are retried at once, so only this keeps them from spinning in an outage.
const PAUSE_AFTER_FAILED_RENEWAL: Duration = Duration::from_millis(10);

/// What the nodes of one store have in common.
pub(super) struct Common {
    pub deadlines: Deadlines,
    pub channel: String,
    /// A key that nothing is ever stored under.
    pub probe_key: String,
    pub clustered: bool,
    pub pool_size: usize,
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Role {
    Primary,
    Replica,
}

pub(super) struct Node {
    pub name: String,
    pub info: ConnectionInfo,
    pub role: Role,
    pub common: Arc<Common>,
    pub clock: ServerClock,
    pub condition: watch::Sender<Condition>,
    pub observer: NodeObserver,
    pub connector: Arc<Connector>,
    pub queues: QueuesByExecutor,
    /// For heartbeats and rare commands. It lives on the background executor.
    pub control: Arc<Connection>,
}

impl Node {
    pub(super) fn start(info: ConnectionInfo, role: Role, common: Arc<Common>) -> Arc<Self> {
        // Without this command, a Cluster replica redirects reads to its primary.
        let greeting = (common.clustered && role == Role::Replica).then_some("READONLY");
        let connector = Connector::new(&info, greeting, common.deadlines.clone());
        let name = info.addr().to_string();
        let node = Arc::new(Self {
            observer: common.observer.node(&name, if role == Role::Primary { "primary" } else { "replica" }),
            control: Arc::new(Connection::new(&connector)),
            queues: QueuesByExecutor::new(Arc::clone(&connector), common.pool_size),
            clock: ServerClock::new(),
            condition: watch::Sender::default(),
            name,
            info,
            role,
            common,
            connector,
        });
        node.common.background.spawn(Self::monitor(Arc::downgrade(&node), node.condition.subscribe()));
        node
    }

    /// Fails at once while the breaker is open, and opens it if the server does not answer.
    pub(super) async fn send(
        &self,
        transport: &Transport,
        commands: &Pipeline,
    ) -> Result<Vec<Value>, StoreError> {
        let says_read_only = |reply: &Value| matches!(reply, Value::ServerError(e) if e.code() == READ_ONLY);
        let replies = self.send_once(transport, commands).await?;
        if !replies.iter().any(says_read_only) || self.is_read_only() {
            return Ok(replies);
        }
        // After a failover, the server's name may lead a new socket to the new primary.
        self.on_demotion();
        Box::pin(self.send_once(transport, commands)).await.map_err(StoreError::sent_before)
    }

    async fn send_once(&self, transport: &Transport, commands: &Pipeline) -> Result<Vec<Value>, StoreError> {
        let (started, generation) = (Instant::now(), self.connector.generation());
        let result = match transport {
            Transport::Shared(connection) => {
                self.check_breaker()?;
                connection.send(commands, 1).await
            }
            Transport::Pooled(pool) => Box::pin(self.send_pooled(pool, commands)).await?,
            Transport::Urgent(connection) => Box::pin(Self::send_urgent(connection, commands)).await,
        };
        let replies = result.map_err(|error| self.on_failure(&error, generation))?;
        self.common.observer.latency(started.elapsed());
        Ok(replies)
    }

    /// The outer error is for a request that got no connection, which is not the server's fault.
    async fn send_pooled(
        &self,
        pool: &Pool,
        commands: &Pipeline,
    ) -> Result<Result<Vec<Value>, SendError>, StoreError> {
        self.check_breaker()?;
        let checkout = self.common.deadlines.within(LARGE_TIMEOUTS, pool.get()).await;
        let Some(Ok(mut connection)) = checkout else { return Err(self.on_overload().unsent()) };
        self.check_breaker()?;
        Ok(tokio::select! {
            replies = connection.send(commands, LARGE_TIMEOUTS) => replies,
            () = self.breaker_opens() => Err(SendError::timeout()),
        })
    }

    async fn send_urgent(connection: &Connection, commands: &Pipeline) -> Result<Vec<Value>, SendError> {
        let result = connection.send_hedged(commands).await;
        if result.is_err() {
            tokio::time::sleep(PAUSE_AFTER_FAILED_RENEWAL).await;
        }
        result
    }

    /// Sends rare, quick commands, from any executor.
    #[cfg(feature = "cluster")]
    pub(super) async fn query(self: &Arc<Self>, commands: Pipeline) -> Result<Vec<Value>, StoreError> {
        let node = Arc::clone(self);
        let send = async move { node.send(&Transport::Shared(Arc::clone(&node.control)), &commands).await };
        self.common.background.spawn(send).await.map_err(StoreError::new)?
    }

    /// Sends commands that may be slow or have a long reply, on a connection from the pool.
    pub(super) async fn query_pooled(&self, commands: Pipeline) -> Result<Vec<Value>, StoreError> {
        let pool = self.queues.with_current(|queues| queues.pool.clone());
        self.send(&Transport::Pooled(pool), &commands).await
    }

    /// For checks at start-up and after a loss. The commands may change the connection's state, and they
    /// ignore the breaker, which a heartbeat that lacks a permission opens too.
    pub(super) async fn query_on_new_connection(
        &self,
        commands: &Pipeline,
    ) -> Result<Vec<Value>, StoreError> {
        Connection::new(&self.connector).send(commands, 1).await.map_err(|error| error.on(&self.name))
    }
}
