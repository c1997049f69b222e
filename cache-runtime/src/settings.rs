//! Settings that come from a configuration file or the environment.

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroU32;
use std::time::Duration;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

use crate::address::{NAME_RULE, is_name};
use crate::error::ConnectError;
use crate::policy::{Policy, with_options};

const MIB: usize = 1024 * 1024;
pub(crate) const DEFAULT_IN_MEMORY_BYTES: usize = 256 * MIB;

/// Everything about a runtime that can be configured, for
/// [`Builder::settings`](crate::Builder::settings). Durations are text such as `500ms` or `1h30m`.
///
/// ```
/// let settings: cache_runtime::Settings = serde_json::from_str(
///     r#"{ "url": "redis://127.0.0.1/", "caches": { "books": { "ttl": "1h", "max_concurrent_loads": 8 } } }"#,
/// )?;
/// let builder = cache_runtime::CacheRuntime::builder().settings(settings);
/// # Ok::<(), serde_json::Error>(())
/// ```
#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Settings {
    /// Where Redis is. See [`Builder::url`](crate::Builder::url).
    pub url: Option<String>,
    /// The replicas of a single server, for `read_from_replicas`.
    pub replica_urls: Vec<String>,
    /// The start of every key. Default: `cache`.
    pub namespace: String,
    /// The deadline of each Redis call, with its time in the queue. Default: 500 ms.
    #[serde(deserialize_with = "timeout")]
    pub timeout: Duration,
    /// How many bodies may run at once without the lock, as in an outage. Default: 32.
    pub origin_limit: usize,
    /// A value that encodes to more than this is returned and not stored. Default: 64 MiB.
    pub max_value_bytes: usize,
    /// The size of the local tier. Default: 64 MiB.
    pub max_local_bytes: usize,
    /// The size of the store that stands in for Redis in [`Builder::in_memory`](crate::Builder::in_memory).
    /// Default: 256 MiB.
    pub max_in_memory_bytes: usize,
    /// How many values of `local_only` functions are kept. Default: 10,000.
    pub max_local_only_values: usize,
    /// How many failed evictions wait for Redis before they turn into clears. Default: 10,000.
    pub max_queued_evictions: usize,
    /// Overrides by cache name.
    pub caches: BTreeMap<String, CacheSettings>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            url: None,
            replica_urls: Vec::new(),
            namespace: "cache".to_owned(),
            timeout: Duration::from_millis(500),
            origin_limit: 32,
            max_value_bytes: 64 * MIB,
            max_local_bytes: 64 * MIB,
            max_in_memory_bytes: DEFAULT_IN_MEMORY_BYTES,
            max_local_only_values: 10_000,
            max_queued_evictions: 10_000,
            caches: BTreeMap::new(),
        }
    }
}

/// Leaves the URLs out, because they may hold passwords.
impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Settings")
            .field("namespace", &self.namespace)
            .field("timeout", &self.timeout)
            .field("origin_limit", &self.origin_limit)
            .field("max_value_bytes", &self.max_value_bytes)
            .field("max_local_bytes", &self.max_local_bytes)
            .field("max_in_memory_bytes", &self.max_in_memory_bytes)
            .field("max_local_only_values", &self.max_local_only_values)
            .field("max_queued_evictions", &self.max_queued_evictions)
            .field("caches", &self.caches)
            .finish_non_exhaustive()
    }
}

impl Settings {
    pub(crate) fn validate(&self) -> Result<(), ConnectError> {
        let check = |holds: bool, name: &str, rule: &str| {
            if holds {
                return Ok(());
            }
            Err(ConnectError::invalid(format_args!("bad setting `{}`: {rule}", name.escape_debug())))
        };
        let timeouts = Duration::from_millis(1)..=Duration::from_secs(3600);
        check(is_name(&self.namespace), "namespace", NAME_RULE)?;
        check(timeouts.contains(&self.timeout), "timeout", "it must be from 1ms to 1h")?;
        check(
            (1..=1_000_000).contains(&self.origin_limit),
            "origin_limit",
            "it must be from 1 to 1,000,000",
        )?;
        check(
            (1..=256 * MIB).contains(&self.max_value_bytes),
            "max_value_bytes",
            "it must be from 1 to 256 MiB",
        )?;
        check(self.max_in_memory_bytes >= 1024, "max_in_memory_bytes", "it must be at least 1 KiB")?;
        for (name, cache) in &self.caches {
            check(is_name(name), &format!("caches.{name}"), NAME_RULE)?;
            for (field, duration) in
                [("lease", cache.lease), ("max_hold", cache.max_hold), ("load_timeout", cache.load_timeout)]
            {
                check(
                    duration != Some(Duration::ZERO),
                    &format!("caches.{name}.{field}"),
                    "it cannot be zero",
                )?;
            }
            let ttl = cache.ttl.unwrap_or(Duration::MAX);
            let fits = cache.jitter.is_none_or(|jitter| jitter <= ttl);
            check(fits, &format!("caches.{name}.jitter"), "it cannot be longer than `ttl`")?;
            let fits = cache.refresh_ahead.is_none_or(|window| window < ttl);
            check(fits, &format!("caches.{name}.refresh_ahead"), "it must be shorter than `ttl`")?;
        }
        Ok(())
    }
}

