//! Keeps the topology current on Cluster and Sentinel, by asking a cluster node or a sentinel.

use std::sync::Arc;
use std::time::Duration;

use redis::{ConnectionAddr, ConnectionInfo, FromRedisValue, Pipeline, RedisResult, Value};

use super::connection::{Connection, Connector, SendError};
use super::deadline::Deadlines;
use super::router::{Router, ShardAddresses, Topology};
use super::servers::Servers;
use crate::store::StoreError;

/// The least time between two look-ups of the topology.
const PAUSE: Duration = Duration::from_millis(100);

pub(super) struct Discovery {
    servers: Servers,
    deadlines: Deadlines,
    /// The servers that can be asked. The first is asked until it fails, since views differ in a failover.
    candidates: Vec<ConnectionInfo>,
    /// To the first candidate.
    connection: Option<Connection>,
    /// How often to ask while all is well.
    interval: Duration,
}

impl Discovery {
    /// `None` for a single server, which has nothing to discover.
    pub(super) fn new(servers: &Servers, deadlines: &Deadlines) -> Option<Self> {
        let (candidates, interval) = match servers {
            Servers::Standalone { .. } => return None,
            // A cluster also says so when a slot has moved.
            #[cfg(feature = "cluster")]
            Servers::Cluster { seeds } => (seeds.clone(), Duration::from_secs(5)),
            #[cfg(feature = "sentinel")]
            Servers::Sentinel { sentinels, .. } => (sentinels.clone(), Duration::from_millis(500)),
        };
        Some(Self {
            servers: servers.clone(),
            deadlines: deadlines.clone(),
            candidates,
            connection: None,
            interval,
        })
    }

    fn switch_candidate(&mut self) {
        self.candidates.rotate_left(1);
        self.connection = None;
    }

    /// Asks each candidate in turn until one answers.
    async fn shards(&mut self) -> Result<Vec<ShardAddresses>, StoreError> {
        let mut failures = Vec::new();
        for _ in 0..self.candidates.len() {
            match self.ask_first_candidate().await {
                Ok(shards) => return Ok(shards),
                Err(error) => {
                    failures.push((error.source.is_io_error(), error.on(self.candidates[0].addr())))
                }
            }
            self.switch_candidate();
        }
        // A refused password says more than another candidate's silence.
        failures.sort_by_key(|(is_silent, _)| *is_silent);
        Err(failures.swap_remove(0).1)
    }

    async fn ask_first_candidate(&mut self) -> Result<Vec<ShardAddresses>, SendError> {
        let asked = self.candidates[0].clone();
        let connect = || Connection::new(&Connector::new(&asked, None, self.deadlines.clone()));
        let connection = self.connection.get_or_insert_with(connect);
        match &self.servers {
            Servers::Standalone { .. } => Ok(self.servers.first_guess()),
            #[cfg(feature = "sentinel")]
            Servers::Sentinel { service, login, .. } => {
                super::sentinel::shards(connection, &asked, service, login).await
            }
            #[cfg(feature = "cluster")]
            Servers::Cluster { seeds } => {
                let shards = super::cluster::shards(connection, &asked).await?;
                // The seeds may all be gone one day, so every member becomes a candidate.
                let members = shards.iter().flat_map(|shard| shard.replicas.iter().chain([&shard.primary]));
                let known: Vec<_> = seeds.iter().chain(members).collect();
                self.candidates.retain(|info| known.iter().any(|known| known.addr() == info.addr()));
                for info in known {
                    if !self.candidates.iter().any(|candidate| candidate.addr() == info.addr()) {
                        self.candidates.push(info.clone());
                    }
                }
                Ok(shards)
            }
        }
    }
}

impl Router {
    /// Must run on the background executor, which drives the discovery's connection.
    pub(super) async fn look_up(self: Arc<Self>) -> Result<Arc<Topology>, StoreError> {
        let Some(discovery) = &self.discovery else { return Ok(self.topology.load_full()) };
        let mut discovery = discovery.lock().await;
        let topology = self.adopt(discovery.shards().await?);
        if may_be_failing_over(&topology) {
            // The server that was asked may be cut off along with the old primary.
            discovery.switch_candidate();
        }
        Ok(topology)
    }

    /// Ends with the background executor.
    pub(super) async fn keep_current(self: Arc<Self>) {
        let Some(discovery) = &self.discovery else { return };
        let interval = discovery.lock().await.interval;
        loop {
            let pause = match Arc::clone(&self).look_up().await {
                Ok(topology) if !may_be_failing_over(&topology) => interval,
                Ok(_) => PAUSE,
                Err(error) => {
                    self.common.observer.error("topology", &error);
                    PAUSE
                }
            };
            tokio::time::sleep(PAUSE).await;
            let _ = tokio::time::timeout(pause, self.common.refresh_topology.notified()).await;
        }
    }
}

fn may_be_failing_over(topology: &Topology) -> bool {
    topology.primaries().any(|node| !node.is_reachable() || node.is_read_only())
}

pub(super) async fn query<T: FromRedisValue>(
    connection: &Connection,
    commands: &Pipeline,
) -> Result<T, SendError> {
    let replies = connection.send(commands, 1).await?;
    let replies = replies.into_iter().map(Value::extract_error).collect::<RedisResult<_>>()?;
    Ok(parse(Value::Array(replies))?)
}

pub(super) fn parse<T: FromRedisValue>(value: Value) -> RedisResult<T> {
    Ok(redis::from_redis_value(value)?)
}

/// Splits `user:password@a,b/path` into `user:password@`, at least one host, and `/path`.
pub(super) fn split_url(rest: &str) -> (&str, impl Iterator<Item = &str>, &str) {
    let (authority, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    let (login, hosts) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
    (login, hosts.split(',').map(str::trim), path)
}

/// The same login and TLS settings, for a server that a sentinel or a cluster node has named.
pub(super) fn moved_to(info: &ConnectionInfo, new_host: &str, new_port: u16) -> ConnectionInfo {
    let mut addr = info.addr().clone();
    if let ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } = &mut addr {
        // A cluster node that does not know its own address names none.
        if !matches!(new_host, "" | "?") {
            new_host.clone_into(host);
        }
        *port = new_port;
    }
    info.clone().set_addr(addr)
}
