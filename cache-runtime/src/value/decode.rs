//! Reads a payload, and refuses one that was written for another type.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Encoding;
use super::codec::{self, Codec};
use super::outer::{Rewrapped, Unwrapped};
use super::summary::Summary;
use super::verified::Fingerprint;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DecodeError {
    /// Another shape, a codec that this reader lacks, or bytes that do not decode as this type.
    Mismatch,
    /// This type has read the same codec and shape before, and yet these bytes do not decode.
    Damaged,
}

pub(super) fn built_in<T>(encoding: Encoding, payload: &[u8]) -> Result<T, DecodeError>
where
    T: Serialize + DeserializeOwned,
{
    match encoding.codec {
        #[cfg(feature = "bincode")]
        codec::BINCODE => decode::<T, codec::Bincode>(encoding, payload),
        codec::MESSAGE_PACK => decode::<T, codec::MessagePack>(encoding, payload),
        #[cfg(feature = "json")]
        codec::JSON => decode::<T, codec::Json>(encoding, payload),
        _ => Err(DecodeError::Mismatch),
    }
}

pub(super) fn pinned_or_built_in<T, C: Codec>(encoding: Encoding, payload: &[u8]) -> Result<T, DecodeError>
where
    T: Serialize + DeserializeOwned,
{
    if encoding.codec == codec::id::<C>() {
        decode::<T, C>(encoding, payload)
    } else {
        built_in(encoding, payload)
    }
}

fn decode<T, C: Codec>(encoding: Encoding, payload: &[u8]) -> Result<T, DecodeError>
where
    T: Serialize + DeserializeOwned,
{
    let fingerprint = Fingerprint::of::<T>(encoding);
    let decoded = C::decode(payload).map(|Rewrapped(value)| value);
    if fingerprint.is_verified() {
        return decoded.map_err(|_| DecodeError::Damaged);
    }
    let has_shape = |value: &T| {
        Summary::of(&Unwrapped::new(value), usize::MAX).is_ok_and(|summary| summary.shape == encoding.shape)
    };
    let value = decoded.ok().filter(has_shape).ok_or(DecodeError::Mismatch)?;
    fingerprint.remember();
    Ok(value)
}
