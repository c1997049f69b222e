//! Puts each request of a call into the right queue of the right server.

use std::sync::Arc;

use super::batch::Unsent;
use super::claims::{ClaimId, RecentClaims};
use super::exchange::Dispatcher;
use super::health::retry_pauses;
use super::large::LargeKeys;
use super::markers::Markers;
use super::node::Node;
use super::queue::SendQueue;
use super::router::Router;
use super::traffic::{Traffic, Transport};
use crate::address::Address;
use crate::store::{Action, Op, PendingReplies, PendingReply, SharedReplies, Source};

/// A call with more requests than this queues them a part at a time. All at once, the last would run out
/// of time in the queue, and so would the other callers behind them.
const PART_LEN: usize = 1024;
/// About five seconds' worth, after which the lock is left to lapse.
const RELEASE_ATTEMPTS: usize = 30;

pub(super) struct Submitter {
    router: Arc<Router>,
    large: Arc<LargeKeys>,
    markers: Arc<Markers>,
    claims: RecentClaims,
}

impl Submitter {
    pub(super) fn new(router: Arc<Router>, markers: Arc<Markers>) -> Arc<Self> {
        Arc::new(Self { router, markers, large: Arc::default(), claims: RecentClaims::default() })
    }

    #[inline]
    pub(super) fn read(
        self: &Arc<Self>,
        addresses: &mut dyn Iterator<Item = &Address>,
        source: Source,
    ) -> PendingReplies {
        let mut replies = self.queue_reads(addresses.take(PART_LEN), source);
        if replies.each.len() == PART_LEN {
            let this = Arc::clone(self);
            let queue = move |part: Vec<Address>| this.queue_reads(part.iter(), source);
            replies.each.extend(queue_in_parts(addresses.cloned().collect(), queue));
        }
        replies
    }

    pub(super) fn run(self: &Arc<Self>, mut ops: Vec<Op>) -> PendingReplies {
        if ops.len() <= PART_LEN {
            return self.queue_ops(ops);
        }
        let (rest, this) = (ops.split_off(PART_LEN), Arc::clone(self));
        let mut replies = self.queue_ops(ops);
        replies.each.extend(queue_in_parts(rest, move |part| this.queue_ops(part)));
        replies
    }

    #[inline]
    fn queue_reads<'a>(
        &self,
        addresses: impl Iterator<Item = &'a Address>,
        source: Source,
    ) -> PendingReplies {
        self.queue(addresses, source, |address| (address, self.large.for_read(address)), Unsent::add_read)
    }

    fn queue_ops(self: &Arc<Self>, ops: Vec<Op>) -> PendingReplies {
        self.repeat_early_releases(&ops);
        let add = |unsent: &mut Unsent, op: Op| {
            let (id, is_claim) =
                (ClaimId::of(&op), matches!(op.action, Action::Claim { .. } | Action::Lock { .. }));
            let reply = unsent.add_op(op);
            if is_claim {
                self.claims.record(id, &reply);
            }
            reply
        };
        self.queue(ops.into_iter(), Source::Primary, |op| (&op.address, self.large.for_op(op)), add)
    }

    /// Sends each release whose claim is still on its way a second time, after that claim.
    fn repeat_early_releases(self: &Arc<Self>, ops: &[Op]) {
        let (mut claims, mut releases) = (PendingReplies::default(), Vec::new());
        for op in ops.iter().filter(|op| matches!(op.action, Action::Release(_))) {
            if let Some(claim) = self.claims.take_unanswered(ClaimId::of(op)) {
                claims.each.push(claim);
                releases.push(op.clone());
            }
        }
        if releases.is_empty() {
            return;
        }
        let this = Arc::clone(self);
        self.router.common.background.spawn(async move {
            claims.answered().await;
            for pause in retry_pauses().take(RELEASE_ATTEMPTS) {
                // A token that has claimed again since wants to keep its lock.
                releases.retain(|release| !this.claims.contains(ClaimId::of(release)));
                if this.run(releases.clone()).answered().await.iter().all(|sent| sent.reply().is_ok()) {
                    return;
                }
                tokio::time::sleep(pause).await;
            }
        });
    }

    /// Neighbouring requests for one queue go in under one lock.
    #[inline]
    fn queue<R>(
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
                replies.each.push(PendingReply::failed(super::no_primary()));
                next = routed.next();
                continue;
            };
            let add_neighbours = |unsent: &mut Unsent| {
                replies.each.push(add(unsent, request));
                for (other, other_traffic, request) in routed.by_ref() {
                    if other_traffic != traffic || !other.is_some_and(|other| Arc::ptr_eq(other, node)) {
                        next = Some((other, other_traffic, request));
                        break;
                    }
                    replies.each.push(add(unsent, request));
                }
            };
            let direct_send = node.queues.with_current(|queues| {
                queues.queue(traffic, |transport| self.start_queue(node, transport)).push(add_neighbours)
            });
            // The caller runs only the last. Dropping the others hands them to their flushers, so that
            // the requests for several servers travel at the same time.
            if next.is_none() {
                replies.direct_send = direct_send;
            }
        }
        replies
    }

    fn start_queue(&self, node: &Arc<Node>, transport: Transport) -> SendQueue {
        let (router, large) = (Arc::downgrade(&self.router), Arc::clone(&self.large));
        let markers = Arc::clone(&self.markers);
        let dispatcher = Dispatcher { router, node: Arc::downgrade(node), large, markers, transport };
        SendQueue::start(dispatcher, self.router.common.deadlines.clone())
    }
}

/// Queues each part when the one before it has been answered, for as long as anyone waits.
fn queue_in_parts<R: Send + 'static>(
    requests: Vec<R>,
    queue: impl Fn(Vec<R>) -> PendingReplies + Send + 'static,
) -> Vec<PendingReply> {
    let unanswered = Unanswered(requests.iter().map(|_| Arc::default()).collect());
    let replies = unanswered.0.iter().map(|shared| shared.pending(0)).collect();
    tokio::spawn(async move {
        let (unanswered, mut requests) = (unanswered, requests.into_iter());
        for part in unanswered.0.chunks(PART_LEN) {
            if part.iter().all(|shared| Arc::strong_count(shared) == 1) {
                return;
            }
            let answers = queue(requests.by_ref().take(PART_LEN).collect()).answered().await;
            for (shared, answer) in part.iter().zip(answers) {
                let reply = answer.reply().map_err(Clone::clone);
                shared.answer(reply.map(|reply| (vec![Ok(reply.bytes.clone())], reply.now)));
            }
        }
    });
    replies
}

/// Fails what has no answer when it is dropped, as it is if its executor ends.
struct Unanswered(Vec<Arc<SharedReplies>>);

impl Drop for Unanswered {
    fn drop(&mut self) {
        self.0.iter().for_each(|shared| shared.close());
    }
}
