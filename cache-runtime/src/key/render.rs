//! Writes one value as key text.
//!
//! ```text
//! 42            42              vec![1, 2]      %[1%,2%]
//! "a b"         a%20b           Page { n: 1 }   Page%(n%=1%)
//! Some(None)    %Some%None      {"a": true}     %<%'a%=true%>
//! ```

use std::any::type_name;
use std::fmt::{Debug, Write};
use std::mem;

use percent_encoding::percent_decode;
use serde::Serialize;

use super::buffer::{Buffer, Text};
use super::syntax::{BYTES, IS, MAP, NEXT, NONE, RECORD, SEQUENCE, SOME, TEXT, UNIT};
use super::type_names::{is_string, is_unordered_map};
use crate::value::is_mask;
use crate::value::walk::{Group, Inspector, Member, Scalar, Variant, Walked, walk};

/// The name of the first type that wrote a mask in place of its data.
pub(super) type Masked = Option<&'static str>;

#[inline]
pub(super) fn render<T: Serialize + ?Sized>(out: &mut Buffer, value: &T) -> Walked<Masked> {
    let mut masked = None;
    Renderer { out, masked: &mut masked, somes: 0, marks_text: false }.whole(value)?;
    Ok(masked)
}

fn render_member<T: Serialize + ?Sized>(out: &mut Buffer, masked: &mut Masked, value: &T) -> Walked {
    walk(&mut Renderer { out, masked, somes: 0, marks_text: true }, value)
}

struct Renderer<'a> {
    out: &'a mut Buffer,
    masked: &'a mut Masked,
    /// How many `Some`s are around the value.
    somes: usize,
    /// Whether `"1"` must differ from `1`, and `""` from nothing. A lone string is plain, whatever its type.
    marks_text: bool,
}

struct Frame {
    closing: &'static str,
    is_empty: bool,
    entries: Option<Entries>,
}

/// The entries of a map or a set, held back until their order is known.
#[derive(Default)]
struct Entries {
    finished: Vec<Text>,
    current: Buffer,
    /// The keys, if their order is part of the map's value.
    ordered_keys: Option<Vec<Text>>,
    has_field: bool,
}

impl Entries {
    fn end_key(&mut self, is_field: bool) {
        // After its tag, an internally tagged enum passes on the entries of a map whose type it does not show.
        if self.has_field && !is_field {
            self.ordered_keys = None;
        }
        self.has_field |= is_field;
        if let Some(keys) = &mut self.ordered_keys {
            keys.push(self.current.whole_or_hashed());
        }
        self.current.push(IS);
    }

    /// Keys that ascend may be those of a B-tree under another name, as in `serde_json`. Sorting them loses
    /// nothing, since no other order of the same keys is sorted.
    fn must_keep_order(&self) -> bool {
        let ascend = |first: &Text, second: &Text| percent_decode(first).lt(percent_decode(second));
        self.ordered_keys.as_ref().is_some_and(|keys| !keys.is_sorted_by(ascend))
    }
}

impl Renderer<'_> {
    #[inline]
    fn whole<T: Serialize + ?Sized>(&mut self, value: &T) -> Walked {
        // The one type known to be a string at one time and a number at another.
        self.marks_text |= type_name::<T>().trim_end_matches('>').ends_with("serde_json::value::Value");
        walk(self, value)
    }

    #[inline]
    fn integer(&mut self, value: impl itoa::Integer) {
        self.out.push(itoa::Buffer::new().format(value));
    }

    /// `Debug` gives the shortest text that reads back exactly, and never an integer's.
    fn float(&mut self, value: impl Debug) {
        write!(self.out, "{value:?}").expect("the buffer accepts all text");
    }

    #[inline]
    fn text(&mut self, text: &str) {
        if self.marks_text {
            self.out.push(TEXT);
        }
        self.out.push_escaped(text);
    }

    fn separate(&mut self, is_empty: &mut bool) {
        if !mem::take(is_empty) {
            self.out.push(NEXT);
        }
    }
}

