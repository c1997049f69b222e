//! The tokens that a key is made of.
//!
//! A rendered value holds only letters, digits, `_`, `.`, `-` and tokens that start with `%`. Read from the left,
//! any other character therefore belongs to the template, so no value can forge a separator.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode, percent_encode, percent_encode_byte};

pub(super) const MAX_LENGTH: usize = 200;
/// 160 bits of BLAKE3, in hex.
pub(super) const HASH_LENGTH: usize = 40;

/// The bytes of a value that become `%XX`.
pub(super) const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'.').remove(b'-');

pub(super) const NONE: &str = "%None";
/// Written only in front of a `None`, where it makes a difference.
pub(super) const SOME: &str = "%Some";
pub(super) const UNIT: &str = "%Unit";
pub(super) const TEXT: &str = "%'";
pub(super) const BYTES: &str = "%x";
pub(super) const NEXT: &str = "%,";
pub(super) const IS: &str = "%=";
pub(super) const SEQUENCE: [&str; 2] = ["%[", "%]"];
pub(super) const RECORD: [&str; 2] = ["%(", "%)"];
pub(super) const MAP: [&str; 2] = ["%<", "%>"];
const MARKS: [&str; 13] =
    [NONE, SOME, UNIT, TEXT, BYTES, NEXT, IS, SEQUENCE[0], SEQUENCE[1], RECORD[0], RECORD[1], MAP[0], MAP[1]];

/// Precedes the hash of one value.
pub(super) const HASHED: &str = "%~";
/// Precedes the hash of a whole key that was too long.
pub(super) const TAIL: &str = "%+";
/// Precedes the `%XX` of a reserved byte in a template, which a value's own `%XX` must not be able to imitate.
pub(super) const LITERAL: &str = "%";

/// Braces would pick a Cluster slot, and `#` introduces a generic function's instantiation.
#[inline]
pub(super) fn is_reserved(byte: u8) -> bool {
    matches!(byte, b'{' | b'}' | b'#' | b'%') || byte.is_ascii_control()
}

/// The length of the longest run of whole tokens at the start of `text`. A tail does not count as one.
pub(super) fn whole_tokens(text: &[u8]) -> usize {
    let text = text.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    let mut rest = text;
    while let Some(after) = skip_token(rest) {
        rest = after;
    }
    text.len() - rest.len()
}

pub(super) fn is_tail(text: &str) -> bool {
    text.strip_prefix(TAIL).and_then(skip_hash) == Some("")
}

fn skip_token(text: &str) -> Option<&str> {
    if !is_reserved(*text.as_bytes().first()?) {
        return text.get(text.ceil_char_boundary(1)..);
    }
    let is_escaped_in_values =
        |byte| percent_encode(&[byte], ESCAPED).next() == Some(percent_encode_byte(byte));
    skip_escape(text, is_escaped_in_values)
        .or_else(|| skip_escape(text.strip_prefix(LITERAL)?, is_reserved))
        .or_else(|| skip_hash(text.strip_prefix(HASHED)?))
        .or_else(|| MARKS.iter().find_map(|mark| text.strip_prefix(mark)))
}

fn skip_escape(text: &str, needs_escape: impl Fn(u8) -> bool) -> Option<&str> {
    let byte = percent_decode(text.as_bytes()).next().filter(|byte| needs_escape(*byte))?;
    text.strip_prefix(percent_encode_byte(byte))
}

fn skip_hash(text: &str) -> Option<&str> {
    let (hash, rest) = text.split_at_checked(HASH_LENGTH)?;
    hash.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f')).then_some(rest)
}
