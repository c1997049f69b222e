//! Writes a payload, and proves that it reads back as the same value.

use std::any::type_name;
use std::io::{self, Write};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::codec::{self, Codec, MessagePack};
use super::compare::Comparison;
use super::fields::Fields;
use super::outer::{Outer, Rewrapped, Unwrapped};
use super::skipped::Wanted;
use super::summary::{MAX_DEPTH, Summary};
use super::verified::Fingerprint;
use super::walk::Halt;
use super::{Encoding, mask};

#[derive(Debug, PartialEq)]
pub(crate) enum Encoded {
    /// The payload was appended.
    Value(Encoding),
    /// The value is `None` or `Ok(None)`.
    None,
    /// The value is a `Result::Err`.
    Err,
}

/// Why a value cannot be stored. Holds none of its data.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum EncodeError {
    #[error("the value takes more than the limit of {max_bytes} bytes")]
    TooLarge { max_bytes: usize },
    #[error("a `{type_name}` is nested more than {MAX_DEPTH} levels deep. {UNENCODED}")]
    TooDeep { type_name: &'static str },
    #[error("a `{type_name}` cannot be encoded, because {cause}. {UNENCODED}")]
    Unserializable { type_name: &'static str, cause: String },
    #[error("the {codec} codec cannot write a `{type_name}`. {UNENCODED}")]
    Unwritable { type_name: &'static str, codec: &'static str },
    #[error("the `Deserialize` of `{type_name}` rejects what its `Serialize` wrote as {codec}. {UNENCODED}")]
    Unreadable { type_name: &'static str, codec: &'static str },
    #[error(
        "a `{type_name}` reads back as a different value{}. Add `lossy` to cache what survives, or `local_only` \
         to keep the whole value in this process",
        field.as_ref().map(|field| format!(", in the field `{field}`")).unwrap_or_default()
    )]
    Altered { type_name: &'static str, field: Option<String> },
}

const UNENCODED: &str = "Add `local_only` to keep it in this process, unencoded";

/// What is asked of the copy that a reader would get.
pub(super) struct Rules<T> {
    pub comparison: Comparison<T>,
    /// Whether it may differ from the original.
    pub is_lossy: bool,
}

type EncodeResult = Result<Encoded, EncodeError>;

pub(super) fn automatic<T>(value: &T, rules: &Rules<T>, max_bytes: usize, out: &mut Vec<u8>) -> EncodeResult
where
    T: Serialize + DeserializeOwned,
{
    encode(value, rules, max_bytes, |original| {
        // Without field names, the field after a skipped one would be read in its place. For the same reason,
        // not even a lossy value may read back from bincode with other data.
        #[cfg(feature = "bincode")]
        if !original.summary.skips_fields
            && let outcome @ (Ok(_) | Err(Failure::TooLarge)) = original.append::<codec::Bincode>(out, false)
        {
            return outcome;
        }
        let outcome = original.append::<MessagePack>(out, rules.is_lossy);
        // Some types, such as `RawValue`, work with JSON alone.
        #[cfg(feature = "json")]
        match outcome {
            Err(Failure::Unwritable(_) | Failure::Unreadable(_)) => {
                return original.append::<codec::Json>(out, rules.is_lossy);
            }
            // JSON may differ in more places, such as a NaN, so the first failure is the one to report.
            Err(Failure::Altered(_)) => {
                return original.append::<codec::Json>(out, rules.is_lossy).or(outcome);
            }
            Ok(_) | Err(Failure::TooLarge | Failure::Masked(_)) => {}
        }
        outcome
    })
}

pub(super) fn pinned<T, C: Codec>(
    value: &T,
    rules: &Rules<T>,
    max_bytes: usize,
    out: &mut Vec<u8>,
) -> EncodeResult
where
    T: Serialize + DeserializeOwned,
{
    encode(value, rules, max_bytes, |original| original.append::<C>(out, rules.is_lossy))
}

