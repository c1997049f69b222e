//! Renders a call's arguments as the text that names its entry.

mod buffer;
mod collision;
mod render;
mod syntax;
#[cfg(test)]
mod tests;
mod type_names;

use std::any::type_name;
use std::fmt;
use std::str::FromStr;

use percent_encoding::percent_encode_byte;
use serde::Serialize;

use crate::value::Comparison;
use crate::value::walk::Walked;
use buffer::{Buffer, Text};
pub use collision::Decoder;
use render::{Masked, render};
use syntax::{LITERAL, MAX_LENGTH, is_reserved};

/// Renders a [`Key`] from a template, whose placeholders read the variables in scope.
///
/// A placeholder is a name, a field path or a method chain, and is escaped. `{token:hash}` keeps a secret out
/// of Redis. The attributes take the same templates, so the same values give the same key.
///
/// ```
/// let (shop, id) = ("eu:west", 7);
/// assert_eq!(cache_runtime::cache_key!("{shop}:{id}").to_string(), "eu%3Awest:7");
/// ```
#[macro_export]
macro_rules! cache_key {
    ($($template:tt)*) => {
        $crate::__private::render_key!($crate, $($template)*)
    };
}

/// Names one entry of a cache, or a tag: escaped text of at most 200 bytes, without the namespace or the cache.
///
/// `cache_key!` makes one from a template. To keep a key elsewhere, such as in an outbox table, write it with
/// `Display` and read it back with `parse`.
///
/// If an argument's `Serialize` failed, the key holds that error instead, and its text does not parse. If it wrote
/// a mask such as `***`, the key still evicts and locks, but nothing is read or stored under it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Key(Result<Text, Box<Unusable>>);

/// A key that can name no entry.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Unusable {
    cause: String,
    /// The text, if its only fault is that other arguments have it too.
    shared_text: Option<Text>,
}

impl Key {
    /// A key that names nothing, so that its call runs uncached and reports `cause`.
    pub(crate) fn unusable(cause: &str) -> Self {
        Self(Err(Box::new(Unusable { cause: cause.to_owned(), shared_text: None })))
    }

    /// The text that names this key's entry, which is valid UTF-8, or why there is none.
    #[inline]
    pub(crate) fn text(&self) -> Result<&[u8], &str> {
        self.0.as_deref().map_err(|unusable| &*unusable.cause)
    }

    /// The text even if other arguments have it too. That is safe for an eviction, a tag or a lock, and it reaches
    /// the entry of a writer that could not see the fault, such as an older release.
    #[inline]
    pub(crate) fn shared_text(&self) -> Result<&[u8], &str> {
        match &self.0 {
            Ok(text) => Ok(text),
            Err(unusable) => unusable.shared_text.as_deref().ok_or(&unusable.cause),
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.shared_text() {
            Ok(text) => formatter.pad(&String::from_utf8_lossy(text)),
            Err(cause) => write!(formatter, "{{{cause}}}"),
        }
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Key").field(&self.to_string()).finish()
    }
}

impl FromStr for Key {
    type Err = ParseKeyError;

    /// Accepts the text of a rendered key. It does not escape anything.
    fn from_str(text: &str) -> Result<Self, ParseKeyError> {
        if text.len() > MAX_LENGTH {
            return Err(ParseKeyError(Flaw::TooLong(text.len())));
        }
        let end = syntax::whole_tokens(text.as_bytes());
        if end < text.len() && !syntax::is_tail(&text[end..]) {
            return Err(ParseKeyError(Flaw::Unescaped(end)));
        }
        Ok(Self(Ok(Text::from_slice(text.as_bytes()))))
    }
}

/// The error of parsing text that no [`Key`] prints as.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("not a rendered cache key: {0}")]
pub struct ParseKeyError(Flaw);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
enum Flaw {
    #[error("it has {0} bytes, and a key has at most {MAX_LENGTH}")]
    TooLong(usize),
    #[error("byte {0} is a brace, a `#`, a control character or a `%` that starts no escape")]
    Unescaped(usize),
}

/// Renders a template, piece by piece. The macros call it.
#[doc(hidden)]
#[derive(Default)]
pub struct KeyBuilder {
    buffer: Buffer,
    /// Why there is no text.
    error: Option<String>,
    /// Why other arguments have the same text.
    shared: Option<String>,
}

impl KeyBuilder {
    #[inline]
    pub fn new() -> Self {
        Self::default()
    }

    /// Renders a part of a key early, for [`append`](Self::append) to add once the rest is known.
    pub fn piece() -> Self {
        Self { buffer: Buffer::unabridged(), ..Self::default() }
    }

    pub fn append(&mut self, piece: &Self) {
        self.buffer.append(&piece.buffer);
        self.error = self.error.take().or_else(|| piece.error.clone());
        self.shared = self.shared.take().or_else(|| piece.shared.clone());
    }

    /// Adds the template's own text.
    #[inline]
    pub fn literal(&mut self, text: &'static str) {
        if !text.bytes().any(is_reserved) {
            return self.buffer.push(text);
        }
        for byte in text.bytes() {
            if is_reserved(byte) {
                self.buffer.push(LITERAL);
                self.buffer.push(percent_encode_byte(byte));
            } else {
                self.buffer.push([byte]);
            }
        }
    }

    /// Adds a `{placeholder}`.
    #[inline]
    pub fn value<T: Serialize + ?Sized>(&mut self, value: &T) {
        let rendered = render(&mut self.buffer, value);
        self.keep_error(rendered);
    }

    /// Adds a `{placeholder:hash}`.
    pub fn hashed<T: Serialize + ?Sized>(&mut self, value: &T) {
        let mut secret = Buffer::default();
        self.keep_error(render(&mut secret, value));
        self.buffer.push(secret.hashed());
    }

    /// Looks for other values that render as these parts of a placeholder do.
    #[inline]
    pub(crate) fn check<'a, T: Serialize + 'a>(
        &mut self,
        mut values: impl Iterator<Item = &'a T>,
        decoder: Option<Decoder<T>>,
        comparison: Comparison<T>,
    ) {
        if !collision::is_plain::<T>()
            && let Some(found) = values.find_map(|value| collision::find(value, decoder.as_ref(), comparison))
        {
            let hidden = found.field.map_or("all of it".to_owned(), |field| format!("the field `{field}`"));
            self.keep_shared(type_name::<T>(), &format!("does not show {hidden}"));
        }
    }

    #[inline]
    pub fn finish(&mut self) -> Key {
        Key(match (self.error.take(), self.shared.take()) {
            (None, None) => Ok(self.buffer.shortened()),
            (Some(cause), _) => Err(Box::new(Unusable { cause, shared_text: None })),
            (None, Some(cause)) => {
                Err(Box::new(Unusable { cause, shared_text: Some(self.buffer.shortened()) }))
            }
        })
    }

    #[inline]
    fn keep_error(&mut self, rendered: Walked<Masked>) {
        match rendered {
            Ok(None) => {}
            Ok(Some(type_name)) => self.keep_shared(type_name, "writes a mask"),
            Err(halt) => {
                self.error
                    .get_or_insert_with(|| format!("an argument cannot be part of a key, because {halt}"));
            }
        }
    }

    #[cold]
    fn keep_shared(&mut self, type_name: &str, fault: &str) {
        self.shared.get_or_insert_with(|| {
            format!(
                "different arguments would share this key, because the `Serialize` of `{type_name}` {fault}. Name \
                 the data itself in the template, as in `{{query.tenant}}` or `{{token.expose():hash}}`"
            )
        });
    }
}
