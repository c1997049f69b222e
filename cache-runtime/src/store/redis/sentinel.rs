//! Redis Sentinel: its URLs, and asking a sentinel for the servers of a service.

use std::collections::HashMap;

use percent_encoding::percent_decode_str;
use redis::{ConnectionInfo, RedisConnectionInfo};

use super::connection::{Connection, SendError};
use super::discovery::{moved_to, query, split_url};
use super::router::ShardAddresses;
use super::servers::{Certificates, Servers, bad_url, parse_server};
use crate::error::ConnectError;

const DEFAULT_PORT: u16 = 26379;

/// `rest` is what follows `redis+sentinel://`.
pub(super) fn parse_url(scheme: &str, rest: &str, tls: &Certificates) -> Result<Servers, ConnectError> {
    let (rest, parameters) = rest.split_once('?').unwrap_or((rest, ""));
    let (login, hosts, path) = split_url(rest);
    let path = path.trim_matches('/');
    let (service, db) = path.split_once('/').unwrap_or((path, ""));
    if service.is_empty() {
        return Err(bad_url("name the service after the hosts, as in redis+sentinel://host:26379/mymaster"));
    }
    let mut sentinel_login = RedisConnectionInfo::default().set_skip_set_lib_name();
    for (name, value) in url::form_urlencoded::parse(parameters.as_bytes()) {
        sentinel_login = match &*name {
            "sentinel_username" => sentinel_login.set_username(value),
            "sentinel_password" => sentinel_login.set_password(value),
            _ => return Err(bad_url("the only parameters are sentinel_username and sentinel_password")),
        };
    }
    let servers = hosts.map(|host| parse_server(&format!("{scheme}://{login}{}/{db}", with_port(host)), tls));
    let servers = servers.collect::<Result<Vec<_>, _>>()?;
    Ok(Servers::Sentinel {
        login: servers[0].redis_settings().clone(),
        sentinels: servers.into_iter().map(|info| info.set_redis_settings(sentinel_login.clone())).collect(),
        service: percent_decode_str(service).decode_utf8_lossy().into_owned(),
    })
}

fn with_port(host: &str) -> String {
    // An IPv6 address has colons of its own, inside its brackets.
    let has_port = host.contains(':') && !host.ends_with(']');
    if has_port { host.to_owned() } else { format!("{host}:{DEFAULT_PORT}") }
}

/// The service's one shard. `login` is for its servers.
pub(super) async fn shards(
    connection: &Connection,
    sentinel: &ConnectionInfo,
    service: &str,
    login: &RedisConnectionInfo,
) -> Result<Vec<ShardAddresses>, SendError> {
    let mut commands = redis::pipe();
    commands.cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(service);
    commands.cmd("SENTINEL").arg("REPLICAS").arg(service);
    let ((host, port), replicas): ((String, u16), Vec<HashMap<String, String>>) =
        query(connection, &commands).await?;
    let server = |host: &str, port| moved_to(sentinel, host, port).set_redis_settings(login.clone());
    let if_healthy = |replica: &HashMap<String, String>| {
        let field = |name: &str| replica.get(name).map(String::as_str);
        if field("flags")? != "slave" || field("master-link-status")? != "ok" {
            return None;
        }
        Some(server(field("ip")?, field("port")?.parse().ok()?))
    };
    let replicas = replicas.iter().filter_map(if_healthy).collect();
    Ok(vec![ShardAddresses { primary: server(&host, port), replicas, slots: Vec::new() }])
}
