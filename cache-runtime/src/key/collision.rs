//! Tells whether another value of an argument's type has the same key.
//!
//! The candidates are what the argument's serialized form reads back as. Only one that renders alike counts, so a
//! type whose `Deserialize` is stricter than its `Serialize`, or unrelated to it, loses nothing. Without a candidate,
//! a field that only `Debug` shows gives the fault away.

use serde::de::IntoDeserializer;
use serde::de::value::Error as ValueError;
use serde::{Deserialize, Serialize};

use super::buffer::{Buffer, Text};
use super::render::render;
use crate::value::{Comparison, Summary, Wanted};

const TYPICAL_PAYLOAD: usize = 128;

/// `T`'s `Deserialize`, for the two kinds of input that it is given.
#[doc(hidden)]
pub struct Decoder<T> {
    payload: fn(&[u8]) -> Option<T>,
    /// Takes the text as the number or `bool` that it spells.
    primitive: fn(&str) -> Option<T>,
}

impl<T: Deserialize<'static>> Decoder<T> {
    /// It lends no input, so it fails on a type that borrows.
    pub(crate) const NEW: Self = Self {
        payload: |payload| {
            T::deserialize(&mut rmp_serde::Deserializer::new(payload).with_human_readable()).ok()
        },
        primitive: |text| {
            parse::<u64, T>(text)
                .or_else(|| parse::<i64, T>(text))
                .or_else(|| parse::<f64, T>(text))
                .or_else(|| parse::<bool, T>(text))
        },
    };
}

fn parse<Primitive, T>(text: &str) -> Option<T>
where
    Primitive: std::str::FromStr + IntoDeserializer<'static, ValueError>,
    T: Deserialize<'static>,
{
    T::deserialize(text.parse::<Primitive>().ok()?.into_deserializer()).ok()
}

/// Whether no two values of `T` can have one key. Known at compile time.
#[inline]
pub(super) fn is_plain<T>() -> bool {
    macro_rules! is_any_of {
        ($($plain:ty)*) => { $(typeid::of::<T>() == typeid::of::<$plain>())||* };
    }
    is_any_of!(u64 i64 u32 i32 String usize isize u16 i16 u8 i8 u128 i128 f32 f64 bool char)
}

/// Other values have the same key.
pub(super) struct Collision {
    /// Where they differ, if that is known.
    pub field: Option<String>,
}

pub(super) fn find<T: Serialize>(
    value: &T,
    decoder: Option<&Decoder<T>>,
    comparison: Comparison<T>,
) -> Option<Collision> {
    let skipped = |wanted| {
        comparison.debug?;
        let field = comparison.skipped_field(value, Summary::of(value, usize::MAX).ok()?.shape, wanted)?;
        Some(Collision { field: Some(field) })
    };
    let Some(decoder) = decoder else { return skipped(Wanted::Any) };
    let mut payload = Vec::with_capacity(TYPICAL_PAYLOAD);
    let Some(copy) = copy(value, decoder, &mut payload) else { return skipped(Wanted::Any) };
    if differ(value, &copy, comparison) {
        if text(value) != text(&copy) {
            return skipped(Wanted::Any);
        }
        return Some(Collision { field: comparison.differing_field(value, &copy) });
    }
    // A lone string is not quoted, so the `Text("1")` of an untagged enum renders as its `Number(1)` does.
    if let Ok((lone_string, _)) = rmp::decode::read_str_from_slice(&payload)
        && let Some(other) = (decoder.primitive)(lone_string)
        && differ(value, &other, comparison)
        && text(value) == text(&other)
    {
        return Some(Collision { field: None });
    }
    if comparison.eq.is_none() { skipped(Wanted::Masked) } else { None }
}

fn copy<T: Serialize>(value: &T, decoder: &Decoder<T>, payload: &mut Vec<u8>) -> Option<T> {
    value
        .serialize(&mut rmp_serde::Serializer::new(&mut *payload).with_struct_map().with_human_readable())
        .ok()?;
    (decoder.payload)(payload)
}

fn differ<T: Serialize>(value: &T, other: &T, comparison: Comparison<T>) -> bool {
    // If `==` and `Serialize` both ignore a field, the type's author means it to be no part of the key.
    match comparison.equal(value, other) {
        Some(is_equal) => !is_equal,
        None => Summary::digest(value).ok() != Summary::digest(other).ok() || comparison.differ(value, other),
    }
}

fn text<T: Serialize>(value: &T) -> Option<Text> {
    let mut buffer = Buffer::default();
    render(&mut buffer, value).ok()?;
    Some(buffer.shortened())
}
