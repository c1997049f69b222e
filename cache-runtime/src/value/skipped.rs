//! Finds a `#[serde(skip)]` field without a decoded copy: `Debug` shows more of a struct's fields than `Serialize`.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;

use serde::Serialize;

use super::debug::{self, Position};
use super::survey::Survey;
use super::verified::Pairing;
use super::walk::{Group, Member, Observer, Scalar, Variant, Walked, walk};

const MAX_PIECES: usize = 1 << 12;

/// The names of the fields of each struct, by the struct's name.
#[derive(Default)]
struct Structs(BTreeMap<String, BTreeSet<String>>);

/// `debug` is the `Debug` of `value`. One value that has no such field answers for all of its type and shape.
pub(crate) fn skipped_field<T: Serialize>(value: &T, debug: &dyn Debug) -> Option<String> {
    let pairing = Pairing::of::<T>(Survey::of(value, usize::MAX).ok()?.shape);
    if pairing.is_verified() {
        return None;
    }
    let mut serialized = Structs::default();
    walk(&mut serialized, value).ok()?;
    for (name, shown) in Structs::of_debug(debug).0 {
        // Only the numbers are compared, since serde may rename fields.
        if let Some(written) = serialized.0.get(&name)
            && written.len() < shown.len()
        {
            let simplified = |field: &str| field.replace(['_', '-'], "").to_lowercase();
            let is_written = |field: &str| written.iter().any(|other| simplified(other) == simplified(field));
            return shown.into_iter().find(|field| !is_written(field));
        }
    }
    pairing.remember();
    None
}

impl Structs {
    fn of_debug(value: &dyn Debug) -> Self {
        let (mut structs, mut position) = (Self::default(), Position::default());
        debug::read(value, MAX_PIECES, |piece| {
            let holds_data = piece != "()" && !piece.starts_with("PhantomData");
            if let Some((name, field)) = position.starting_field()
                && holds_data
            {
                structs.add(name, field);
            }
            position.advance(piece);
        });
        structs
    }

    fn add(&mut self, name: &str, field: &str) {
        self.0.entry(name.to_owned()).or_default().insert(field.to_owned());
    }
}

impl Observer for Structs {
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
        self.0.entry(name.to_owned()).or_default();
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