fn encode<T: Serialize + DeserializeOwned>(
    value: &T,
    rules: &Rules<T>,
    max_bytes: usize,
    append: impl FnOnce(&Original<'_, T>) -> Result<Encoding, Failure<T>>,
) -> EncodeResult {
    let (unwrapped, type_name) = (Unwrapped::new(value), type_name::<T>());
    match unwrapped.outer {
        Outer::None => return Ok(Encoded::None),
        Outer::Err => return Ok(Encoded::Err),
        Outer::Some | Outer::Other => {}
    }
    let summary = Summary::of(&unwrapped, max_bytes).map_err(|halt| match halt {
        Halt::TooLarge => EncodeError::TooLarge { max_bytes },
        Halt::TooDeep => EncodeError::TooDeep { type_name },
        Halt::Failed(_) | Halt::Done => EncodeError::Unserializable { type_name, cause: halt.to_string() },
    })?;
    let original = Original { value, unwrapped, summary, rules, max_bytes };
    append(&original).map(Encoded::Value).map_err(|failure| original.explain(failure))
}

/// Why one codec did not do. Only the last is explained, since that takes time.
enum Failure<T> {
    TooLarge,
    Unwritable(&'static str),
    Unreadable(&'static str),
    /// With the copy.
    Altered(T),
    /// With the field.
    Masked(Option<String>),
}

struct Original<'a, T> {
    value: &'a T,
    unwrapped: Unwrapped<'a, T>,
    summary: Summary,
    rules: &'a Rules<T>,
    max_bytes: usize,
}

impl<T: Serialize + DeserializeOwned> Original<'_, T> {
    /// With `may_change`, the copy need not even serialize as the original does.
    fn append<C: Codec>(&self, out: &mut Vec<u8>, may_change: bool) -> Result<Encoding, Failure<T>> {
        let start = out.len();
        let shape = self.write::<C>(out).and_then(|()| self.read_back::<C>(&out[start..], may_change));
        let shape = shape.inspect_err(|_| out.truncate(start))?;
        let encoding = Encoding { codec: codec::id::<C>(), shape };
        Fingerprint::of::<T>(encoding).remember();
        #[cfg(feature = "lz4")]
        let encoding = super::compression::compress(encoding, out, start);
        Ok(encoding)
    }

    fn write<C: Codec>(&self, out: &mut Vec<u8>) -> Result<(), Failure<T>> {
        // Room for wide numbers and length prefixes, so that most payloads need one allocation.
        out.reserve(self.summary.data_bytes + self.summary.data_bytes / 4 + 32);
        let mut capped = Capped { out, room: Some(self.max_bytes) };
        let written = C::encode(&self.unwrapped, &mut capped);
        if capped.room.is_none() {
            return Err(Failure::TooLarge);
        }
        written.map_err(|_| Failure::Unwritable(C::NAME))
    }

    /// Returns the shape that a reader will find.
    fn read_back<C: Codec>(&self, payload: &[u8], may_change: bool) -> Result<u64, Failure<T>> {
        let Rewrapped::<T>(copy) = C::decode(payload).map_err(|_| Failure::Unreadable(C::NAME))?;
        let unwrapped = Unwrapped::new(&copy);
        let serializes_alike = unwrapped.outer == self.unwrapped.outer
            && Summary::digest(&unwrapped).is_ok_and(|digest| digest == self.summary.digest);
        if !serializes_alike {
            if may_change && let Ok(summary) = Summary::of(&unwrapped, usize::MAX) {
                return Ok(summary.shape);
            }
            return Err(Failure::Altered(copy));
        }
        if !self.rules.is_lossy {
            let comparison = self.rules.comparison;
            if comparison.differ(self.value, &copy) {
                return Err(Failure::Altered(copy));
            }
            if let Some(field) = comparison.skipped_field(self.value, self.summary.shape, Wanted::Masked) {
                return Err(Failure::Masked(Some(field)));
            }
            self.summary.masks.iter().try_for_each(|mask| Self::check_mask::<C>(payload, mask))?;
        }
        Ok(self.summary.shape)
    }

    /// Finds a secret whose `Serialize` masks it, even if it has no `PartialEq` and hides from `Debug` too.
    fn check_mask<C: Codec>(payload: &[u8], mask: &str) -> Result<(), Failure<T>> {
        if let Some(payload) = mask::overwrite(payload, mask)
            && let Ok(Rewrapped::<T>(copy)) = C::decode(&payload)
            && Summary::of(&copy, usize::MAX)
                .is_ok_and(|summary| summary.masks.iter().any(|found| found == mask))
        {
            return Err(Failure::Masked(Fields::of_serialize(&copy).holding(mask)));
        }
        Ok(())
    }

    #[cold]
    fn explain(&self, failure: Failure<T>) -> EncodeError {
        let type_name = type_name::<T>();
        match failure {
            Failure::TooLarge => EncodeError::TooLarge { max_bytes: self.max_bytes },
            Failure::Unwritable(codec) => EncodeError::Unwritable { type_name, codec },
            Failure::Unreadable(codec) => EncodeError::Unreadable { type_name, codec },
            Failure::Masked(field) => EncodeError::Altered { type_name, field },
            Failure::Altered(copy) => {
                let field = Fields::of_serialize(self.value)
                    .first_difference(&Fields::of_serialize(&copy))
                    .or_else(|| self.rules.comparison.differing_field(self.value, &copy));
                EncodeError::Altered { type_name, field }
            }
        }
    }
}

/// Appends to a buffer, up to a limit.
struct Capped<'a> {
    out: &'a mut Vec<u8>,
    /// `None` once a write did not fit.
    room: Option<usize>,
}

impl Write for Capped<'_> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.room = self.room.and_then(|room| room.checked_sub(bytes.len()));
        self.room.ok_or(io::ErrorKind::FileTooLarge)?;
        self.out.extend_from_slice(bytes);
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
