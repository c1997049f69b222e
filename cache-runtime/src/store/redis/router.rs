//! Which server has a key, kept current through resharding and failover.

use std::sync::{Arc, Weak};
use std::time::Duration;

use arc_swap::ArcSwap;
use foldhash::HashMap;
use parking_lot::Mutex;
use redis::ConnectionInfo;

use super::discovery::{Discovery, ShardAddresses};
use super::node::{Common, Node, Role};
use super::servers::Servers;
use crate::store::{Notice, Source, StoreError};

const SLOTS: usize = 16384;
/// The least time between two look-ups of the topology.
const PAUSE: Duration = Duration::from_millis(100);

pub(super) struct Shard {
    pub primary: Arc<Node>,
    replicas: Vec<Arc<Node>>,
}

#[derive(Default)]
pub(super) struct Topology {
    pub shards: Vec<Shard>,
    /// Each slot's shard. Empty where one shard has every key.
    slots: Vec<u16>,
    /// Chosen once, so that processes spread over the replicas and each one's reads still merge.
    replica_choice: usize,
}

impl Topology {
    #[inline]
    pub(super) fn node_for(&self, key: &[u8], source: Source) -> Option<&Arc<Node>> {
        let shard = if self.slots.is_empty() { 0 } else { self.slots[slot_of(key)] };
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

/// No address has braces, so hash tags need no care.
fn slot_of(key: &[u8]) -> usize {
    usize::from(crc16::State::<crc16::XMODEM>::calculate(key)) % SLOTS
}

pub(super) struct Router {
    pub common: Arc<Common>,
    pub topology: ArcSwap<Topology>,
    nodes: Mutex<HashMap<(String, Role), Weak<Node>>>,
    discovery: tokio::sync::Mutex<Discovery>,
    replica_choice: usize,
}

impl Router {
    pub(super) fn start(servers: Servers, common: Arc<Common>) -> Arc<Self> {
        let discovery = Discovery::new(servers, common.deadlines.clone());
        let (first_guess, interval) = (discovery.first_guess(), discovery.interval());
        let router = Arc::new(Self {
            common,
            topology: ArcSwap::default(),
            nodes: Mutex::default(),
            discovery: discovery.into(),
            replica_choice: fastrand::usize(..),
        });
        router.adopt(first_guess);
        if let Some(interval) = interval {
            router.common.background.spawn(Arc::clone(&router).follow(interval));
        }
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
        let router = Arc::clone(self);
        let look_up = async move {
            let mut discovery = router.discovery.lock().await;
            let topology = router.adopt(discovery.shards().await?);
            if topology.primaries().any(|node| !node.is_reachable()) {
                // This candidate may be cut off along with the old primary.
                discovery.ask_next_server();
            }
            Ok(topology)
        };
        self.common.background.spawn(look_up).await.map_err(StoreError::new)?
    }

    fn adopt(&self, layouts: Vec<ShardAddresses>) -> Arc<Topology> {
        let mut topology = Topology { replica_choice: self.replica_choice, ..Topology::default() };
        for ShardAddresses { primary, replicas, slots } in layouts {
            for slot in slots.into_iter().flatten() {
                topology.slots.resize(SLOTS, 0);
                topology.slots[usize::from(slot) % SLOTS] = topology.shards.len() as u16;
            }
            let replicas = replicas.into_iter().map(|info| self.node(info, Role::Replica)).collect();
            topology.shards.push(Shard { primary: self.node(primary, Role::Primary), replicas });
        }
        let topology = Arc::new(topology);
        if !topology.has_primaries_of(&self.topology.swap(Arc::clone(&topology))) {
            self.common.notify(Notice::Disrupted);
        }
        topology
    }

    /// Ends with the background executor.
    async fn follow(self: Arc<Self>, interval: Duration) {
        loop {
            let settled = match self.refresh().await {
                Ok(topology) => topology.primaries().all(|node| node.is_reachable()),
                Err(error) => {
                    self.common.observer.error("topology", &error);
                    false
                }
            };
            tokio::time::sleep(PAUSE).await;
            let pause = if settled { interval } else { PAUSE };
            let _ = tokio::time::timeout(pause, self.common.refresh_topology.notified()).await;
        }
    }
}
