//! One long-lived connection, shared by many requests and replaced when it fails.

use std::fmt;
use std::pin::pin;
use std::sync::Arc;

use deadpool_redis::{Manager, Pool, PoolError};
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, ConnectionInfo, Pipeline, RedisError, ServerError, Value};
use tokio::sync::Mutex;

use super::deadline::Deadlines;

/// Connecting takes several round trips, so it may take this many timeouts.
pub(super) const CONNECT_TIMEOUTS: u32 = 4;

/// Replies that say the server cannot serve us now. A new connection may reach one that can.
const UNFIT: [&str; 6] = ["READONLY", "LOADING", "BUSY", "MASTERDOWN", "CLUSTERDOWN", "NOAUTH"];

#[derive(Clone, Debug)]
pub(super) enum SendError {
    Timeout,
    Failed(String),
}

impl fmt::Display for SendError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Timeout => "no reply in time",
            Self::Failed(cause) => cause,
        })
    }
}

impl From<RedisError> for SendError {
    fn from(error: RedisError) -> Self {
        Self::Failed(error.to_string())
    }
}

pub(super) fn describe(error: &ServerError) -> String {
    format!("{} {}", error.code(), error.details().unwrap_or_default())
}

/// The connection's task runs on the executor that first sends, so a connection serves one executor.
pub(super) struct Connection {
    /// Makes the connections, as it does for a service that passes in its `deadpool_redis::Config`.
    pool: Pool,
    /// Sent first on each new connection.
    greeting: Option<&'static str>,
    deadlines: Deadlines,
    held: Mutex<Option<Arc<Held>>>,
}

/// A checkout costs a round trip, so the pool's connection is kept until it fails.
struct Held(MultiplexedConnection);

impl Connection {
    pub(super) fn new(info: &ConnectionInfo, greeting: Option<&'static str>, deadlines: Deadlines) -> Self {
        let config = AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        let manager = Manager::new_with_config(info.clone(), config).expect("the address is parsed already");
        let pool = Pool::builder(manager).max_size(1).build().expect("a pool with no timeouts always builds");
        Self { pool, greeting, deadlines, held: Mutex::default() }
    }

    /// One reply for each command, within `timeouts` timeouts.
    pub(super) async fn send(&self, commands: &Pipeline, timeouts: u32) -> Result<Vec<Value>, SendError> {
        match self.attempt(commands, timeouts).await {
            // The server may have closed an idle connection, restarted, or handed its address on.
            Err(SendError::Failed(_)) => self.attempt(commands, timeouts).await,
            result => result,
        }
    }

    async fn attempt(&self, commands: &Pipeline, timeouts: u32) -> Result<Vec<Value>, SendError> {
        let held = match self.held.try_lock().ok().and_then(|held| held.clone()) {
            Some(held) => held,
            None => Box::pin(within(&self.deadlines, CONNECT_TIMEOUTS, self.connect())).await?,
        };
        let mut socket = held.0.clone();
        let exchange = async {
            let lone = commands.cmd_iter().next().filter(|_| commands.len() == 1);
            let replies = match lone {
                Some(command) => vec![socket.send_packed_command(command).await?],
                None => socket.send_packed_commands(commands, 0, commands.len()).await?,
            };
            let unfit = replies.iter().find_map(|reply| match reply {
                Value::ServerError(error) if UNFIT.contains(&error.code()) => Some(describe(error)),
                _ => None,
            });
            unfit.map_or(Ok(replies), |cause| Err(SendError::Failed(cause)))
        };
        let result = within(&self.deadlines, timeouts, pin!(exchange)).await;
        // While the lock is taken, someone is making the replacement already.
        if result.is_err()
            && let Ok(mut current) = self.held.try_lock()
        {
            current.take_if(|current| Arc::ptr_eq(current, &held));
        }
        result
    }

    async fn connect(&self) -> Result<Arc<Held>, SendError> {
        let mut current = self.held.lock().await;
        if let Some(held) = &*current {
            return Ok(Arc::clone(held));
        }
        let mut connection =
            deadpool_redis::Connection::take(self.pool.get().await.map_err(|error| match error {
                PoolError::Backend(error) => SendError::from(error),
                error => SendError::Failed(error.to_string()),
            })?);
        if let Some(greeting) = self.greeting {
            redis::cmd(greeting).exec_async(&mut connection).await?;
        }
        Ok(Arc::clone(current.insert(Arc::new(Held(connection)))))
    }
}

/// Fails `future` after `timeouts` timeouts.
pub(super) async fn within<T>(
    deadlines: &Deadlines,
    timeouts: u32,
    future: impl Future<Output = Result<T, SendError>>,
) -> Result<T, SendError> {
    tokio::select! {
        biased;
        result = future => result,
        () = deadlines.passed(timeouts) => Err(SendError::Timeout),
    }
}
