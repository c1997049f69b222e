//! The bytes of an entry: a lock section that the store's scripts change, then a value section that
//! only processes read. `docs/how-it-works.md` has the layout.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::address::Address;
use crate::time::{StoreTime, millis};
use crate::value::Encoding;

/// The last byte is the format version.
const MAGIC: [u8; 3] = [0xCA, 0xC4, 1];
pub(crate) const LOCK_LEN: usize = 37;
const CHECKSUM_LEN: usize = 8;
pub(crate) const VALUE_ID_LEN: usize = 24;
pub(crate) const HEADER_LEN: usize = LOCK_LEN + 59;

/// Names a lock's owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Token(pub u64);

/// Hands out tokens that are evenly spread and never repeat.
pub(crate) struct Tokens(pub AtomicU64);

impl Tokens {
    /// Seeded by the operating system: processes that start together must not draw the same tokens.
    pub(crate) fn new() -> Self {
        Self(RandomState::new().hash_one(()).into())
    }

    pub(crate) fn next(&self) -> Token {
        const ODD_GOLDEN_RATIO: u64 = 0x9E37_79B9_7F4A_7C15;
        Token(self.0.fetch_add(ODD_GOLDEN_RATIO, Relaxed).max(1))
    }
}

/// Names one round of loading. The store mints it, and no two are alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Epoch {
    /// Grows from each epoch of a key to the next, which makes it a fencing token.
    pub micros: u64,
    pub nonce: u64,
}

impl Epoch {
    fn read(bytes: &mut &[u8]) -> Option<Self> {
        let (micros, nonce) = (bytes.get_f64_le() as u64, bytes.get_u64_le());
        (nonce != 0).then_some(Self { micros, nonce })
    }

    fn write(epoch: Option<Self>, out: &mut impl BufMut) {
        let Self { micros, nonce } = epoch.unwrap_or(Self { micros: 0, nonce: 0 });
        out.put_f64_le(micros as f64);
        out.put_u64_le(nonce);
    }
}

/// The lock section. Its times are doubles, because Lua has no other numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct LockState {
    pub waited: bool,
    /// Loads that have failed in a row.
    pub failures: u8,
    pub epoch: Option<Epoch>,
    pub owner: Option<Token>,
    /// When the lock lapses or, with no owner, when a failed refresh may be tried again.
    pub deadline: StoreTime,
}

impl LockState {
    /// `None` for a missing key and for foreign data.
    pub(crate) fn read(entry: &[u8]) -> Option<Self> {
        let mut bytes = entry.get(..LOCK_LEN)?.strip_prefix(&MAGIC)?;
        Some(Self {
            waited: bytes.get_u8() != 0,
            failures: bytes.get_u8(),
            epoch: Epoch::read(&mut bytes),
            owner: Some(Token(bytes.get_u64_le())).filter(|token| token.0 != 0),
            deadline: StoreTime(bytes.get_f64_le() as u64),
        })
    }

    pub(crate) fn write(&self, out: &mut impl BufMut) {
        out.put_slice(&MAGIC);
        out.put_u8(self.waited.into());
        out.put_u8(self.failures);
        Epoch::write(self.epoch, out);
        out.put_u64_le(self.owner.map_or(0, |token| token.0));
        out.put_f64_le(self.deadline.0 as f64);
    }
}

/// The start of a value section, sound or not: enough to tell one stored value from another.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct ValueId(smallvec::SmallVec<[u8; VALUE_ID_LEN]>);

impl ValueId {
    /// Empty if the entry has no value.
    pub(crate) fn of(entry: &[u8]) -> Self {
        let section = entry.get(LOCK_LEN..).unwrap_or_default();
        Self(smallvec::SmallVec::from_slice(&section[..section.len().min(VALUE_ID_LEN)]))
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub(crate) fn epoch(&self) -> Option<Epoch> {
        Epoch::read(&mut self.0.get(CHECKSUM_LEN..VALUE_ID_LEN)?)
    }
}

/// The epoch in which an entry's value was loaded.
pub(crate) fn value_epoch(entry: &[u8]) -> Option<Epoch> {
    ValueId::of(entry).epoch()
}

/// Sums up the generations of an entry's tags, in any order. Evicting a tag changes it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Stamp(u64);

impl Stamp {
    /// Adds a tag, given what its key holds. `None` if it has no generation.
    ///
    /// A tag is an entry with an open epoch and no value. An entry with a value can serve as one too.
    pub(crate) fn with(self, tag: &Address, entry: &[u8]) -> Option<Self> {
        let lock = LockState::read(entry)?;
        match value_epoch(entry) {
            Some(epoch) => Some(self.with_value(tag, epoch)),
            None => Some(self.add(tag, lock.epoch?, false)),
        }
    }

