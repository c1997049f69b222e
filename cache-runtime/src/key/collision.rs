//! Tells whether another value of an argument's type has the same key.
//!
//! The candidates are what the argument's serialized form reads back as. Only one that renders alike counts, so a
//! type whose `Deserialize` is stricter than its `Serialize`, or unrelated to it, loses nothing.

use std::fmt;

use serde::de::IntoDeserializer;
use serde::de::value::Error as ValueError;
use serde::{Deserialize, Serialize};

use super::buffer::{Buffer, Text};
use super::render::render;
use crate::value::{Comparison, Survey, skipped_field};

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
    let mut payload = Vec::new();
    let Some((decoder, copy)) =
        decoder.and_then(|decoder| Some((decoder, copy(value, decoder, &mut payload)?)))
    else {
        let debug = comparison.debug?;
        let field = skipped_field(value, &fmt::from_fn(|formatter| debug(value, formatter)))?;
        return Some(Collision { field: Some(field) });
    };
    if collide(value, &copy, comparison) {
        return Some(Collision { field: comparison.differing_field(value, &copy) });
    }
    // A lone string is not quoted, so the `Text("1")` of an untagged enum renders as its `Number(1)` does.
    let (lone_string, _) = rmp::decode::read_str_from_slice(&payload).ok()?;
    let other = (decoder.primitive)(lone_string)?;
    collide(value, &other, comparison).then_some(Collision { field: None })
}

fn copy<T: Serialize>(value: &T, decoder: &Decoder<T>, payload: &mut Vec<u8>) -> Option<T> {
    payload.reserve(128);
    value
        .serialize(&mut rmp_serde::Serializer::new(&mut *payload).with_struct_map().with_human_readable())
        .ok()?;
    (decoder.payload)(payload)
}

fn collide<T: Serialize>(value: &T, other: &T, comparison: Comparison<T>) -> bool {
    // If `==` and `Serialize` both ignore a field, the type's author means it to be no part of the key.
    let differ = match comparison.equal(value, other) {
        Some(is_equal) => !is_equal,
        None => Survey::digest(value).ok() != Survey::digest(other).ok() || comparison.differ(value, other),
    };
    differ && text(value) == text(other)
}

fn text<T: Serialize>(value: &T) -> Option<Text> {
    let mut buffer = Buffer::default();
    render(&mut buffer, value).ok()?;
    Some(buffer.shortened())
}
