//! Asks a sentinel or a cluster node which servers hold the keys.

use std::ops::RangeInclusive;
use std::time::Duration;

use foldhash::HashMap;
use redis::{ConnectionInfo, FromRedisValue, Pipeline, RedisConnectionInfo, RedisResult, Value};

use super::connection::{Connection, SendError};
use super::deadline::Deadlines;
use super::servers::{Servers, moved_to};
use crate::store::StoreError;

/// A primary and its replicas. `slots` is empty where one shard has every key.
pub(super) struct ShardAddresses {
    pub primary: ConnectionInfo,
    pub replicas: Vec<ConnectionInfo>,
    pub slots: Vec<RangeInclusive<u16>>,
}

pub(super) struct Discovery {
    servers: Servers,
    deadlines: Deadlines,
    /// Whom to ask, the first first. We stay with one, since views differ during a failover.
    candidates: Vec<ConnectionInfo>,
    connection: Option<Connection>,
}

impl Discovery {
    pub(super) fn new(servers: Servers, deadlines: Deadlines) -> Self {
        let candidates = match &servers {
            Servers::Standalone { .. } => Vec::new(),
            Servers::Cluster { seeds: servers } | Servers::Sentinel { sentinels: servers, .. } => {
                servers.clone()
            }
        };
        Self { servers, deadlines, candidates, connection: None }
    }

    /// What is known without asking. A cluster node redirects requests that are not for it.
    pub(super) fn first_guess(&self) -> Vec<ShardAddresses> {
        let (primary, replicas) = match &self.servers {
            Servers::Standalone { primary, replicas } => (primary.clone(), replicas.clone()),
            Servers::Cluster { seeds } => (seeds[0].clone(), Vec::new()),
            Servers::Sentinel { .. } => return Vec::new(),
        };
        vec![ShardAddresses { primary, replicas, slots: Vec::new() }]
    }

    /// How often to ask while all is well. A cluster also says so when a slot has moved.
    pub(super) fn interval(&self) -> Option<Duration> {
        match self.servers {
            Servers::Standalone { .. } => None,
            Servers::Cluster { .. } => Some(Duration::from_secs(5)),
            Servers::Sentinel { .. } => Some(Duration::from_millis(500)),
        }
    }

    pub(super) fn ask_next_server(&mut self) {
        let turn = self.candidates.len().min(1);
        self.candidates.rotate_left(turn);
        self.connection = None;
    }

    pub(super) async fn shards(&mut self) -> Result<Vec<ShardAddresses>, StoreError> {
        let mut failure = None;
        for _ in 0..self.candidates.len() {
            match self.ask().await {
                Ok(shards) => return Ok(shards),
                Err(error) => {
                    failure = Some(StoreError::new(format!("{}: {error}", self.candidates[0].addr())))
                }
            }
            self.ask_next_server();
        }
        failure.map_or_else(|| Ok(self.first_guess()), Err)
    }

    async fn ask(&mut self) -> Result<Vec<ShardAddresses>, SendError> {
        let candidate = self.candidates[0].clone();
        let connection =
            self.connection.get_or_insert_with(|| Connection::new(&candidate, None, self.deadlines.clone()));
        match &self.servers {
            Servers::Standalone { .. } => Ok(self.first_guess()),
            Servers::Sentinel { service, login, .. } => {
                ask_sentinel(connection, &candidate, service, login).await
            }
            Servers::Cluster { seeds } => {
                let shards = ask_cluster(connection, &candidate).await?;
                let members = shards.iter().flat_map(|shard| shard.replicas.iter().chain([&shard.primary]));
                let known: Vec<_> = seeds.iter().chain(members).collect();
                // The seeds may all be gone one day, so every member can be asked.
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

async fn query<T: FromRedisValue>(connection: &Connection, commands: &Pipeline) -> Result<T, SendError> {
    let replies = Value::Array(connection.send(commands, 1).await?);
    Ok(parse(replies.extract_error()?)?)
}

fn parse<T: FromRedisValue>(value: Value) -> RedisResult<T> {
    Ok(redis::from_redis_value(value)?)
}

async fn ask_sentinel(
    connection: &Connection,
    sentinel: &ConnectionInfo,
    service: &str,
    login: &RedisConnectionInfo,
) -> Result<Vec<ShardAddresses>, SendError> {
    let mut commands = redis::pipe();
    commands.cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(service);
    commands.cmd("SENTINEL").arg("REPLICAS").arg(service);
    let ((host, port), replicas): ((String, u16), Vec<std::collections::HashMap<String, String>>) =
        query(connection, &commands).await?;
    let server = |host: &str, port| moved_to(sentinel, host, port).set_redis_settings(login.clone());
    let healthy = |replica: &std::collections::HashMap<String, String>| {
        let field = |name: &str| replica.get(name).map(String::as_str);
        (field("flags")? == "slave" && field("master-link-status")? == "ok").then_some(())?;
        Some(server(field("ip")?, field("port")?.parse().ok()?))
    };
    let replicas = replicas.iter().filter_map(healthy).collect();
    Ok(vec![ShardAddresses { primary: server(&host, port), replicas, slots: Vec::new() }])
}

async fn ask_cluster(
    connection: &Connection,
    node: &ConnectionInfo,
) -> Result<Vec<ShardAddresses>, SendError> {
    let mut commands = redis::pipe();
    commands.cmd("CLUSTER").arg("SLOTS").cmd("CLUSTER").arg("NODES");
    let (ranges, members): (Vec<Vec<Value>>, String) = query(connection, &commands).await?;
    let server = |fields: &Value| {
        let [host, port, ..] = fields.as_sequence()? else { return None };
        Some(moved_to(node, &parse::<String>(host.clone()).unwrap_or_default(), parse(port.clone()).ok()?))
    };
    let mut shards = HashMap::<String, ShardAddresses>::default();
    for range in &ranges {
        let [first, last, primary, replicas @ ..] = range.as_slice() else { continue };
        let Some(primary) = server(primary) else { continue };
        let replicas = replicas.iter().filter_map(server).collect();
        let shard = shards.entry(primary.addr().to_string());
        let shard = shard.or_insert(ShardAddresses { primary, replicas, slots: Vec::new() });
        shard.slots.push(parse(first.clone())?..=parse(last.clone())?);
    }
    if shards.is_empty() {
        return Err(SendError::Failed("the cluster has no slots assigned".into()));
    }
    // A primary with no slot yet may be importing keys already, and a clear must reach those.
    let newcomers = members.lines().filter_map(|line| {
        let [_, address, flags, _, _, _, _, "connected", moving @ ..] = &*line.split(' ').collect::<Vec<_>>()
        else {
            return None;
        };
        let is_empty_primary = flags.ends_with("master") && moving.iter().all(|slot| slot.starts_with('['));
        let (host, port) = address.split('@').next()?.rsplit_once(':').filter(|_| is_empty_primary)?;
        Some(ShardAddresses {
            primary: moved_to(node, host, port.parse().ok()?),
            replicas: Vec::new(),
            slots: Vec::new(),
        })
    });
    let mut shards: Vec<_> = shards.into_values().chain(newcomers).collect();
    shards.sort_by_cached_key(|shard| shard.primary.addr().to_string());
    Ok(shards)
}
