//! Reads `Debug` output in the pieces in which it is written: names, punctuation, numbers and runs of text.

use std::fmt::{self, Debug, Formatter, Write};
use std::hash::BuildHasher;

use foldhash::quality::FixedState;

use super::summary::MAX_DEPTH;

pub(crate) type DebugFn<T> = fn(&T, &mut Formatter<'_>) -> fmt::Result;

/// A map is read to its end, or else its order would decide what is seen. It may pass the limit by this factor.
const MAP_OVERRUN: usize = 16;

/// A hash of the first `limit` pieces that ignores their order. `None` if no such hash can be had.
pub(super) fn digest(value: &dyn Debug, limit: usize) -> Option<u64> {
    let mut sum = 0_u64;
    let is_comparable = read(value, limit, |piece| sum = sum.wrapping_add(hash(piece)));
    is_comparable.then_some(sum)
}

#[inline]
pub(super) fn hash(piece: &str) -> u64 {
    FixedState::default().hash_one(piece)
}

/// Shows about `limit` pieces to `visit`. False if it had to stop inside a map.
pub(super) fn read(value: &dyn Debug, limit: usize, visit: impl FnMut(&str)) -> bool {
    let mut reader = Reader { visit, limit, pieces: 0, depth: 0, open_maps: 0, expected: Expected::Data };
    write!(reader, "{value:?}").is_ok() || reader.open_maps == 0
}

struct Reader<F> {
    visit: F,
    limit: usize,
    pieces: usize,
    depth: usize,
    open_maps: usize,
    expected: Expected,
}

/// What a number would mean as the next piece.
#[derive(Clone, Copy)]
enum Expected {
    Data,
    Address,
    Capacity,
}

impl<F> Reader<F> {
    /// Drops the numbers that differ between copies of one value.
    #[inline]
    fn without_noise<'p>(&mut self, piece: &'p str) -> &'p str {
        let is_noise = match self.expected {
            Expected::Data => false,
            Expected::Address => (9..=16).contains(&piece.len()),
            // Zero counts, since that is how a skipped field of this name reads back.
            Expected::Capacity => piece.parse::<usize>().is_ok_and(|capacity| capacity > 0),
        };
        self.expected = match piece.as_bytes() {
            b": " => self.expected,
            b"0x" => Expected::Address,
            [.., b'y' | b'p' | b' ' | b'='] if names_capacity(piece) => Expected::Capacity,
            _ => Expected::Data,
        };
        if is_noise { "" } else { piece }
    }
}

fn names_capacity(piece: &str) -> bool {
    let label = piece.trim_end_matches([':', '=', ' ']);
    label.ends_with("capacity") || label.ends_with("cap")
}

impl<F: FnMut(&str)> Write for Reader<F> {
    fn write_str(&mut self, piece: &str) -> fmt::Result {
        let limit = if self.open_maps == 0 { self.limit } else { self.limit * MAP_OVERRUN };
        // A skipped field may lead back to its owner, and `Debug` would follow it until the stack ends.
        if self.pieces >= limit || self.depth > 2 * MAX_DEPTH {
            return Err(fmt::Error);
        }
        self.pieces += 1;
        match piece {
            "{" => self.open_maps += 1,
            "}" => self.open_maps = self.open_maps.saturating_sub(1),
            " { " | "(" | "[" => self.depth += 1,
            " }" | ", .. }" | ")" | "]" => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
        let piece = self.without_noise(piece);
        (self.visit)(piece);
        Ok(())
    }
}

/// Follows the punctuation of `debug_struct`, which derived impls use, to tell which field a piece is in.
#[derive(Default)]
pub(super) struct Position {
    /// The open groups. Those that are no struct are `None`, so the keys of a map never pass for fields.
    groups: Vec<Option<OpenStruct>>,
    previous: String,
    is_quoted: bool,
}

struct OpenStruct {
    name: String,
    field: String,
}

impl Position {
    pub fn advance(&mut self, piece: &str) {
        match piece {
            "\"" => self.is_quoted = !self.is_quoted,
            _ if self.is_quoted => {}
            " { " => self.groups.push(Some(OpenStruct { name: self.previous.clone(), field: String::new() })),
            "{" | "(" | "[" => self.groups.push(None),
            " }" | ", .. }" | "}" | ")" | "]" => drop(self.groups.pop()),
            ": " => {
                if let Some(Some(open)) = self.groups.last_mut() {
                    open.field.clone_from(&self.previous);
                }
            }
            _ => {}
        }
        piece.clone_into(&mut self.previous);
    }

    /// The names of each struct and field that lead here, from the outermost.
    pub fn fields(&self) -> impl Iterator<Item = (&str, &str)> {
        self.groups
            .iter()
            .flatten()
            .map(|open| (&*open.name, &*open.field))
            .filter(|(_, field)| !field.is_empty())
    }

    /// Whether a field's value starts with the next piece.
    pub fn is_at_value(&self) -> bool {
        matches!(self.groups.last(), Some(Some(_))) && self.previous == ": " && !self.is_quoted
    }
}
