//! Sends one batch to its server and hands out the replies.

use std::sync::{Arc, Weak};
use std::time::Instant;

use bytes::Bytes;
use redis::{Cmd, Pipeline, Value};

use super::batch::{RequestBatch, Requests};
use super::connection::describe;
use super::large::LargeKeys;
use super::markers::Markers;
use super::node::Node;
use super::router::Router;
use super::script::{self, ScriptBy};
use super::traffic::Transport;
use crate::store::StoreError;
use crate::time::{StoreTime, Tick};

/// Sends the batches of one queue. The node owns the queue, hence the weak references.
pub(super) struct Dispatcher {
    pub router: Weak<Router>,
    pub node: Weak<Node>,
    pub large: Arc<LargeKeys>,
    pub markers: Arc<Markers>,
    pub transport: Transport,
}

impl Dispatcher {
    pub(super) async fn dispatch(self: Arc<Self>, batch: RequestBatch) {
        let (Some(router), Some(node)) = (self.router.upgrade(), self.node.upgrade()) else { return };
        let requests = &batch.requests;
        // On Cluster, the keys of one command must share a hash slot.
        let per_command = if router.common.clustered { 1 } else { requests.len() };
        let exchange =
            Exchange { router: &router, node: &node, transport: &self.transport, requests, per_command };
        let sent = Tick::now();
        let replies = exchange.run().await;
        match &replies {
            Ok((replies, now)) => {
                self.large.learn(requests, replies);
                self.markers.log_batch(requests, replies, sent, *now);
            }
            Err(error) if error.may_have_run() => self.large.suspect(requests),
            Err(_) => {}
        }
        batch.replies.answer(replies);
    }

    /// The error for requests that ran out of time behind others.
    pub(super) fn on_overload(&self) -> StoreError {
        self.node.upgrade().map_or_else(super::no_primary, |node| node.on_overload()).sent_before()
    }
}

/// One batch, as commands.
struct Exchange<'a> {
    router: &'a Router,
    node: &'a Arc<Node>,
    transport: &'a Transport,
    requests: &'a Requests,
    /// How many requests each command carries.
    per_command: usize,
}

impl Exchange<'_> {
    async fn run(&self) -> Result<(Vec<Result<Bytes, StoreError>>, StoreTime), StoreError> {
        let node = self.node;
        let count = self.requests.len() / self.per_command;
        let mut commands = Pipeline::with_capacity(count + 1);
        for index in 0..count {
            commands.add_command(self.command(index, ScriptBy::Hash));
        }
        if !node.clock.is_set() {
            commands.cmd("TIME");
        }
        let sent = Instant::now();
        let mut replies = node.send(self.transport, &commands).await?;
        drop(commands);
        if let Some(time) = replies.drain(count..).next() {
            node.clock.observe_reply(time, sent).map_err(StoreError::new)?;
        }
        if replies.iter().any(|reply| matches!(reply, Value::ServerError(_))) {
            replies = Box::pin(self.resend(replies)).await.map_err(StoreError::sent_before)?;
        }
        let mut unpacked = Vec::with_capacity(self.requests.len());
        for reply in replies {
            self.unpack(reply, sent, &mut unpacked);
        }
        Ok((unpacked, node.clock.now()))
    }

    fn command(&self, index: usize, script_by: ScriptBy) -> Cmd {
        let range = index * self.per_command..(index + 1) * self.per_command;
        match self.requests {
            Requests::Ops(ops) => script::call(&ops[range], &self.router.common.channel, script_by),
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

    /// Sends a command again if the server lacked the script, or if its hash slot has moved.
    async fn resend(&self, mut replies: Vec<Value>) -> Result<Vec<Value>, StoreError> {
        let lacks_script = |reply: &Value| matches!(reply, Value::ServerError(e) if e.code() == "NOSCRIPT");
        let again: Vec<_> = (0..replies.len()).filter(|&index| lacks_script(&replies[index])).collect();
        if let Some((&first, others)) = again.split_first() {
            let mut commands = redis::pipe();
            commands.add_command(self.command(first, ScriptBy::Source));
            for &index in others {
                commands.add_command(self.command(index, ScriptBy::Hash));
            }
            for (index, reply) in again.into_iter().zip(self.node.send(self.transport, &commands).await?) {
                replies[index] = reply;
            }
        }
        #[cfg(feature = "cluster")]
        if self.router.common.clustered {
            let followed = replies.into_iter().enumerate().map(|(index, reply)| {
                let command = move || self.command(index, ScriptBy::Source);
                super::cluster::follow_redirects(self.router, self.node, reply, command)
            });
            replies = futures_util::future::join_all(followed).await;
        }
        Ok(replies)
    }

    /// Appends exactly one reply for each request of a command.
    fn unpack(&self, reply: Value, sent: Instant, out: &mut Vec<Result<Bytes, StoreError>>) {
        let first_key = self.requests.address(out.len());
        let failure = |value: &Value| match value {
            Value::ServerError(error) => self.node.on_error_reply(first_key, &describe(error)),
            _ => self.node.on_error_reply(first_key, "an unexpected reply"),
        };
        let entry = |value| match value {
            Value::BulkString(bytes) => Ok(bytes.into()),
            Value::Nil => Ok(Bytes::new()),
            // `GET` refuses a key of another type, where `MGET` gives nil.
            Value::ServerError(error) if error.code() == "WRONGTYPE" => Ok(Bytes::new()),
            other => Err(failure(&other)),
        };
        // The script puts the server's time before its replies.
        let leading = usize::from(matches!(self.requests, Requests::Ops(_)));
        match reply {
            Value::Array(values) if values.len() == leading + self.per_command => {
                if let Value::Int(micros) = values[0] {
                    self.node.clock.observe(micros, sent);
                }
                out.extend(values.into_iter().skip(leading).map(entry));
            }
            lone if leading == 0 && self.per_command == 1 => out.push(entry(lone)),
            other => out.extend(std::iter::repeat_n(Err(failure(&other)), self.per_command)),
        }
    }
}
