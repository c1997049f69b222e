//! Which server has a key, kept current through resharding and failover.

use std::ops::RangeInclusive;
use std::sync::{Arc, Weak};

use arc_swap::ArcSwap;
use foldhash::HashMap;
use parking_lot::Mutex;
use redis::ConnectionInfo;

#[cfg(any(feature = "cluster", feature = "sentinel"))]
use super::discovery::Discovery;
use super::node::{Common, Node, Role};
use super::servers::Servers;
use crate::store::{Notice, Source, StoreError};

pub(super) const HASH_SLOTS: usize = 16384;

/// Where a primary and its replicas are. `slots` is empty unless it is part of a cluster.
pub(super) struct ShardAddresses {
    pub primary: ConnectionInfo,
    pub replicas: Vec<ConnectionInfo>,
    pub slots: Vec<RangeInclusive<u16>>,
}

pub(super) struct Shard {
    pub primary: Arc<Node>,
    replicas: Vec<Arc<Node>>,
}

#[derive(Default)]
pub(super) struct Topology {
    pub shards: Vec<Shard>,
    /// Each hash slot's shard. Empty where one shard has every key.
    slots: Vec<u16>,
    /// Chosen once, so that processes spread over the replicas and each one's reads still merge.
    replica_choice: usize,
}

impl Topology {
    #[inline]
    pub(super) fn node_for(&self, key: &[u8], source: Source) -> Option<&Arc<Node>> {
        let shard = match key {
            #[cfg(feature = "cluster")]
            key if !self.slots.is_empty() => self.slots[super::cluster::hash_slot(key)],
            _ => 0_u16,
        };
        let Shard { primary, replicas } = self.shards.get(usize::from(shard))?;
        if source == Source::Primary || replicas.is_empty() {
            return Some(primary);
        }
        let (before, after) = replicas.split_at(self.replica_choice % replicas.len());
        Some(after.iter().chain(before).find(|node| node.is_reachable()).unwrap_or(primary))
    }

    pub(super) fn primaries(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.shards.iter().map(|shard| &shard.primary)
    }

    fn has_primaries_of(&self, other: &Self) -> bool {
        other.primaries().all(|theirs| self.primaries().any(|ours| Arc::ptr_eq(ours, theirs)))
    }

    pub(super) fn places_keys_like(&self, other: &Self) -> bool {
        self.slots == other.slots && self.has_primaries_of(other) && other.has_primaries_of(self)
    }
}

pub(super) struct Router {
    pub common: Arc<Common>,
    pub topology: ArcSwap<Topology>,
    nodes: Mutex<HashMap<(String, Role), Weak<Node>>>,
    #[cfg(any(feature = "cluster", feature = "sentinel"))]
    pub discovery: Option<tokio::sync::Mutex<Discovery>>,
    replica_choice: usize,
}

impl Router {
    pub(super) fn start(servers: Servers, common: Arc<Common>) -> Arc<Self> {
        let router = Arc::new(Self {
            #[cfg(any(feature = "cluster", feature = "sentinel"))]
            discovery: Discovery::new(&servers, &common.deadlines).map(Into::into),
            common,
            topology: ArcSwap::default(),
            nodes: Mutex::default(),
            replica_choice: fastrand::usize(..),
        });
        router.adopt(servers.first_guess());
        #[cfg(any(feature = "cluster", feature = "sentinel"))]
        router.common.background.spawn(Arc::clone(&router).keep_current());
        router
    }

    pub(super) fn node(&self, info: ConnectionInfo, role: Role) -> Arc<Node> {
        let mut nodes = self.nodes.lock();
        nodes.retain(|_, node| node.strong_count() > 0);
        let known = nodes.entry((info.addr().to_string(), role)).or_default();
        known.upgrade().unwrap_or_else(|| {
            let node = Node::start(info, role, Arc::clone(&self.common));
            *known = Arc::downgrade(&node);
            node
        })
    }

    /// Looks the topology up now.
    pub(super) async fn refresh(self: &Arc<Self>) -> Result<Arc<Topology>, StoreError> {
        #[cfg(any(feature = "cluster", feature = "sentinel"))]
        self.common.background.spawn(Arc::clone(self).look_up()).await.map_err(StoreError::new)??;
        Ok(self.topology.load_full())
    }

    pub(super) fn adopt(&self, shards: Vec<ShardAddresses>) -> Arc<Topology> {
        let mut topology = Topology { replica_choice: self.replica_choice, ..Topology::default() };
        for ShardAddresses { primary, replicas, slots } in shards {
            for slot in slots.into_iter().flatten() {
                topology.slots.resize(HASH_SLOTS, 0);
                topology.slots[usize::from(slot) % HASH_SLOTS] = topology.shards.len() as u16;
            }
            let replicas = replicas.into_iter().map(|info| self.node(info, Role::Replica)).collect();
            topology.shards.push(Shard { primary: self.node(primary, Role::Primary), replicas });
        }
        let topology = Arc::new(topology);
        let former = self.topology.swap(Arc::clone(&topology));
        if !topology.has_primaries_of(&former) {
            self.common.notify(Notice::Disrupted);
        }
        if !former.has_primaries_of(&topology) {
            self.common.notify(Notice::Reachable);
        }
        topology
    }
}
