//! Turns values into payloads and back, without ever giving a reader a different value.

mod codec;
#[cfg(feature = "lz4")]
mod compression;
mod decode;
mod encode;
mod footprint;
mod guard;
mod outer;
mod survey;
#[cfg(test)]
mod tests;
mod verified;
pub(crate) mod walk;

use serde::Serialize;
use serde::de::DeserializeOwned;

#[cfg(feature = "bincode")]
pub use codec::Bincode;
#[cfg(feature = "json")]
pub use codec::Json;
#[cfg(any(test, feature = "cli"))]
pub(crate) use codec::codec_name;
pub use codec::{Codec, MessagePack};
pub(crate) use decode::DecodeError;
pub(crate) use encode::{EncodeError, Encoded};

/// How a payload was written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Encoding {
    pub codec: u16,
    pub shape: u64,
}

type Encode<T> = fn(&T, usize, &mut Vec<u8>) -> Result<Encoded, EncodeError>;

/// Everything that needs `T`'s serde impls, as function pointers, so that the flow needs no bounds.
#[doc(hidden)]
pub struct Format<T> {
    encode: Encode<T>,
    decode: fn(Encoding, &[u8]) -> Result<T, DecodeError>,
    none: fn() -> Option<T>,
    footprint: fn(&T) -> usize,
}

impl<T: Serialize + DeserializeOwned> Format<T> {
    /// Writes with the first of bincode and MessagePack that reads the value back.
    pub const fn automatic() -> Self {
        Self {
            encode: encode::automatic,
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

impl<T> Format<T> {
    /// Appends the payload to `out`, but only if the outcome is [`Encoded::Value`]. `Some(x)` is written as `x`.
    pub(crate) fn encode(
        &self,
        value: &T,
        max_bytes: usize,
        out: &mut Vec<u8>,
    ) -> Result<Encoded, EncodeError> {
        (self.encode)(value, max_bytes, out)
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

impl<T> Clone for Format<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Format<T> {}
