//! What generated code says about a call.

use crate::key::Key;
use crate::policy::Policy;
use crate::runtime::CacheRuntime;

/// The part of a call that comes from the function and not from its arguments.
#[derive(Clone, Copy)]
pub struct Site<'a> {
    /// `None` is the scoped runtime, else the installed one.
    pub runtime: Option<&'a CacheRuntime>,
    pub cache: &'a str,
    pub policy: &'a Policy,
    /// Tells the instantiations of a generic function apart.
    pub instance: Option<u64>,
}

/// A rendered key and its tags.
#[derive(Clone, PartialEq)]
pub struct Item {
    pub key: Key,
    pub tags: Vec<Key>,
}