impl Inspector for Renderer<'_> {
    const HUMAN_READABLE: bool = true;
    type Output = ();
    type Frame = Frame;

    // Each caller passes one variant, so inlining leaves one arm.
    #[inline(always)]
    fn scalar(&mut self, scalar: Scalar<'_>) -> Walked {
        match scalar {
            Scalar::None => {
                (0..self.somes).for_each(|_| self.out.push(SOME));
                self.out.push(NONE);
            }
            Scalar::Unit => self.out.push(UNIT),
            Scalar::UnitStruct("") | Scalar::UnitVariant(Variant { name: "", .. }) => self.text(""),
            Scalar::UnitStruct(name) | Scalar::UnitVariant(Variant { name, .. }) => {
                self.out.push_escaped(name)
            }
            Scalar::Bool(value) => self.out.push(if value { "true" } else { "false" }),
            Scalar::Signed { value, .. } => self.integer(value),
            Scalar::Unsigned { value, .. } => self.integer(value),
            Scalar::I128(value) => self.integer(value),
            Scalar::U128(value) => self.integer(value),
            Scalar::F32(value) => self.float(value),
            Scalar::F64(value) => self.float(value),
            Scalar::Char(value) => self.text(value.encode_utf8(&mut [0; 4])),
            Scalar::Str(text) => self.text(text),
            Scalar::Bytes(bytes) => {
                self.out.push(BYTES);
                self.out.push_escaped(bytes);
            }
        }
        Ok(())
    }

    #[inline]
    fn string(&mut self, text: &str, type_name: &'static str) -> Walked {
        // Inside a group, a bare `str` is a literal of a hand-written `Serialize`.
        let is_literal = self.marks_text && type_name == "str";
        if is_mask(text) && (is_literal || !is_string(type_name)) {
            self.masked.get_or_insert(type_name);
        }
        self.text(text);
        Ok(())
    }

    #[inline]
    fn some<T: Serialize + ?Sized>(&mut self, value: &T) -> Walked {
        self.somes += 1;
        walk(self, value)
    }

    #[inline]
    fn newtype<T: Serialize + ?Sized>(&mut self, _: &'static str, value: &T) -> Walked {
        self.whole(value)
    }

    fn open(&mut self, group: Group) -> Walked<Frame> {
        let (name, [opening, closing]) = match group {
            Group::Seq | Group::Set | Group::Tuple => ("", SEQUENCE),
            Group::Map(_) => ("", MAP),
            Group::Struct(name) | Group::Variant(Variant { name, .. }) => (name, RECORD),
        };
        self.out.push_escaped(name);
        self.out.push(opening);
        let entries = match group {
            Group::Map(Some(type_name)) if !is_unordered_map(type_name) => {
                Some(Entries { ordered_keys: Some(Vec::new()), ..Entries::default() })
            }
            Group::Map(_) | Group::Set => Some(Entries::default()),
            _ => None,
        };
        Ok(Frame { closing, is_empty: true, entries })
    }

    fn member<T: Serialize + ?Sized>(&mut self, frame: &mut Frame, member: Member, value: &T) -> Walked {
        if let Some(entries) = &mut frame.entries {
            render_member(&mut entries.current, self.masked, value)?;
            match member {
                Member::Key | Member::FieldKey => entries.end_key(matches!(member, Member::FieldKey)),
                _ => entries.finished.push(mem::take(&mut entries.current).whole_or_hashed()),
            }
            return Ok(());
        }
        self.separate(&mut frame.is_empty);
        if let Member::Field(name) = member {
            self.out.push_escaped(name);
            self.out.push(IS);
        }
        render_member(self.out, self.masked, value)
    }

    fn close(&mut self, mut frame: Frame) -> Walked {
        if let Some(entries) = &mut frame.entries {
            let [opening, closing] = if entries.must_keep_order() {
                SEQUENCE
            } else {
                entries.finished.sort_unstable();
                ["", ""]
            };
            self.out.push(opening);
            for entry in &entries.finished {
                self.separate(&mut frame.is_empty);
                self.out.push(entry);
            }
            self.out.push(closing);
        }
        self.out.push(frame.closing);
        Ok(())
    }
}
