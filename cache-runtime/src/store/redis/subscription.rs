//! Hears the notices of all processes, on a connection of its own.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use redis::aio::{PubSubSink, PubSubStream};
use redis::{Msg, Value};
use tokio::sync::watch;
use tokio::time::Instant;

use super::connection::{CONNECT_TIMEOUTS, SendError, within};
use super::node::{Common, Node, retry_pauses};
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
        // On Cluster every node hears every notice, so any primary will do.
        let topology = router.topology.load_full();
        let reachable: Vec<_> = topology.primaries().filter(|node| node.is_reachable()).cloned().collect();
        drop(topology);
        if let Some(node) = fastrand::choice(reachable) {
            let error = match within(&common.deadlines, CONNECT_TIMEOUTS, subscribe(&node, common)).await {
                Ok((sink, stream)) => {
                    pauses = retry_pauses();
                    common.notify(Notice::Subscribed);
                    common.notify(heard(common, Instant::now()));
                    state.send_replace(Some(Ok(())));
                    let error = listen(&router, &node, sink, stream).await.err();
                    common.notify(Notice::HeardUntil(Instant::now()));
                    common.notify(Notice::Disrupted);
                    error
                }
                Err(error) => Some(error),
            };
            if let Some(error) = error {
                let cause = format!("the subscription to the channel `{}` failed: {error}", common.channel);
                common.observer.error(&node.name, &cause);
                state.send_replace(Some(Err(StoreError::new(format_args!("{}: {cause}", node.name)))));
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

/// A reply to a ping sent at `pinged` vouches for the connection until the next one is overdue.
fn heard(common: &Common, pinged: Instant) -> Notice<'static> {
    Notice::HeardUntil(pinged + 2 * HEARTBEAT + common.deadlines.timeout)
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
            within(&common.deadlines, 1, async { Ok(sink.ping::<Value>().await?) }).await.map(|_| pinged)
        });
        let pinged = loop {
            tokio::select! {
                message = stream.next() => match message {
                    Some(message) => pass_on(common, &message),
                    None => return Err(SendError::Failed("the server closed the connection".into())),
                },
                pinged = &mut beat => break pinged?,
            }
        };
        // The reply vouches only for notices that have been acted on.
        while let Some(Some(message)) = tokio::task::unconstrained(stream.next()).now_or_never() {
            pass_on(common, &message);
        }
        common.notify(heard(common, pinged));
    }
    Ok(())
}

/// A notice is a status byte and an address. Anything else is ignored.
fn pass_on(common: &Common, message: &Msg) {
    let Some((status, address)) = message.get_payload_bytes().split_at_checked(1) else { return };
    match Status::read(status) {
        Status::Woke => common.notify(Notice::Unlocked(&Address::new(address))),
        Status::Changed => common.notify(Notice::Changed(&Address::new(address))),
        Status::Done | Status::Refused => {}
    }
}
