//! Finds a `#[serde(skip)]` field without a decoded copy: `Debug` shows more of a struct's fields than `Serialize`.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;

use serde::Serialize;

use super::debug::{self, Position};
use super::mask::is_mask;
use super::verified::Fingerprint;
use super::walk::{Group, Inspector, Member, Scalar, Variant, Walked, walk};

const MAX_PIECES: usize = 1 << 12;

/// Which skipped fields to look for.
#[derive(Clone, Copy, PartialEq, Hash)]
pub(crate) enum Wanted {
    Any,
    /// Those that `Debug` masks, so that no comparison can tell whether they were lost.
    Masked,
}

/// `debug` is the `Debug` of `value`. One value that has no such field answers for all of its type and shape.
pub(super) fn skipped_field<T: Serialize>(
    value: &T,
    shape: u64,
    debug: &dyn Debug,
    wanted: Wanted,
) -> Option<String> {
    let fingerprint = Fingerprint::of::<T>((shape, wanted));
    if fingerprint.is_verified() {
        return None;
    }
    let mut written = Structs::default();
    walk(&mut written, value).ok()?;
    let (shown, masked) = Structs::of_debug(debug);
    let candidates = if wanted == Wanted::Any { &shown } else { &masked };
    for (name, fields) in &candidates.fields {
        // Numbers decide, since serde may rename fields.
        if let Some(written) = written.fields.get(name)
            && written.len() < shown.fields[name].len()
            && let Some(field) =
                fields.iter().find(|field| !written.iter().any(|other| is_alike(field, other)))
        {
            return Some(field.clone());
        }
    }
    fingerprint.remember();
    None
}

/// Whether `rename_all` could have made one name of the other.
fn is_alike(first: &str, second: &str) -> bool {
    let simplified = |name: &str| name.replace(['_', '-'], "").to_lowercase();
    simplified(first) == simplified(second)
}

#[derive(Default)]
struct Structs {
    /// By the name of their struct.
    fields: BTreeMap<String, BTreeSet<String>>,
}

impl Structs {
    /// All fields that hold data, and those of them that show a mask.
    fn of_debug(value: &dyn Debug) -> (Self, Self) {
        let (mut shown, mut masked, mut position) = (Self::default(), Self::default(), Position::default());
        debug::read(value, MAX_PIECES, |piece| {
            let holds_data = piece != "()" && !piece.starts_with("PhantomData");
            if let Some((name, field)) = position.fields().last()
                && position.is_at_value()
                && holds_data
            {
                shown.add(name, field);
            }
            if is_mask(piece) || piece.contains("REDACTED") {
                for (name, field) in position.fields() {
                    shown.add(name, field);
                    masked.add(name, field);
                }
            }
            position.advance(piece);
        });
        (shown, masked)
    }

    fn add(&mut self, name: &str, field: &str) {
        self.fields.entry(name.to_owned()).or_default().insert(field.to_owned());
    }
}

impl Inspector for Structs {
    const HUMAN_READABLE: bool = true;
    type Output = ();
    /// The name of the struct or variant.
    type Frame = &'static str;

    fn scalar(&mut self, _: Scalar<'_>) -> Walked {
        Ok(())
    }

    fn some<T: Serialize + ?Sized>(&mut self, value: &T) -> Walked {
        walk(self, value)
    }

    fn open(&mut self, group: Group) -> Walked<&'static str> {
        let (Group::Struct(name) | Group::Variant(Variant { name, .. })) = group else { return Ok("") };
        self.fields.entry(name.to_owned()).or_default();
        Ok(name)
    }

    fn member<T: Serialize + ?Sized>(
        &mut self,
        name: &mut &'static str,
        member: Member,
        value: &T,
    ) -> Walked {
        if let Member::Field(field) = member {
            self.add(name, field);
        }
        walk(self, value)
    }

    fn skipped(&mut self, name: &mut &'static str, field: &'static str) {
        self.add(name, field);
    }

    fn close(&mut self, _: &'static str) -> Walked {
        Ok(())
    }
}
