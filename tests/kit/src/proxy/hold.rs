use std::sync::Arc;

use tokio::sync::watch;

use super::Links;
use super::frames::Frame;
use super::link::{Direction, Link};
use crate::wait::soon;

/// Keeps traffic inside a [`Proxy`](super::Proxy) until it is released or dropped.
///
/// Whatever follows a held request or reply on its connection waits behind it.
#[must_use = "dropping a hold releases it"]
pub struct Hold(pub(super) Arc<Gate>);

impl Hold {
    /// Waits until something is being held.
    pub async fn caught(&self) {
        soon("the proxy to catch something", self.0.reaches(Stage::Holding)).await;
    }

    /// Lets the held traffic go on, in order.
    pub fn release(self) {}
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.0.stage.send_replace(Stage::Released);
    }
}

/// What a hold applies to.
pub(super) enum Target {
    Every(Direction, Links),
    Next(Direction, Vec<u8>),
    ReplyToNext(Vec<u8>),
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Stage {
    Armed,
    /// It has picked its frame, or that frame's request, and picks no other.
    Chosen,
    Holding,
    Released,
}

/// The proxy's side of a [`Hold`].
pub(super) struct Gate {
    target: Target,
    stage: watch::Sender<Stage>,
}

impl Gate {
    pub(super) fn new(target: Target) -> Self {
        Self { target, stage: watch::Sender::new(Stage::Armed) }
    }

    pub(super) fn is_released(&self) -> bool {
        *self.stage.borrow() == Stage::Released
    }

    pub(super) fn takes(&self, frame: &Frame, direction: Direction, link: &Link) -> bool {
        match &self.target {
            Target::Every(held, links) => *held == direction && link.is_among(*links) && !self.is_released(),
            Target::Next(held, bytes) => {
                *held == direction && frame.contains(bytes) && self.advance(Stage::Chosen)
            }
            Target::ReplyToNext(_) => false,
        }
    }

    pub(super) fn takes_reply_to(&self, request: &Frame) -> bool {
        matches!(&self.target, Target::ReplyToNext(bytes) if request.contains(bytes))
            && self.advance(Stage::Chosen)
    }

    /// Returns when the hold is released.
    pub(super) async fn hold(&self) {
        self.advance(Stage::Holding);
        self.reaches(Stage::Released).await;
    }

    /// Whether this call was the one that got it there.
    fn advance(&self, to: Stage) -> bool {
        self.stage.send_if_modified(|stage| {
            let is_behind = *stage < to;
            if is_behind {
                *stage = to;
            }
            is_behind
        })
    }

    async fn reaches(&self, wanted: Stage) {
        self.stage.subscribe().wait_for(|stage| *stage >= wanted).await.expect("the gate owns the sender");
    }
}
