//! Collects a key's text in fixed memory: what does not fit is only hashed.

use std::fmt;

use blake3::Hasher;
use percent_encoding::percent_encode;
use smallvec::SmallVec;

use super::syntax::{self, ESCAPED, HASH_LENGTH, HASHED, MAX_LENGTH, TAIL};

/// Finished text, which is valid UTF-8.
pub(super) type Text = SmallVec<[u8; 48]>;

pub(super) struct Buffer {
    head: [u8; MAX_LENGTH],
    length: usize,
    /// The hash of all the text, once it has outgrown `head`.
    overflow: Option<Box<Hasher>>,
    /// The text that follows `head`, which only an unabridged buffer keeps.
    rest: Option<Vec<u8>>,
}

impl Default for Buffer {
    #[inline]
    fn default() -> Self {
        Self { head: [0; MAX_LENGTH], length: 0, overflow: None, rest: None }
    }
}

impl Buffer {
    /// A buffer that keeps all of its text, so that another can [`append`](Self::append) it.
    pub fn unabridged() -> Self {
        Self { rest: Some(Vec::new()), ..Self::default() }
    }

    pub fn append(&mut self, unabridged: &Self) {
        self.push(&unabridged.head[..unabridged.length]);
        self.push(unabridged.rest.as_deref().unwrap_or_default());
    }

    #[inline]
    pub fn push(&mut self, text: impl AsRef<[u8]>) {
        let text = text.as_ref();
        match self.head.get_mut(self.length..self.length + text.len()) {
            Some(room) => {
                room.copy_from_slice(text);
                self.length += text.len();
            }
            None => self.push_past_the_end(text),
        }
    }

    #[cold]
    fn push_past_the_end(&mut self, text: &[u8]) {
        let (fits, rest) = text.split_at(MAX_LENGTH - self.length);
        self.push(fits);
        let overflow = self.overflow.get_or_insert_with(|| {
            let mut hasher = Box::new(Hasher::new());
            hasher.update(&self.head);
            hasher
        });
        overflow.update(rest);
        if let Some(kept) = &mut self.rest {
            kept.extend_from_slice(rest);
        }
    }

    #[inline]
    pub fn push_escaped(&mut self, text: impl AsRef<[u8]>) {
        percent_encode(text.as_ref(), ESCAPED).for_each(|piece| self.push(piece));
    }

    /// The text, ending in a hash if it is too long.
    #[inline]
    pub fn shortened(&self) -> Text {
        if self.overflow.is_none() {
            return Text::from_slice(&self.head[..self.length]);
        }
        let kept = syntax::whole_tokens(&self.head[..MAX_LENGTH - TAIL.len() - HASH_LENGTH]);
        self.hash_after(&self.head[..kept], TAIL)
    }

    /// A hash that stands for all of the text.
    pub fn hashed(&self) -> Text {
        self.hash_after(&[], HASHED)
    }

    /// The text, or its hash if it is too long: unlike a shortened text, it can be part of a key.
    pub fn whole_or_hashed(&self) -> Text {
        if self.overflow.is_none() { self.shortened() } else { self.hashed() }
    }

    fn hash_after(&self, head: &[u8], mark: &str) -> Text {
        let hash = match &self.overflow {
            Some(hasher) => hasher.finalize(),
            None => blake3::hash(&self.head[..self.length]),
        };
        let mut text = Text::from_slice(head);
        text.extend_from_slice(mark.as_bytes());
        text.extend_from_slice(&hash.to_hex().as_bytes()[..HASH_LENGTH]);
        text
    }
}

impl fmt::Write for Buffer {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.push_escaped(text);
        Ok(())
    }
}
