//! Turns values into payloads and back, without ever giving a reader a different value.

mod codec;
mod compare;
#[cfg(feature = "lz4")]
mod compression;
mod debug;
mod decode;
mod encode;
mod fields;
mod footprint;
mod guard;
mod mask;
mod outer;
mod skipped;
mod summary;
#[cfg(test)]
mod tests;
mod verified;
pub(crate) mod walk;

use futures_util::TryFutureExt;
use serde::Serialize;
use serde::de::DeserializeOwned;

#[cfg(feature = "bincode")]
pub use codec::Bincode;
#[cfg(feature = "json")]
pub use codec::Json;
#[cfg(any(test, feature = "cli"))]
pub(crate) use codec::codec_name;
pub use codec::{Codec, MessagePack};
pub(crate) use compare::{Comparison, EqFn};
pub(crate) use debug::DebugFn;
pub(crate) use decode::DecodeError;
use encode::Rules;
pub(crate) use encode::{EncodeError, Encoded};
pub(crate) use mask::is_mask;
pub(crate) use skipped::Wanted;
pub(crate) use summary::Summary;

use crate::types::copy_for_any;

/// How a payload was written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Encoding {
    pub codec: u16,
    pub shape: u64,
}

type Encode<T> = fn(&T, &Rules<T>, usize, &mut Vec<u8>) -> Result<Encoded, EncodeError>;

/// Everything that needs `T`'s serde impls, as function pointers, so that the flow needs no bounds.
#[doc(hidden)]
pub struct Format<T> {
    encode: Encode<T>,
    rules: Rules<T>,
    decode: fn(Encoding, &[u8]) -> Result<T, DecodeError>,
    none: fn() -> Option<T>,
    footprint: fn(&T) -> usize,
}

impl<T: Serialize + DeserializeOwned> Format<T> {
    /// Writes with the first of bincode, MessagePack and JSON that reads the value back.
    pub const fn automatic() -> Self {
        Self {
            encode: encode::automatic,
            rules: Rules { comparison: Comparison::NONE, is_lossy: false },
            decode: decode::built_in,
            none: outer::none,
            footprint: footprint::footprint,
        }
    }

    /// Writes with `C` alone, and still reads every built-in codec.
    pub const fn pinned<C: Codec>() -> Self {
        Self {
            encode: encode::pinned::<T, C>,
            decode: decode::pinned_or_built_in::<T, C>,
            ..Self::automatic()
        }
    }
}

/// What the entry of a `local_only` value says: that there is one.
const NO_PAYLOAD: Encoded = Encoded::Value(Encoding { codec: 0, shape: 0 });

impl<T> Format<Option<T>> {
    pub(crate) const LOCAL_ONLY_OPTION: Self = Self {
        encode: |value, _, _, _| Ok(if value.is_some() { NO_PAYLOAD } else { Encoded::None }),
        none: || Some(None),
        ..Self::LOCAL_ONLY
    };
}

impl<T> Format<T> {
    pub(crate) const LOCAL_ONLY: Self = Self {
        encode: |_, _, _, _| Ok(NO_PAYLOAD),
        rules: Rules { comparison: Comparison::NONE, is_lossy: false },
        decode: |_, _| Err(DecodeError::Mismatch),
        none: || None,
        footprint: |_| 0,
    };

    /// Also compares a value with its decoded copy by these, which generated code gets from a `Probe`.
    #[must_use]
    pub const fn compared(mut self, eq: Option<EqFn<T>>, debug: Option<DebugFn<T>>) -> Self {
        self.rules.comparison = Comparison { eq, debug };
        self
    }

    /// Stores a value even if it reads back differently. The body's output must go through [`Self::as_read`].
    #[must_use]
    pub const fn lossy(mut self) -> Self {
        self.rules.is_lossy = true;
        self
    }

    /// What a reader would get for `value`: the decoded copy if the format is lossy, and otherwise `value` itself.
    pub fn as_read(&self, value: T) -> T {
        let mut payload = Vec::new();
        if self.rules.is_lossy
            && let Ok(Encoded::Value(encoding)) = self.encode(&value, usize::MAX, &mut payload)
            && let Ok(copy) = self.decode(encoding, &payload)
        {
            return copy;
        }
        value
    }

    /// Maps what a body returns with [`Self::as_read`].
    pub fn map_body<E>(self, body: impl Future<Output = Result<T, E>>) -> impl Future<Output = Result<T, E>> {
        body.map_ok(move |value| self.as_read(value))
    }

    /// Appends the payload to `out`, but only if the outcome is [`Encoded::Value`]. `Some(x)` is written as `x`.
    pub(crate) fn encode(
        &self,
        value: &T,
        max_bytes: usize,
        out: &mut Vec<u8>,
    ) -> Result<Encoded, EncodeError> {
        (self.encode)(value, &self.rules, max_bytes, out)
    }

    /// Reads a payload whose checksum the caller has verified.
    pub(crate) fn decode(&self, encoding: Encoding, payload: &[u8]) -> Result<T, DecodeError> {
        #[cfg(feature = "lz4")]
        if encoding.codec & codec::COMPRESSED != 0 {
            let (encoding, payload) = compression::expand(encoding, payload)?;
            return (self.decode)(encoding, &payload);
        }
        (self.decode)(encoding, payload)
    }

    /// The value that [`Encoded::None`] stands for, if `T` has one.
    pub(crate) fn none(&self) -> Option<T> {
        (self.none)()
    }

    /// Estimates the heap bytes that `value` owns, which leaves out `size_of::<T>()`.
    pub(crate) fn footprint(&self, value: &T) -> usize {
        (self.footprint)(value)
    }
}

copy_for_any!(Format<T>, Rules<T>, Comparison<T>);
