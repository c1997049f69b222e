//! `caches` and `locks`, which walk the whole namespace, and look at the session's partition.

use std::cell::Cell;
use std::collections::BTreeMap;

use serde::Serialize;

use super::output::{Report, Size, printable, row, with_progress};
use super::show::HeldLock;
use super::{Result, Session};
use crate::address::{LOCKS, MARKERS, TAGS, is_name};
use crate::entry::LOCK_LEN;
use crate::store::redis::KeySummary;

async fn walk(session: &Session, mut visit: impl FnMut(KeySummary)) -> Result<()> {
    let (prefix, seen) = (format!("{}:", session.namespace()), Cell::new(0_u64));
    let work = async {
        for primary in session.store.primaries().await? {
            let visit = |key: KeySummary| {
                seen.set(seen.get() + 1);
                if key.address.key().starts_with(session.runtime.partition.path().as_bytes()) {
                    visit(key);
                }
            };
            primary.walk(prefix.as_bytes(), visit).await?;
        }
        Ok(())
    };
    with_progress(|| format!("scanning: {} keys so far", seen.get()), work).await
}

#[derive(Default, Serialize)]
pub(super) struct Caches {
    caches: BTreeMap<String, Totals>,
    tags: u64,
    /// Keys in the namespace that the runtime did not write.
    foreign_keys: u64,
}

#[derive(Default, Serialize)]
struct Totals {
    entries: u64,
    bytes: Size,
    largest_bytes: Size,
    loading: u64,
}

pub(super) async fn caches(session: &Session) -> Result<Caches> {
    let mut report = Caches::default();
    walk(session, |KeySummary { address, lock, bytes, now }| match (&*address.cache_name(), lock) {
        (TAGS, Some(_)) => report.tags += 1,
        (LOCKS, Some(_)) | (MARKERS, _) => {}
        (name, Some(lock)) if is_name(name) => {
            let totals = report.caches.entry(name.to_owned()).or_default();
            totals.entries += u64::from(bytes > LOCK_LEN as u64);
            totals.loading += u64::from(HeldLock::of(&lock, now).is_some());
            totals.bytes.0 += bytes;
            totals.largest_bytes = totals.largest_bytes.max(Size(bytes));
        }
        _ => report.foreign_keys += 1,
    })
    .await?;
    Ok(report)
}

impl Report for Caches {
    fn rows(&self) -> Vec<Vec<String>> {
        let mut rows = vec![row!["CACHE", "ENTRIES", "SIZE", "LARGEST", "LOADING"]];
        for (name, totals) in &self.caches {
            rows.push(row![name, totals.entries, totals.bytes, totals.largest_bytes, totals.loading]);
        }
        rows.push(row![format!("tags: {}, foreign keys: {}", self.tags, self.foreign_keys)]);
        rows
    }
}

#[derive(Serialize)]
pub(super) struct Locks {
    locks: Vec<LockedKey>,
}

#[derive(Serialize)]
struct LockedKey {
    cache: String,
    key: String,
    #[serde(flatten)]
    lock: HeldLock,
}

/// The longest held come first.
pub(super) async fn locks(session: &Session) -> Result<Locks> {
    let mut locks = Vec::new();
    walk(session, |KeySummary { address, lock, now, .. }| {
        locks.extend(lock.and_then(|lock| HeldLock::of(&lock, now)).map(|lock| LockedKey {
            cache: printable(&address.cache_name()),
            key: printable(&String::from_utf8_lossy(address.key())),
            lock,
        }));
    })
    .await?;
    locks.sort_by_key(|locked| std::cmp::Reverse(locked.lock.held_ms.0));
    Ok(Locks { locks })
}

impl Report for Locks {
    fn rows(&self) -> Vec<Vec<String>> {
        let mut rows = vec![row!["CACHE", "OWNER", "HELD", "LAPSES IN", "WAITERS", "KEY"]];
        for LockedKey { cache, key, lock } in &self.locks {
            let waiters = if lock.has_waiters { "yes" } else { "no" };
            rows.push(row![cache, lock.owner, lock.held_ms, lock.lapses_in_ms, waiters, key]);
        }
        rows
    }
}
