//! `show`, which explains one entry's bytes.

use serde::Serialize;

use super::output::{Millis, Report, Size, row};
use super::{Result, Session};
use crate::entry::{Content, Damaged, Epoch, LockState, Stamp, ValueHeader};
use crate::time::{StoreTime, millis};
use crate::value::codec_name;

#[derive(Serialize)]
pub(super) struct Entry {
    state: &'static str,
    value: Option<Value>,
    lock: Option<HeldLock>,
    failed_loads: u8,
    dropped_in_ms: Option<Millis>,
}

#[derive(Serialize)]
struct Value {
    content: &'static str,
    codec: Option<String>,
    shape: Option<String>,
    version: u32,
    bytes: Size,
    age_ms: Millis,
    fresh_for_ms: Millis,
    load_time_ms: Millis,
    /// An entry does not name its tags, so whether one has been evicted cannot be told from here.
    is_tagged: bool,
}

#[derive(Serialize)]
pub(super) struct HeldLock {
    pub owner: String,
    pub held_ms: Millis,
    pub lapses_in_ms: Millis,
    pub has_waiters: bool,
}

impl HeldLock {
    pub(super) fn of(lock: &LockState, now: StoreTime) -> Option<Self> {
        if lock.deadline <= now {
            return None;
        }
        lock.owner.map(|owner| Self {
            owner: format!("{:016x}", owner.0),
            held_ms: age(lock.epoch, now),
            lapses_in_ms: Millis::between(now, lock.deadline),
            has_waiters: lock.waited,
        })
    }
}

fn age(epoch: Option<Epoch>, now: StoreTime) -> Millis {
    Millis::between(epoch.map_or(now, |epoch| StoreTime(epoch.micros / 1000)), now)
}

impl Value {
    fn of(header: &ValueHeader, payload: &[u8], now: StoreTime) -> Self {
        let (content, encoding) = match header.content {
            Content::Value(encoding) => ("value", Some(encoding)),
            Content::None => ("none", None),
            Content::NotFound => ("not_found", None),
        };
        Self {
            content,
            codec: encoding.map(|encoding| codec_name(encoding.codec)),
            shape: encoding.map(|encoding| format!("{:016x}", encoding.shape)),
            version: header.version,
            bytes: Size(payload.len() as u64),
            age_ms: age(header.epoch, now),
            fresh_for_ms: Millis::between(now, header.expires),
            load_time_ms: Millis(millis(header.load_time)),
            is_tagged: header.stamp != Stamp::default(),
        }
    }
}

pub(super) async fn entry(session: &Session, cache: &str, key: &str) -> Result<Entry> {
    let (address, bytes, now) = session.read(cache, key).await?;
    let lock_state = LockState::read(&bytes).unwrap_or_default();
    let lock = HeldLock::of(&lock_state, now);
    let dropped_in_ms = session.store.time_to_live(&address).await.map(Millis);
    let value = ValueHeader::read(&address, &bytes);
    let state = match &value {
        Err(Damaged) => "damaged",
        Ok(Some((header, _))) if now < header.expires => "fresh",
        Ok(Some(_)) => "expired",
        Ok(None) if lock.is_some() => "loading",
        Ok(None) => "missing",
    };
    let value = value.ok().flatten().map(|(header, payload)| Value::of(&header, payload, now));
    Ok(Entry { state, value, lock, failed_loads: lock_state.failures, dropped_in_ms })
}

impl Report for Entry {
    fn rows(&self) -> Vec<Vec<String>> {
        let mut rows = vec![row!["state", self.state]];
        if let Some(value) = &self.value {
            rows.push(row!["content", value.content]);
            rows.extend(value.codec.as_ref().map(|codec| row!["codec", codec]));
            rows.extend(value.shape.as_ref().map(|shape| row!["shape", shape]));
            rows.extend([
                row!["version", value.version],
                row!["size", value.bytes],
                row!["age", value.age_ms],
                row!["fresh for", value.fresh_for_ms],
                row!["load time", value.load_time_ms],
            ]);
            rows.extend(value.is_tagged.then(|| row!["tags", "yes: it is a miss if one has been evicted"]));
        }
        let lock = self.lock.as_ref().map(|HeldLock { owner, held_ms, lapses_in_ms, has_waiters }| {
            let waiters = if *has_waiters { ", others wait" } else { "" };
            format!("held by {owner} for {held_ms}, lapses in {lapses_in_ms}{waiters}")
        });
        rows.push(row!["lock", lock.as_deref().unwrap_or("free")]);
        rows.extend((self.failed_loads > 0).then(|| row!["failed loads", self.failed_loads]));
        rows.extend(self.dropped_in_ms.map(|time| row!["dropped in", time]));
        rows
    }
}
