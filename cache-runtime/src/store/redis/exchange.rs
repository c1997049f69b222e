//! Sends one batch to its server and hands out the replies.

use std::sync::{Arc, Weak};
use std::time::Instant;

use bytes::Bytes;
use futures_util::future::join_all;
use redis::{Cmd, Pipeline, Value};

use super::connection::{Connection, describe};
use super::large::LargeKeys;
use super::node::{Node, Role, Traffic};
use super::queue::{RequestBatch, Requests};
use super::router::Router;
use super::script::{self, Naming};
use super::servers::moved_to;
use crate::store::StoreError;
use crate::time::StoreTime;

const MAX_REDIRECTS: usize = 4;

/// What a queue sends through. The node owns the queue, hence the weak references.
pub(super) struct Dispatcher {
    pub router: Weak<Router>,
    pub node: Weak<Node>,
    pub large: Arc<LargeKeys>,
    pub connection: Connection,
    pub traffic: Traffic,
}

impl Dispatcher {
    pub(super) async fn dispatch(self: Arc<Self>, batch: RequestBatch) {
        let (Some(router), Some(node)) = (self.router.upgrade(), self.node.upgrade()) else { return };
        // On Cluster, the keys of one command must share a slot.
        let per_command = if router.common.clustered { 1 } else { batch.requests.len() };
        let exchange = Exchange { router: &router, requests: &batch.requests, per_command };
        let was_reachable = node.is_reachable();
        let replies = exchange.run(&node, &self.connection, self.traffic).await;
        match &replies {
            Ok((replies, _)) => self.large.learn(&batch.requests, replies),
            Err(_) if was_reachable => self.large.suspect(&batch.requests),
            Err(_) => {}
        }
        batch.replies.answer(replies);
    }
}

struct Exchange<'a> {
    router: &'a Router,
    requests: &'a Requests,
    per_command: usize,
}

impl Exchange<'_> {
    async fn run(
        &self,
        node: &Arc<Node>,
        connection: &Connection,
        traffic: Traffic,
    ) -> Result<(Vec<Result<Bytes, StoreError>>, StoreTime), StoreError> {
        let count = self.requests.len() / self.per_command;
        let mut commands = Pipeline::with_capacity(count + 1);
        for index in 0..count {
            commands.add_command(self.command(index, Naming::Hash));
        }
        if !node.clock.is_set() {
            commands.cmd("TIME");
        }
        let sent = Instant::now();
        let mut replies = node.send(connection, &commands, traffic).await?;
        drop(commands);
        if let Some(time) = replies.drain(count..).next() {
            node.clock.observe_reply(time, sent).map_err(StoreError::new)?;
        }
        if replies.iter().any(|reply| matches!(reply, Value::ServerError(_))) {
            replies = Box::pin(self.recover(replies, node, connection, traffic)).await?;
        }
        let mut unpacked = Vec::with_capacity(self.requests.len());
        for reply in replies {
            self.unpack(reply, node, sent, &mut unpacked);
        }
        Ok((unpacked, node.clock.now()))
    }

    fn command(&self, index: usize, naming: Naming) -> Cmd {
        let range = index * self.per_command..(index + 1) * self.per_command;
        match self.requests {
            Requests::Ops(ops) => script::call(&ops[range], &self.router.common.channel, naming),
            Requests::Reads(reads) => {
                let reads = &reads[range];
                let bytes = reads.iter().map(|address| address.bytes().len()).sum::<usize>();
                let mut command = Cmd::with_capacity(1 + reads.len(), 4 + bytes);
                // A bare string is quicker to parse than an array of one.
                command.arg(if reads.len() == 1 { "GET" } else { "MGET" });
                for address in reads {
                    command.arg(address.bytes());
                }
                command
            }
        }
    }

    /// Sends again what met a server without the script, or a slot that has moved.
    async fn recover(
        &self,
        mut replies: Vec<Value>,
        node: &Arc<Node>,
        connection: &Connection,
        traffic: Traffic,
    ) -> Result<Vec<Value>, StoreError> {
        let lacks_script = |reply: &Value| matches!(reply, Value::ServerError(e) if e.code() == "NOSCRIPT");
        let again: Vec<_> = (0..replies.len()).filter(|&index| lacks_script(&replies[index])).collect();
        if let Some(&first) = again.first() {
            let mut commands = redis::pipe();
            for &index in &again {
                commands.add_command(
                    self.command(index, if index == first { Naming::Source } else { Naming::Hash }),
                );
            }
            for (index, reply) in again.into_iter().zip(node.send(connection, &commands, traffic).await?) {
                replies[index] = reply;
            }
        }
        Ok(join_all(replies.into_iter().enumerate().map(|(index, reply)| self.follow(index, reply, node)))
            .await)
    }

    async fn follow(&self, index: usize, mut reply: Value, from: &Arc<Node>) -> Value {
        let mut node = Arc::clone(from);
        for _ in 0..MAX_REDIRECTS {
            let Value::ServerError(error) = &reply else { break };
            let mut commands = redis::pipe();
            match (error.code(), error.details().and_then(redirect_target)) {
                ("NOSCRIPT", _) => {}
                (code @ ("MOVED" | "ASK"), Some((host, port))) if self.router.common.clustered => {
                    node = self.router.node(moved_to(&node.info, host, port), Role::Primary);
                    if code == "ASK" {
                        commands.cmd("ASKING");
                    } else {
                        self.router.common.refresh_topology.notify_one();
                    }
                }
                _ => break,
            }
            commands.add_command(self.command(index, Naming::Source));
            match node.query(commands).await.map(|mut replies| replies.pop()) {
                Ok(Some(next)) => reply = next,
                _ => break,
            }
        }
        reply
    }

    /// Appends exactly one reply for each request of a command.
    fn unpack(&self, reply: Value, node: &Node, sent: Instant, out: &mut Vec<Result<Bytes, StoreError>>) {
        let failure = |value: &Value| {
            let cause = match value {
                Value::ServerError(error) => describe(error),
                _ => "an unexpected reply".to_owned(),
            };
            self.router.common.observer.error(&node.name, &cause);
            StoreError::new(format_args!("{}: {cause}", node.name))
        };
        let entry = |value| match value {
            Value::BulkString(bytes) => Ok(bytes.into()),
            Value::Nil => Ok(Bytes::new()),
            // `GET` refuses a key of another type, where `MGET` gives nil.
            Value::ServerError(error) if error.code() == "WRONGTYPE" => Ok(Bytes::new()),
            other => Err(failure(&other)),
        };
        let leading = usize::from(matches!(self.requests, Requests::Ops(_)));
        match reply {
            Value::Array(values) if values.len() == leading + self.per_command => {
                if let Value::Int(micros) = values[0] {
                    node.clock.observe(micros, sent);
                }
                out.extend(values.into_iter().skip(leading).map(entry));
            }
            lone if leading == 0 && self.per_command == 1 => out.push(entry(lone)),
            other => out.extend(std::iter::repeat_n(Err(failure(&other)), self.per_command)),
        }
    }
}

/// From `<slot> <host>:<port>`.
fn redirect_target(details: &str) -> Option<(&str, u16)> {
    let (host, port) = details.split_once(' ')?.1.rsplit_once(':')?;
    Some((host, port.parse().ok()?))
}
