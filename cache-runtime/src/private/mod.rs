//! What generated code refers to. None of it is public API.

pub use crate::address::is_name;
pub use crate::api::{Eviction, Item, Site, cached, cached_batch, cached_with_refresh, locked, put};
pub use crate::key::KeyBuilder;
pub use crate::policy::{OnOutage, OnWaitTimeout, Policy};
pub use crate::types::{Cloner, NotFound, Types};
pub use crate::value::Format;
