//! A value's shape, which tells types apart, and its digest, which tells values apart.
//!
//! The shape is the set of paths from the root to each scalar or group. A path holds field names and positions,
//! variant names and numbers, and primitive kinds, but no lengths, indices or data. Entries store it, so it must
//! hash the same in every build.

use hashbrown::HashTable;
use serde::Serialize;
use xxhash_rust::xxh3::xxh3_64;

use super::mask::is_mask;
use super::walk::{Group, Halt, Inspector, Member, Scalar, Variant, Walked, walk};

/// Deeper values are not stored, so that reading one cannot overflow the stack.
pub(super) const MAX_DEPTH: usize = 256;

pub(crate) struct Summary {
    pub shape: u64,
    /// Ignores the order within sequences and maps, which a hash table does not keep. Unlike the shape it covers
    /// the names of types, which may be all that tells the variants of an untagged enum apart.
    pub digest: u64,
    #[cfg_attr(not(feature = "bincode"), allow(dead_code))]
    pub skips_fields: bool,
    /// One for each scalar plus the length of all text: about the least that a codec can write.
    pub data_bytes: usize,
    /// The first few different strings that look like a secret's mask.
    pub masks: Vec<String>,
}

impl Summary {
    /// Stops once the value's data passes `max_bytes`.
    pub fn of<T: Serialize>(value: &T, max_bytes: usize) -> Walked<Self> {
        let paths = Some(HashTable::with_capacity(TYPICAL_PATHS));
        let mut summarizer = Summarizer { paths, max_bytes, ..Summarizer::default() };
        let digest = walk(&mut summarizer, value)?;
        let Summarizer { shape, skips_fields, data_bytes, masks, .. } = summarizer;
        Ok(Self { shape, digest, skips_fields, data_bytes, masks })
    }

    /// The digest alone. Equal digests imply equal shapes.
    pub fn digest<T: Serialize>(value: &T) -> Walked<u64> {
        walk(&mut Summarizer { max_bytes: usize::MAX, ..Summarizer::default() }, value)
    }
}

const TYPICAL_PATHS: usize = 28;
/// Each costs one more decoding.
const MAX_MASKS: usize = 4;
const MAX_MASK_BYTES: usize = 64;

/// The steps of a path. Their numbers are part of the stored format.
#[derive(Clone, Copy)]
enum Step {
    None = 1,
    Some = 2,
    Unit = 3,
    Bool = 4,
    Signed = 5,
    Unsigned = 6,
    Float = 7,
    Char = 8,
    Str = 9,
    Bytes = 10,
    Seq = 11,
    Set = 12,
    Map = 13,
    Record = 14,
    Element = 15,
    Key = 16,
    Value = 17,
    Skipped = 18,
}

impl Step {
    #[inline]
    fn sized(self, bytes: u8) -> u64 {
        self as u64 | u64::from(bytes) << 8
    }
}

#[inline]
fn mix(first: u64, second: u64) -> u64 {
    hash_wide(u128::from(first) << 64 | u128::from(second))
}

#[inline]
fn hash_wide(value: u128) -> u64 {
    xxh3_64(&value.to_le_bytes())
}

#[inline]
fn hash_text(text: &str) -> u64 {
    xxh3_64(text.as_bytes())
}

#[inline]
fn name_step(position: u64, name: &str) -> u64 {
    mix(position, hash_text(name))
}

#[inline]
fn variant_step(variant: Variant) -> u64 {
    name_step(variant.index.into(), variant.name)
}

/// A scalar's step, the hash of its data, and the bytes that it counts for.
// Each caller passes one variant, so inlining leaves one arm.
#[inline(always)]
fn describe(scalar: Scalar<'_>) -> (u64, u64, usize) {
    match scalar {
        Scalar::None => (Step::None as u64, 0, 1),
        Scalar::Unit => (Step::Unit as u64, 0, 0),
        Scalar::UnitStruct(name) => (Step::Unit as u64, hash_text(name), 0),
        Scalar::UnitVariant(variant) => (variant_step(variant), hash_text(variant.of), 1),
        Scalar::Bool(value) => (Step::Bool as u64, value.into(), 1),
        Scalar::Signed { value, bytes } => (Step::Signed.sized(bytes), value.cast_unsigned(), 1),
        Scalar::Unsigned { value, bytes } => (Step::Unsigned.sized(bytes), value, 1),
        Scalar::I128(value) => (Step::Signed.sized(16), hash_wide(value.cast_unsigned()), 1),
        Scalar::U128(value) => (Step::Unsigned.sized(16), hash_wide(value), 1),
        Scalar::F32(value) => (Step::Float.sized(4), value.to_bits().into(), 1),
        Scalar::F64(value) => (Step::Float.sized(8), value.to_bits(), 1),
        Scalar::Char(value) => (Step::Char as u64, value.into(), 1),
        Scalar::Str(text) => (Step::Str as u64, hash_text(text), 1 + text.len()),
        Scalar::Bytes(bytes) => (Step::Bytes as u64, xxh3_64(bytes), 1 + bytes.len()),
    }
}

