//! Tells from the entries themselves whether a server has kept a write.

use std::sync::Arc;

use foldhash::HashMap;
use redis::{Pipeline, Value};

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
    let (mut keys, mut clears) = (Vec::new(), HashMap::<&Address, u64>::default());
    for Write { target, oldest_epoch, .. } in writes {
        match target {
            Evictable::Key(key) if is_on(topology, key, node) => keys.push((key.bytes(), *oldest_epoch)),
            Evictable::Key(_) => {}
            Evictable::All(prefix) => {
                let latest = clears.entry(prefix).or_default();
                *latest = (*latest).max(*oldest_epoch);
            }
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
        let prefixes = Address::new(key).prefixes();
        prefixes.iter().filter_map(|prefix| clears.get(prefix).copied()).max().unwrap_or_default()
    };
    let mut scan = Scan::of_any(node, clears.keys().map(|prefix| prefix.bytes()).collect());
    while let Some(keys) = scan.next_page().await? {
        let page: Vec<_> = keys.iter().map(|key| (key.as_slice(), oldest_epoch_of(key))).collect();
        if !page.is_empty() && any_older(node, &page).await? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Leaves out the puts whose entry this server still has. If it cannot be asked, they all stay.
pub(super) async fn without_kept_puts(node: &Node, topology: &Topology, writes: Vec<Write>) -> Vec<Write> {
    let (puts, mut rest): (Vec<_>, Vec<_>) =
        writes.into_iter().partition(|write| write.is_put && is_on(topology, write.target.address(), node));
    for page in puts.chunks(PAGE) {
        let commands = read_headers(page.iter().map(|put| put.target.address().bytes()));
        // The server has only just come back, so its breaker may still be open.
        let replies = node.query_on_new_connection(&commands).await.unwrap_or_default();
        for (index, put) in page.iter().enumerate() {
            let epoch = match replies.get(index) {
                Some(Value::BulkString(header)) => value_epoch(header),
                _ => None,
            };
            if epoch.is_none_or(|epoch| epoch.micros != put.oldest_epoch) {
                rest.push(put.clone());
            }
        }
    }
    rest
}

/// Whether any key has a value or a load whose epoch is older than the time given with it.
async fn any_older(node: &Node, keys: &[(&[u8], u64)]) -> Result<bool, StoreError> {
    let replies = node.query_pooled(read_headers(keys.iter().map(|&(key, _)| key))).await?;
    let is_older = |(reply, &(_, oldest_epoch)): (&Value, &(_, u64))| match reply {
        Value::BulkString(header) => LockState::read(header).is_some_and(|lock| {
            [lock.epoch, value_epoch(header)].into_iter().flatten().any(|epoch| epoch.micros < oldest_epoch)
        }),
        Value::ServerError(error) if error.code() == "WRONGTYPE" => false,
        // What cannot be read, as in a slot that is moving, may be old.
        _ => true,
    };
    Ok(replies.iter().zip(keys).any(is_older))
}

fn read_headers<'a>(keys: impl Iterator<Item = &'a [u8]>) -> Pipeline {
    let mut commands = redis::pipe();
    for key in keys {
        commands.cmd("GETRANGE").arg(key).arg(0).arg(HEADER_LEN - 1);
    }
    commands
}
