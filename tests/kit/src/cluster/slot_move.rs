use redis::ToRedisArgs;

use super::{Cluster, node_id};
use crate::Redis;
use crate::wait::PATIENCE;

/// A slot on its way between two primaries. The source answers `ASK` for the keys that it does not have.
#[must_use = "the slot stays half moved until `finish`"]
pub struct SlotMove<'a> {
    cluster: &'a Cluster,
    slot: u16,
    source: &'a Redis,
    target: &'a Redis,
}

impl<'a> SlotMove<'a> {
    pub(super) fn begin(cluster: &'a Cluster, slot: u16, source: &'a Redis, target: &'a Redis) -> Self {
        assert_ne!(source, target, "slot {slot} is already there");
        target.run(("CLUSTER", "SETSLOT", slot, "IMPORTING", node_id(source)));
        source.run(("CLUSTER", "SETSLOT", slot, "MIGRATING", node_id(target)));
        Self { cluster, slot, source, target }
    }

    /// Moves one key.
    pub fn move_key(&self, key: impl AsRef<[u8]>) {
        self.migrate(key.as_ref());
    }

    /// Moves all of the slot's keys, so that each of them gets `ASK`.
    pub fn move_keys(&self) {
        loop {
            let keys: Vec<Vec<u8>> = self.source.query(("CLUSTER", "GETKEYSINSLOT", self.slot, 1000));
            if keys.is_empty() {
                return;
            }
            self.migrate(keys);
        }
    }

    /// Moves the remaining keys, gives the slot to the target, and waits until every node knows.
    pub async fn finish(self) {
        self.hand_over();
        self.cluster.settle().await;
    }

    pub(super) fn hand_over(&self) {
        self.move_keys();
        let assign = ("CLUSTER", "SETSLOT", self.slot, "NODE", node_id(self.target));
        self.target.run(&assign);
        self.source.run(&assign);
    }

    fn migrate(&self, keys: impl ToRedisArgs) {
        let (port, timeout) = (self.target.port(), PATIENCE.as_millis() as u64);
        self.source.run(("MIGRATE", "127.0.0.1", port, "", 0, timeout, "REPLACE", "KEYS", keys));
    }
}
