//! Cache an async function across a fleet.

#[allow(dead_code, unused_imports)]
mod observe;

pub use observe::{CacheStats, HotKey, LargeKey, Outcome, Percentiles, RedisStats};

#[allow(dead_code)]
mod key;
#[allow(dead_code, unused_imports)]
mod value;

pub use key::{InvalidKey, Key, KeyBuilder};
#[cfg(feature = "bincode")]
pub use value::Bincode;
#[cfg(feature = "json")]
pub use value::Json;
pub use value::{Codec, Format, MessagePack};
