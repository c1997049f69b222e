//! Whatever the body uses is in the key or in `skip`.

use syn::{Error, Result};

use crate::attribute::Attribute;
use crate::parse::{Function, Options, Place};

/// `function` must be as its author wrote it, without the code that the attributes below add.
pub fn check(attribute: Attribute, options: &Options, function: &Function) -> Result<()> {
    let uses = match attribute {
        Attribute::Cacheable | Attribute::Batch => function.uses(),
        // Its readers take whatever they pass to it to be in the key.
        Attribute::Entry => function.arguments.iter().map(|argument| Place::of(&argument.name)).collect(),
        Attribute::Evict | Attribute::Put | Attribute::Lock => return Ok(()),
    };
    let (coverage, mut missing) = (Coverage { attribute, options }, Vec::new());
    for argument in &function.arguments {
        if options.each.as_ref().is_some_and(|each| each.is_over(&argument.name)) {
            continue;
        }
        let of_argument = uses.iter().filter(|used| used.is_in(&argument.name));
        for mut place in of_argument.filter_map(|used| coverage.missing_for(used)) {
            if !place.has_fields() {
                place.span = argument.name.span();
            }
            missing.push(place);
        }
    }
    match missing.first() {
        Some(first) => Err(Error::new(first.span, coverage.explain(&missing))),
        None => Ok(()),
    }
}

struct Coverage<'a> {
    attribute: Attribute,
    options: &'a Options,
}

impl Coverage<'_> {
    /// What to add to the key or to `skip` for this use, if anything.
    fn missing_for(&self, used: &Place) -> Option<Place> {
        let declared = || self.options.keyed().chain(self.options.skipped());
        // With `{user.id}` in the key, `load(user)` is taken to depend on the id alone.
        if declared().any(|place| place.contains(used)) || self.names_part_of(used) {
            return None;
        }
        // An argument can go into a key whole, but `self` hardly ever can.
        let goes_by_field = |place: &Place| is_self(place) || declared().any(|part| place.contains(part));
        Some(used.prefixes().find(|place| !goes_by_field(place)).unwrap_or_else(|| used.clone()))
    }

    fn names_part_of(&self, place: &Place) -> bool {
        self.options.keyed().any(|keyed| place.contains(keyed))
    }

    fn explain(&self, missing: &[Place]) -> String {
        let (mut names, mut placeholders, mut skip) =
            (Vec::new(), Vec::new(), self.options.skipped().to_vec());
        placeholders
            .extend(self.options.key.iter().map(|key| key.text.clone()).filter(|key| !key.is_empty()));
        let (mut key_note, mut skip_note) = ("", "");
        for place in missing {
            // A field in the key stands for its argument, so only the field is worth naming.
            let has_missing_field = missing.iter().any(|part| place.contains(part) && !part.contains(place));
            if has_missing_field || names.contains(&place.to_string()) {
                continue;
            }
            names.push(place.to_string());
            if is_self(place) {
                placeholders.push("{self.tenant}".into());
                key_note = ", with the field that tells instances apart";
            } else {
                placeholders.push(format!("{{{place}}}"));
            }

            let mut skipped = Place::new(place.variable(), place.span);
            if self.names_part_of(&skipped) {
                skipped = place.clone();
            } else if is_self(&skipped) {
                skip_note = ", if all instances give the same answers";
            }
            skip.retain(|other| !skipped.contains(other));
            skip.push(skipped);
        }
        let user = if self.attribute == Attribute::Entry { "the entry takes" } else { "the body uses" };
        let (key, fix) = match self.options.entry {
            Some(_) => ("entry", "entry's parameters".to_owned()),
            None => ("key", format!("key: `key = {:?}`{key_note}", placeholders.join(":"))),
        };
        format!(
            "{user} `{}`, which the {key} leaves out, so one caller could get another's value\n\
             add what changes the value to the {fix}\n\
             or skip what does not: `skip({})`{skip_note}",
            names.join("`, `"),
            skip.iter().map(Place::to_string).collect::<Vec<_>>().join(", "),
        )
    }
}

fn is_self(place: &Place) -> bool {
    place.variable() == "self" && !place.has_fields()
}
