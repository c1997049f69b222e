//! One `Serializer` that boils serde's data model down to scalars and groups, for everything that inspects a value.

use std::any::type_name;
use std::fmt::Display;

use serde::ser::{self, Serialize, Serializer};

/// Shows `value` to `inspector`.
#[inline]
pub(crate) fn walk<O: Inspector, T: Serialize + ?Sized>(inspector: &mut O, value: &T) -> Walked<O::Output> {
    value.serialize(Walker { inspector, type_name: type_name::<T>() })
}

pub(crate) type Walked<T = ()> = Result<T, Halt>;

/// Is shown one level of a value, and calls [`walk`] on the parts that it wants to see.
pub(crate) trait Inspector: Sized {
    const HUMAN_READABLE: bool = false;
    /// What the inspector makes of a value.
    type Output;
    /// What it keeps while a group is open.
    type Frame;

    fn scalar(&mut self, scalar: Scalar<'_>) -> Walked<Self::Output>;
    fn some<T: Serialize + ?Sized>(&mut self, value: &T) -> Walked<Self::Output>;
    fn open(&mut self, group: Group) -> Walked<Self::Frame>;
    fn member<T: Serialize + ?Sized>(&mut self, frame: &mut Self::Frame, member: Member, value: &T)
    -> Walked;
    fn close(&mut self, frame: Self::Frame) -> Walked<Self::Output>;

    #[inline]
    fn newtype<T: Serialize + ?Sized>(&mut self, _name: &'static str, value: &T) -> Walked<Self::Output> {
        walk(self, value)
    }

    /// A string, and the name of the type that wrote it.
    #[inline]
    fn string(&mut self, text: &str, _type_name: &'static str) -> Walked<Self::Output> {
        self.scalar(Scalar::Str(text))
    }

    /// A field that `skip_serializing_if` left out.
    fn skipped(&mut self, _frame: &mut Self::Frame, _field: &'static str) {}
}

#[derive(Clone, Copy)]
pub(crate) enum Scalar<'a> {
    None,
    Unit,
    UnitStruct(&'static str),
    UnitVariant(Variant),
    Bool(bool),
    Signed { value: i64, bytes: u8 },
    Unsigned { value: u64, bytes: u8 },
    I128(i128),
    U128(u128),
    F32(f32),
    F64(f64),
    Char(char),
    Str(&'a str),
    Bytes(&'a [u8]),
}

#[derive(Clone, Copy)]
pub(crate) struct Variant {
    pub of: &'static str,
    pub index: u32,
    pub name: &'static str,
}

#[derive(Clone, Copy)]
pub(crate) enum Group {
    Seq,
    /// A sequence whose order differs between equal values.
    Set,
    /// With the name of the type that lists the entries. A struct with a `flatten` field has none.
    Map(Option<&'static str>),
    Tuple,
    /// With named or numbered fields.
    Struct(&'static str),
    Variant(Variant),
}

#[derive(Clone, Copy)]
pub(crate) enum Member {
    /// Of a sequence or a set.
    Element,
    /// Of a tuple, a tuple struct, or a newtype or tuple variant.
    Numbered,
    Field(&'static str),
    Key,
    /// A map key that is really a field's name: a struct with a `flatten` field serializes as a map.
    FieldKey,
    Value,
}

/// Why a walk ended early.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Halt {
    #[error("its `Serialize` failed: {0}")]
    Failed(Box<str>),
    #[error("it is nested too deeply")]
    TooDeep,
    #[error("it is too large")]
    TooLarge,
    #[error("the inspector has seen enough")]
    Done,
}

impl ser::Error for Halt {
    fn custom<M: Display>(message: M) -> Self {
        // A `&str` is a literal in practice. A formatted message may quote the value, and ends up in logs.
        if typeid::of::<M>() == typeid::of::<&str>() {
            Self::Failed(message.to_string().into())
        } else {
            Self::Failed("(message withheld, as it may quote the value)".into())
        }
    }
}

/// Serde shows a hash set as a plain sequence, so only the collection's name gives it away.
fn is_unordered<Collection>() -> bool {
    let name = type_name::<Collection>();
    let outermost = name.split_once('<').map_or(name, |(outermost, _)| outermost);
    ["HashSet", "hash::set::Iter", "BinaryHeap"].iter().any(|known| outermost.ends_with(known))
}

struct Walker<'a, O> {
    inspector: &'a mut O,
    type_name: Name,
}

impl<'a, O: Inspector> Walker<'a, O> {
    #[inline]
    fn open(self, group: Group) -> Walked<Open<'a, O>> {
        Ok(Open { frame: self.inspector.open(group)?, inspector: self.inspector })
    }
}

macro_rules! scalars {
    ($($method:ident($($argument:ident: $type:ty),*) => $scalar:expr;)*) => {$(
        #[inline]
        fn $method(self, $($argument: $type),*) -> Walked<O::Output> {
            self.inspector.scalar($scalar)
        }
    )*};
}

macro_rules! groups {
    ($($method:ident($($argument:tt: $type:ty),*) => $group:expr;)*) => {$(
        #[inline]
        fn $method(self, $($argument: $type),*) -> Walked<Open<'a, O>> {
            self.open($group)
        }
    )*};
}

type Name = &'static str;

impl<'a, O: Inspector> Serializer for Walker<'a, O> {
    type Ok = O::Output;
    type Error = Halt;
    type SerializeSeq = Open<'a, O>;
    type SerializeTuple = Open<'a, O>;
    type SerializeTupleStruct = Open<'a, O>;
    type SerializeTupleVariant = Open<'a, O>;
    type SerializeMap = Open<'a, O>;
    type SerializeStruct = Open<'a, O>;
    type SerializeStructVariant = Open<'a, O>;

    scalars! {
        serialize_none() => Scalar::None;
        serialize_unit() => Scalar::Unit;
        serialize_unit_struct(name: Name) => Scalar::UnitStruct(name);
        serialize_unit_variant(of: Name, index: u32, name: Name) => Scalar::UnitVariant(Variant { of, index, name });
        serialize_bool(value: bool) => Scalar::Bool(value);
        serialize_i8(value: i8) => Scalar::Signed { value: value.into(), bytes: 1 };
        serialize_i16(value: i16) => Scalar::Signed { value: value.into(), bytes: 2 };
        serialize_i32(value: i32) => Scalar::Signed { value: value.into(), bytes: 4 };
        serialize_i64(value: i64) => Scalar::Signed { value, bytes: 8 };
        serialize_i128(value: i128) => Scalar::I128(value);
        serialize_u8(value: u8) => Scalar::Unsigned { value: value.into(), bytes: 1 };
        serialize_u16(value: u16) => Scalar::Unsigned { value: value.into(), bytes: 2 };
        serialize_u32(value: u32) => Scalar::Unsigned { value: value.into(), bytes: 4 };
        serialize_u64(value: u64) => Scalar::Unsigned { value, bytes: 8 };
        serialize_u128(value: u128) => Scalar::U128(value);
        serialize_f32(value: f32) => Scalar::F32(value);
        serialize_f64(value: f64) => Scalar::F64(value);
        serialize_char(value: char) => Scalar::Char(value);
        serialize_bytes(value: &[u8]) => Scalar::Bytes(value);
    }

    groups! {
        serialize_seq(_: Option<usize>) => Group::Seq;
        serialize_tuple(_: usize) => Group::Tuple;
        serialize_tuple_struct(name: Name, _: usize) => Group::Struct(name);
        serialize_struct(name: Name, _: usize) => Group::Struct(name);
        serialize_tuple_variant(of: Name, index: u32, name: Name, _: usize) => Group::Variant(Variant { of, index, name });
        serialize_struct_variant(of: Name, index: u32, name: Name, _: usize) => Group::Variant(Variant { of, index, name });
    }

    #[inline]
    fn serialize_str(self, text: &str) -> Walked<O::Output> {
        self.inspector.string(text, self.type_name)
    }

    #[inline]
    fn serialize_map(self, length: Option<usize>) -> Walked<Open<'a, O>> {
        let type_name = length.is_some().then_some(self.type_name);
        self.open(Group::Map(type_name))
    }

    #[inline]
    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Walked<O::Output> {
        self.inspector.some(value)
    }

    #[inline]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, name: Name, value: &T) -> Walked<O::Output> {
        self.inspector.newtype(name, value)
    }

    fn serialize_newtype_variant<T>(self, of: Name, index: u32, name: Name, value: &T) -> Walked<O::Output>
    where
        T: Serialize + ?Sized,
    {
        let mut variant = self.open(Group::Variant(Variant { of, index, name }))?;
        variant.member(Member::Numbered, value)?;
        variant.close()
    }

    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, elements: I) -> Walked<O::Output> {
        let mut group = self.open(if is_unordered::<I>() { Group::Set } else { Group::Seq })?;
        elements.into_iter().try_for_each(|element| group.member(Member::Element, &element))?;
        group.close()
    }

