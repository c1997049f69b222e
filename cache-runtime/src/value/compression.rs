//! Shrinks large payloads with LZ4.

use lz4_flex::block;

use super::codec::COMPRESSED;
use super::{DecodeError, Encoding};

/// Below about this, sending the bytes costs less than unpacking them.
const LEAST_BYTES: usize = 64 * 1024;
/// LZ4 spends at least one byte on this many.
const MAX_RATIO: usize = 255;

/// Replaces the payload that begins at `start`, if that saves a quarter of it.
pub(super) fn compress(encoding: Encoding, out: &mut Vec<u8>, start: usize) -> Encoding {
    let (before, payload) = out.split_at(start);
    let packed = (payload.len() >= LEAST_BYTES).then(|| block::compress_prepend_size(payload));
    let Some(packed) = packed.filter(|packed| packed.len() <= payload.len() / 4 * 3) else { return encoding };
    *out = [before, &packed].concat();
    Encoding { codec: encoding.codec | COMPRESSED, ..encoding }
}

/// The plain payload, and how it was written.
pub(super) fn expand(encoding: Encoding, payload: &[u8]) -> Result<(Encoding, Vec<u8>), DecodeError> {
    let plain = block::uncompressed_size(payload)
        .ok()
        .filter(|(size, packed)| *size <= packed.len().saturating_mul(MAX_RATIO))
        .and_then(|(size, packed)| block::decompress(packed, size).ok());
    Ok((Encoding { codec: encoding.codec & !COMPRESSED, ..encoding }, plain.ok_or(DecodeError::Damaged)?))
}
