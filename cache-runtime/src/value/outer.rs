//! A value's outermost `Option` or `Result`, which an entry does not store as data.

use serde::de::value::{Error as ValueError, MapAccessDeserializer, MapDeserializer};
use serde::de::{self, DeserializeOwned, IntoDeserializer, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer, forward_to_deserialize_any, ser};

use super::guard::deserializer_methods;
use super::walk::{Group, Halt, Inspector, Member, Scalar, Variant, Walked, walk};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Outer {
    /// `None` or `Ok(None)`.
    None,
    Some,
    Err,
    Other,
}

impl Outer {
    pub fn of<T: Serialize + ?Sized>(value: &T) -> Self {
        peek(value, &mut ())
    }
}

/// Receives the `x` of a `Some(x)`. Not a closure, because it is generic.
trait OnSome {
    fn on_some<T: Serialize + ?Sized>(&mut self, _: &T) {}
}

impl OnSome for () {}

fn peek<T: Serialize + ?Sized>(value: &T, receiver: &mut impl OnSome) -> Outer {
    let mut peek = Peek { found: Outer::Other, receiver };
    // Halts as soon as it knows. A `Serialize` that fails is reported by whoever walks the whole value.
    let _ = walk(&mut peek, value);
    peek.found
}

struct Peek<'a, R> {
    found: Outer,
    receiver: &'a mut R,
}

impl<R> Peek<'_, R> {
    fn found<T>(&mut self, outer: Outer) -> Walked<T> {
        self.found = outer;
        Err(Halt::Done)
    }
}

impl<R: OnSome> Inspector for Peek<'_, R> {
    type Output = ();
    type Frame = ();

    fn scalar(&mut self, scalar: Scalar<'_>) -> Walked {
        self.found(if let Scalar::None = scalar { Outer::None } else { Outer::Other })
    }

    fn some<T: Serialize + ?Sized>(&mut self, value: &T) -> Walked {
        self.receiver.on_some(value);
        self.found(Outer::Some)
    }

    fn newtype<T: Serialize + ?Sized>(&mut self, _: &'static str, _: &T) -> Walked {
        self.found(Outer::Other)
    }

    fn open(&mut self, group: Group) -> Walked {
        match group {
            Group::Variant(Variant { of: "Result", name: "Ok", .. }) => Ok(()),
            Group::Variant(Variant { of: "Result", name: "Err", .. }) => self.found(Outer::Err),
            _ => self.found(Outer::Other),
        }
    }

    fn member<T: Serialize + ?Sized>(&mut self, (): &mut (), _: Member, ok: &T) -> Walked {
        self.found(if Outer::of(ok) == Outer::None { Outer::None } else { Outer::Other })
    }

    fn close(&mut self, (): ()) -> Walked {
        Ok(())
    }
}

/// Serializes `Some(x)` as `x`, and anything else as itself.
pub(super) struct Unwrapped<'a, T> {
    value: &'a T,
    pub outer: Outer,
}

impl<'a, T: Serialize> Unwrapped<'a, T> {
    pub fn new(value: &'a T) -> Self {
        Self { value, outer: Outer::of(value) }
    }
}

impl<T: Serialize> Serialize for Unwrapped<'_, T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        struct Forward<S: Serializer> {
            serializer: Option<S>,
            result: Option<Result<S::Ok, S::Error>>,
        }

        impl<S: Serializer> OnSome for Forward<S> {
            fn on_some<T: Serialize + ?Sized>(&mut self, value: &T) {
                self.result = self.serializer.take().map(|serializer| value.serialize(serializer));
            }
        }

        if self.outer != Outer::Some {
            return self.value.serialize(serializer);
        }
        let mut forward = Forward { serializer: Some(serializer), result: None };
        peek(self.value, &mut forward);
        forward.result.unwrap_or_else(|| Err(ser::Error::custom("the value changed while it was serialized")))
    }
}

/// Deserializes `x` as `Some(x)` if `T` is an `Option`, and otherwise as itself.
pub(super) struct Rewrapped<T>(pub T);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Rewrapped<T> {
    #[inline]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        T::deserialize(Present(deserializer)).map(Self)
    }
}

struct Present<D>(D);

macro_rules! forward {
    ($($method:ident($($argument:ident: $type:ty),*))*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, $($argument: $type,)* visitor: V) -> Result<V::Value, D::Error> {
            self.0.$method($($argument,)* visitor)
        }
    )*};
}

impl<'de, D: Deserializer<'de>> Deserializer<'de> for Present<D> {
    type Error = D::Error;

    deserializer_methods!(forward);
    forward!(deserialize_string() deserialize_byte_buf());

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        visitor.visit_some(self.0)
    }

    fn is_human_readable(&self) -> bool {
        self.0.is_human_readable()
    }
}

/// `T`'s `None` or `Ok(None)`, if it has one.
pub(super) fn none<T: DeserializeOwned>() -> Option<T> {
    T::deserialize(Absent).ok()
}

struct Absent;

impl<'de> Deserializer<'de> for Absent {
    type Error = ValueError;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, ValueError> {
        Err(de::Error::custom("not an `Option`"))
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ValueError> {
        visitor.visit_none()
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, ValueError> {
        if name != "Result" {
            return self.deserialize_any(visitor);
        }
        visitor.visit_enum(MapAccessDeserializer::new(MapDeserializer::new([("Ok", self)].into_iter())))
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit unit_struct
        newtype_struct seq tuple tuple_struct map struct identifier ignored_any
    }
}

impl IntoDeserializer<'_> for Absent {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}
