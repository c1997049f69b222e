//! The attributes.

use proc_macro2::{Ident, Span};

#[derive(Clone, Copy, PartialEq)]
pub enum Attribute {
    Cacheable,
    Batch,
    Evict,
    Put,
    Lock,
    Entry,
}

impl Attribute {
    pub const ALL: [Self; 6] =
        [Self::Cacheable, Self::Batch, Self::Evict, Self::Put, Self::Lock, Self::Entry];

    pub fn name(self) -> &'static str {
        match self {
            Self::Cacheable => "distributed_cacheable",
            Self::Batch => "distributed_cacheable_batch",
            Self::Evict => "cache_evict",
            Self::Put => "cache_put",
            Self::Lock => "distributed_lock",
            Self::Entry => "cache_entry",
        }
    }

    pub fn ident(self) -> Ident {
        Ident::new(self.name(), Span::call_site())
    }

    pub fn named(name: &Ident) -> Option<Self> {
        Self::ALL.into_iter().find(|attribute| name == attribute.name())
    }
}
