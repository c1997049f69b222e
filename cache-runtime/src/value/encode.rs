//! Writes a payload, and proves that it reads back as the same value.

use std::io::{self, Write};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Encoding;
use super::codec::{self, Codec, MessagePack};
use super::outer::{Outer, Rewrapped, Unwrapped};
use super::survey::{MAX_DEPTH, Survey};
use super::verified::Pairing;
use super::walk::Halt;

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
    #[error("the value is nested more than {MAX_DEPTH} levels deep")]
    TooDeep,
    #[error("the value cannot be encoded, because {0}")]
    Unserializable(String),
    #[error("the {codec} codec cannot write this value")]
    Unwritable { codec: &'static str },
    #[error("the value's `Deserialize` rejects what its `Serialize` wrote with the {codec} codec")]
    Unreadable { codec: &'static str },
    #[error("the value reads back as a different value with the {codec} codec")]
    Altered { codec: &'static str },
}

type Outcome = Result<Encoded, EncodeError>;

pub(super) fn automatic<T>(value: &T, max_bytes: usize, out: &mut Vec<u8>) -> Outcome
where
    T: Serialize + DeserializeOwned,
{
    encode(value, max_bytes, |original| {
        // Without field names, the field after a skipped one would be read in its place.
        #[cfg(feature = "bincode")]
        if !original.survey.skips_fields
            && let outcome @ (Ok(_) | Err(EncodeError::TooLarge { .. })) =
                original.append::<codec::Bincode>(out)
        {
            return outcome;
        }
        original.append::<MessagePack>(out)
    })
}

pub(super) fn pinned<T, C: Codec>(value: &T, max_bytes: usize, out: &mut Vec<u8>) -> Outcome
where
    T: Serialize + DeserializeOwned,
{
    encode(value, max_bytes, |original| original.append::<C>(out))
}

fn encode<T: Serialize>(
    value: &T,
    max_bytes: usize,
    append: impl FnOnce(Original<'_, T>) -> Outcome,
) -> Outcome {
    let value = Unwrapped::new(value);
    match value.outer {
        Outer::None => return Ok(Encoded::None),
        Outer::Err => return Ok(Encoded::Err),
        Outer::Some | Outer::Other => {}
    }
    let survey = Survey::of(&value, max_bytes).map_err(|halt| match halt {
        Halt::TooLarge => EncodeError::TooLarge { max_bytes },
        Halt::TooDeep => EncodeError::TooDeep,
        Halt::Failed(_) | Halt::Done => EncodeError::Unserializable(halt.to_string()),
    })?;
    append(Original { value, survey, max_bytes })
}

struct Original<'a, T> {
    value: Unwrapped<'a, T>,
    survey: Survey,
    max_bytes: usize,
}

impl<T: Serialize + DeserializeOwned> Original<'_, T> {
    fn append<C: Codec>(&self, out: &mut Vec<u8>) -> Outcome {
        let start = out.len();
        let checked = self.write::<C>(out).and_then(|()| self.read_back::<C>(&out[start..]));
        checked.inspect_err(|_| out.truncate(start))?;
        let encoding = Encoding { codec: codec::id::<C>(), shape: self.survey.shape };
        Pairing::of::<T>(encoding).remember();
        #[cfg(feature = "lz4")]
        let encoding = super::compression::compress(encoding, out, start);
        Ok(Encoded::Value(encoding))
    }

    fn write<C: Codec>(&self, out: &mut Vec<u8>) -> Result<(), EncodeError> {
        // Room for wide numbers and length prefixes, so that most payloads need one allocation.
        out.reserve(self.survey.data_bytes + self.survey.data_bytes / 4 + 32);
        let mut capped = Capped { out, room: Some(self.max_bytes) };
        let written = C::encode(&self.value, &mut capped);
        if capped.room.is_none() {
            return Err(EncodeError::TooLarge { max_bytes: self.max_bytes });
        }
        written.map_err(|_| EncodeError::Unwritable { codec: C::NAME })
    }

    fn read_back<C: Codec>(&self, payload: &[u8]) -> Result<(), EncodeError> {
        let Rewrapped::<T>(copy) =
            C::decode(payload).map_err(|_| EncodeError::Unreadable { codec: C::NAME })?;
        let unwrapped = Unwrapped::new(&copy);
        let is_same = unwrapped.outer == self.value.outer
            && Survey::digest(&unwrapped).is_ok_and(|digest| digest == self.survey.digest);
        if is_same { Ok(()) } else { Err(EncodeError::Altered { codec: C::NAME }) }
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