    fn collect_map<K: Serialize, V: Serialize, I>(self, entries: I) -> Walked<O::Output>
    where
        I: IntoIterator<Item = (K, V)>,
    {
        let mut group = self.open(Group::Map(Some(type_name::<I>())))?;
        for (key, value) in entries {
            group.member(Member::Key, &key)?;
            group.member(Member::Value, &value)?;
        }
        group.close()
    }

    #[inline]
    fn is_human_readable(&self) -> bool {
        O::HUMAN_READABLE
    }
}

struct Open<'a, O: Inspector> {
    inspector: &'a mut O,
    frame: O::Frame,
}

impl<O: Inspector> Open<'_, O> {
    #[inline]
    fn member<T: Serialize + ?Sized>(&mut self, member: Member, value: &T) -> Walked {
        self.inspector.member(&mut self.frame, member, value)
    }

    #[inline]
    fn close(self) -> Walked<O::Output> {
        self.inspector.close(self.frame)
    }
}

/// Implements one of serde's seven traits for a group's members.
macro_rules! members {
    ($trait:ident { $($method:ident($($name:ident)?) => $member:expr),* } $($other:item)*) => {
        impl<O: Inspector> ser::$trait for Open<'_, O> {
            type Ok = O::Output;
            type Error = Halt;

            $(
                #[inline]
                fn $method<T: Serialize + ?Sized>(&mut self, $($name: Name,)? value: &T) -> Walked {
                    self.member($member, value)
                }
            )*

            $($other)*

            #[inline]
            fn end(self) -> Walked<O::Output> {
                self.close()
            }
        }
    };
    (named $trait:ident) => {
        members! {
            $trait { serialize_field(name) => Member::Field(name) }

            fn skip_field(&mut self, name: Name) -> Walked {
                self.inspector.skipped(&mut self.frame, name);
                Ok(())
            }
        }
    };
}

members!(SerializeSeq { serialize_element() => Member::Element });
members!(SerializeTuple { serialize_element() => Member::Numbered });
members!(SerializeTupleStruct { serialize_field() => Member::Numbered });
members!(SerializeTupleVariant { serialize_field() => Member::Numbered });
members!(named SerializeStruct);
members!(named SerializeStructVariant);
members!(SerializeMap {
    // Derived code passes field names as `str`, where collections pass their key type.
    serialize_key() => if typeid::of::<T>() == typeid::of::<str>() { Member::FieldKey } else { Member::Key },
    serialize_value() => Member::Value
});
