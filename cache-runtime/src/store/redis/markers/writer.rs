//! The task that writes one marker, and reads it whenever the server may have changed.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use redis::Value;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use super::log::{Position, Write};
use super::socket::Socket;
use super::{Marker, Markers, Unmarked, micros_after, revived};
use crate::address::Address;
use crate::store::redis::health::retry_pauses;
use crate::store::redis::node::Node;
use crate::store::redis::router::{Router, Topology};
use crate::store::{Notice, Source, StoreError};
use crate::time::{Tick, millis};

/// How long a marker outlives its process's last traffic.
const TTL: Duration = Duration::from_secs(24 * 60 * 60);
const HEARTBEAT: Duration = Duration::from_secs(1);
/// Lets a stream of evictions share their marker's writes.
const PAUSE: Duration = Duration::from_millis(2);

pub(super) struct Writer {
    markers: Arc<Markers>,
    router: Arc<Router>,
    key: Address,
    wake: Arc<Notify>,
    /// The topology at the last look.
    topology: Arc<Topology>,
    socket: Socket,
    slot_has_moved: bool,
    unmarked: Option<Unmarked>,
    /// What the marker should hold.
    written: Option<Position>,
    /// When the key last had to be created, in the server's microseconds.
    created: Option<u64>,
    /// When the marker was last written, and the traffic until then. `None` asks for a write.
    last_write: Option<(Instant, u64)>,
}

impl Writer {
    pub(super) fn new(
        markers: &Arc<Markers>,
        router: &Arc<Router>,
        node: &Arc<Node>,
        marker: &Marker,
    ) -> Self {
        Self {
            markers: Arc::clone(markers),
            router: Arc::clone(router),
            key: marker.key.clone(),
            wake: Arc::clone(&marker.wake_writer),
            topology: router.topology.load_full(),
            socket: Socket::to(node),
            slot_has_moved: false,
            unmarked: None,
            written: None,
            created: None,
            last_write: None,
        }
    }

    /// Ends with the background executor, or once the marker's slot has moved.
    pub(super) async fn run(mut self) {
        let mut pauses = retry_pauses();
        loop {
            self.follow_topology();
            let result = if self.slot_has_moved { self.hand_over().await } else { self.update().await };
            match result {
                Ok(()) if self.slot_has_moved => return,
                Ok(()) => {
                    pauses = retry_pauses();
                    self.wait_for_work().await;
                }
                // The server is being probed already, and its return wakes this task.
                Err(_) if !self.socket.node.is_reachable() => self.wait_for_work().await,
                Err(cause) => {
                    tracing::debug!(server = self.socket.node.name, %cause, "could not update the marker");
                    sleep(pauses.next().unwrap_or(HEARTBEAT)).await;
                }
            }
        }
    }

    async fn wait_for_work(&self) {
        sleep(PAUSE).await;
        let _ = timeout(HEARTBEAT, self.wake.notified()).await;
    }

    fn follow_topology(&mut self) {
        let earlier = std::mem::replace(&mut self.topology, self.router.topology.load_full());
        if Arc::ptr_eq(&earlier, &self.topology) || self.topology.places_keys_like(&earlier) {
            return;
        }
        // Evictions may have been redirected to a server that has no marker for them.
        self.markers.mark_every_primary(None);
        let Some(owner) = self.topology.node_for(self.key.bytes(), Source::Primary) else { return };
        if Arc::ptr_eq(owner, &self.socket.node) {
            return;
        }
        let is_primary_in =
            |topology: &Topology, node| topology.primaries().any(|other| Arc::ptr_eq(other, node));
        if is_primary_in(&earlier, owner) || is_primary_in(&self.topology, &self.socket.node) {
            self.slot_has_moved = true;
        } else {
            self.socket.node = Arc::clone(owner);
            self.socket.close();
        }
    }

    async fn update(&mut self) -> Result<(), StoreError> {
        let (position, disrupted) = self.take_unmarked();
        self.socket.close_if_disrupted(disrupted);
        if !self.socket.is_open() {
            self.socket.open().await?;
            // With the socket closed, the next try reads the marker again.
            self.read_marker().await.inspect_err(|_| self.socket.close())?;
        }
        self.verify_unmarked().await?;

        let traffic = self.markers.traffic.load(Relaxed);
        let is_due = self.last_write.is_none_or(|(at, seen)| traffic != seen && at.elapsed() >= HEARTBEAT);
        if self.unmarked.is_some() || is_due {
            self.write_marker(position).await?;
            (self.unmarked, self.last_write) = (None, Some((Instant::now(), traffic)));
            Ok(())
        } else {
            self.socket.send(&redis::cmd("PING")).await.map(drop)
        }
    }