    /// Adds a tag that holds a value of this epoch. That is another generation than the same epoch
    /// while it was open, since a put writes to the database in between.
    pub(crate) fn with_value(self, tag: &Address, epoch: Epoch) -> Self {
        self.add(tag, epoch, true)
    }

    fn add(self, tag: &Address, epoch: Epoch, has_value: bool) -> Self {
        let mut generation = [has_value.into(); 17];
        Epoch::write(Some(epoch), &mut generation.as_mut_slice());
        Self(self.0.wrapping_add(xxh3_64_with_seed(&generation, xxh3_64(tag.bytes()))))
    }
}

/// The epoch and the tag generations under which a value is loaded. Any eviction that concerns it changes one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct LoadId {
    pub epoch: Epoch,
    pub stamp: Stamp,
}

/// What a value section holds.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Content {
    Value(Encoding),
    /// The function returned `None`.
    None,
    /// It returned its `not_found` error, or a batch left the id out.
    NotFound,
}

impl Content {
    #[inline]
    pub(crate) fn is_absence(self) -> bool {
        !matches!(self, Self::Value(_))
    }
}

/// What the value section says about its payload.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ValueHeader {
    pub epoch: Option<Epoch>,
    pub expires: StoreTime,
    pub load_time: Duration,
    pub version: u32,
    pub content: Content,
    pub stamp: Stamp,
}

/// A value section whose checksum has been verified.
#[derive(Clone)]
pub(crate) struct StoredValue {
    pub id: ValueId,
    pub header: ValueHeader,
    pub payload: Bytes,
}

impl StoredValue {
    pub(crate) fn new(entry: &Bytes, header: ValueHeader) -> Self {
        Self { id: ValueId::of(entry), header, payload: entry.slice(HEADER_LEN..) }
    }
}

/// A value section that fails its checksum, or bytes in a format that this release does not know.
#[derive(Debug)]
pub(crate) struct Damaged;

impl ValueHeader {
    /// For a value that was loaded without the lock, and goes only to callers in this process.
    pub(crate) fn unstored(content: Content, version: u32) -> Self {
        let (expires, load_time, stamp) = Default::default();
        Self { epoch: None, expires, load_time, version, content, stamp }
    }

    /// The same value from a load that ended at `ended`. With no `life` it is only for that load's waiters.
    pub(crate) fn of_load(self, load: LoadId, ended: StoreTime, life: Option<Duration>) -> Self {
        Self {
            epoch: Some(load.epoch),
            stamp: load.stamp,
            // From the epoch's start, also after a takeover, so that readers can tell when the load ended.
            load_time: StoreTime(load.epoch.micros / 1000).until(ended),
            expires: life.map_or(StoreTime::default(), |life| ended.plus(life)),
            ..self
        }
    }

    pub(crate) fn load(&self) -> Option<LoadId> {
        self.epoch.map(|epoch| LoadId { epoch, stamp: self.stamp })
    }

    /// When its load ended.
    #[inline]
    pub(crate) fn loaded(&self) -> StoreTime {
        StoreTime(self.epoch.map_or(0, |epoch| epoch.micros / 1000)).plus(self.load_time)
    }

    /// Whether it expired in 1970, which no stale window of any release reaches back to.
    pub(crate) fn is_for_waiters(&self) -> bool {
        self.expires == StoreTime::default()
    }

