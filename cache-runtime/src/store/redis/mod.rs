//! The store on Redis: one server, Sentinel or Cluster.
//!
//! A request passes from the `router`, which picks a `node`, into that node's `queue`, where it merges
//! with others. An `exchange` then sends the lot over a `connection`. A caller that has a queue to itself runs
//! the exchange in its own task.
//!
//! The client libraries' Cluster and Sentinel pools are not used. They cannot merge reads by shard or keep a
//! breaker for each, the Cluster pool pings every primary at each checkout and sets no response timeout, and the
//! Sentinel pool looks for the primary only when it makes a connection.

mod clock;
mod connection;
mod deadline;
mod discovery;
mod exchange;
#[cfg(feature = "cli")]
mod inspect;
mod large;
mod node;
mod preflight;
mod queue;
mod router;
mod scan;
mod script;
mod servers;
mod subscription;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::sync::{Notify, oneshot, watch};

use self::deadline::Deadlines;
use self::exchange::Dispatcher;
#[cfg(feature = "cli")]
pub(crate) use self::inspect::{KeySummary, Primary};
use self::large::LargeKeys;
use self::node::{Common, Traffic};
use self::queue::{SendBatch, Unsent};
use self::router::Router;
pub(crate) use self::servers::{Certificates, Servers};
use super::{Listener, Op, PendingReplies, PendingReply, Source, Store, StoreError};
use crate::address::Address;
use crate::observe::StoreObserver;

pub(crate) struct RedisStore {
    router: Arc<Router>,
    large: Arc<LargeKeys>,
    subscription: watch::Sender<subscription::State>,
    /// Dropping it ends the background thread and all that runs there.
    _stop: oneshot::Sender<()>,
}

fn no_primary() -> StoreError {
    StoreError::new("no sentinel has named the primary yet").unsent()
}

fn not_standalone(server: &str) -> StoreError {
    StoreError::new(format_args!(
        "{server} is a Redis Cluster node: use a redis+cluster:// URL and the `cluster` feature"
    ))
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
        observer: Arc<StoreObserver>,
    ) -> std::io::Result<Self> {
        let (background, stop) = start_background()?;
        let common = Common {
            deadlines: Deadlines::start(timeout, &background),
            // Pub/sub ignores the database number, so the name has to tell databases apart.
            channel: format!("{namespace}:notices:{}", servers.database()),
            probe_key: format!("{namespace}:#probe"),
            clustered: matches!(servers, Servers::Cluster { .. }),
            observer,
            background,
            listener: OnceLock::new(),
            refresh_topology: Notify::new(),
        };
        let router = Router::start(servers, Arc::new(common));
        Ok(Self { router, large: Arc::default(), subscription: watch::Sender::new(None), _stop: stop })
    }

    /// Waits until the store is fit for use. Call [`Store::listen`] first.
    pub(crate) async fn ready(&self) -> Result<(), StoreError> {
        self.router.refresh().await?;
        preflight::check(&self.router).await?;
        let mut subscription = self.subscription.subscribe();
        let attempt =
            async { Ok(subscription.wait_for(Option::is_some).await.ok().and_then(|state| state.clone())) };
        let attempt =
            connection::within(&self.router.common.deadlines, 2 * connection::CONNECT_TIMEOUTS, attempt)
                .await;
        attempt
            .ok()
            .flatten()
            .unwrap_or_else(|| Err(StoreError::new("the subscription got no reply in time")))
    }

    /// Queues each request for its server. Neighbours with one destination go in under one lock.
    #[inline]
    fn submit<R>(
        &self,
        requests: impl Iterator<Item = R>,
        source: Source,
        describe: impl Fn(&R) -> (&Address, Traffic),
        add: impl Fn(&mut Unsent, R) -> PendingReply,
    ) -> PendingReplies {
        let topology = self.router.topology.load();
        let mut routed = requests.map(|request| {
            let (address, traffic) = describe(&request);
            (topology.node_for(address.bytes(), source), traffic, request)
        });
        let mut replies = PendingReplies::default();
        let mut next = routed.next();
        while let Some((node, traffic, request)) = next.take() {
            let Some(node) = node else {
                replies.each.push(PendingReply::failed(no_primary()));
                next = routed.next();
                continue;
            };
            let dispatcher = |connection| {
                let (router, large) = (Arc::downgrade(&self.router), Arc::clone(&self.large));
                let dispatcher =
                    Arc::new(Dispatcher { router, node: Arc::downgrade(node), large, connection, traffic });
                Box::new(move |batch| Arc::clone(&dispatcher).dispatch(batch).boxed()) as SendBatch
            };
            let direct_send = node.push(traffic, dispatcher, |queue| {
                replies.each.push(add(queue, request));
                for (other, other_traffic, request) in routed.by_ref() {
                    if other_traffic != traffic || !other.is_some_and(|other| Arc::ptr_eq(other, node)) {
                        next = Some((other, other_traffic, request));
                        break;
                    }
                    replies.each.push(add(queue, request));
                }
            });
            // Requests for several servers must travel at once, so their flushers take them.
            replies.direct_send = direct_send.filter(|_| next.is_none());
        }
        replies
    }
}

impl Store for RedisStore {
    fn read(&self, addresses: &mut dyn Iterator<Item = &Address>, source: Source) -> PendingReplies {
        self.submit(addresses, source, |address| (address, self.large.for_read(address)), Unsent::read)
    }

    fn run(&self, ops: Vec<Op>) -> PendingReplies {
        self.submit(ops.into_iter(), Source::Primary, |op| (&op.address, self.large.for_op(op)), Unsent::run)
    }

    fn clear<'a>(&'a self, prefix: &'a Address) -> BoxFuture<'a, Result<(), StoreError>> {
        Box::pin(scan::clear(self, &self.router, prefix))
    }

    fn listen(&self, listener: Listener) {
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
}
