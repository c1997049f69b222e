//! Redis Cluster: its URLs, its hash slots, its redirects, and asking a node for the shards.

use std::io;
use std::sync::Arc;

use foldhash::HashMap;
use redis::{Cmd, ConnectionInfo, Value};

use super::connection::{Connection, SendError};
use super::discovery::{moved_to, parse, query, split_url};
use super::node::{Node, Role};
use super::router::{HASH_SLOTS, Router, ShardAddresses};
use super::servers::{Certificates, Servers, parse_server};
use crate::error::ConnectError;

const MAX_REDIRECTS: usize = 4;

/// `rest` is what follows `redis+cluster://`.
pub(super) fn parse_url(scheme: &str, rest: &str, tls: &Certificates) -> Result<Servers, ConnectError> {
    let (login, hosts, path) = split_url(rest);
    let seeds = hosts.map(|host| parse_server(&format!("{scheme}://{login}{host}{path}"), tls));
    Ok(Servers::Cluster { seeds: seeds.collect::<Result<_, _>>()? })
}

/// No address has braces, so hash tags need no care.
pub(super) fn hash_slot(key: &[u8]) -> usize {
    usize::from(crc16::State::<crc16::XMODEM>::calculate(key)) % HASH_SLOTS
}

/// If `reply` redirects a command that `from` was sent, sends it there. Returns the last reply.
pub(super) async fn follow_redirects(
    router: &Router,
    from: &Arc<Node>,
    mut reply: Value,
    command: impl Fn() -> Cmd,
) -> Value {
    for _ in 0..MAX_REDIRECTS {
        let Value::ServerError(error) = &reply else { break };
        let mut commands = redis::pipe();
        match error.code() {
            "MOVED" => router.common.refresh_topology.notify_one(),
            "ASK" => _ = commands.cmd("ASKING"),
            _ => break,
        }
        let Some((host, port)) = error.details().and_then(redirect_target) else { break };
        let node = router.node(moved_to(&from.info, host, port), Role::Primary);
        commands.add_command(command());
        match node.query(commands).await.map(|mut replies| replies.pop()) {
            Ok(Some(next)) => reply = next,
            _ => break,
        }
    }
    reply
}

/// From `<slot> <host>:<port>`.
fn redirect_target(details: &str) -> Option<(&str, u16)> {
    host_and_port(details.split_once(' ')?.1)
}

fn host_and_port(address: &str) -> Option<(&str, u16)> {
    let (host, port) = address.rsplit_once(':')?;
    Some((host, port.parse().ok()?))
}

pub(super) async fn shards(
    connection: &Connection,
    asked: &ConnectionInfo,
) -> Result<Vec<ShardAddresses>, SendError> {
    let mut commands = redis::pipe();
    commands.cmd("CLUSTER").arg("SLOTS").cmd("CLUSTER").arg("NODES");
    let (ranges, members): (Vec<Vec<Value>>, String) = query(connection, &commands).await?;
    let server = |fields: &Value| {
        let [host, port, ..] = fields.as_sequence()? else { return None };
        Some(moved_to(asked, &parse::<String>(host.clone()).unwrap_or_default(), parse(port.clone()).ok()?))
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
        return Err(SendError::io(io::ErrorKind::Other, "the cluster has no slots assigned"));
    }
    let mut shards: Vec<_> = shards.into_values().collect();
    // A primary with no slot yet may be importing keys already, and a clear must reach those.
    for (host, port) in members.lines().filter_map(primary_without_slots) {
        let primary = moved_to(asked, host, port);
        shards.push(ShardAddresses { primary, replicas: Vec::new(), slots: Vec::new() });
    }
    shards.sort_by_cached_key(|shard| shard.primary.addr().to_string());
    Ok(shards)
}

/// The address in a line of `CLUSTER NODES`, if that is a primary which owns no slot.
fn primary_without_slots(line: &str) -> Option<(&str, u16)> {
    let fields: Vec<_> = line.split(' ').collect();
    let [_, address, flags, _, _, _, _, "connected", slots @ ..] = fields.as_slice() else { return None };
    // A slot in brackets is one that is moving.
    if !flags.ends_with("master") || !slots.iter().all(|slot| slot.starts_with('[')) {
        return None;
    }
    host_and_port(address.split('@').next()?)
}
