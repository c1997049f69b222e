//! What `cachectl` asks of the servers, beyond the protocol.

use std::sync::Arc;

use redis::{FromRedisValue, InfoDict, Value};

use super::RedisStore;
use super::node::Node;
use super::scan::Scan;
use crate::address::Address;
use crate::entry::{LOCK_LEN, LockState};
use crate::error::ConnectError;
use crate::store::{Source, StoreError};
use crate::time::StoreTime;

/// One key, without its value.
pub(crate) struct KeySummary {
    pub address: Address,
    /// `None` for foreign data.
    pub lock: Option<LockState>,
    pub bytes: u64,
    pub now: StoreTime,
}

pub(crate) struct Primary(Arc<Node>);

impl RedisStore {
    /// Looks the topology up, and demands no permission that the look-up does not need.
    pub(crate) async fn primaries(&self) -> Result<Vec<Primary>, ConnectError> {
        let primaries: Vec<_> = self.router.refresh().await?.primaries().cloned().map(Primary).collect();
        if !self.router.common.clustered {
            // A scan of one Cluster node would succeed, and pass for the whole.
            for primary in &primaries {
                if primary.info().await.is_ok_and(|info| info.get("cluster_enabled") == Some(1)) {
                    return Err(super::preflight::not_standalone(primary.name()));
                }
            }
        }
        Ok(primaries)
    }

    /// The milliseconds until Redis drops a key. `None` if it has no TTL, or is on its way to another shard.
    pub(crate) async fn time_to_live(&self, address: &Address) -> Option<u64> {
        let node = Arc::clone(self.router.topology.load().node_for(address.bytes(), Source::Primary)?);
        let mut commands = redis::pipe();
        commands.cmd("PTTL").arg(address.bytes());
        let reply = node.query(commands).await.ok()?.pop()?;
        Primary(node).parse::<i64>(reply).ok()?.try_into().ok()
    }
}

impl Primary {
    pub(crate) fn name(&self) -> &str {
        &self.0.name
    }

    pub(crate) async fn info(&self) -> Result<InfoDict, StoreError> {
        let mut commands = redis::pipe();
        commands.cmd("INFO");
        self.parse(self.0.query_on_new_connection(&commands).await?.swap_remove(0))
    }

    /// Visits each key that has this prefix, a page at a time.
    pub(crate) async fn walk(
        &self,
        prefix: &[u8],
        mut visit: impl FnMut(KeySummary),
    ) -> Result<(), StoreError> {
        let mut scan = Scan::new(&self.0, prefix);
        while let Some(keys) = scan.next_page().await? {
            let mut commands = redis::pipe();
            commands.cmd("TIME");
            for key in &keys {
                commands.cmd("GETRANGE").arg(key).arg(0).arg(LOCK_LEN - 1).cmd("STRLEN").arg(key);
            }
            let replies = self.0.query_pooled(commands).await?;
            let (seconds, micros): (u64, u64) = self.parse(replies[0].clone())?;
            let now = StoreTime(seconds * 1000 + micros / 1000);
            for (key, [head, length]) in keys.iter().zip(replies[1..].as_chunks().0) {
                let (lock, bytes) = match (error_code(head).or(error_code(length)), length) {
                    (Some("WRONGTYPE"), _) => (None, 0),
                    // It has left this shard since the scan saw it.
                    (Some("MOVED" | "ASK"), _) | (_, Value::Int(0)) => continue,
                    _ => {
                        (LockState::read(&self.parse::<Vec<u8>>(head.clone())?), self.parse(length.clone())?)
                    }
                };
                visit(KeySummary { address: Address::new(key), lock, bytes, now });
            }
        }
        Ok(())
    }

    fn parse<T: FromRedisValue>(&self, reply: Value) -> Result<T, StoreError> {
        let parsed = reply.extract_error().and_then(|reply| Ok(redis::from_redis_value(reply)?));
        parsed.map_err(|error| StoreError::new(format_args!("{}: {error}", self.name())))
    }
}

fn error_code(reply: &Value) -> Option<&str> {
    if let Value::ServerError(error) = reply { Some(error.code()) } else { None }
}
