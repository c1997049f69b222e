mod slot_move;
mod view;

use std::ops::RangeInclusive;
use std::time::Instant;

pub use slot_move::SlotMove;
use view::{Member, View};

use crate::process::Folder;
use crate::server::{Mode, Redis};
use crate::wait::{block_until, until};

const SHARDS: [RangeInclusive<u16>; 3] = [0..=5460, 5461..=10922, 10923..=16383];
const CONFIG: &str = "cluster-enabled yes
cluster-node-timeout 2000
cluster-require-full-coverage no
cluster-replica-validity-factor 0
cluster-allow-replica-migration no";

/// A Redis Cluster of three shards, which takes a node for dead after two seconds.
///
/// The other shards keep serving while one is down. To kill, freeze or restart a node, call that method
/// of its [`Redis`], then [`Self::settle`] if the test needs the cluster to have dealt with it.
pub struct Cluster {
    nodes: Vec<Redis>,
}

impl Cluster {
    /// Starts a cluster with one replica for each shard, which takes a few seconds.
    pub fn start() -> Self {
        Self::of(2 * SHARDS.len())
    }

    /// Starts just the three primaries.
    pub fn start_without_replicas() -> Self {
        Self::of(SHARDS.len())
    }

    fn of(size: usize) -> Self {
        let nodes: Vec<_> =
            (0..size).map(|_| Redis::launch(Mode::Plain, Folder::new(), CONFIG, &[])).collect();
        let (primaries, replicas) = nodes.split_at(SHARDS.len());
        for (primary, slots) in primaries.iter().zip(SHARDS) {
            primary.run(("CLUSTER", "ADDSLOTS", slots.collect::<Vec<_>>()));
        }
        for (index, node) in nodes.iter().enumerate() {
            node.run(("CLUSTER", "SET-CONFIG-EPOCH", index + 1));
            // Introducing every pair is quicker than waiting for gossip.
            for earlier in &nodes[..index] {
                node.run(("CLUSTER", "MEET", "127.0.0.1", earlier.port()));
            }
        }
        for (replica, primary) in replicas.iter().zip(primaries) {
            block_until("a replica to meet its primary", || {
                replica.try_query::<()>(("CLUSTER", "REPLICATE", node_id(primary))).is_ok()
            });
        }
        let cluster = Self { nodes };
        block_until("the cluster to form", || cluster.is_settled());
        cluster
    }

    /// Every node, live or not.
    pub fn nodes(&self) -> &[Redis] {
        &self.nodes
    }

    /// Every node's URL.
    pub fn urls(&self) -> Vec<String> {
        self.nodes.iter().map(Redis::url).collect()
    }

    /// The nodes that own slots now.
    pub fn primaries(&self) -> Vec<&Redis> {
        self.view()
            .0
            .iter()
            .filter(|member| !member.slots.is_empty())
            .map(|member| self.node(member))
            .collect()
    }

    /// The slot of a whole Redis key.
    pub fn slot(&self, key: impl AsRef<[u8]>) -> u16 {
        self.first_live_node().query(("CLUSTER", "KEYSLOT", key.as_ref()))
    }

    /// The primary that owns a whole Redis key now.
    pub fn owner(&self, key: impl AsRef<[u8]>) -> &Redis {
        self.node(self.view().owner(self.slot(key)))
    }

    /// Some primary other than this one.
    pub fn other_primary(&self, primary: &Redis) -> &Redis {
        self.primaries().into_iter().find(|other| *other != primary).expect("one primary owns every slot")
    }

    /// A primary's replica.
    pub fn replica_of(&self, primary: &Redis) -> &Redis {
        self.node(self.view().replica_of(primary.port()).expect("the node has no replica"))
    }

    /// Has a primary swap roles with its replica, and returns the new primary.
    pub async fn failover(&self, primary: &Redis) -> &Redis {
        let replica = self.replica_of(primary);
        replica.catch_up_with(primary).await;
        let mut asked = None::<Instant>;
        until("a replica to take over", || {
            let promoted = replica.info::<String>("role").is_some_and(|role| role == "master");
            // Redis abandons an attempt after five seconds.
            if !promoted && asked.is_none_or(|at| at.elapsed().as_secs() > 5) {
                asked = replica.try_query::<()>(("CLUSTER", "FAILOVER")).ok().map(|()| Instant::now());
            }
            promoted
        })
        .await;
        self.settle().await;
        replica
    }

    /// Kills a primary once its replica has caught up, waits for the replica's promotion, and returns it.
    ///
    /// If restarted, the old primary comes back as a replica.
    pub async fn failover_by_kill(&self, primary: &Redis) -> &Redis {
        let replica = self.replica_of(primary);
        replica.catch_up_with(primary).await;
        primary.kill();
        self.settle().await;
        replica
    }

    /// Moves slots and their keys to a primary: `[slot]`, or a range. Skips those that it already owns.
    pub async fn move_slots(&self, slots: impl IntoIterator<Item = u16>, target: &Redis) {
        let view = self.view();
        for slot in slots {
            let source = self.node(view.owner(slot));
            if source != target {
                SlotMove::begin(self, slot, source, target).hand_over();
                tokio::task::yield_now().await;
            }
        }
        self.settle().await;
    }

    /// Starts to move a slot, and leaves the remaining steps to the test.
    pub fn begin_move<'a>(&'a self, slot: u16, target: &'a Redis) -> SlotMove<'a> {
        SlotMove::begin(self, slot, self.node(self.view().owner(slot)), target)
    }

    /// Waits until the live nodes agree on roles and slots, replicas are connected, and no failover is due.
    pub async fn settle(&self) {
        until("the cluster to settle", || self.is_settled()).await;
    }

    fn is_settled(&self) -> bool {
        let view = self.view();
        view.0.len() == self.nodes.len()
            && view.0.iter().all(|member| self.is_member_settled(member, &view))
            && self.live_nodes().all(|node| {
                View::of(node) == view
                    && node.query::<String>(("CLUSTER", "INFO")).contains("cluster_state:ok")
            })
    }

    fn is_member_settled(&self, member: &Member, view: &View) -> bool {
        let node = self.node(member);
        let live_replica =
            view.replica_of(member.port).map(|replica| self.node(replica)).filter(|node| node.is_up());
        member.is_trusted == node.is_up()
            && live_replica.is_none_or(|replica| node.is_up() && replica.is_following(node))
    }

    fn view(&self) -> View {
        View::of(self.first_live_node())
    }

    fn node(&self, member: &Member) -> &Redis {
        self.nodes.iter().find(|node| node.port() == member.port).expect("the member is one of the nodes")
    }

    fn live_nodes(&self) -> impl Iterator<Item = &Redis> {
        self.nodes.iter().filter(|node| node.is_up())
    }

    fn first_live_node(&self) -> &Redis {
        self.live_nodes().next().expect("every node is down")
    }
}

fn node_id(node: &Redis) -> String {
    node.query(("CLUSTER", "MYID"))
}
