//! Whether two templates are meant to give the same keys.

/// How a writer's template stands to a reader's, from worst to best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fit {
    OtherParts,
    OtherOrder,
    Fits,
}

/// The text between two separators. A value's own separators are escaped, so keys are equal only part by part.
#[derive(Default)]
struct Part {
    /// All of the text, if there is no placeholder.
    before: String,
    placeholder: Option<Placeholder>,
    after: String,
    /// The separator that follows.
    end: Option<char>,
}

struct Placeholder {
    /// `user_id` for `{user.id}` or `{user_id}`.
    name: String,
    is_hashed: bool,
}

pub(super) fn fit(writer: &str, reader: &str) -> Fit {
    let (writer, reader) = (parts(writer), parts(reader));
    let pairs = || writer.iter().zip(&reader);
    if writer.len() != reader.len() || !pairs().all(|(writer, reader)| writer.fits(reader)) {
        return Fit::OtherParts;
    }
    // Arguments may have any names, so only the reader's own names in other places show a mistake.
    let placeholders = pairs()
        .filter_map(|(writer, reader)| Some((writer.placeholder.as_ref()?, reader.placeholder.as_ref()?)));
    let unlike: Vec<_> = placeholders.filter(|(writer, reader)| !writer.is_named_like(reader)).collect();
    let is_elsewhere = |writer: &Placeholder| unlike.iter().any(|(_, reader)| writer.is_named_like(reader));
    if !unlike.is_empty() && unlike.iter().all(|(writer, _)| is_elsewhere(writer)) {
        Fit::OtherOrder
    } else {
        Fit::Fits
    }
}

/// Splits `book:{id}` into the name `book` and the rest.
pub(super) fn split_name(tag: &str) -> (&str, &str) {
    let end = tag.find(|character| !may_be_in_a_value(character)).unwrap_or(tag.len());
    tag.split_at(tag[..end].trim_end_matches(['_', '.', '-']).len())
}

fn may_be_in_a_value(character: char) -> bool {
    character.is_alphanumeric() || "_.-".contains(character)
}

fn parts(template: &str) -> Vec<Part> {
    let (mut parts, mut part, mut characters) = (Vec::new(), Part::default(), template.chars());
    while let Some(character) = characters.next() {
        if character == '{' {
            let inside: String = characters.by_ref().take_while(|&character| character != '}').collect();
            part.placeholder = Some(Placeholder::parse(&inside));
        } else if !may_be_in_a_value(character) {
            parts.push(Part { end: Some(character), ..std::mem::take(&mut part) });
        } else if part.placeholder.is_none() {
            part.before.push(character);
        } else {
            part.after.push(character);
        }
    }
    parts.push(part);
    parts
}

impl Part {
    fn fits(&self, other: &Self) -> bool {
        let has_same_text = self.before == other.before && self.after == other.after;
        self.end == other.end
            && match (&self.placeholder, &other.placeholder) {
                (None, None) => has_same_text,
                (Some(own), Some(others)) => has_same_text && own.is_hashed == others.is_hashed,
                (Some(own), None) => !own.is_hashed && self.can_spell(&other.before),
                (None, Some(_)) => other.fits(self),
            }
    }

    fn can_spell(&self, text: &str) -> bool {
        text.strip_prefix(&self.before).is_some_and(|rest| rest.ends_with(&self.after))
    }
}

impl Placeholder {
    fn parse(inside: &str) -> Self {
        let hashed = inside.strip_suffix(":hash").filter(|value| !value.ends_with(':'));
        // A call such as `.trim()` leaves what the value is.
        let fields = hashed.unwrap_or(inside).split('.').filter(|field| !field.ends_with("()"));
        let name = fields.map(|field| field.trim().trim_start_matches("r#")).collect::<Vec<_>>().join("_");
        Self { name, is_hashed: hashed.is_some() }
    }

    /// `book_id` is named like `id`, and `result.id` like `self.id`.
    fn is_named_like(&self, other: &Self) -> bool {
        let (own, others) = (self.words(), other.words());
        own.ends_with(&others) || others.ends_with(&own)
    }

    fn words(&self) -> Vec<&str> {
        self.name.split('_').filter(|word| !["", "self", "result"].contains(word)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::Fit::{Fits, OtherOrder, OtherParts};
    use super::{fit, split_name};

    #[test]
    fn templates_fit_if_they_are_meant_to_give_the_same_keys() {
        let cases = [
            ("", "", Fits),
            ("{book.id}", "{id}", Fits),
            ("{a}:{b}", "{id}:{lang}", Fits),
            ("{id}:{member}", "{org}:{id}", Fits),
            ("{user.id}:{post.id}", "{user_id}:{post_id}", Fits),
            ("1:10", "{page}:{size}", Fits),
            ("v2-{id}", "v2-7", Fits),
            ("{kind}:{id}", "book:{id}", Fits),
            ("{tokens::hash}", "{id}", Fits),
            ("{lang}:{id}", "{id}:{lang}", OtherOrder),
            ("{post.id}:{user.id}", "{user_id}:{post_id}", OtherOrder),
            ("{org}:{lang.trim()}:{result.id}", "{self.org}:{id}:{lang}", OtherOrder),
            ("{id}", "{id}:{lang}", OtherParts),
            ("{id}/{lang}", "{id}:{lang}", OtherParts),
            ("{id}", "v2-{id}", OtherParts),
            ("v3-7", "v2-{id}", OtherParts),
            ("{token}", "{token:hash}", OtherParts),
            ("secret", "{token:hash}", OtherParts),
            ("user:{id}", "book:{id}", OtherParts),
        ];
        for (writer, reader, expected) in cases {
            assert_eq!(
                (fit(writer, reader), fit(reader, writer)),
                (expected, expected),
                "{writer} and {reader}"
            );
        }
    }

    #[test]
    fn a_tag_is_named_by_its_first_word() {
        assert_eq!(split_name("book:{id}"), ("book", ":{id}"));
        assert_eq!(split_name("new-book-{id}"), ("new-book", "-{id}"));
        assert_eq!(split_name("bücher"), ("bücher", ""));
        assert_eq!(split_name("{kind}:1"), ("", "{kind}:1"));
    }
}
