//! The errors that users meet.

use std::time::Duration;
use std::{fmt, io};

use crate::address::{Address, LOCKS, NAME_RULE, PARTITIONS, TAGS};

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

    /// A body asked for the `#[distributed_lock]` that it holds.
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

    /// [`CacheRuntime::purge`](crate::CacheRuntime::purge) was called on the root. Nothing was evicted.
    #[error("{subject}: the root cannot be purged; call `partition(name)` first, or clear a cache")]
    #[non_exhaustive]
    NotAPartition {
        #[doc(hidden)]
        subject: Subject,
    },
}

impl CacheError {
    /// The cache's name: `#lock` for a lock, `#tag` for a tag, and `#partition` for a purge.
    pub fn cache(&self) -> &str {
        &self.subject().cache
    }

    /// The key, as it was rendered, if the error is about one key.
    pub fn key(&self) -> Option<&str> {
        self.subject().key.as_deref()
    }

    pub(crate) fn not_a_partition() -> Self {
        Self::NotAPartition { subject: Subject::cache(PARTITIONS) }
    }

    fn subject(&self) -> &Subject {
        match self {
            Self::WaitTimeout { subject, .. }
            | Self::LoadTimeout { subject, .. }
            | Self::Reentrant { subject }
            | Self::Unavailable { subject, .. }
            | Self::EvictionQueued { subject, .. }
            | Self::InvalidKey { subject, .. }
            | Self::InvalidName { subject }
            | Self::NotAPartition { subject } => subject,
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
        let key = String::from_utf8_lossy(address.rendered_key());
        Self { cache: address.cache_name().into(), key: Some(key.into()) }
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.cache {
            LOCKS => f.write_str("distributed lock"),
            TAGS => f.write_str("cache tag"),
            PARTITIONS => f.write_str("cache partition"),
            name => write!(f, "cache `{}`", name.escape_debug()),
        }
    }
}

impl fmt::Debug for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Why a runtime could not be made. [`ConnectError::kind`] tells whether to try again.
///
/// ```no_run
/// use cache_runtime::{CacheRuntime, ConnectError, ConnectErrorKind};
///
/// async fn connect(url: &str) -> Result<CacheRuntime, ConnectError> {
///     loop {
///         match CacheRuntime::connect(url).await {
///             Err(error) if error.kind() == ConnectErrorKind::Unreachable => {
///                 tokio::time::sleep(std::time::Duration::from_secs(1)).await;
///             }
///             result => return result,
///         }
///     }
/// }
/// ```
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct ConnectError {
    kind: ConnectErrorKind,
    message: String,
    source: Option<redis::RedisError>,
}

/// The kinds of [`ConnectError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ConnectErrorKind {
    /// A setting, URL or certificate is malformed or missing, or needs a Cargo feature that is off.
    InvalidSettings,
    /// No server answered, or it is still starting. Trying again may help.
    Unreachable,
    /// The server is a replica. Trying again may help if a failover is under way.
    ReadOnly,
    /// The server refused the user name or password, or wants one.
    Authentication,
    /// The user lacks an ACL permission.
    PermissionDenied,
    /// The TLS handshake failed, as it does for a certificate that is not trusted.
    Tls,
    /// The server is not what the URL says, or lacks the database, the service or a command.
    UnsuitableServer,
    /// The operating system would not start the background thread.
    System,
}

impl ConnectError {
    /// What kind of failure this is.
    pub fn kind(&self) -> ConnectErrorKind {
        self.kind
    }

    pub(crate) fn new(kind: ConnectErrorKind, message: impl fmt::Display) -> Self {
        Self { kind, message: message.to_string(), source: None }
    }

    pub(crate) fn invalid(message: impl fmt::Display) -> Self {
        Self::new(ConnectErrorKind::InvalidSettings, message)
    }

    pub(crate) fn caused_by(self, source: impl Into<redis::RedisError>) -> Self {
        Self { source: Some(source.into()), ..self }
    }
}

/// [`CacheRuntime::install`](crate::CacheRuntime::install) was called a second time.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("a cache runtime is installed already; in tests, use `install_for_thread` or `scope`")]
#[non_exhaustive]
pub struct AlreadyInstalled;
