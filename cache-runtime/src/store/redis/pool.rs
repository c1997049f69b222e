//! Connections that one request has to itself, for large values and sweeps.
//!
//! `deadpool_redis::Pool` itself would send `UNWATCH` at each checkout, which costs a round trip and which
//! the documented ACL rules forbid. So this is the same pool, with another test for reuse.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use deadpool::managed::{self, Metrics, RecycleError, RecycleResult};
use redis::{Pipeline, Value};

use super::connection::{Connection, Connector, SendError};

/// Load balancers drop idle sockets without a word, some after a few minutes.
const MAX_IDLE: Duration = Duration::from_secs(60);

pub(super) type Pool = managed::Pool<PoolManager>;

pub(super) fn new_pool(connector: &Arc<Connector>, size: usize) -> Pool {
    let builder = Pool::builder(PoolManager(Arc::clone(connector))).max_size(size);
    builder.build().expect("a pool with no timeouts always builds")
}

pub(super) struct PooledConnection {
    connection: Connection,
    /// Still true at the next checkout if the request was cancelled, whose reply would come first.
    awaits_reply: bool,
}

impl PooledConnection {
    pub(super) async fn send(&mut self, commands: &Pipeline, timeouts: u32) -> Result<Vec<Value>, SendError> {
        self.awaits_reply = true;
        let replies = self.connection.send(commands, timeouts).await;
        self.awaits_reply = false;
        replies
    }
}

pub(super) struct PoolManager(Arc<Connector>);

impl managed::Manager for PoolManager {
    type Type = PooledConnection;
    type Error = Infallible;

    async fn create(&self) -> Result<PooledConnection, Infallible> {
        Ok(PooledConnection { connection: Connection::new(&self.0), awaits_reply: false })
    }

    async fn recycle(&self, pooled: &mut PooledConnection, metrics: &Metrics) -> RecycleResult<Infallible> {
        if pooled.awaits_reply || metrics.last_used() > MAX_IDLE {
            return Err(RecycleError::message("the connection may not answer at once"));
        }
        Ok(())
    }
}
