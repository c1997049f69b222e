//! Finds the field in which two values differ, for a report. It runs only once they are known to differ.

use std::collections::HashMap;
use std::fmt::Debug;
use std::rc::Rc;

use serde::Serialize;

use super::debug::{self, Position};
use super::summary::scalar_digest;
use super::walk::{Group, Halt, Inspector, Member, Scalar, Walked, walk};

/// A difference further in goes unnamed.
const MAX_PARTS: usize = 1 << 14;

/// Field names joined by dots. It leaves out indices and the keys of maps, which are data.
type Path = Rc<str>;

/// The hash of each small part of a value, with the field that holds it.
#[derive(Default)]
pub(super) struct Fields {
    parts: Vec<(Path, u64)>,
    current: Path,
}

impl Fields {
    pub fn of_serialize<T: Serialize>(value: &T) -> Self {
        let mut fields = Self::default();
        // What was seen before a halt still helps.
        let _ = walk(&mut fields, value);
        fields
    }

    pub fn of_debug(value: &dyn Debug) -> Self {
        let (mut fields, mut position) = (Self::default(), Position::default());
        debug::read(value, MAX_PARTS, |piece| {
            if position.is_at_value() {
                fields.current =
                    position.fields().map(|(_, field)| field).collect::<Vec<_>>().join(".").into();
            }
            fields.push(debug::hash(piece));
            position.advance(piece);
        });
        fields
    }

    /// The first field with a part that the other value lacks.
    pub fn first_difference(&self, other: &Self) -> Option<String> {
        self.first_missing_from(other).or_else(|| other.first_missing_from(self))
    }

    /// The first field that holds this text.
    pub fn holding(&self, text: &str) -> Option<String> {
        let wanted = scalar_digest(Scalar::Str(text));
        self.parts.iter().find(|(_, hash)| *hash == wanted).and_then(|(path, _)| named(path))
    }

    fn first_missing_from(&self, other: &Self) -> Option<String> {
        let mut unmatched = HashMap::<_, usize>::new();
        for part in &other.parts {
            *unmatched.entry(part).or_default() += 1;
        }
        for part in &self.parts {
            match unmatched.get_mut(part) {
                Some(count @ 1..) => *count -= 1,
                _ => return named(&part.0),
            }
        }
        None
    }

    fn push(&mut self, hash: u64) {
        self.parts.push((self.current.clone(), hash));
    }
}

fn join(parent: &str, name: &str) -> Path {
    if parent.is_empty() { name.into() } else { format!("{parent}.{name}").into() }
}

fn named(path: &str) -> Option<String> {
    (!path.is_empty()).then(|| path.to_owned())
}

impl Inspector for Fields {
    type Output = ();
    type Frame = ();

    fn scalar(&mut self, scalar: Scalar<'_>) -> Walked {
        self.push(scalar_digest(scalar));
        if self.parts.len() < MAX_PARTS { Ok(()) } else { Err(Halt::Done) }
    }

    fn some<T: Serialize + ?Sized>(&mut self, value: &T) -> Walked {
        self.push(debug::hash("Some"));
        walk(self, value)
    }

    fn open(&mut self, group: Group) -> Walked {
        if let Group::Struct(name) = group {
            self.push(debug::hash(name));
        }
        Ok(())
    }

    fn member<T: Serialize + ?Sized>(&mut self, (): &mut (), member: Member, value: &T) -> Walked {
        let parent = self.current.clone();
        if let Member::Field(name) = member {
            self.current = join(&parent, name);
        }
        walk(self, value)?;
        self.current = parent;
        Ok(())
    }

    fn close(&mut self, (): ()) -> Walked {
        Ok(())
    }
}