fn duration<'de, D: Deserializer<'de>>(field: &str, deserializer: D) -> Result<Duration, D::Error> {
    let bad = |cause: &dyn fmt::Display| {
        D::Error::custom(format_args!("`{field}` needs a duration such as \"500ms\" or \"1h30m\": {cause}"))
    };
    let text = String::deserialize(deserializer).map_err(|error| bad(&error))?;
    humantime::parse_duration(text.trim()).map_err(|error| bad(&format_args!("{text:?}: {error}")))
}

fn timeout<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    duration("timeout", deserializer)
}

/// The type of a field of [`CacheSettings`].
trait Setting: Sized {
    /// What the option takes.
    type Value;

    fn parse<'de, D: Deserializer<'de>>(field: &str, deserializer: D) -> Result<Option<Self>, D::Error>;
    fn value(self) -> Self::Value;
}

impl Setting for Duration {
    type Value = Self;

    fn parse<'de, D: Deserializer<'de>>(field: &str, deserializer: D) -> Result<Option<Self>, D::Error> {
        duration(field, deserializer).map(Some)
    }

    fn value(self) -> Self {
        self
    }
}

impl Setting for NonZeroU32 {
    type Value = u32;

    fn parse<'de, D: Deserializer<'de>>(field: &str, deserializer: D) -> Result<Option<Self>, D::Error> {
        Option::deserialize(deserializer)
            .map_err(|cause| D::Error::custom(format_args!("`{field}` needs a number above zero: {cause}")))
    }

    fn value(self) -> u32 {
        self.get()
    }
}

macro_rules! cache_settings {
    ($($name:ident: $type:ty = $default:expr $(, setter: $setter:ty)? $(, setting: $setting:ty)?;)*) => {
        cache_settings!($($($name: $setting,)?)*);
    };
    ($($name:ident: $setting:ty,)*) => {
        /// Overrides the options of the same names for every function of one cache.
        ///
        /// `local_ttl` changes only functions that have it, and `load_timeout` only those that can
        /// return a [`CacheError`](crate::CacheError). A function with no refresh option of its own
        /// refreshes inline. A zero turns a stale window, `refresh_ahead`, `negative_ttl` or `local_ttl` off.
        #[derive(Clone, Debug, Default)]
        #[non_exhaustive]
        pub struct CacheSettings {$(
            #[doc = concat!("Overrides `", stringify!($name), "`.")]
            pub $name: Option<$setting>,
        )*}

        impl<'de> Deserialize<'de> for CacheSettings {
            #[allow(non_camel_case_types, reason = "each field has a type of its own, which names it in errors")]
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                $(
                    #[derive(Default)]
                    struct $name(Option<$setting>);

                    impl<'de> Deserialize<'de> for $name {
                        fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                            Setting::parse(stringify!($name), deserializer).map(Self)
                        }
                    }
                )*

                #[derive(Default, Deserialize)]
                #[serde(default, deny_unknown_fields)]
                struct CacheSettings {
                    $($name: $name,)*
                }

                let fields = CacheSettings::deserialize(deserializer)?;
                Ok(Self { $($name: fields.$name.0,)* })
            }
        }

        impl CacheSettings {
            #[allow(clippy::useless_conversion, reason = "only some of the policy's fields are options")]
            pub(crate) fn applied_to(&self, mut policy: Policy) -> Policy {
                $(policy.$name = self.$name.map_or(policy.$name, |setting| setting.value().into());)*
                policy
            }
        }
    };
}
with_options!(cache_settings);
