//! A marker's own socket, which unlike a `Connection` is never replaced unnoticed.
//!
//! As long as it stays open, the server is the one that acknowledged the writes. A marker that is written
//! through it therefore comes after them in that server's snapshots and on its replicas.

use std::sync::Arc;

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Cmd, RedisError, RedisResult, Value};

use crate::store::StoreError;
use crate::store::redis::connection::{CONNECT_TIMEOUTS, SendError, describe};
use crate::store::redis::health::READ_ONLY;
use crate::store::redis::node::Node;
use crate::time::Tick;

pub(super) struct Socket {
    pub node: Arc<Node>,
    /// With the generation of the node's sockets that it belongs to.
    client: Option<(MultiplexedConnection, u64)>,
    /// Writes that were sent before this may have gone to a server that is no more.
    pub closed: Tick,
}

impl Socket {
    pub(super) fn to(node: &Arc<Node>) -> Self {
        Self { node: Arc::clone(node), client: None, closed: Tick::default() }
    }

    pub(super) fn is_open(&self) -> bool {
        self.client.is_some()
    }

    pub(super) async fn open(&mut self) -> Result<(), StoreError> {
        let (info, generation) = (self.node.info.clone(), self.node.connector.generation());
        let config = AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        let connect =
            async { redis::Client::open(info)?.get_multiplexed_async_connection_with_config(&config).await };
        self.client = Some((self.close_on_failure(CONNECT_TIMEOUTS, connect).await?, generation));
        Ok(())
    }

    pub(super) fn close(&mut self) {
        (self.client, self.closed) = (None, Tick::next());
    }

    /// After other sockets have been replaced, this one may still lead to a former primary.
    pub(super) fn close_if_disrupted(&mut self, disrupted: Tick) {
        match self.client {
            Some((_, generation))
                if disrupted > self.closed || generation != self.node.connector.generation() =>
            {
                self.close();
            }
            _ => self.closed = self.closed.max(disrupted),
        }
    }

    pub(super) async fn send(&mut self, command: &Cmd) -> Result<Value, StoreError> {
        let (mut client, _) = self.client.clone().ok_or_else(|| StoreError::new("the socket is closed"))?;
        let exchange = async {
            match client.send_packed_command(command).await? {
                // A new socket may fare better.
                Value::ServerError(error) if matches!(error.code(), READ_ONLY | "NOAUTH") => {
                    Err(RedisError::from(error))
                }
                reply => Ok(reply),
            }
        };
        match self.close_on_failure(1, exchange).await? {
            Value::ServerError(error) => {
                if error.code() == "MOVED" {
                    self.node.common.refresh_topology.notify_one();
                }
                Err(StoreError::new(describe(&error)))
            }
            reply => Ok(reply),
        }
    }

    async fn close_on_failure<T>(
        &mut self,
        timeouts: u32,
        work: impl Future<Output = RedisResult<T>>,
    ) -> Result<T, StoreError> {
        let error = match self.node.common.deadlines.within(timeouts, work).await {
            Some(Ok(value)) => return Ok(value),
            Some(Err(error)) => SendError::from(error),
            None => SendError::timeout(),
        };
        self.close();
        Err(error.on(&self.node.name))
    }
}
