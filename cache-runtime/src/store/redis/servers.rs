//! Where to connect, from a URL. Errors never repeat the URL, which may hold a password.
//!
//! ```text
//! redis[s]://[user:password@]host[:port][/db]
//! redis+unix:///path[?db=N&user=U&pass=P]
//! redis[s]+cluster://[user:password@]host:port[,host:port…]
//! redis[s]+sentinel://[user:password@]host:port[,host:port…]/service[/db][?sentinel_username=U&sentinel_password=P]
//! ```

use percent_encoding::percent_decode_str;
use redis::io::tcp::{TcpSettings, socket2::TcpKeepalive};
use redis::{ConnectionAddr, ConnectionInfo, IntoConnectionInfo, ProtocolVersion, RedisConnectionInfo};

use crate::error::ConnectError;

const SENTINEL_PORT: u16 = 26379;

/// Certificates in PEM, for `rediss://` URLs.
#[derive(Clone, Default)]
pub(crate) struct Certificates {
    pub roots: Option<Vec<u8>>,
    /// A certificate chain and its private key.
    pub client: Option<(Vec<u8>, Vec<u8>)>,
}

#[derive(Clone)]
pub(crate) enum Servers {
    Standalone { primary: ConnectionInfo, replicas: Vec<ConnectionInfo> },
    Cluster { seeds: Vec<ConnectionInfo> },
    Sentinel { sentinels: Vec<ConnectionInfo>, service: String, login: RedisConnectionInfo },
}

fn bad_url(cause: impl std::fmt::Display) -> ConnectError {
    ConnectError::new(format_args!("bad Redis URL: {cause}"))
}

fn needs(feature: &str, enabled: bool) -> Result<(), ConnectError> {
    let missing =
        || ConnectError::new(format_args!("this URL needs the `{feature}` feature of cache-runtime"));
    enabled.then_some(()).ok_or_else(missing)
}

impl Servers {
    pub(crate) fn parse(url: &str, replicas: &[String], tls: &Certificates) -> Result<Self, ConnectError> {
        let (scheme, rest) = url.trim().split_once("://").unwrap_or_default();
        let scheme = scheme.to_ascii_lowercase();
        match scheme.split_once('+') {
            Some((_, "cluster" | "sentinel")) if !replicas.is_empty() => {
                Err(bad_url("Cluster and Sentinel find their replicas themselves: remove the replica URLs"))
            }
            Some((scheme, "cluster")) => {
                needs("cluster", cfg!(feature = "cluster"))?;
                let (login, hosts, path) = split(rest);
                let seeds = hosts.map(|host| server(&format!("{scheme}://{login}{host}{path}"), tls));
                Ok(Self::Cluster { seeds: seeds.collect::<Result<_, _>>()? })
            }
            Some((scheme, "sentinel")) => {
                needs("sentinel", cfg!(feature = "sentinel"))?;
                Self::sentinel(scheme, rest, tls)
            }
            _ => Self::standalone(server(url, tls)?, replicas, tls),
        }
    }

    pub(crate) fn from_deadpool(
        config: deadpool_redis::Config,
        replicas: &[String],
        tls: &Certificates,
    ) -> Result<Self, ConnectError> {
        match (config.url, config.connection) {
            (Some(_), Some(_)) => {
                Err(ConnectError::new("the deadpool config has both `url` and `connection`"))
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
        let replicas = replicas.iter().map(|url| server(url, tls)).collect::<Result<_, _>>()?;
        Ok(Self::Standalone { primary, replicas })
    }

    fn sentinel(scheme: &str, rest: &str, tls: &Certificates) -> Result<Self, ConnectError> {
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (login, hosts, path) = split(rest);
        let path = path.trim_matches('/');
        let (service, db) = path.split_once('/').unwrap_or((path, ""));
        if service.is_empty() {
            return Err(bad_url(
                "name the service after the hosts, as in redis+sentinel://host:26379/mymaster",
            ));
        }
        let mut sentinel_login = RedisConnectionInfo::default().set_skip_set_lib_name();
        for (name, value) in url::form_urlencoded::parse(query.as_bytes()) {
            sentinel_login = match &*name {
                "sentinel_username" => sentinel_login.set_username(value),
                "sentinel_password" => sentinel_login.set_password(value),
                _ => return Err(bad_url("the only parameters are sentinel_username and sentinel_password")),
            };
        }
        let with_port = |host: &str| match host.rsplit_once(':').is_some_and(|(_, port)| !port.ends_with(']'))
        {
            true => host.to_owned(),
            false => format!("{host}:{SENTINEL_PORT}"),
        };
        let servers = hosts.map(|host| server(&format!("{scheme}://{login}{}/{db}", with_port(host)), tls));
        let servers = servers.collect::<Result<Vec<_>, _>>()?;
        Ok(Self::Sentinel {
            login: servers[0].redis_settings().clone(),
            sentinels: servers
                .into_iter()
                .map(|info| info.set_redis_settings(sentinel_login.clone()))
                .collect(),
            service: percent_decode_str(service).decode_utf8_lossy().into_owned(),
        })
    }

    pub(super) fn database(&self) -> i64 {
        match self {
            Self::Standalone { primary, .. } => primary.redis_settings().db(),
            Self::Cluster { seeds } => seeds[0].redis_settings().db(),
            Self::Sentinel { login, .. } => login.db(),
        }
    }
}

/// Splits `user:password@a,b/path` into `user:password@`, at least one host, and `/path`.
fn split(rest: &str) -> (&str, impl Iterator<Item = &str>, &str) {
    let (authority, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    let (login, hosts) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
    (login, hosts.split(',').map(str::trim), path)
}

fn server(url: &str, tls: &Certificates) -> Result<ConnectionInfo, ConnectError> {
    const FORMS: &str = "expected redis://, rediss://, redis+unix://, redis+cluster:// or redis+sentinel://, \
                         with any `/`, `?`, `#` or `@` in the password percent-encoded";
    let url = redis::parse_redis_url(url.trim()).ok_or_else(|| bad_url(FORMS))?;
    if matches!(url.scheme(), "rediss" | "valkeys") {
        needs("tls", cfg!(feature = "tls"))?;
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
fn with_tls(info: ConnectionInfo, _: &Certificates) -> Result<ConnectionInfo, ConnectError> {
    needs("tls", false).map(|()| info)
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
    let client = redis::Client::build_with_tls(info, certificates)
        .map_err(|error| ConnectError::new(format_args!("bad TLS certificate or key: {error}")))?;
    Ok(client.get_connection_info().clone())
}

/// The same login and TLS settings, for a server that a sentinel or a cluster node has named.
pub(super) fn moved_to(info: &ConnectionInfo, new_host: &str, new_port: u16) -> ConnectionInfo {
    let mut addr = info.addr().clone();
    if let ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } = &mut addr {
        // A cluster node that does not know its own address names none.
        if !matches!(new_host, "" | "?") {
            new_host.clone_into(host);
        }
        *port = new_port;
    }
    info.clone().set_addr(addr)
}

#[cfg(not(any(feature = "cluster", feature = "sentinel", feature = "tls")))]
#[test]
fn a_url_that_needs_a_missing_feature_names_it() {
    for (url, feature) in [
        ("redis+cluster://127.0.0.1:1", "`cluster` feature"),
        ("redis+sentinel://127.0.0.1:1/main", "`sentinel` feature"),
        ("rediss://127.0.0.1:1/", "`tls` feature"),
    ] {
        let error = Servers::parse(url, &[], &Certificates::default()).err().unwrap().to_string();
        assert!(error.contains(feature), "{url}: {error}");
    }
}
