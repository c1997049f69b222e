//! The formats that a payload can have.

use std::error::Error;
use std::io::Write;

use serde::de::{DeserializeOwned, DeserializeSeed};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::guard::Guard;

type BoxError = Box<dyn Error + Send + Sync>;

/// A serde format for cached values, chosen with `codec = YourType`.
///
/// Values in any codec get the same read-back, shape and checksum checks. The text of a codec's errors is never
/// logged, since it may quote the value.
pub trait Codec {
    /// Identifies the format. An entry records a hash of it, so change the name when the format changes.
    const NAME: &'static str;

    #[doc(hidden)]
    const BUILT_IN_ID: Option<u16> = None;

    /// Writes `value` to `out`, which fails once the payload passes the size limit.
    fn encode<T: Serialize>(value: &T, out: &mut impl Write) -> Result<(), Box<dyn Error + Send + Sync>>;

    /// Reads a value that fills the whole of `payload`. The payload may have been written for another type, so
    /// check a length before allocating it.
    fn decode<T: DeserializeOwned>(payload: &[u8]) -> Result<T, Box<dyn Error + Send + Sync>>;
}

#[cfg(any(feature = "bincode", feature = "cli", test))]
pub(super) const BINCODE: u16 = 1;
pub(super) const MESSAGE_PACK: u16 = 2;
#[cfg(any(feature = "json", test))]
pub(super) const JSON: u16 = 3;
/// Added to the id where the payload is compressed.
pub(super) const COMPRESSED: u16 = 1 << 15;
/// Lower ids are kept for built-in codecs.
const CUSTOM_IDS: std::ops::Range<u16> = 16..COMPRESSED;

/// The number that an entry records for `C`.
#[inline]
pub(super) fn id<C: Codec>() -> u16 {
    C::BUILT_IN_ID
        .unwrap_or_else(|| CUSTOM_IDS.start + (xxh3_64(C::NAME.as_bytes()) % CUSTOM_IDS.len() as u64) as u16)
}

/// A label for an entry's codec, also for one that is not compiled in.
#[cfg(any(test, feature = "cli"))]
pub(crate) fn codec_name(codec: u16) -> String {
    let name = match codec & !COMPRESSED {
        BINCODE => "bincode",
        MESSAGE_PACK => "messagepack",
        JSON => "json",
        id if CUSTOM_IDS.contains(&id) => "custom",
        _ => "unknown",
    };
    if codec & COMPRESSED == 0 { name.to_owned() } else { format!("{name}+lz4") }
}

const TRAILING_BYTES: &str = "bytes follow the value";

/// bincode 2 in its standard configuration: the smallest and fastest, for types that need no field names.
#[cfg(feature = "bincode")]
#[derive(Clone, Copy, Debug)]
pub struct Bincode;

#[cfg(feature = "bincode")]
impl Codec for Bincode {
    const NAME: &'static str = "bincode";
    const BUILT_IN_ID: Option<u16> = Some(BINCODE);

    fn encode<T: Serialize>(value: &T, out: &mut impl Write) -> Result<(), BoxError> {
        bincode::serde::encode_into_std_write(value, out, bincode::config::standard())?;
        Ok(())
    }

    #[inline]
    fn decode<T: DeserializeOwned>(payload: &[u8]) -> Result<T, BoxError> {
        let seed = Guard::for_payload(payload);
        let (value, read) =
            bincode::serde::seed_decode_from_slice(seed, payload, bincode::config::standard())?;
        if read == payload.len() { Ok(value) } else { Err(TRAILING_BYTES.into()) }
    }
}

/// MessagePack with field names, in serde's human-readable mode: reads back nearly every type.
#[derive(Clone, Copy, Debug)]
pub struct MessagePack;

impl Codec for MessagePack {
    const NAME: &'static str = "messagepack";
    const BUILT_IN_ID: Option<u16> = Some(MESSAGE_PACK);

    fn encode<T: Serialize>(value: &T, out: &mut impl Write) -> Result<(), BoxError> {
        Ok(value.serialize(&mut rmp_serde::Serializer::new(out).with_struct_map().with_human_readable())?)
    }

    fn decode<T: DeserializeOwned>(payload: &[u8]) -> Result<T, BoxError> {
        let mut deserializer = rmp_serde::Deserializer::from_read_ref(payload).with_human_readable();
        let value = Guard::for_payload(payload).deserialize(&mut deserializer)?;
        // This deserializer does not tell its position, but only at the end is there no marker to read.
        match bool::deserialize(&mut deserializer) {
            Err(rmp_serde::decode::Error::InvalidMarkerRead(_)) => Ok(value),
            _ => Err(TRAILING_BYTES.into()),
        }
    }
}

/// JSON: larger and slower, but legible in Redis.
#[cfg(feature = "json")]
#[derive(Clone, Copy, Debug)]
pub struct Json;

#[cfg(feature = "json")]
impl Codec for Json {
    const NAME: &'static str = "json";
    const BUILT_IN_ID: Option<u16> = Some(JSON);

    fn encode<T: Serialize>(value: &T, out: &mut impl Write) -> Result<(), BoxError> {
        Ok(serde_json::to_writer(out, value)?)
    }

    fn decode<T: DeserializeOwned>(payload: &[u8]) -> Result<T, BoxError> {
        // Needs no guard: JSON claims no lengths, and the parser limits its own depth.
        Ok(serde_json::from_slice(payload)?)
    }
}
