use std::collections::VecDeque;
use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use super::frames::{Frame, Frames};
use super::hold::Gate;
use super::{Links, State};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Direction {
    Requests,
    Replies,
}

/// One client's connection through the proxy.
pub(super) struct Link {
    state: Arc<Mutex<State>>,
    is_subscriber: AtomicBool,
    is_black_hole: AtomicBool,
    /// For each request that awaits its reply, the gate that will hold that reply.
    unanswered: Mutex<VecDeque<Option<Arc<Gate>>>>,
}

impl Link {
    pub(super) fn new(state: Arc<Mutex<State>>) -> Self {
        Self { state, is_subscriber: false.into(), is_black_hole: false.into(), unanswered: Mutex::default() }
    }

    pub(super) fn is_among(&self, links: Links) -> bool {
        match links {
            Links::All => true,
            Links::Subscribers => self.is_subscriber.load(SeqCst),
            Links::Data => !self.is_subscriber.load(SeqCst),
        }
    }

    pub(super) fn black_hole(&self) {
        self.is_black_hole.store(true, SeqCst);
    }

    /// Relays until the connection ends.
    pub(super) async fn run(&self, mut client: TcpStream, target: u16) -> io::Result<()> {
        let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, target)).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let ((from_client, mut to_client), (from_server, mut to_server)) = (client.split(), server.split());
        let requests = async {
            self.relay(Direction::Requests, from_client, &mut to_server).await;
            // Only a half-close lets the server run what a departed client had sent.
            to_server.shutdown().await
        };
        let replies = async {
            self.relay(Direction::Replies, from_server, &mut to_client).await;
            // A black hole hides even that the server hung up.
            if self.is_black_hole.load(SeqCst) {
                Ok(())
            } else {
                Err(io::ErrorKind::ConnectionAborted.into())
            }
        };
        tokio::try_join!(requests, replies).map(drop)
    }

    /// Reading goes on while writing waits, so that delays overlap as they do on a network.
    async fn relay(&self, direction: Direction, from: ReadHalf<'_>, to: &mut WriteHalf<'_>) {
        let (sender, mut in_transit) = mpsc::unbounded_channel();
        let read = async move {
            let mut frames = Frames::new(from);
            while let Some(mut frame) = frames.next().await {
                if direction == Direction::Requests && frame.is_subscribe() {
                    self.is_subscriber.store(true, SeqCst);
                }
                let state = self.state.lock();
                if let (Direction::Replies, Some(ports)) = (direction, &state.ports) {
                    frame.0 = ports.apply(&frame.0).into();
                }
                let _ = sender.send((frame, Instant::now() + state.delays[direction as usize]));
            }
        };
        let write = async {
            while let Some((frame, due)) = in_transit.recv().await {
                if due > Instant::now() {
                    sleep_until(due).await;
                }
                self.pass_gates(&frame, direction).await;
                if !self.swallows(&frame, direction) {
                    // The reading side notices a closed socket.
                    let _ = to.write_all(&frame.0).await;
                }
            }
        };
        tokio::join!(read, write);
    }

    async fn pass_gates(&self, frame: &Frame, direction: Direction) {
        if self.is_black_hole.load(SeqCst) {
            return;
        }
        if direction == Direction::Requests {
            let gate = self.find_gate(|gate| gate.takes_reply_to(frame));
            self.unanswered.lock().push_back(gate);
        } else if !self.is_message(frame) {
            let gate = self.unanswered.lock().pop_front();
            if let Some(gate) = gate.flatten() {
                gate.hold().await;
            }
        }
        while let Some(gate) = self.find_gate(|gate| gate.takes(frame, direction, self)) {
            gate.hold().await;
        }
    }

    fn find_gate(&self, wanted: impl Fn(&Gate) -> bool) -> Option<Arc<Gate>> {
        self.state.lock().gates.iter().find(|gate| wanted(gate)).cloned()
    }

    fn swallows(&self, frame: &Frame, direction: Direction) -> bool {
        self.is_black_hole.load(SeqCst)
            || direction == Direction::Replies && self.is_message(frame) && self.state.lock().drop_message()
    }

    fn is_message(&self, reply: &Frame) -> bool {
        self.is_among(Links::Subscribers) && reply.is_published_message()
    }
}
