//! Receives the notices of all processes, on a connection of its own.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use redis::aio::{PubSubSink, PubSubStream};
use redis::{Msg, Value};
use tokio::sync::watch;
use tokio::time::Instant;

use super::connection::{CONNECT_TIMEOUTS, SendError};
use super::health::retry_pauses;
use super::node::{Common, Node};
use super::router::Router;
use crate::address::Address;
use crate::store::{Notice, Status, StoreError};

const HEARTBEAT: Duration = Duration::from_millis(500);

/// How the latest attempt to subscribe went. `None` before the first.
pub(super) type State = Option<Result<(), StoreError>>;

/// Ends with the background executor.
pub(super) async fn keep_subscribed(router: Arc<Router>, state: watch::Sender<State>) {
    let common = &router.common;
    let mut pauses = retry_pauses();
    loop {
        // On Cluster every node receives every notice, so any primary will do.
        let topology = router.topology.load_full();
        let reachable: Vec<_> = topology.primaries().filter(|node| node.is_reachable()).cloned().collect();
        drop(topology);
        if let Some(node) = fastrand::choice(reachable) {
            let attempt = tokio::select! {
                attempt = common.deadlines.within(CONNECT_TIMEOUTS, subscribe(&node, common)) => attempt,
                // A new attempt, once the breaker closes, ends sooner than one that began in the outage.
                () = node.breaker_opens() => None,
            };
            let error = match attempt.unwrap_or_else(|| Err(SendError::timeout())) {
                Ok((sink, stream)) => {
                    pauses = retry_pauses();
                    common.notify(Notice::Subscribed);
                    common.notify(trusted_until(common, Instant::now()));
                    state.send_replace(Some(Ok(())));
                    let error = listen(&router, &node, sink, stream).await.err();
                    common.notify(Notice::TrustedUntil(Instant::now()));
                    common.notify(Notice::Disrupted);
                    error
                }
                Err(error) => Some(error),
            };
            if let Some(error) = error {
                let cause = format!("the subscription to the channel `{}` failed: {error}", common.channel);
                common.observer.error(&node.name, &cause);
                state.send_replace(Some(Err(StoreError::with_source(
                    format_args!("{}: {cause}", node.name),
                    error.source,
                ))));
            }
        }
        tokio::time::sleep(pauses.next().unwrap_or(HEARTBEAT)).await;
    }
}

async fn subscribe(node: &Node, common: &Common) -> Result<(PubSubSink, PubSubStream), SendError> {
    let mut connection = redis::Client::open(node.info.clone())?.get_async_pubsub().await?;
    connection.subscribe(&common.channel).await?;
    Ok(connection.split())
}

/// After the reply to a ping, the connection is trusted until the next reply is overdue.
fn trusted_until(common: &Common, pinged: Instant) -> Notice<'static> {
    Notice::TrustedUntil(pinged + 2 * HEARTBEAT + common.deadlines.timeout)
}

/// Returns `Ok` when the node is no longer a primary.
async fn listen(
    router: &Router,
    node: &Arc<Node>,
    mut sink: PubSubSink,
    mut stream: PubSubStream,
) -> Result<(), SendError> {
    let common = &router.common;
    while router.topology.load().primaries().any(|primary| Arc::ptr_eq(primary, node)) {
        let mut beat = std::pin::pin!(async {
            tokio::time::sleep(HEARTBEAT).await;
            let pinged = Instant::now();
            match common.deadlines.within(1, sink.ping::<Value>()).await.ok_or_else(SendError::timeout)? {
                // A server that cannot save refuses pings, and still delivers notices.
                Err(error) if error.code() != Some("MISCONF") => Err(SendError::from(error)),
                _ => Ok(pinged),
            }
        });
        let pinged = loop {
            tokio::select! {
                message = stream.next() => match message {
                    Some(message) => forward(common, &message),
                    None => return Err(SendError::io(io::ErrorKind::UnexpectedEof, "the server closed the connection")),
                },
                pinged = &mut beat => break pinged?,
            }
        };
        // Notices that arrived before the reply must be applied before local copies are trusted for longer.
        while let Some(Some(message)) = tokio::task::unconstrained(stream.next()).now_or_never() {
            forward(common, &message);
        }
        common.notify(trusted_until(common, pinged));
    }
    Ok(())
}

/// A notice is a status byte and an address. Anything else is ignored.
fn forward(common: &Common, message: &Msg) {
    let Some((status, address)) = message.get_payload_bytes().split_at_checked(1) else { return };
    match Status::read(status) {
        Status::Woke => common.notify(Notice::Unlocked(&Address::new(address))),
        Status::Changed => common.notify(Notice::Changed(&Address::new(address))),
        Status::Done | Status::Refused => {}
    }
}
