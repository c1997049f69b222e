//! Finds out whether Redis has lost evictions or puts that it had acknowledged.
//!
//! Each of them goes in the `log`. On each primary that it writes to, this process keeps a key of its own,
//! the *marker*, which a `writer` then sets to the log's position. A restart or a failover loses the
//! end of a server's writes, so a marker that has gone back tells which are gone. Where the marker
//! cannot tell, `revived` looks at the entries themselves.

mod log;
mod revived;
mod socket;
mod writer;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::Notify;

use self::log::{Log, Position, Write};
use self::writer::Writer;
use super::batch::Requests;
use super::node::Node;
use super::router::{Router, Topology};
use crate::address::{Address, Evictable, MARKERS};
use crate::entry::{Tokens, value_epoch};
use crate::store::{Action, Notice, Purpose, Source, Status, StoreError};
use crate::time::{StoreTime, Tick};

/// How many names to try for one that hashes to a given shard. A shard may have no slots at all.
const NAMES: u32 = 1 << 16;

pub(super) struct Markers {
    router: Weak<Router>,
    /// The start of this runtime's keys.
    prefix: Address,
    /// Counts batches of requests, which tells a busy process from an idle one.
    traffic: AtomicU64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    log: Log,
    markers: Vec<Marker>,
    /// When a connection was last lost, or a primary replaced.
    disrupted: Tick,
}

struct Marker {
    key: Address,
    unmarked: Option<Unmarked>,
    wake_writer: Arc<Notify>,
}

/// A server's writes that its marker does not cover yet.
#[derive(Clone, Copy)]
struct Unmarked {
    /// All of them come after this.
    after: Position,
    first_sent: Tick,
}

impl Unmarked {
    fn add_to(self, total: &mut Option<Self>) {
        let other = total.unwrap_or(self);
        *total = Some(Self {
            after: self.after.min(other.after),
            first_sent: self.first_sent.min(other.first_sent),
        });
    }
}

/// A time that is later than anything that the server did by `now`.
fn micros_after(now: StoreTime) -> u64 {
    (now.0 + 1) * 1000
}

fn is_on(topology: &Topology, address: &Address, node: &Node) -> bool {
    topology.node_for(address.bytes(), Source::Primary).is_some_and(|owner| std::ptr::eq(&**owner, node))
}

impl Markers {
    pub(super) fn new(router: &Arc<Router>, namespace: &str) -> Arc<Self> {
        let id = format!("{:016x}-", Tokens::new().next().0);
        let prefix = Address::prefix_of(namespace, MARKERS).child(id.as_bytes());
        Arc::new(Self { router: Arc::downgrade(router), prefix, traffic: 0.into(), state: Mutex::default() })
    }

    /// Logs the evictions and puts that Redis has acknowledged in a batch.
    #[inline]
    pub(super) fn log_batch(
        self: &Arc<Self>,
        requests: &Requests,
        replies: &[Result<Bytes, StoreError>],
        sent: Tick,
        now: StoreTime,
    ) {
        self.traffic.fetch_add(1, Relaxed);
        let Requests::Ops(ops) = requests else { return };
        let mut writes = Vec::new();
        for (op, reply) in ops.iter().zip(replies) {
            let (is_put, oldest_epoch) = match &op.action {
                Action::Evict => (false, micros_after(now)),
                Action::Store { entry, purpose: Purpose::Put } => {
                    (true, value_epoch(entry).map_or(0, |epoch| epoch.micros))
                }
                _ => continue,
            };
            if reply.as_ref().is_ok_and(|reply| Status::read(reply) != Status::Refused) {
                writes.push(Write { target: Evictable::Key(op.address.clone()), is_put, sent, oldest_epoch });
            }
        }
        self.log(writes);
    }

    /// Runs `sweep`, and logs the clears if it succeeds.
    pub(super) async fn log_clears(
        self: &Arc<Self>,
        prefixes: &[Address],
        sweep: impl Future<Output = Result<(), StoreError>>,
    ) -> Result<(), StoreError> {
        // So that a restart in the middle of the sweep is noticed.
        self.mark_every_primary(None);
        let (sent, now) = (Tick::next(), self.latest_server_time());
        sweep.await?;
        let oldest_epoch = micros_after(now);
        let clear = |prefix: &Address| Write {
            target: Evictable::All(prefix.clone()),
            is_put: false,
            sent,
            oldest_epoch,
        };
        self.log(prefixes.iter().map(clear).collect());
        Ok(())
    }

    pub(super) fn on_notice(&self, notice: Notice<'_>) {
        if matches!(notice, Notice::Disrupted | Notice::Reachable | Notice::Subscribed) {
            let mut state = self.state.lock();
            if matches!(notice, Notice::Disrupted) {
                state.disrupted = Tick::next();
            }
            state.markers.iter().for_each(|marker| marker.wake_writer.notify_one());
        }
    }

    fn latest_server_time(&self) -> StoreTime {
        let Some(router) = self.router.upgrade() else { return StoreTime::default() };
        router.topology.load().primaries().map(|node| node.clock.now()).max().unwrap_or_default()
    }

    /// Logs clears, or writes that went to one server together.
    fn log(self: &Arc<Self>, writes: Vec<Write>) {
        let Some(first) = writes.first() else { return };
        let Some(router) = self.router.upgrade() else { return };
        let (topology, mut state) = (router.topology.load(), self.state.lock());
        let unmarked = Unmarked { after: state.log.latest(), first_sent: first.sent };
        for node in topology.primaries() {
            if first.target.is_clear() || is_on(&topology, first.target.address(), node) {
                self.mark(&mut state, &router, node, unmarked);
            }
        }
        writes.into_iter().for_each(|write| state.log.push(write));
    }

    /// Has every primary's marker written. `inherited` is what a removed marker left unmarked.
    fn mark_every_primary(self: &Arc<Self>, inherited: Option<Unmarked>) {
        let Some(router) = self.router.upgrade() else { return };
        let mut state = self.state.lock();
        let unmarked = inherited.unwrap_or(Unmarked { after: state.log.latest(), first_sent: Tick::next() });
        for node in router.topology.load().primaries() {
            self.mark(&mut state, &router, node, unmarked);
        }
    }

    /// Has a primary's marker written, and starts its writer if it has none.
    fn mark(self: &Arc<Self>, state: &mut State, router: &Arc<Router>, node: &Arc<Node>, unmarked: Unmarked) {
        let topology = router.topology.load();
        if let Some(marker) = state.markers.iter_mut().find(|marker| is_on(&topology, &marker.key, node)) {
            unmarked.add_to(&mut marker.unmarked);
            marker.wake_writer.notify_one();
            return;
        }
        let mut names =
            (0..NAMES).map(|number| self.prefix.child(itoa::Buffer::new().format(number).as_bytes()));
        let Some(key) = names.find(|key| is_on(&topology, key, node)) else { return };
        let marker = Marker { key, unmarked: Some(unmarked), wake_writer: Arc::default() };
        router.common.background.spawn(Writer::new(self, router, node, &marker).run());
        state.markers.push(marker);
    }
}
