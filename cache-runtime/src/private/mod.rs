//! What generated code refers to. None of it is public API.

#![allow(missing_docs)]

mod arguments;
mod held;
mod instance;
mod key_parts;
mod probe;
mod returns;
mod rows;

pub use cache_macros::{deferred, render_key};

pub use self::arguments::{copy, detach, for_one_run, write_hashed, write_value};
pub use self::instance::instance;
pub use self::key_parts::{PartsFallback, parts};
pub use self::probe::Probe;
pub use self::returns::{ask, needs_result, output_of, same_type};
pub use self::rows::{batch, ids};
pub use crate::address::is_name;
pub use crate::api::{Eviction, Holding, Item, Site, cached, cached_batch, cached_with_refresh, locked, put};
pub use crate::key::KeyBuilder;
pub use crate::policy::{OnOutage, OnWaitTimeout, Policy};
pub use crate::types::{Cloner, NotFound, Types};
pub use crate::value::Format;
