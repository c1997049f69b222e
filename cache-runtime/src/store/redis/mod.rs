//! The store on Redis: one server, Sentinel or Cluster.
//!
//! `submit` asks the `router` for each request's `node` (a server), and adds the request to one of that
//! node's `queue`s, where it merges with others into a `batch`. An `exchange` then sends the batch over a
//! `connection` and hands out the replies.
//!
//! The client libraries' Cluster and Sentinel pools are not used. They cannot merge reads by shard or keep a
//! breaker for each, the Cluster pool pings every primary at each checkout and sets no response timeout, and the
//! Sentinel pool looks for the primary only when it makes a connection.

mod batch;
mod claims;
mod clock;
#[cfg(feature = "cluster")]
mod cluster;
mod connection;
mod deadline;
#[cfg(any(feature = "cluster", feature = "sentinel"))]
mod discovery;
mod exchange;
mod health;
#[cfg(feature = "cli")]
mod inspect;
mod large;
mod markers;
mod node;
mod pool;
mod prefixes;
mod preflight;
mod queue;
mod router;
mod scan;
mod script;
#[cfg(feature = "sentinel")]
mod sentinel;
mod servers;
mod submit;
mod subscription;
#[cfg(test)]
mod tests;
mod traffic;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::sync::{Notify, oneshot, watch};

use self::connection::CONNECT_TIMEOUTS;
use self::deadline::Deadlines;
#[cfg(feature = "cli")]
pub(crate) use self::inspect::{KeySummary, Primary};
use self::markers::Markers;
use self::node::Common;
use self::router::Router;
pub(crate) use self::servers::{Certificates, Servers};
use self::submit::Submitter;
use super::{Listener, Op, PendingReplies, Source, Store, StoreError};
use crate::address::Address;
use crate::error::ConnectError;
use crate::observe::StoreObserver;

pub(crate) struct RedisStore {
    router: Arc<Router>,
    submitter: Arc<Submitter>,
    markers: Arc<Markers>,
    subscription: watch::Sender<subscription::State>,
    /// Dropping it ends the background thread and all that runs there.
    _stop: oneshot::Sender<()>,
}

fn no_primary() -> StoreError {
    StoreError::new("no sentinel has named the primary yet").unsent()
}

/// Renewals and notices get a thread of their own, so that a body that blocks cannot delay them.
fn start_background() -> std::io::Result<(Handle, oneshot::Sender<()>)> {
    let (stop, stopped) = oneshot::channel();
    let executor = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let handle = executor.handle().clone();
    std::thread::Builder::new().name("cache-runtime".into()).spawn(move || executor.block_on(stopped))?;
    Ok((handle, stop))
}

impl RedisStore {
    pub(crate) fn start(
        servers: Servers,
        namespace: &str,
        timeout: Duration,
        pool_size: usize,
        observer: Arc<StoreObserver>,
    ) -> std::io::Result<Self> {
        let (background, stop) = start_background()?;
        let common = Common {
            deadlines: Deadlines::start(timeout, &background),
            // Pub/sub ignores the database number, so the name has to tell databases apart.
            channel: format!("{namespace}:notices:{}", servers.database()),
            probe_key: format!("{namespace}:#probe"),
            clustered: servers.is_cluster(),
            pool_size,
            observer,
            background,
            listener: OnceLock::new(),
            refresh_topology: Notify::new(),
        };
        let router = Router::start(servers, Arc::new(common));
        let markers = Markers::new(&router, namespace);
        let submitter = Submitter::new(Arc::clone(&router), Arc::clone(&markers));
        Ok(Self { router, submitter, markers, subscription: watch::Sender::new(None), _stop: stop })
    }

    /// Waits until the store is fit for use. Call [`Store::listen`] first.
    pub(crate) async fn ready(&self) -> Result<(), ConnectError> {
        self.router.refresh().await?;
        preflight::check(&self.router).await?;
        let mut subscription = self.subscription.subscribe();
        let first_attempt = async { subscription.wait_for(Option::is_some).await.ok()?.clone() };
        match self.router.common.deadlines.within(2 * CONNECT_TIMEOUTS, first_attempt).await.flatten() {
            Some(result) => Ok(result?),
            None => Err(StoreError::new("the subscription got no reply in time").into()),
        }
    }
}

impl Store for RedisStore {
    fn read(&self, addresses: &mut dyn Iterator<Item = &Address>, source: Source) -> PendingReplies {
        self.submitter.read(addresses, source)
    }

    fn run(&self, ops: Vec<Op>) -> PendingReplies {
        self.submitter.run(ops)
    }

    fn clear<'a>(&'a self, prefixes: &'a [Address]) -> BoxFuture<'a, Result<(), StoreError>> {
        Box::pin(self.markers.log_clears(prefixes, scan::clear(self, &self.router, prefixes)))
    }

    fn listen(&self, listener: Listener) {
        let markers = Arc::clone(&self.markers);
        let listener: Listener = Arc::new(move |notice| {
            markers.on_notice(notice);
            listener(notice);
        });
        if self.router.common.listener.set(listener).is_ok() {
            self.spawn(Box::pin(subscription::keep_subscribed(
                Arc::clone(&self.router),
                self.subscription.clone(),
            )));
        }
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        self.router.common.background.spawn(task);
    }

    #[cfg(feature = "sqlx")]
    fn is_shared(&self) -> bool {
        true
    }

    fn unreachable(&self) -> Vec<String> {
        let topology = self.router.topology.load();
        if topology.shards.is_empty() {
            return vec!["the primary".to_owned()];
        }
        topology.primaries().filter(|node| !node.is_reachable()).map(|node| node.name.clone()).collect()
    }

    fn refusing_writes(&self) -> BTreeMap<String, String> {
        let topology = self.router.topology.load();
        topology
            .primaries()
            .filter_map(|node| Some((node.name.clone(), node.refusal()?.to_owned())))
            .collect()
    }
}
