//! Where to connect, from a URL. Errors never repeat the URL, which may hold a password.
//!
//! ```text
//! redis[s]://[user:password@]host[:port][/db]
//! redis+unix:///path[?db=N&user=U&pass=P]
//! redis[s]+cluster://[user:password@]host:port[,host:port…]
//! redis[s]+sentinel://[user:password@]host:port[,host:port…]/service[/db][?sentinel_username=U&sentinel_password=P]
//! ```

use redis::io::tcp::{TcpSettings, socket2::TcpKeepalive};
use redis::{ConnectionAddr, ConnectionInfo, IntoConnectionInfo, ProtocolVersion};

use super::router::ShardAddresses;
use crate::error::ConnectError;

/// Certificates in PEM, for `rediss://` URLs.
#[derive(Clone, Default)]
pub(crate) struct Certificates {
    pub roots: Option<Vec<u8>>,
    /// A certificate chain and its private key.
    pub client: Option<(Vec<u8>, Vec<u8>)>,
}

#[derive(Clone)]
pub(crate) enum Servers {
    Standalone {
        primary: ConnectionInfo,
        replicas: Vec<ConnectionInfo>,
    },
    #[cfg(feature = "cluster")]
    Cluster {
        seeds: Vec<ConnectionInfo>,
    },
    #[cfg(feature = "sentinel")]
    Sentinel {
        sentinels: Vec<ConnectionInfo>,
        service: String,
        login: redis::RedisConnectionInfo,
    },
}

pub(super) fn bad_url(cause: impl std::fmt::Display) -> ConnectError {
    ConnectError::invalid(format_args!("bad Redis URL: {cause}"))
}

fn missing_feature(feature: &str) -> ConnectError {
    ConnectError::invalid(format_args!("this URL needs the `{feature}` feature of cache-runtime"))
}

impl Servers {
    pub(crate) fn parse(url: &str, replicas: &[String], tls: &Certificates) -> Result<Self, ConnectError> {
        let (scheme, rest) = url.trim().split_once("://").unwrap_or_default();
        let scheme = scheme.to_ascii_lowercase();
        let (scheme, topology) = scheme.split_once('+').unwrap_or_default();
        match (topology, scheme, rest) {
            ("cluster" | "sentinel", ..) if !replicas.is_empty() => {
                Err(bad_url("Cluster and Sentinel find their replicas themselves: remove the replica URLs"))
            }
            #[cfg(feature = "cluster")]
            ("cluster", scheme, rest) => super::cluster::parse_url(scheme, rest, tls),
            #[cfg(feature = "sentinel")]
            ("sentinel", scheme, rest) => super::sentinel::parse_url(scheme, rest, tls),
            _ if matches!(topology, "cluster" | "sentinel") => Err(missing_feature(topology)),
            _ => Self::standalone(parse_server(url, tls)?, replicas, tls),
        }
    }

    pub(crate) fn from_deadpool(
        config: deadpool_redis::Config,
        replicas: &[String],
        tls: &Certificates,
    ) -> Result<Self, ConnectError> {
        match (config.url, config.connection) {
            (Some(_), Some(_)) => {
                Err(ConnectError::invalid("the deadpool config has both `url` and `connection`"))
            }
            (Some(url), None) => Self::parse(&url, replicas, tls),
            (None, connection) => {
                let info = connection.unwrap_or_default().into_connection_info().map_err(bad_url)?;
                Self::standalone(prepare(info, tls)?, replicas, tls)
            }
        }
    }

    fn standalone(
        primary: ConnectionInfo,
        replicas: &[String],
        tls: &Certificates,
    ) -> Result<Self, ConnectError> {
        let replicas = replicas.iter().map(|url| parse_server(url, tls)).collect::<Result<_, _>>()?;
        Ok(Self::Standalone { primary, replicas })
    }

    /// What is known without asking. A cluster node redirects the requests that are not for it.
    pub(super) fn first_guess(&self) -> Vec<ShardAddresses> {
        let (primary, replicas) = match self {
            Self::Standalone { primary, replicas } => (primary.clone(), replicas.clone()),
            #[cfg(feature = "cluster")]
            Self::Cluster { seeds } => (seeds[0].clone(), Vec::new()),
            #[cfg(feature = "sentinel")]
            Self::Sentinel { .. } => return Vec::new(),
        };
        vec![ShardAddresses { primary, replicas, slots: Vec::new() }]
    }

    pub(super) fn is_cluster(&self) -> bool {
        match self {
            #[cfg(feature = "cluster")]
            Self::Cluster { .. } => true,
            _ => false,
        }
    }

    pub(super) fn database(&self) -> i64 {
        match self {
            Self::Standalone { primary, .. } => primary.redis_settings().db(),
            #[cfg(feature = "cluster")]
            Self::Cluster { seeds } => seeds[0].redis_settings().db(),
            #[cfg(feature = "sentinel")]
            Self::Sentinel { login, .. } => login.db(),
        }
    }
}

pub(super) fn parse_server(url: &str, tls: &Certificates) -> Result<ConnectionInfo, ConnectError> {
    const FORMS: &str = "expected redis://, rediss://, redis+unix://, redis+cluster:// or redis+sentinel://, \
                         with any `/`, `?`, `#` or `@` in the password percent-encoded";
    let url = redis::parse_redis_url(url.trim()).ok_or_else(|| bad_url(FORMS))?;
    if matches!(url.scheme(), "rediss" | "valkeys") && !cfg!(feature = "tls") {
        return Err(missing_feature("tls"));
    }
    prepare(url.into_connection_info().map_err(bad_url)?, tls)
}

fn prepare(info: ConnectionInfo, tls: &Certificates) -> Result<ConnectionInfo, ConnectError> {
    // Managed servers forbid `CLIENT`, and RESP3 would add nothing but a second reply format.
    let login = info.redis_settings().clone().set_skip_set_lib_name().set_protocol(ProtocolVersion::RESP2);
    let tcp = TcpSettings::default().set_nodelay(true).set_keepalive(TcpKeepalive::new());
    let info = info.set_redis_settings(login).set_tcp_settings(tcp);
    match info.addr() {
        ConnectionAddr::TcpTls { .. } => with_tls(info, tls),
        _ if tls.roots.is_some() || tls.client.is_some() => {
            Err(bad_url("certificates are set, but the scheme is not rediss://"))
        }
        _ => Ok(info),
    }
}

#[cfg(not(feature = "tls"))]
fn with_tls(_: ConnectionInfo, _: &Certificates) -> Result<ConnectionInfo, ConnectError> {
    Err(missing_feature("tls"))
}

#[cfg(feature = "tls")]
fn with_tls(info: ConnectionInfo, tls: &Certificates) -> Result<ConnectionInfo, ConnectError> {
    // Fails if the program has chosen a provider, which is then used.
    #[allow(deprecated, reason = "ring builds with no CMake; a program can install another provider first")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let client_tls = tls
        .client
        .clone()
        .map(|(client_cert, client_key)| redis::ClientTlsConfig { client_cert, client_key });
    let certificates = redis::TlsCertificates { client_tls, root_cert: tls.roots.clone() };
    let client = redis::Client::build_with_tls(info, certificates).map_err(|error| {
        ConnectError::invalid(format_args!("bad TLS certificate or key: {error}")).caused_by(error)
    })?;
    Ok(client.get_connection_info().clone())
}
