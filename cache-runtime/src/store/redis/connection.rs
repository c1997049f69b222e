//! A long-lived connection to one server, which many requests share and which is remade when it fails.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use std::{fmt, io};

use deadpool::managed::Manager as _;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, ConnectionInfo, Pipeline, RedisError, ServerError, Value};
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use super::deadline::Deadlines;
use crate::store::StoreError;

/// Connecting takes several round trips, so it may take this many timeouts.
pub(super) const CONNECT_TIMEOUTS: u32 = 4;

/// How long a hedged request waits before it is also tried on a new socket.
const HEDGE_AFTER: Duration = Duration::from_millis(200);

/// Replies that say the server cannot serve us now. A new socket may reach one that can.
const NOT_SERVING: [&str; 5] = ["LOADING", "BUSY", "MASTERDOWN", "CLUSTERDOWN", "NOAUTH"];

#[derive(Clone, Debug)]
pub(super) struct SendError {
    pub source: RedisError,
    /// False if no socket could be opened for the commands.
    was_sent: bool,
}

impl SendError {
    pub(super) fn timeout() -> Self {
        Self::io(io::ErrorKind::TimedOut, "no reply in time")
    }

    pub(super) fn io(kind: io::ErrorKind, cause: &str) -> Self {
        RedisError::from(io::Error::new(kind, cause)).into()
    }

    /// The same failure, in the name of the server that it happened on.
    pub(super) fn on(&self, server: impl fmt::Display) -> StoreError {
        let error = StoreError::with_source(format_args!("{server}: {self}"), self.source.clone());
        if self.was_sent { error } else { error.unsent() }
    }
}

impl fmt::Display for SendError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.source.code(), self.source.detail()) {
            (Some(code), Some(detail)) => write!(f, "{code} {detail}"),
            _ => self.source.fmt(f),
        }
    }
}

impl From<RedisError> for SendError {
    fn from(source: RedisError) -> Self {
        Self { source, was_sent: true }
    }
}

pub(super) fn describe(error: &ServerError) -> String {
    format!("{} {}", error.code(), error.details().unwrap_or_default())
}

/// Opens the sockets of all connections to one server.
pub(super) struct Connector {
    manager: deadpool_redis::Manager,
    /// A command to send first on each new socket.
    greeting: Option<&'static str>,
    pub deadlines: Deadlines,
    /// Sockets from an earlier generation are not used again.
    generation: AtomicU64,
}

impl Connector {
    pub(super) fn new(
        info: &ConnectionInfo,
        greeting: Option<&'static str>,
        deadlines: Deadlines,
    ) -> Arc<Self> {
        let config = AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        let manager = deadpool_redis::Manager::new_with_config(info.clone(), config)
            .expect("the address is parsed already");
        Arc::new(Self { manager, greeting, deadlines, generation: AtomicU64::new(0) })
    }

    pub(super) fn generation(&self) -> u64 {
        self.generation.load(Relaxed)
    }

    /// Makes each connection open a new socket for its next request.
    pub(super) fn retire_sockets(&self) {
        self.generation.fetch_add(1, Relaxed);
    }

    async fn open(&self) -> Result<Arc<Socket>, SendError> {
        let generation = self.generation();
        let mut client = self.manager.create().await?;
        if let Some(greeting) = self.greeting {
            redis::cmd(greeting).exec_async(&mut client).await?;
        }
        Ok(Arc::new(Socket { client, generation }))
    }
}

struct Socket {
    client: MultiplexedConnection,
    generation: u64,
}

impl Socket {
    async fn send(&self, commands: &Pipeline) -> Result<Vec<Value>, SendError> {
        let mut client = self.client.clone();
        let replies = match commands.cmd_iter().next() {
            Some(command) if commands.len() == 1 => vec![client.send_packed_command(command).await?],
            _ => client.send_packed_commands(commands, 0, commands.len()).await?,
        };
        for reply in &replies {
            if let Value::ServerError(error) = reply
                && NOT_SERVING.contains(&error.code())
            {
                return Err(RedisError::from(error.clone()).into());
            }
        }
        Ok(replies)
    }
}

