//! The errors that users meet.

use std::time::Duration;
use std::{fmt, io};

use crate::address::{Address, LOCKS, NAME_RULE, TAGS};

/// Why a cached call, a lock or an eviction did not go through.
///
/// Its message names the cache and the cause. Keys can hold personal data, so neither `Display` nor
/// `Debug` shows them; [`CacheError::key`] does.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's text covers its fields")]
pub enum CacheError {
    /// Others kept the key, or every load permit, for all of `wait`. The body did not run.
    #[error("{subject}: gave up after waiting {wait:?} for others")]
    #[non_exhaustive]
    WaitTimeout {
        #[doc(hidden)]
        subject: Subject,
        wait: Duration,
    },

    /// The body ran longer than `load_timeout` and was dropped.
    #[error("{subject}: the load took longer than {limit:?}")]
    #[non_exhaustive]
    LoadTimeout {
        #[doc(hidden)]
        subject: Subject,
        limit: Duration,
    },

    /// Two loads that this call waited for failed, with errors that could not be passed on.
    #[error(
        "{subject}: two loads by other callers failed in a row, and their errors could not be shared \
         (an error must be `Clone` for that, or be named in `not_found`)"
    )]
    #[non_exhaustive]
    LoadFailed {
        #[doc(hidden)]
        subject: Subject,
    },

    /// A body asked for the key that it is itself loading or holding.
    #[error("{subject}: the body asked for its own key, and would wait for itself")]
    #[non_exhaustive]
    Reentrant {
        #[doc(hidden)]
        subject: Subject,
    },

    /// Redis is unreachable or refused the request.
    #[error("{subject}: Redis is unavailable: {cause}")]
    #[non_exhaustive]
    Unavailable {
        #[doc(hidden)]
        subject: Subject,
        cause: String,
    },

    /// Redis has not acknowledged an eviction. This process repeats it until Redis does.
    #[error("{subject}: the eviction is queued until Redis takes it: {cause}")]
    #[non_exhaustive]
    EvictionQueued {
        #[doc(hidden)]
        subject: Subject,
        cause: String,
    },

    /// A value in a key or a tag failed to serialize.
    #[error("{subject}: the key could not be rendered: {cause}")]
    #[non_exhaustive]
    InvalidKey {
        #[doc(hidden)]
        subject: Subject,
        cause: String,
    },

    /// The name given to [`CacheRuntime::cache`](crate::CacheRuntime::cache) is not allowed.
    #[error("{subject}: not a valid name: {NAME_RULE}")]
    #[non_exhaustive]
    InvalidName {
        #[doc(hidden)]
        subject: Subject,
    },
}

impl CacheError {
    /// The cache's name: `#lock` for a lock, and `#tag` for a tag.
    pub fn cache(&self) -> &str {
        &self.subject().cache
    }

    /// The key, as it was rendered, if the error is about one key.
    pub fn key(&self) -> Option<&str> {
        self.subject().key.as_deref()
    }

    fn subject(&self) -> &Subject {
        match self {
            Self::WaitTimeout { subject, .. }
            | Self::LoadTimeout { subject, .. }
            | Self::LoadFailed { subject }
            | Self::Reentrant { subject }
            | Self::Unavailable { subject, .. }
            | Self::EvictionQueued { subject, .. }
            | Self::InvalidKey { subject, .. }
            | Self::InvalidName { subject } => subject,
        }
    }
}

impl From<CacheError> for io::Error {
    fn from(error: CacheError) -> Self {
        match error {
            CacheError::WaitTimeout { .. } | CacheError::LoadTimeout { .. } => {
                Self::new(io::ErrorKind::TimedOut, error)
            }
            _ => Self::other(error),
        }
    }
}

impl From<CacheError> for String {
    fn from(error: CacheError) -> Self {
        error.to_string()
    }
}

/// The cache and key that an error is about.
#[derive(Clone)]
pub struct Subject {
    cache: Box<str>,
    key: Option<Box<str>>,
}

impl Subject {
    pub(crate) fn cache(name: &str) -> Self {
        Self { cache: name.into(), key: None }
    }

    pub(crate) fn of(address: &Address) -> Self {
        Self { cache: address.cache_name().into(), key: Some(address.key_text().into()) }
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.cache {
            LOCKS => f.write_str("distributed lock"),
            TAGS => f.write_str("cache tag"),
            name => write!(f, "cache `{}`", name.escape_debug()),
        }
    }
}

impl fmt::Debug for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Why a runtime could not be made: a bad setting, URL, password or permission, or no server.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConnectError(String);

impl ConnectError {
    pub(crate) fn new(cause: impl fmt::Display) -> Self {
        Self(cause.to_string())
    }
}

/// [`CacheRuntime::install`](crate::CacheRuntime::install) was called a second time.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("a cache runtime is installed already; in tests, use `install_for_thread` or `scope`")]
#[non_exhaustive]
pub struct AlreadyInstalled;
