//! Walks the keys that have certain prefixes, without blocking the server as `KEYS` would.

use std::sync::Arc;

use redis::{Pipeline, Value};

use super::node::Node;
use super::prefixes::Prefixes;
use super::router::{Router, Topology};
use crate::address::Address;
use crate::store::{Op, Status, Store, StoreError};

pub(super) const PAGE: usize = 1000;

pub(super) struct Scan<'a> {
    node: &'a Arc<Node>,
    prefixes: Prefixes<'a>,
    /// `None` after the last page.
    cursor: Option<Vec<u8>>,
}

impl<'a> Scan<'a> {
    #[cfg(feature = "cli")]
    pub(super) fn new(node: &'a Arc<Node>, prefix: &'a [u8]) -> Self {
        Self::of_any(node, vec![prefix])
    }

    pub(super) fn of_any(node: &'a Arc<Node>, prefixes: Vec<&'a [u8]>) -> Self {
        Self { node, prefixes: Prefixes::new(prefixes), cursor: Some(b"0".to_vec()) }
    }

    pub(super) async fn next_page(&mut self) -> Result<Option<Vec<Vec<u8>>>, StoreError> {
        let Some(cursor) = &self.cursor else { return Ok(None) };
        let mut commands = redis::pipe();
        commands.cmd("SCAN").arg(cursor).arg("MATCH").arg(self.prefixes.pattern()).arg("COUNT").arg(PAGE);
        let reply = query(self.node, commands).await?.swap_remove(0);
        let (cursor, mut keys): (Vec<u8>, Vec<Vec<u8>>) =
            redis::from_redis_value(reply).map_err(StoreError::new)?;
        self.cursor = if cursor == b"0" { None } else { Some(cursor) };
        keys.retain(|key| self.prefixes.cover(key));
        Ok(Some(keys))
    }
}

/// Fails if any of the commands does.
async fn query(node: &Arc<Node>, commands: Pipeline) -> Result<Vec<Value>, StoreError> {
    let replies = node.query_pooled(commands).await?.into_iter().map(Value::extract_error);
    replies.collect::<Result<_, _>>().map_err(|error| StoreError::new(format_args!("{}: {error}", node.name)))
}

pub(super) async fn clear(
    store: &dyn Store,
    router: &Arc<Router>,
    prefixes: &[Address],
) -> Result<(), StoreError> {
    let topology = if router.common.clustered {
        clear_cluster(store, router, prefixes).await?
    } else {
        let topology = router.topology.load_full();
        sweep(store, &topology, prefixes).await?;
        topology
    };
    let mut announce = redis::pipe();
    for prefix in prefixes {
        let notice = [Status::Changed.bytes(), prefix.bytes()].concat();
        announce.cmd("PUBLISH").arg(&router.common.channel).arg(notice);
    }
    query(topology.primaries().next().ok_or_else(super::no_primary)?, announce).await.map(drop)
}

/// A migrating key can slip from a shard not yet swept to one that is. While no slot changes hands
/// it moves only once, so a second sweep finds it.
async fn clear_cluster(
    store: &dyn Store,
    router: &Arc<Router>,
    prefixes: &[Address],
) -> Result<Arc<Topology>, StoreError> {
    const ATTEMPTS: usize = 8;
    let mut topology = router.refresh().await?;
    for _ in 0..ATTEMPTS {
        sweep(store, &topology, prefixes).await?;
        sweep(store, &topology, prefixes).await?;
        let swept = std::mem::replace(&mut topology, router.refresh().await?);
        if topology.places_keys_like(&swept) {
            return Ok(topology);
        }
    }
    Err(StoreError::new("slots kept moving during the clear"))
}

/// Sweeps every shard that it can, and then fails if there was one that it could not.
async fn sweep(store: &dyn Store, topology: &Topology, prefixes: &[Address]) -> Result<(), StoreError> {
    let shards = topology.primaries().map(|node| async move {
        let mut scan = Scan::of_any(node, prefixes.iter().map(Address::bytes).collect());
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
