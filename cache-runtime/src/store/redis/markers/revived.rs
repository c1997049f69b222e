//! Looks for entries that a write had removed and that are there again.

use std::sync::Arc;

use redis::Value;

use super::is_on;
use super::log::Write;
use crate::address::{Address, Evictable};
use crate::entry::{HEADER_LEN, LockState, value_epoch};
use crate::store::StoreError;
use crate::store::redis::node::Node;
use crate::store::redis::router::Topology;
use crate::store::redis::scan::{PAGE, Scan};

/// Whether this server has an entry that one of the writes should have removed. It only reads.
pub(super) async fn any_on(
    node: &Arc<Node>,
    topology: &Topology,
    writes: &[Write],
) -> Result<bool, StoreError> {
    let (mut keys, mut clears) = (Vec::new(), Vec::new());
    for Write { target, oldest_epoch, .. } in writes {
        match target {
            Evictable::Key(key) if is_on(topology, key, node) => keys.push((key.bytes(), *oldest_epoch)),
            Evictable::Key(_) => {}
            Evictable::All(prefix) => clears.push((prefix, *oldest_epoch)),
        }
    }
    for page in keys.chunks(PAGE) {
        if any_older(node, page).await? {
            return Ok(true);
        }
    }
    if clears.is_empty() {
        return Ok(false);
    }
    let oldest_epoch_of = |key: &[u8]| {
        let covering = clears.iter().filter(|(prefix, _)| key.starts_with(prefix.bytes()));
        covering.map(|&(_, oldest_epoch)| oldest_epoch).max().unwrap_or_default()
    };
    let mut scan = Scan::of_any(node, clears.iter().map(|&(prefix, _)| Address::bytes(prefix)).collect());
    while let Some(keys) = scan.next_page().await? {
        let page: Vec<_> = keys.iter().map(|key| (key.as_slice(), oldest_epoch_of(key))).collect();
        if !page.is_empty() && any_older(node, &page).await? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Whether any key has a value or a load whose epoch is older than the time given with it.
async fn any_older(node: &Arc<Node>, keys: &[(&[u8], u64)]) -> Result<bool, StoreError> {
    let mut commands = redis::pipe();
    for (key, _) in keys {
        commands.cmd("GETRANGE").arg(key).arg(0).arg(HEADER_LEN - 1);
    }
    let is_older = |(reply, &(_, oldest_epoch)): (&Value, &(_, u64))| match reply {
        Value::BulkString(header) => LockState::read(header).is_some_and(|lock| {
            [lock.epoch, value_epoch(header)].into_iter().flatten().any(|epoch| epoch.micros < oldest_epoch)
        }),
        Value::ServerError(error) if error.code() == "WRONGTYPE" => false,
        // What cannot be read, as in a slot that is moving, may be old.
        _ => true,
    };
    Ok(node.query_pooled(commands).await?.iter().zip(keys).any(is_older))
}
