//! All that generated code calls: an entry point for each attribute, and probes that decide by type. None of it
//! is public API.

#![allow(missing_docs)]

mod arguments;
mod batch;
mod cached;
mod declaration;
mod eviction;
mod held;
mod instance;
mod key_parts;
mod lock;
mod not_found;
mod probe;
mod put;
mod refresh;
mod returns;
mod rows;
mod site;

pub use cache_macros::{deferred, render_key};
pub use inventory::submit;

pub use self::arguments::{copy, detach, detach_body, tag, write_hashed, write_value};
pub(crate) use self::batch::cached_batch;
pub use self::cached::cached;
pub(crate) use self::cached::peek;
pub(crate) use self::declaration::open_all;
pub use self::declaration::{Declaration, Storage, open, require_fields};
pub use self::eviction::Eviction;
pub use self::held::Holding;
pub use self::instance::instance;
pub use self::key_parts::{HasParts, PartsFallback};
pub use self::lock::locked;
pub use self::not_found::NotFound;
pub use self::probe::Probe;
pub(crate) use self::put::Write;
pub use self::put::put;
pub use self::refresh::{KeyCheck, cached_with_refresh};
pub use self::returns::{ask, needs_result, output_of, same_type};
pub use self::rows::{batch, ids};
pub use self::site::{Item, Site};
pub use crate::address::is_name;
pub use crate::key::KeyBuilder;
pub use crate::policy::{OnOutage, OnWaitTimeout, Policy};
pub use crate::registry::{PossibleTag, Registration, Role};
pub use crate::types::{Cloner, Types};
pub use crate::value::Format;
