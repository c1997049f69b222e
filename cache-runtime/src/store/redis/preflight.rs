//! Checks at start-up what would otherwise fail later, one call at a time.

use std::error::Error;
use std::io;
use std::sync::Arc;

use redis::{ErrorKind, RedisError, Value};

use super::connection::describe;
use super::health::READ_ONLY;
use super::router::Router;
use crate::error::{ConnectError, ConnectErrorKind as Kind};
use crate::store::{Source, StoreError};

pub(super) fn cannot_use(kind: Kind, cause: impl std::fmt::Display) -> ConnectError {
    ConnectError::new(kind, format_args!("cannot use Redis: {cause}"))
}

pub(super) fn not_standalone(server: &str) -> ConnectError {
    let advice = "use a redis+cluster:// URL and the `cluster` feature";
    cannot_use(Kind::UnsuitableServer, format_args!("{server} is a Redis Cluster node: {advice}"))
}

impl From<StoreError> for ConnectError {
    fn from(error: StoreError) -> Self {
        match &error.cause.source {
            Some(source) => cannot_use(kind_of(source), &error).caused_by(source.clone()),
            None => cannot_use(Kind::Unreachable, error),
        }
    }
}

fn kind_of(error: &RedisError) -> Kind {
    match (error.kind(), error.code()) {
        (ErrorKind::AuthenticationFailed, _) | (_, Some("NOAUTH" | "WRONGPASS")) => Kind::Authentication,
        (_, Some("NOPERM")) => Kind::PermissionDenied,
        (_, Some("LOADING" | "BUSY" | "MASTERDOWN" | "CLUSTERDOWN" | "TRYAGAIN")) => Kind::Unreachable,
        _ if error.to_string().contains("max number of clients") => Kind::Unreachable,
        (ErrorKind::Io, _) if is_tls_failure(error) => Kind::Tls,
        (ErrorKind::Io, _) => Kind::Unreachable,
        _ => Kind::UnsuitableServer,
    }
}

/// rustls reports a failed handshake as invalid data, which a plain socket never does.
fn is_tls_failure(error: &RedisError) -> bool {
    let source = error.source().and_then(|source| source.downcast_ref::<Arc<dyn Error + Send + Sync>>());
    let io_error = source.and_then(|source| source.downcast_ref::<io::Error>());
    io_error.is_some_and(|error| error.kind() == io::ErrorKind::InvalidData)
}

/// Tries each command that the protocol uses, in a form that changes nothing.
pub(super) async fn check(router: &Router) -> Result<(), ConnectError> {
    let (key, channel) = (router.common.probe_key.as_str(), router.common.channel.as_str());
    let other_slot = format!("{key}2");
    let trials: &[&[&str]] = &[
        &["PING"],
        &["TIME"],
        &["GET", key],
        &["MGET", key, if router.common.clustered { key } else { &other_slot }],
        &["GETRANGE", key, "0", "0"],
        &["SET", key, "", "XX"],
        &["SETRANGE", key, "0", ""],
        &["PTTL", key],
        &["PEXPIRE", key, "1"],
        &["DEL", key],
        &["UNLINK", key],
        &["SCAN", "0", "COUNT", "1"],
        &["EVAL", "return 0", "0"],
        &["EVALSHA", &"0".repeat(40), "0"],
        &["PUBLISH", channel, ""],
    ];
    let cluster_trials: &[&[&str]] =
        if router.common.clustered { &[&["ASKING"], &["READONLY"]] } else { &[] };
    let trials = [trials, cluster_trials].concat();
    let mut commands = redis::pipe();
    for trial in &trials {
        commands.cmd(trial[0]).arg(&trial[1..]);
    }
    let node = router.topology.load().node_for(key.as_bytes(), Source::Primary).cloned();
    let node = node.ok_or_else(super::no_primary)?;
    let mut denied = Vec::new();
    for (trial, reply) in trials.iter().zip(node.query_on_new_connection(&commands).await?) {
        let Value::ServerError(error) = reply else { continue };
        let cause = describe(&error);
        match error.code() {
            "MOVED" | "CROSSSLOT" if !router.common.clustered => {
                return Err(not_standalone(&node.name));
            }
            // The text varies by version and may hold the user's name, which cannot have a space.
            "NOPERM" if cause.contains(" to run ") => {
                denied.push(format!("+{}", trial[0].to_ascii_lowercase()))
            }
            "NOPERM" if trial[0] == "PUBLISH" => denied.push(format!("&{channel}")),
            "NOPERM" => denied.push(format!("~{}*", key.trim_end_matches("#probe"))),
            "ERR" if cause.contains("unknown command") => {
                return Err(cannot_use(
                    Kind::UnsuitableServer,
                    format_args!("{} has no {} command", node.name, trial[0]),
                ));
            }
            READ_ONLY => return Err(cannot_use(Kind::ReadOnly, format_args!("{}: {cause}", node.name))),
            _ => {}
        }
    }
    if denied.is_empty() {
        return Ok(());
    }
    denied.sort();
    denied.dedup();
    let cause = format!("{}: the user lacks the ACL permissions {}", node.name, denied.join(" "));
    Err(cannot_use(Kind::PermissionDenied, cause))
}