    /// The header and payload of an entry's value, if it has one.
    #[inline]
    pub(crate) fn read<'a>(address: &Address, entry: &'a [u8]) -> Result<Option<(Self, &'a [u8])>, Damaged> {
        match (entry.len(), entry.starts_with(&MAGIC)) {
            (0, _) | (LOCK_LEN, true) => return Ok(None),
            (HEADER_LEN.., true) => {}
            _ => return Err(Damaged),
        }
        let mut bytes = &entry[LOCK_LEN..];
        if bytes.get_u64_le() != checksum(address, bytes) {
            return Err(Damaged);
        }
        let epoch = Epoch::read(&mut bytes);
        let expires = StoreTime(bytes.get_u64_le());
        let load_time = Duration::from_millis(bytes.get_u32_le().into());
        let version = bytes.get_u32_le();
        let content = match (bytes.get_u8(), bytes.get_u16_le(), bytes.get_u64_le()) {
            (0, codec, shape) => Content::Value(Encoding { codec, shape }),
            (1, ..) => Content::None,
            (2, ..) => Content::NotFound,
            _ => return Err(Damaged),
        };
        let stamp = Stamp(bytes.get_u64_le());
        Ok(Some((Self { epoch, expires, load_time, version, content, stamp }, bytes)))
    }

    /// Makes a whole, unlocked entry of [`HEADER_LEN`] spare bytes followed by the payload.
    pub(crate) fn write(&self, address: &Address, entry: &mut [u8]) {
        let (mut front, checked) = entry.split_at_mut(LOCK_LEN + CHECKSUM_LEN);
        let (kind, codec, shape) = match self.content {
            Content::Value(Encoding { codec, shape }) => (0, codec, shape),
            Content::None => (1, 0, 0),
            Content::NotFound => (2, 0, 0),
        };
        let mut out = &mut *checked;
        Epoch::write(self.epoch, &mut out);
        out.put_u64_le(self.expires.0);
        out.put_u32_le(millis(self.load_time).try_into().unwrap_or(u32::MAX));
        out.put_u32_le(self.version);
        out.put_u8(kind);
        out.put_u16_le(codec);
        out.put_u64_le(shape);
        out.put_u64_le(self.stamp.0);
        LockState::default().write(&mut front);
        front.put_u64_le(checksum(address, checked));
    }
}

/// Covers the address too, so that one key's bytes never pass as another's.
#[inline]
fn checksum(address: &Address, bytes: &[u8]) -> u64 {
    xxh3_64(bytes) ^ xxh3_64(address.bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample(address: &Address) -> Vec<u8> {
        let mut entry = [&[0; HEADER_LEN][..], b"payload"].concat();
        ValueHeader {
            epoch: Some(Epoch { micros: 1_800_000_000_000_000, nonce: 7 }),
            expires: StoreTime(1_800_000_600_000),
            load_time: Duration::from_millis(20),
            version: 3,
            content: Content::Value(Encoding { codec: 1, shape: 9 }),
            stamp: Stamp(5),
        }
        .write(address, &mut entry);
        entry
    }

    #[test]
    fn format_1_keeps_its_bytes() {
        let hex: String =
            sample(&Address::new(b"cache:books:1")).iter().map(|b| format!("{b:02x}")).collect();
        assert_eq!(
            hex,
            "cac401000000000000000000000000000000000000000000000000000000000000000000004a23c94b6d3825ad000062a25c9419430700000000000000c0776518a30100001400000003000000000100090000000000000005000000000000007061796c6f6164"
        );
    }

    #[test]
    fn any_damage_to_the_value_section_is_noticed() {
        let address = Address::new(b"cache:books:1");
        let entry = sample(&address);
        assert_eq!(ValueHeader::read(&address, &entry).unwrap().unwrap().1, b"payload");
        assert!(ValueHeader::read(&Address::new(b"cache:books:2"), &entry).is_err());
        for at in LOCK_LEN..entry.len() {
            let mut flipped = entry.clone();
            flipped[at] ^= 1;
            assert!(ValueHeader::read(&address, &flipped).is_err(), "a flipped bit in byte {at}");
            assert!(!matches!(ValueHeader::read(&address, &entry[..at]), Ok(Some(_))), "cut at byte {at}");
        }
    }
}
