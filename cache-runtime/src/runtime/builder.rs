//! Makes a runtime from settings.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;

use super::CacheRuntime;
use crate::engine::{Engine, TaskWrapper};
use crate::error::{ConnectError, ConnectErrorKind};
use crate::observe::StoreObserver;
use crate::settings::Settings;
use crate::store::MemoryStore;
use crate::store::redis::{Certificates, RedisStore, Servers};

const DEFAULT_POOL_SIZE: usize = 4;
/// The pool makes room for all its connections at once.
const MAX_POOL_SIZE: usize = 1024;

/// Configures a [`CacheRuntime`]. [`Settings`] has the defaults.
#[derive(Clone, Default)]
#[must_use]
pub struct Builder {
    settings: Settings,
    deadpool: Option<deadpool_redis::Config>,
    certificates: Certificates,
    task_wrapper: Option<TaskWrapper>,
}

impl Builder {
    /// Replaces all settings, so call it before the methods that change one.
    pub fn settings(self, settings: Settings) -> Self {
        Self { settings, ..self }
    }

    fn set(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        change(&mut self.settings);
        self
    }

    /// Where Redis is. `rediss` in place of `redis` turns on TLS, with the `tls` feature.
    ///
    /// | Form | Feature |
    /// |---|---|
    /// | `redis://[user:password@]host[:port][/db]` | |
    /// | `redis+unix:///path[?db=N&user=U&pass=P]` | |
    /// | `redis+cluster://[user:password@]host:port,host:port` | `cluster` |
    /// | `redis+sentinel://[user:password@]host:port,host:port/service[/db][?sentinel_username=U&sentinel_password=P]` | `sentinel` |
    pub fn url(self, url: impl Into<String>) -> Self {
        self.set(|settings| settings.url = Some(url.into()))
    }

    /// Takes the server and login from a deadpool config, in place of a URL. Its `max_size` bounds
    /// the pool for large values and clears, which each tokio runtime has for each server. All other calls
    /// share one pipelined connection.
    pub fn deadpool(self, config: deadpool_redis::Config) -> Self {
        Self { deadpool: Some(config), ..self }
    }

    /// Adds a replica of a single server, for `read_from_replicas`. Sentinel and Cluster name their own.
    pub fn replica_url(self, url: impl Into<String>) -> Self {
        self.set(|settings| settings.replica_urls.push(url.into()))
    }

    /// The start of every key. Runtimes with different namespaces do not affect each other.
    pub fn namespace(self, namespace: impl Into<String>) -> Self {
        self.set(|settings| settings.namespace = namespace.into())
    }

    /// The deadline of each Redis call, with its time in the queue.
    pub fn timeout(self, timeout: Duration) -> Self {
        self.set(|settings| settings.timeout = timeout)
    }

    /// How many bodies may run at once without the lock, as in an outage.
    pub fn origin_limit(self, limit: usize) -> Self {
        self.set(|settings| settings.origin_limit = limit)
    }

    /// A value that encodes to more than this is returned and not stored.
    pub fn max_value_bytes(self, bytes: usize) -> Self {
        self.set(|settings| settings.max_value_bytes = bytes)
    }

    /// The size of the local tier.
    pub fn max_local_bytes(self, bytes: usize) -> Self {
        self.set(|settings| settings.max_local_bytes = bytes)
    }

    /// The size of the store that stands in for Redis in [`Builder::in_memory`].
    pub fn max_in_memory_bytes(self, bytes: usize) -> Self {
        self.set(|settings| settings.max_in_memory_bytes = bytes)
    }

    /// Wraps each background refresh, to carry task-locals over. `wrap` is called in the task of the call that
    /// starts the refresh.
    ///
    /// ```
    /// tokio::task_local!(static TENANT: u32);
    ///
    /// let builder = cache_runtime::CacheRuntime::builder().wrap_background_tasks(|task| match TENANT.try_get() {
    ///     Ok(tenant) => Box::pin(TENANT.scope(tenant, task)),
    ///     Err(_) => task,
    /// });
    /// ```
    pub fn wrap_background_tasks(
        self,
        wrap: impl Fn(BoxFuture<'static, ()>) -> BoxFuture<'static, ()> + Send + Sync + 'static,
    ) -> Self {
        Self { task_wrapper: Some(Arc::new(wrap)), ..self }
    }

    /// Trusts these certificates, in PEM, in place of the system's.
    #[cfg(feature = "tls")]
    pub fn root_certificates(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.certificates.roots = Some(pem.into());
        self
    }

    /// Logs in with this certificate chain and private key, in PEM.
    #[cfg(feature = "tls")]
    pub fn client_certificate(mut self, chain_pem: impl Into<Vec<u8>>, key_pem: impl Into<Vec<u8>>) -> Self {
        self.certificates.client = Some((chain_pem.into(), key_pem.into()));
        self
    }

    /// Connects, and checks that the user may do all that the runtime needs.
    ///
    /// # Errors
    /// On a bad setting, URL, password or permission, or if no server answers. [`ConnectError::kind`] says which.
    pub async fn connect(self) -> Result<CacheRuntime, ConnectError> {
        let (runtime, store) = self.start()?;
        store.ready().await?;
        Ok(runtime)
    }

    /// Returns at once and connects in the background, for a service that must start while Redis is
    /// down. Until Redis answers, calls behave as in an outage.
    ///
    /// # Errors
    /// On a bad setting or URL.
    pub fn connect_lazy(self) -> Result<CacheRuntime, ConnectError> {
        Ok(self.start()?.0)
    }

    /// [`CacheRuntime::in_memory`] with these settings. The URL is not used.
    ///
    /// # Errors
    /// On a bad setting.
    pub fn in_memory(self) -> Result<CacheRuntime, ConnectError> {
        self.settings.validate()?;
        let store = MemoryStore::with_max_bytes(self.settings.max_in_memory_bytes);
        Ok(CacheRuntime::root(Engine::start(
            Arc::new(store),
            self.settings,
            Arc::default(),
            self.task_wrapper,
            true,
        )))
    }

    pub(crate) fn start(self) -> Result<(CacheRuntime, Arc<RedisStore>), ConnectError> {
        let Self { settings, deadpool, certificates, task_wrapper } = self;
        settings.validate()?;
        let pool_size =
            deadpool.as_ref().map_or(DEFAULT_POOL_SIZE, |config| config.get_pool_config().max_size);
        if pool_size == 0 {
            return Err(ConnectError::invalid("the deadpool config's `max_size` cannot be zero"));
        }
        let servers = match (&settings.url, deadpool) {
            (Some(url), None) => Servers::parse(url, &settings.replica_urls, &certificates)?,
            (None, Some(config)) => Servers::from_deadpool(config, &settings.replica_urls, &certificates)?,
            (None, None) => return Err(ConnectError::invalid("no Redis URL is set")),
            (Some(_), Some(_)) => {
                return Err(ConnectError::invalid("set a URL or a deadpool config, not both"));
            }
        };
        let observer = Arc::<StoreObserver>::default();
        let (namespace, pool_size) = (&settings.namespace, pool_size.min(MAX_POOL_SIZE));
        let store = RedisStore::start(servers, namespace, settings.timeout, pool_size, Arc::clone(&observer));
        let store = store.map_err(|error| {
            let message = format!("cannot start the background thread: {error}");
            ConnectError::new(ConnectErrorKind::System, message).caused_by(error)
        })?;
        let store = Arc::new(store);
        Ok((CacheRuntime::root(Engine::start(store.clone(), settings, observer, task_wrapper, true)), store))
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("settings", &self.settings).finish_non_exhaustive()
    }
}
