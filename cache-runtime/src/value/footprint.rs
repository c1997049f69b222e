//! An estimate of the heap memory that a value owns, from what its `Serialize` shows.

use std::any::type_name;

use serde::Serialize;

use super::walk::{Group, Inspector, Member, Scalar, Walked, walk};

/// An allocator's header and rounding, or an `Arc`'s counts.
const ALLOCATION_OVERHEAD: usize = 24;
/// The inline part of a string or a collection.
const HANDLE: usize = size_of::<Vec<u8>>();
/// Assumed of an element that is not a primitive: serde shows neither an enum's largest variant nor a `Box`.
const LEAST_OPAQUE_ELEMENT: usize = 32;
/// Serde reserves at most this much for a sequence, which then grows by doubling.
const EXACTLY_RESERVED: usize = 1 << 20;
/// A B-tree node has room for this many entries, however few it holds.
const LEAST_TABLE_SLOTS: usize = 12;

pub(super) fn footprint<T: Serialize>(value: &T) -> usize {
    let mut heap = Heap(0);
    // A value that was just decoded serializes. If not, the part seen so far is the best estimate there is.
    let _ = heap.field(value);
    heap.0
}

/// Sums heap bytes. The output of each step is the part's inline size.
struct Heap(usize);

struct Frame {
    group: Group,
    fields: usize,
    entries: usize,
    /// Every slot of a collection is as wide as its widest entry.
    widest_key: usize,
    widest_value: usize,
}

impl Heap {
    fn allocation(&mut self, bytes: usize) -> usize {
        if bytes > 0 {
            self.0 += bytes + ALLOCATION_OVERHEAD;
        }
        HANDLE
    }

    /// Contents that do not fit in their field are behind a pointer.
    fn field<T: Serialize + ?Sized>(&mut self, value: &T) -> Walked<usize> {
        let contents = walk(self, value)?;
        if contents > size_of_val(value) {
            self.allocation(contents);
        }
        Ok(size_of_val(value))
    }

    /// Collections pass references, which hide the size of the element's type.
    fn element<T: Serialize + ?Sized>(&mut self, value: &T) -> Walked<usize> {
        let is_primitive = type_name::<T>().len() <= "&usize".len();
        let contents = walk(self, value)?;
        Ok(if is_primitive { contents } else { contents.max(LEAST_OPAQUE_ELEMENT) })
    }
}

impl Inspector for Heap {
    type Output = usize;
    type Frame = Frame;

    #[inline]
    fn scalar(&mut self, scalar: Scalar<'_>) -> Walked<usize> {
        Ok(match scalar {
            Scalar::Unit | Scalar::UnitStruct(_) => 0,
            Scalar::None | Scalar::UnitVariant(_) | Scalar::Bool(_) => 1,
            Scalar::Signed { bytes, .. } | Scalar::Unsigned { bytes, .. } => bytes.into(),
            Scalar::F32(_) | Scalar::Char(_) => 4,
            Scalar::F64(_) => 8,
            Scalar::I128(_) | Scalar::U128(_) => 16,
            Scalar::Str(text) => self.allocation(text.len()),
            Scalar::Bytes(bytes) => self.allocation(bytes.len()),
        })
    }

    fn some<T: Serialize + ?Sized>(&mut self, value: &T) -> Walked<usize> {
        self.field(value)
    }

    fn open(&mut self, group: Group) -> Walked<Frame> {
        Ok(Frame { group, fields: 0, entries: 0, widest_key: 0, widest_value: 0 })
    }

    #[inline]
    fn member<T: Serialize + ?Sized>(&mut self, frame: &mut Frame, member: Member, value: &T) -> Walked {
        match member {
            Member::Numbered | Member::Field(_) => frame.fields += self.field(value)?,
            Member::Key => frame.widest_key = frame.widest_key.max(self.element(value)?),
            Member::FieldKey => {}
            Member::Element | Member::Value => {
                frame.entries += 1;
                frame.widest_value = frame.widest_value.max(self.element(value)?);
            }
        }
        Ok(())
    }

    fn skipped(&mut self, frame: &mut Frame, _: &'static str) {
        frame.fields += HANDLE;
    }

    fn close(&mut self, frame: Frame) -> Walked<usize> {
        let slot = frame.widest_key + frame.widest_value;
        let filled = slot * frame.entries;
        Ok(match frame.group {
            Group::Tuple | Group::Struct(_) | Group::Variant(_) => frame.fields,
            Group::Seq if filled <= EXACTLY_RESERVED => self.allocation(filled),
            Group::Seq => self.allocation(filled.next_power_of_two()),
            // Tables and trees are about two fifths full at worst.
            Group::Set | Group::Map(_) => self.allocation((filled * 5 / 2).max(slot * LEAST_TABLE_SLOTS)),
        })
    }
}
