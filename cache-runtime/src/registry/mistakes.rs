//! Finds the evictions and puts that miss their readers. What a template cannot show is taken to fit.

use super::template::{Fit, fit, split_name};
use super::{Mistake, Registration, Role};

struct Program<'a> {
    readers: Vec<&'a Registration>,
    writers: Vec<&'a Registration>,
    possible_tags: &'a [&'a str],
}

pub(super) fn find(registrations: &[&Registration], possible_tags: &[&str]) -> Vec<Mistake> {
    let (readers, writers) = registrations.iter().partition(|registration| registration.role == Role::Reader);
    let (program, mut mistakes) = (Program { readers, writers, possible_tags }, Vec::new());
    for writer in &program.writers {
        let evicted_tags = if writer.role == Role::Eviction { writer.tags } else { &[] };
        let in_tags = evicted_tags.iter().flatten().filter_map(|tag| program.check_tag(writer, tag));
        for message in program.check_cache(writer).into_iter().chain(in_tags) {
            let mistake = Mistake { file: writer.file, line: writer.line, message };
            // A body under several attributes can be compiled twice.
            if !mistakes.contains(&mistake) {
                mistakes.push(mistake);
            }
        }
    }
    mistakes
}

impl Program<'_> {
    fn check_cache(&self, writer: &Registration) -> Option<String> {
        let cache = writer.cache?;
        let mut may_read = self.readers.iter().filter(|reader| reader.cache.is_none_or(|read| read == cache));
        if may_read.any(|reader| self.key_fit(writer, reader) == Fit::Fits && has_tags_of(writer, reader)) {
            return None;
        }
        let readers = self.readers.iter().filter(|reader| reader.cache == Some(cache));
        let Some(reader) = readers.rev().max_by_key(|reader| self.key_fit(writer, reader)) else {
            let mut read = self.readers.iter().filter_map(|reader| Some((reader.cache?, reader)));
            let (meant, reader) = read.find(|(read, _)| is_near(cache, read))?;
            return Some(format!(
                "nothing here reads the cache `{cache}`: did you mean `{meant}`, {}?",
                of(reader)
            ));
        };
        let (key, read) = (writer.key?, reader.key?);
        Some(match self.key_fit(writer, reader) {
            Fit::Fits => {
                format!("the tags {} are not {}, {}", list(writer.tags), list(reader.tags), of(reader))
            }
            misfit => format!("the key {}, {}", differs(key, read, misfit), of(reader)),
        })
    }

    fn key_fit(&self, writer: &Registration, reader: &Registration) -> Fit {
        let (Some(key), Some(read)) = (writer.key, reader.key) else { return Fit::Fits };
        let beside = self.beside(writer).filter(|other| other.cache == writer.cache);
        fit_in_any_order(key, read, beside.filter_map(|other| other.key))
    }

    fn check_tag(&self, writer: &Registration, tag: &str) -> Option<String> {
        let tag_fit = |read: &str| {
            fit_in_any_order(tag, read, self.beside(writer).flat_map(|other| other.tags).flatten().copied())
        };
        let read_tags = || {
            self.readers
                .iter()
                .flat_map(|reader| reader.tags.iter().flatten().map(move |read| (*read, reader)))
        };
        let (name, rest) = split_name(tag);
        let mut may_be_read = read_tags().map(|(read, _)| read).chain(self.possible_tags.iter().copied());
        if name.is_empty() || may_be_read.any(|read| tag_fit(read) == Fit::Fits) {
            return None;
        }
        let of_same_name = read_tags().filter(|(read, _)| split_name(read).0 == name);
        if let Some((read, reader)) = of_same_name.rev().max_by_key(|(read, _)| tag_fit(read)) {
            return Some(format!("the tag {}, {}", differs(tag, read, tag_fit(read)), of(reader)));
        }
        let (meant, reader) = read_tags().find(|(read, _)| {
            let (read_name, read_rest) = split_name(read);
            is_near(name, read_name) && fit(rest, read_rest) != Fit::OtherParts
        })?;
        Some(format!("nothing here has the tag `{tag}`: did you mean `{meant}`, {}?", of(reader)))
    }

    /// The evictions and puts on the same function.
    fn beside(&self, writer: &Registration) -> impl Iterator<Item = &Registration> {
        let function = (writer.file, writer.function);
        self.writers.iter().copied().filter(move |other| (other.file, other.function) == function)
    }
}

/// A function that names both `{from}:{to}` and `{to}:{from}` means to.
fn fit_in_any_order<'a>(template: &str, read: &str, mut beside: impl Iterator<Item = &'a str>) -> Fit {
    match fit(template, read) {
        Fit::OtherOrder if beside.any(|other| fit(other, read) == Fit::Fits) => Fit::Fits,
        fit => fit,
    }
}

/// A value is a hit only for a reader that names the same tags as its put, in any order.
fn has_tags_of(writer: &Registration, reader: &Registration) -> bool {
    let is_among = |tag: &Option<&str>, others: &[Option<&str>]| {
        others.iter().any(|other| match (tag, other) {
            (Some(tag), Some(other)) => fit(tag, other) == Fit::Fits,
            _ => true,
        })
    };
    writer.role != Role::Put
        || (writer.tags.iter().all(|tag| is_among(tag, reader.tags))
            && reader.tags.iter().all(|tag| is_among(tag, writer.tags)))
}

/// Whether one name looks like a slip for the other. `titles-v1` and `titles-v2` differ on purpose.
pub(super) fn is_near(name: &str, other: &str) -> bool {
    let digits = |name: &str| name.replace(|character: char| !character.is_ascii_digit(), "");
    let letters = |name: &str| name.replace(|character: char| !character.is_alphabetic(), "").to_lowercase();
    let (own, others) = (letters(name), letters(other));
    let allowed = match own.len().max(others.len()) {
        0..4 => 0,
        4..10 => 1,
        _ => 2,
    };
    digits(name) == digits(other) && strsim::damerau_levenshtein(&own, &others) <= allowed
}

fn differs(template: &str, read: &str, misfit: Fit) -> String {
    let how = if misfit == Fit::OtherOrder { "its parts in another order" } else { "other parts" };
    format!("`{template}` has {how} than `{read}`")
}

fn list(tags: &[Option<&str>]) -> String {
    format!("`[{}]`", tags.iter().map(|tag| tag.unwrap_or("…")).collect::<Vec<_>>().join(", "))
}

fn of(reader: &Registration) -> String {
    format!("as in `{}` at {}:{}", reader.function, reader.file, reader.line)
}