/// A socket is driven by the executor that opened it, so a connection serves one executor.
pub(super) struct Connection {
    connector: Arc<Connector>,
    /// Locked for longer than a moment only by the request that opens a socket.
    socket: Mutex<Option<Arc<Socket>>>,
}

impl Connection {
    pub(super) fn new(connector: &Arc<Connector>) -> Self {
        Self { connector: Arc::clone(connector), socket: Mutex::default() }
    }

    /// One reply for each command, within this many timeouts.
    pub(super) async fn send(&self, commands: &Pipeline, timeouts: u32) -> Result<Vec<Value>, SendError> {
        match self.attempt(commands, timeouts).await {
            // The server may have closed an idle socket, restarted, or handed its address on.
            Err(first) if !first.source.is_timeout() => {
                let second = self.attempt(commands, timeouts).await;
                second.map_err(|error| SendError { was_sent: first.was_sent || error.was_sent, ..error })
            }
            result => result,
        }
    }

    /// Like [`Self::send`], but while the reply is late it also tries new sockets, and keeps one that
    /// answers first. After a network fault, a socket can stay silent long after new ones work.
    pub(super) async fn send_hedged(&self, commands: &Pipeline) -> Result<Vec<Value>, SendError> {
        let mut has_hedged = false;
        let on_new_sockets = async {
            sleep(HEDGE_AFTER).await;
            has_hedged = true;
            loop {
                let next_turn = sleep(HEDGE_AFTER);
                let attempt = async {
                    let socket = self.connector.open().await?;
                    Ok::<_, SendError>((socket.send(commands).await?, socket))
                };
                match timeout(HEDGE_AFTER, attempt).await {
                    Ok(Ok(answered)) => return answered,
                    _ => next_turn.await,
                }
            }
        };
        let result = tokio::select! {
            biased;
            result = self.send(commands, 1) => result.map(|replies| (replies, None)),
            (replies, socket) = on_new_sockets => Ok((replies, Some(socket))),
        };
        let (replies, new_socket) =
            result.map_err(|error| SendError { was_sent: has_hedged || error.was_sent, ..error })?;
        if new_socket.is_some()
            && let Ok(mut current) = self.socket.try_lock()
        {
            *current = new_socket;
        }
        Ok(replies)
    }

    /// Makes the next request open a new socket.
    pub(super) async fn disconnect(&self) {
        *self.socket.lock().await = None;
    }

    async fn attempt(&self, commands: &Pipeline, timeouts: u32) -> Result<Vec<Value>, SendError> {
        let deadlines = &self.connector.deadlines;
        let socket = match self.socket.try_lock().ok().and_then(|current| self.usable(&current)) {
            Some(socket) => socket,
            None => Box::pin(deadlines.within(CONNECT_TIMEOUTS, self.connect()))
                .await
                .unwrap_or_else(|| Err(SendError::timeout()))
                .map_err(|error| SendError { was_sent: false, ..error })?,
        };
        let result = deadlines.within(timeouts, pin!(socket.send(commands))).await;
        let result = result.unwrap_or_else(|| Err(SendError::timeout()));
        // If it is locked, another request is opening the replacement already.
        if result.is_err()
            && let Ok(mut current) = self.socket.try_lock()
        {
            current.take_if(|current| Arc::ptr_eq(current, &socket));
        }
        result
    }

    fn usable(&self, socket: &Option<Arc<Socket>>) -> Option<Arc<Socket>> {
        socket.clone().filter(|socket| socket.generation == self.connector.generation())
    }

    async fn connect(&self) -> Result<Arc<Socket>, SendError> {
        let mut current = self.socket.lock().await;
        match self.usable(&current) {
            Some(socket) => Ok(socket),
            None => Ok(Arc::clone(current.insert(self.connector.open().await?))),
        }
    }
}