pub(super) fn scalar_digest(scalar: Scalar<'_>) -> u64 {
    let (step, data, _) = describe(scalar);
    mix(step, data)
}

#[derive(Default)]
struct Summarizer {
    /// The path to the part that is being walked.
    path: u64,
    depth: usize,
    /// `None` when the shape is not wanted.
    paths: Option<HashTable<u64>>,
    /// Spares a long run of one primitive the table.
    last_recorded: u64,
    shape: u64,
    skips_fields: bool,
    data_bytes: usize,
    max_bytes: usize,
    masks: Vec<String>,
}

struct Frame {
    /// The path to the group's parent, to return to.
    parent: u64,
    step: u64,
    fields: u64,
    /// The digest of the key whose value comes next, and the step to that value.
    key: (u64, u64),
    digest: u64,
}

impl Summarizer {
    /// Adds the path that ends in `step` to the shape.
    #[inline]
    fn record(&mut self, step: u64) {
        let Some(paths) = &mut self.paths else { return };
        let path = mix(self.path, step);
        if path != self.last_recorded && paths.find(path, |known| *known == path).is_none() {
            paths.insert_unique(path, path, |known| *known);
            self.shape = self.shape.wrapping_add(path);
        }
        self.last_recorded = path;
    }

    /// Takes one step down, and returns the path to go back to.
    #[inline]
    fn descend(&mut self, step: u64) -> u64 {
        let parent = self.path;
        if self.paths.is_some() {
            self.path = mix(parent, step);
        }
        parent
    }

    #[inline]
    fn digest_below<T: Serialize + ?Sized>(&mut self, step: u64, value: &T) -> Walked<u64> {
        if self.depth == MAX_DEPTH {
            return Err(Halt::TooDeep);
        }
        self.depth += 1;
        let parent = self.descend(step);
        let digest = walk(self, value)?;
        self.path = parent;
        self.depth -= 1;
        Ok(digest)
    }
}

impl Inspector for Summarizer {
    type Output = u64;
    type Frame = Frame;

    #[inline]
    fn scalar(&mut self, scalar: Scalar<'_>) -> Walked<u64> {
        let (step, data, bytes) = describe(scalar);
        self.data_bytes += bytes;
        if self.data_bytes > self.max_bytes {
            return Err(Halt::TooLarge);
        }
        self.record(step);
        Ok(mix(step, data))
    }

    #[inline]
    fn string(&mut self, text: &str, _: &'static str) -> Walked<u64> {
        let is_wanted = self.paths.is_some() && text.len() <= MAX_MASK_BYTES && self.masks.len() < MAX_MASKS;
        if is_wanted && is_mask(text) && !self.masks.iter().any(|mask| mask == text) {
            self.masks.push(text.to_owned());
        }
        self.scalar(Scalar::Str(text))
    }

    #[inline]
    fn some<T: Serialize + ?Sized>(&mut self, value: &T) -> Walked<u64> {
        Ok(mix(Step::Some as u64, self.digest_below(Step::Some as u64, value)?))
    }

    #[inline]
    fn newtype<T: Serialize + ?Sized>(&mut self, name: &'static str, value: &T) -> Walked<u64> {
        Ok(mix(hash_text(name), walk(self, value)?))
    }

    #[inline]
    fn open(&mut self, group: Group) -> Walked<Frame> {
        let (step, type_name) = match group {
            Group::Seq => (Step::Seq as u64, ""),
            Group::Set => (Step::Set as u64, ""),
            Group::Map(_) => (Step::Map as u64, ""),
            Group::Tuple => (Step::Record as u64, ""),
            Group::Struct(name) => (Step::Record as u64, name),
            Group::Variant(variant) => (variant_step(variant), variant.of),
        };
        Ok(Frame { parent: self.descend(step), step, fields: 0, key: (0, 0), digest: hash_text(type_name) })
    }

    #[inline]
    fn member<T: Serialize + ?Sized>(&mut self, frame: &mut Frame, member: Member, value: &T) -> Walked {
        let digest = match member {
            Member::Element => self.digest_below(Step::Element as u64, value)?,
            Member::Numbered | Member::Field(_) => {
                let step = name_step(frame.fields, if let Member::Field(name) = member { name } else { "" });
                frame.fields += 1;
                mix(step, self.digest_below(step, value)?)
            }
            Member::Key | Member::FieldKey => {
                let key = self.digest_below(Step::Key as u64, value)?;
                frame.key = (key, if let Member::FieldKey = member { key } else { Step::Value as u64 });
                return Ok(());
            }
            Member::Value => mix(frame.key.0, self.digest_below(frame.key.1, value)?),
        };
        frame.digest = frame.digest.wrapping_add(digest);
        Ok(())
    }

    fn skipped(&mut self, frame: &mut Frame, field: &'static str) {
        let step = mix(name_step(frame.fields, field), Step::Skipped as u64);
        self.record(step);
        self.skips_fields = true;
        frame.fields += 1;
        frame.digest = frame.digest.wrapping_add(step);
    }

    #[inline]
    fn close(&mut self, frame: Frame) -> Walked<u64> {
        self.record(frame.fields);
        self.path = frame.parent;
        Ok(mix(frame.step, frame.digest))
    }
}
