//! Sends the same random operations to the in-memory store and to Redis, and compares all that they answer.
//! The history test runs on the in-memory store, so this is what extends its findings to the script.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use testkit::Redis;

use super::probe::{LONG, Probe, Subject};
use super::start_redis_store;
use crate::entry::{Epoch, HEADER_LEN, LOCK_LEN, LockState, Token, ValueId, value_epoch};
use crate::store::{Action, Ending, Intent, LAST_TRY, MemoryStore, Op, Purpose, Source};
use crate::time::StoreTime;

const SEEDS: u64 = 60;
const ROUNDS: usize = 60;
const KEYS: usize = 3;

/// A reply without what depends on the store's clock. Epochs are numbered as they appear.
#[derive(Debug, PartialEq)]
enum Seen {
    Status(Vec<u8>),
    Entry {
        waited: bool,
        failures: u8,
        epoch: Option<(usize, u64)>,
        owner: Option<Token>,
        /// Whether the deadline, if there is one, is still to come.
        is_pending: Option<bool>,
        value_epoch: Option<(usize, u64)>,
        length: usize,
        payload: Vec<u8>,
    },
}

/// One key of one store, and what the store has said about it.
struct KeyHistory<'a> {
    key: Probe<'a>,
    epochs: Vec<Epoch>,
    values: Vec<ValueId>,
}

impl KeyHistory<'_> {
    fn number(&mut self, epoch: Epoch) -> (usize, u64) {
        if !self.epochs.contains(&epoch) {
            assert!(self.epochs.last().is_none_or(|last| last.micros < epoch.micros), "epochs must grow");
            self.epochs.push(epoch);
        }
        (self.epochs.iter().position(|known| *known == epoch).unwrap(), epoch.nonce)
    }

    fn see(&mut self, reply: &[u8], soon: StoreTime) -> Seen {
        let Some(lock) = LockState::read(reply) else { return Seen::Status(reply.to_vec()) };
        if reply.len() > LOCK_LEN && !self.values.contains(&ValueId::of(reply)) {
            self.values.push(ValueId::of(reply));
        }
        Seen::Entry {
            waited: lock.waited,
            failures: lock.failures,
            epoch: lock.epoch.map(|epoch| self.number(epoch)),
            owner: lock.owner,
            is_pending: (lock.deadline != StoreTime(0)).then_some(lock.deadline > soon),
            value_epoch: value_epoch(reply).map(|epoch| self.number(epoch)),
            length: reply.len(),
            payload: reply.get(HEADER_LEN..).unwrap_or_default().to_vec(),
        }
    }

    /// Spans are either over at once or outlast the test, so that timing decides nothing.
    fn random_op(&self, random: &mut Rng) -> Op {
        let token = Token(pick(random, &[1, 2, u64::MAX]));
        let span = pick(random, &[LONG, LONG, Duration::ZERO]);
        let action = match random.u8(..20) {
            0..6 => {
                let intent = pick(random, &[Intent::Load, Intent::Load, Intent::Refresh, Intent::Reload]);
                Action::Claim {
                    lease: span,
                    intent,
                    rejected: recent(random, &self.values).unwrap_or_default(),
                }
            }
            6..8 => Action::Lock { lease: span, seniority: pick(random, &[0, 1, 2, LAST_TRY]) },
            8 => Action::Renew { lease: span },
            9..13 => {
                let (failed, unlocked) =
                    (Ending::Failed { back_off: span }, Ending::Unlocked { reserve_for: span });
                Action::Release(pick(
                    random,
                    &[Ending::Unused, Ending::Cancelled, Ending::Unstored, failed, unlocked],
                ))
            }
            13..17 => {
                let epoch = recent(random, &self.epochs).unwrap_or(Epoch { micros: 1, nonce: 1 });
                let purpose = pick(random, &[Purpose::Load, Purpose::Put, Purpose::ForWaiters]);
                self.key.storing(epoch, &vec![random.u8(..); random.usize(..4)], purpose)
            }
            _ => pick(
                random,
                &[
                    Action::Open,
                    Action::Open,
                    Action::Tag,
                    Action::Tag,
                    Action::Prolong,
                    Action::Evict,
                    Action::Delete,
                ],
            ),
        };
        Op { key_life: 2 * LONG, ..self.key.op(token, action) }
    }
}

fn pick<T: Clone>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())].clone()
}

/// Mostly the latest, sometimes the one before, and sometimes none.
fn recent<T: Clone>(random: &mut Rng, items: &[T]) -> Option<T> {
    items.iter().rev().nth(pick(random, &[0, 0, 0, 1, usize::MAX])).cloned()
}

/// Each round sends one operation for each of some keys together, and then reads all the keys.
async fn transcript(subject: &Subject, seed: u64) -> Vec<String> {
    let mut random = Rng::with_seed(seed);
    let mut keys =
        [(); KEYS].map(|()| KeyHistory { key: subject.key(), epochs: Vec::new(), values: Vec::new() });
    let addresses = keys.each_ref().map(|history| history.key.address.clone());
    let soon = StoreTime(std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64).plus(LONG / 2);
    let mut lines = Vec::new();
    for _ in 0..ROUNDS {
        let count = random.usize(1..=KEYS);
        let ops: Vec<_> = keys[..count].iter().map(|history| history.random_op(&mut random)).collect();
        let replies = subject.run(ops.clone()).await;
        let entries = subject.read(&addresses, Source::Primary).await;
        for (index, op) in ops.iter().enumerate() {
            let (reply, entry) =
                (keys[index].see(&replies[index], soon), keys[index].see(&entries[index], soon));
            lines.push(format!(
                "key {index}, {:?}, {}: {reply:?}, leaving {entry:?}",
                op.token,
                summary(&op.action)
            ));
        }
    }
    for history in &keys {
        lines.push(format!("notices: {:?}", history.key.notices().await));
    }
    lines
}

fn summary(action: &Action) -> String {
    match action {
        Action::Claim { lease, intent, .. } => format!("Claim {intent:?} for {lease:?}"),
        Action::Store { purpose, .. } => format!("Store {purpose:?}"),
        other => format!("{other:?}"),
    }
}

#[tokio::test]
async fn memory_and_redis_answer_alike() {
    let server = Redis::start();
    let (redis, memory) =
        (start_redis_store(&server.url(), LONG).await, Subject::new(Arc::new(MemoryStore::new())));
    for seed in 0..SEEDS {
        let (expected, found) = (transcript(&memory, seed).await, transcript(&redis, seed).await);
        for (index, (in_memory, in_redis)) in expected.iter().zip(&found).enumerate() {
            assert_eq!(in_memory, in_redis, "seed {seed}, after:\n{}", expected[..index].join("\n"));
        }
    }
}
