//! Checks at start-up what would otherwise fail later, one call at a time.

use redis::Value;

use super::connection::describe;
use super::router::Router;
use crate::store::{Source, StoreError};

/// Tries each command that the protocol uses, in a form that changes nothing.
pub(super) async fn check(router: &Router) -> Result<(), StoreError> {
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
                return Err(super::not_standalone(&node.name));
            }
            // The text varies by version and may hold the user's name, which cannot have a space.
            "NOPERM" if cause.contains(" to run ") => {
                denied.push(format!("+{}", trial[0].to_ascii_lowercase()))
            }
            "NOPERM" if trial[0] == "PUBLISH" => denied.push(format!("&{channel}")),
            "NOPERM" => denied.push(format!("~{}*", key.trim_end_matches("#probe"))),
            "ERR" if cause.contains("unknown command") => {
                return Err(StoreError::new(format_args!("{} has no {} command", node.name, trial[0])));
            }
            _ => {}
        }
    }
    denied.sort();
    denied.dedup();
    match denied.join(" ") {
        rules if rules.is_empty() => Ok(()),
        rules => {
            Err(StoreError::new(format_args!("{}: the user lacks the ACL permissions {rules}", node.name)))
        }
    }
}
