mod frames;
mod group;
mod hold;
mod link;

use std::sync::Arc;
use std::time::Duration;

use group::PortMap;
pub use group::Proxies;
pub use hold::Hold;
use hold::{Gate, Target};
use link::{Direction, Link};
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

use crate::port::{self, Port, start_on_free_port};
use crate::wait::BACKGROUND;

/// A TCP proxy that delays, holds, drops and cuts Redis traffic. It runs on a thread of its own.
pub struct Proxy {
    state: Arc<Mutex<State>>,
    acceptor: JoinHandle<()>,
    port: Port,
}

/// The connections that a fault applies to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Links {
    /// Every connection.
    All,
    /// Those that have sent `SUBSCRIBE` or one of its variants.
    Subscribers,
    /// The others, including a future subscriber during its handshake.
    Data,
}

#[derive(Default)]
struct State {
    target: u16,
    /// Applied to replies, if the proxy is one of a group.
    ports: Option<Arc<PortMap>>,
    is_refusing: bool,
    /// Indexed by `Direction`.
    delays: [Duration; 2],
    gates: Vec<Arc<Gate>>,
    is_dropping_messages: bool,
    dropped_messages: usize,
    connection_attempts: usize,
    links: Vec<(Arc<Link>, JoinHandle<()>)>,
}

impl State {
    fn drop_message(&mut self) -> bool {
        self.dropped_messages += usize::from(self.is_dropping_messages);
        self.is_dropping_messages
    }

    fn open_links(&self, links: Links) -> impl Iterator<Item = &Link> {
        self.links
            .iter()
            .filter(move |(link, task)| link.is_among(links) && !task.is_finished())
            .map(|(link, _)| &**link)
    }
}

impl Proxy {
    /// Starts a proxy in front of a port on 127.0.0.1.
    pub fn start(target: u16) -> Self {
        let _context = BACKGROUND.enter();
        let (port, listener) = start_on_free_port(|port| {
            port::bind(port).and_then(|socket| socket.listen(1024)).map_err(|error| error.to_string())
        });
        let state = Arc::new(Mutex::new(State { target, ..State::default() }));
        Self { acceptor: tokio::spawn(accept(listener, state.clone())), state, port }
    }

    /// The port that the proxy listens on.
    pub fn port(&self) -> u16 {
        self.port.number
    }

    /// `redis://127.0.0.1:PORT/`.
    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}/", self.port())
    }

    /// Sends new connections to another port. Existing ones stay where they are.
    pub fn retarget(&self, target: u16) {
        self.state.lock().target = target;
    }

    /// Delays each request from now on. Zero ends the delay.
    pub fn delay_requests(&self, delay: Duration) {
        self.state.lock().delays[Direction::Requests as usize] = delay;
    }

    /// Delays each reply and published message from now on. Zero ends the delay.
    pub fn delay_replies(&self, delay: Duration) {
        self.state.lock().delays[Direction::Replies as usize] = delay;
    }

    /// Holds all requests on these connections, new ones included.
    pub fn hold_requests(&self, links: Links) -> Hold {
        self.hold(Target::Every(Direction::Requests, links))
    }

    /// Holds all replies and published messages on these connections, new ones included.
    pub fn hold_replies(&self, links: Links) -> Hold {
        self.hold(Target::Every(Direction::Replies, links))
    }

    /// Holds the next request that contains these bytes.
    pub fn hold_next_request(&self, bytes: impl AsRef<[u8]>) -> Hold {
        self.hold(Target::Next(Direction::Requests, bytes.as_ref().into()))
    }

    /// Holds the next reply or published message that contains these bytes.
    pub fn hold_next_reply(&self, bytes: impl AsRef<[u8]>) -> Hold {
        self.hold(Target::Next(Direction::Replies, bytes.as_ref().into()))
    }

    /// Lets the server run the next request that contains these bytes, and holds its reply.
    pub fn hold_reply_to(&self, bytes: impl AsRef<[u8]>) -> Hold {
        self.hold(Target::ReplyToNext(bytes.as_ref().into()))
    }

    fn hold(&self, target: Target) -> Hold {
        let gate = Arc::new(Gate::new(target));
        let gates = &mut self.state.lock().gates;
        gates.retain(|gate| !gate.is_released());
        gates.push(gate.clone());
        Hold(gate)
    }

    /// Makes existing connections lose all traffic for good, while they look open. New ones work.
    pub fn black_hole(&self, links: Links) {
        self.state.lock().open_links(links).for_each(Link::black_hole);
    }

    /// Closes existing connections. What they were holding is lost.
    pub fn cut(&self, links: Links) {
        for (link, task) in self.state.lock().links.extract_if(.., |(link, _)| link.is_among(links)) {
            // The task may run a little longer, and must pass nothing on.
            link.black_hole();
            task.abort();
        }
    }

    /// While on, closes each new connection as soon as it arrives.
    pub fn refuse_connections(&self, on: bool) {
        self.state.lock().is_refusing = on;
    }

    /// While on, loses published messages. Subscribers still get replies, such as those to `PING`.
    pub fn drop_messages(&self, on: bool) {
        self.state.lock().is_dropping_messages = on;
    }

    /// The number of messages that [`Self::drop_messages`] has lost.
    pub fn dropped_messages(&self) -> usize {
        self.state.lock().dropped_messages
    }

    /// The number of connections that are open now.
    pub fn connections(&self, links: Links) -> usize {
        self.state.lock().open_links(links).count()
    }

    /// The number of connections that have ever arrived, refused ones included.
    pub fn connection_attempts(&self) -> usize {
        self.state.lock().connection_attempts
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.refuse_connections(true);
        self.acceptor.abort();
        self.cut(Links::All);
    }
}

async fn accept(listener: TcpListener, shared: Arc<Mutex<State>>) {
    loop {
        let (client, _) = listener.accept().await.expect("the proxy cannot accept a connection");
        let mut state = shared.lock();
        state.connection_attempts += 1;
        if state.is_refusing {
            continue;
        }
        let (link, target) = (Arc::new(Link::new(shared.clone())), state.target);
        let task = tokio::spawn({
            let link = link.clone();
            // The client learns of any failure by losing its connection.
            async move { drop(link.run(client, target).await) }
        });
        state.links.retain(|(_, task)| !task.is_finished());
        state.links.push((link, task));
    }
}