    /// Returns the position up to which it has taken them, and when the last disruption was.
    fn take_unmarked(&mut self) -> (Position, Tick) {
        let mut state = self.markers.state.lock();
        let marker = state.markers.iter_mut().find(|marker| marker.key == self.key);
        if let Some(unmarked) = marker.and_then(|marker| marker.unmarked.take()) {
            unmarked.add_to(&mut self.unmarked);
        }
        (state.log.latest(), state.disrupted)
    }

    async fn read_marker(&mut self) -> Result<(), StoreError> {
        if self.written.is_none() {
            return Ok(());
        }
        match position_in(self.socket.send(redis::cmd("GET").arg(self.key.bytes())).await?) {
            Some(found) => self.compare(found).await,
            // It expired, `maxmemory` removed it, or the server's data is from before it was created.
            None => {
                let mut writes = self.logged_after(0);
                // In the last case, whatever has come back is older than the marker too.
                let created = self.created.unwrap_or(u64::MAX);
                writes.iter_mut().for_each(|write| write.oldest_epoch = write.oldest_epoch.min(created));
                if revived::any_on(&self.socket.node, &self.topology, &writes).await? {
                    self.report_lost_after(0).await;
                }
                self.last_write = None;
            }
        }
        Ok(())
    }

    async fn write_marker(&mut self, position: Position) -> Result<(), StoreError> {
        let mut set = redis::cmd("SET");
        set.arg(self.key.bytes()).arg(position).arg("PX").arg(millis(TTL)).arg("GET");
        // If the reply is lost, nobody knows whether this created the key.
        let created = self.created.take();
        match position_in(self.socket.send(&set).await?) {
            // Behind a proxy, a connection outlasts a failover.
            Some(found) => {
                self.compare(found).await;
                self.created = created;
            }
            None => self.created = Some(micros_after(self.socket.node.clock.now())),
        }
        self.written = Some(position);
        Ok(())
    }

    async fn compare(&mut self, found: Position) {
        if self.written.is_some_and(|written| found < written) {
            self.report_lost_after(found).await;
        }
        self.written = Some(found);
    }

    /// The marker says nothing about the writes just before a connection was lost.
    async fn verify_unmarked(&mut self) -> Result<(), StoreError> {
        let Some(Unmarked { after, first_sent }) = self.unmarked else { return Ok(()) };
        if first_sent < self.socket.closed {
            let mut writes = self.logged_after(after);
            writes.retain(|write| write.sent < self.socket.closed);
            if revived::any_on(&self.socket.node, &self.topology, &writes).await? {
                self.report_lost_after(after).await;
            }
            self.unmarked = Some(Unmarked { after, first_sent: self.socket.closed });
        }
        Ok(())
    }

    /// A marker whose slot has moved proves nothing about the server that it was on, so a new one takes over.
    async fn hand_over(&mut self) -> Result<(), StoreError> {
        let is_same_server = self.socket.send(&redis::cmd("PING")).await.is_ok();
        if !is_same_server {
            let writes = self.logged_after(0);
            for node in self.topology.primaries() {
                if revived::any_on(node, &self.topology, &writes).await? {
                    self.report_lost_after(0).await;
                    break;
                }
            }
        }
        let mut state = self.markers.state.lock();
        for marker in state.markers.extract_if(.., |marker| marker.key == self.key) {
            marker.unmarked.into_iter().for_each(|unmarked| unmarked.add_to(&mut self.unmarked));
        }
        drop(state);
        self.markers.mark_every_primary(self.unmarked);
        Ok(())
    }

    fn logged_after(&self, position: Position) -> Vec<Write> {
        self.markers.state.lock().log.after(position)
    }

    /// Names those of other shards too, since their values may have been loaded from a revived one.
    async fn report_lost_after(&self, position: Position) {
        let lost =
            revived::without_kept_puts(&self.socket.node, &self.topology, self.logged_after(position)).await;
        let lost: Vec<_> = lost.into_iter().map(|write| write.target).collect();
        if lost.is_empty() {
            return;
        }
        let (server, evictions) = (&self.socket.node.name, lost.len());
        tracing::warn!(server, evictions, "Redis has lost writes, so evictions are repeated");
        self.router.common.notify(Notice::Lost(&lost));
    }
}

/// `None` for a missing key, and for anything that this process did not write.
fn position_in(reply: Value) -> Option<Position> {
    redis::from_redis_value(reply).ok()
}
