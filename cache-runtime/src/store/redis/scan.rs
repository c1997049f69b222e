//! Walks the keys that have a prefix, without blocking the server as `KEYS` would.

use std::sync::Arc;

use redis::{Pipeline, Value};

use super::node::Node;
use super::router::{Router, Topology};
use crate::address::Address;
use crate::store::{Op, Status, Store, StoreError};

const PAGE: usize = 1000;

pub(super) struct Scan<'a> {
    node: &'a Arc<Node>,
    pattern: Vec<u8>,
    /// `None` after the last page.
    cursor: Option<u64>,
}

impl<'a> Scan<'a> {
    /// The prefix is made of names, in which no character means anything to `MATCH`.
    pub(super) fn new(node: &'a Arc<Node>, prefix: &[u8]) -> Self {
        Self { node, pattern: [prefix, b"*"].concat(), cursor: Some(0) }
    }

    pub(super) async fn next_page(&mut self) -> Result<Option<Vec<Vec<u8>>>, StoreError> {
        let Some(cursor) = self.cursor else { return Ok(None) };
        let mut commands = redis::pipe();
        commands.cmd("SCAN").arg(cursor).arg("MATCH").arg(&self.pattern).arg("COUNT").arg(PAGE);
        let reply = ask_one(self.node, commands).await?;
        let (cursor, keys) = redis::from_redis_value(reply).map_err(StoreError::new)?;
        self.cursor = Some(cursor).filter(|&cursor| cursor != 0);
        Ok(Some(keys))
    }
}

async fn ask_one(node: &Arc<Node>, command: Pipeline) -> Result<Value, StoreError> {
    let reply = node.query_pooled(command).await?.swap_remove(0);
    reply.extract_error().map_err(|error| StoreError::new(format_args!("{}: {error}", node.name)))
}

pub(super) async fn clear(
    store: &dyn Store,
    router: &Arc<Router>,
    prefix: &Address,
) -> Result<(), StoreError> {
    let topology = if router.common.clustered {
        clear_cluster(store, router, prefix).await?
    } else {
        let topology = router.topology.load_full();
        sweep(store, &topology, prefix).await?;
        topology
    };
    let mut announce = redis::pipe();
    announce
        .cmd("PUBLISH")
        .arg(&router.common.channel)
        .arg([Status::Changed.bytes(), prefix.bytes()].concat());
    ask_one(topology.primaries().next().ok_or_else(super::no_primary)?, announce).await.map(drop)
}

/// A migrating key can slip from a shard not yet swept to one that is. While no slot changes hands
/// it moves only once, so a second sweep finds it.
async fn clear_cluster(
    store: &dyn Store,
    router: &Arc<Router>,
    prefix: &Address,
) -> Result<Arc<Topology>, StoreError> {
    const ATTEMPTS: usize = 8;
    let mut topology = router.refresh().await?;
    for _ in 0..ATTEMPTS {
        sweep(store, &topology, prefix).await?;
        sweep(store, &topology, prefix).await?;
        let swept = std::mem::replace(&mut topology, router.refresh().await?);
        if topology.places_keys_like(&swept) {
            return Ok(topology);
        }
    }
    Err(StoreError::new("slots kept moving during the clear"))
}

/// Sweeps every shard that it can, and then fails if there was one that it could not.
async fn sweep(store: &dyn Store, topology: &Topology, prefix: &Address) -> Result<(), StoreError> {
    let shards = topology.primaries().map(|node| async move {
        let mut scan = Scan::new(node, prefix.bytes());
        while let Some(keys) = scan.next_page().await? {
            let ops = keys.iter().map(|key| Op::delete(Address::new(key))).collect();
            for pending in store.run(ops).answered().await {
                pending.reply().map_err(Clone::clone)?;
            }
        }
        Ok(())
    });
    futures_util::future::join_all(shards).await.into_iter().collect()
}
