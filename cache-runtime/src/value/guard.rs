//! Bounds the stack and the memory that decoding a payload can take, whatever its bytes claim.

use std::fmt;
use std::marker::PhantomData;

use serde::Deserializer;
use serde::de::{DeserializeSeed, EnumAccess, Error, MapAccess, SeqAccess, VariantAccess, Visitor};

use super::summary::MAX_DEPTH;

/// Tuples and structs count as sequences, and their members may take no bytes.
const ALWAYS_PLAUSIBLE_LENGTH: usize = 1024;

/// Wraps each of serde's deserializing roles, to carry the limits down to every level.
pub(super) struct Guard<X> {
    inner: X,
    limits: Limits,
}

impl<T> Guard<PhantomData<T>> {
    /// A seed that deserializes a `T` from `payload`.
    #[inline]
    pub fn for_payload(payload: &[u8]) -> Self {
        // Newtypes count as levels here but not in a summary, hence the slack.
        let levels = 2 * MAX_DEPTH as u32;
        let length = payload.len().max(ALWAYS_PLAUSIBLE_LENGTH).try_into().unwrap_or(u32::MAX);
        Limits { levels, length }.guard(PhantomData)
    }
}

#[derive(Clone, Copy)]
struct Limits {
    levels: u32,
    /// The most elements that a collection may claim.
    length: u32,
}

impl Limits {
    #[inline]
    fn guard<X>(self, inner: X) -> Guard<X> {
        Guard { inner, limits: self }
    }

    /// The limits for the inside of a group that claims to have `length` members.
    #[inline]
    fn enter<E: Error>(self, length: Option<usize>) -> Result<Self, E> {
        if self.levels == 0 || length.is_some_and(|length| length > self.length as usize) {
            return Err(E::custom("nested too deeply, or longer than its payload"));
        }
        Ok(Self { levels: self.levels - 1, ..self })
    }
}

/// Calls `$each!` with the methods of `Deserializer`, apart from those for options and owned buffers.
macro_rules! deserializer_methods {
    ($each:ident) => {
        $each! {
            deserialize_any() deserialize_ignored_any() deserialize_identifier()
            deserialize_bool() deserialize_char() deserialize_f32() deserialize_f64()
            deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64() deserialize_i128()
            deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_u128()
            deserialize_str() deserialize_bytes() deserialize_unit() deserialize_seq() deserialize_map()
            deserialize_unit_struct(name: &'static str)
            deserialize_newtype_struct(name: &'static str)
            deserialize_tuple(length: usize)
            deserialize_tuple_struct(name: &'static str, length: usize)
            deserialize_struct(name: &'static str, fields: &'static [&'static str])
            deserialize_enum(name: &'static str, variants: &'static [&'static str])
        }
    };
}
pub(super) use deserializer_methods;

macro_rules! guard_visitor {
    ($($method:ident($($argument:ident: $type:ty),*))*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, $($argument: $type,)* visitor: V) -> Result<V::Value, Self::Error> {
            self.inner.$method($($argument,)* self.limits.guard(visitor))
        }
    )*};
}

macro_rules! guard_seed {
    ($($method:ident)*) => {$(
        #[inline]
        fn $method<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Self::Error> {
            self.inner.$method(self.limits.guard(seed))
        }

        #[inline]
        fn size_hint(&self) -> Option<usize> {
            self.inner.size_hint()
        }
    )*};
}

macro_rules! forward_visits {
    ($($method:ident($($value:ident: $type:ty)?))*) => {$(
        #[inline]
        fn $method<E: Error>(self, $($value: $type)?) -> Result<V::Value, E> {
            self.inner.$method($($value)?)
        }
    )*};
}

impl<'de, S: DeserializeSeed<'de>> DeserializeSeed<'de> for Guard<S> {
    type Value = S::Value;

    #[inline]
    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<S::Value, D::Error> {
        self.inner.deserialize(self.limits.guard(deserializer))
    }
}

impl<'de, D: Deserializer<'de>> Deserializer<'de> for Guard<D> {
    type Error = D::Error;

    deserializer_methods!(guard_visitor);
    guard_visitor!(deserialize_option());

    // Asked for an owned buffer, bincode allocates the claimed length before it checks it.
    #[inline]
    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.deserialize_str(visitor)
    }

    #[inline]
    fn deserialize_byte_buf<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.deserialize_bytes(visitor)
    }

    #[inline]
    fn is_human_readable(&self) -> bool {
        self.inner.is_human_readable()
    }
}

impl<'de, V: Visitor<'de>> Visitor<'de> for Guard<V> {
    type Value = V::Value;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.expecting(formatter)
    }

    forward_visits! {
        visit_none() visit_unit() visit_bool(value: bool) visit_char(value: char)
        visit_i8(value: i8) visit_i16(value: i16) visit_i32(value: i32) visit_i64(value: i64) visit_i128(value: i128)
        visit_u8(value: u8) visit_u16(value: u16) visit_u32(value: u32) visit_u64(value: u64) visit_u128(value: u128)
        visit_f32(value: f32) visit_f64(value: f64)
        visit_str(value: &str) visit_borrowed_str(value: &'de str) visit_string(value: String)
        visit_bytes(value: &[u8]) visit_borrowed_bytes(value: &'de [u8]) visit_byte_buf(value: Vec<u8>)
    }

    #[inline]
    fn visit_some<D: Deserializer<'de>>(self, deserializer: D) -> Result<V::Value, D::Error> {
        self.inner.visit_some(self.limits.enter(None)?.guard(deserializer))
    }

    #[inline]
    fn visit_newtype_struct<D: Deserializer<'de>>(self, deserializer: D) -> Result<V::Value, D::Error> {
        self.inner.visit_newtype_struct(self.limits.enter(None)?.guard(deserializer))
    }

    #[inline]
    fn visit_seq<A: SeqAccess<'de>>(self, seq: A) -> Result<V::Value, A::Error> {
        self.inner.visit_seq(self.limits.enter(seq.size_hint())?.guard(seq))
    }

    #[inline]
    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<V::Value, A::Error> {
        self.inner.visit_map(self.limits.enter(map.size_hint())?.guard(map))
    }

    #[inline]
    fn visit_enum<A: EnumAccess<'de>>(self, variants: A) -> Result<V::Value, A::Error> {
        self.inner.visit_enum(self.limits.enter(None)?.guard(variants))
    }
}

impl<'de, A: SeqAccess<'de>> SeqAccess<'de> for Guard<A> {
    type Error = A::Error;

    guard_seed!(next_element_seed);
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Guard<A> {
    type Error = A::Error;

    guard_seed!(next_key_seed);

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, A::Error> {
        self.inner.next_value_seed(self.limits.guard(seed))
    }
}

impl<'de, A: EnumAccess<'de>> EnumAccess<'de> for Guard<A> {
    type Error = A::Error;
    type Variant = Guard<A::Variant>;

    #[inline]
    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self::Variant), A::Error> {
        let (name, variant) = self.inner.variant_seed(self.limits.guard(seed))?;
        Ok((name, self.limits.guard(variant)))
    }
}

impl<'de, A: VariantAccess<'de>> VariantAccess<'de> for Guard<A> {
    type Error = A::Error;

    guard_visitor!(tuple_variant(length: usize) struct_variant(fields: &'static [&'static str]));

    #[inline]
    fn unit_variant(self) -> Result<(), A::Error> {
        self.inner.unit_variant()
    }

    #[inline]
    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, A::Error> {
        self.inner.newtype_variant_seed(self.limits.guard(seed))
    }
}
