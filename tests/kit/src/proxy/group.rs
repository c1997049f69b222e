use std::collections::HashMap;
use std::sync::Arc;

use memchr::memmem;

use super::Proxy;
use crate::Redis;

const HOST: &[u8] = b"127.0.0.1";
/// The kit's ports all have five digits, so replacing one changes no length in a reply.
const PORT_DIGITS: usize = 5;
/// The most that stands between a host and its port, as in `SENTINEL REPLICAS`.
const LONGEST_GAP: usize = "\r\n$4\r\nport\r\n$5\r\n".len();

/// A proxy for each server of a Cluster or a Sentinel group.
///
/// Where a reply names one of the servers, it names that server's proxy instead, so clients never go round
/// them. The servers still reach each other directly, and no fault in a proxy causes a failover.
pub struct Proxies {
    by_server: HashMap<u16, Proxy>,
    ports: Arc<PortMap>,
}

impl Proxies {
    /// Starts them.
    pub fn start<'a>(servers: impl IntoIterator<Item = &'a Redis>) -> Self {
        let by_server: HashMap<_, _> =
            servers.into_iter().map(|server| (server.port(), Proxy::start(server.port()))).collect();
        let ports =
            by_server.iter().map(|(server, proxy)| (server.to_string().into(), proxy.port().to_string()));
        let ports = Arc::new(PortMap(ports.collect()));
        for proxy in by_server.values() {
            proxy.state.lock().ports = Some(ports.clone());
        }
        Self { by_server, ports }
    }

    /// The proxy in front of this server.
    pub fn of(&self, server: &Redis) -> &Proxy {
        &self.by_server[&server.port()]
    }

    /// Every proxy.
    pub fn all(&self) -> Vec<&Proxy> {
        self.by_server.values().collect()
    }

    /// The same URL, with each server's proxy in its place.
    pub fn url(&self, direct: &str) -> String {
        String::from_utf8(self.ports.apply(direct.as_bytes())).expect("only digits have changed")
    }
}

/// From a server's port to its proxy's, as text.
pub(super) struct PortMap(HashMap<Vec<u8>, String>);

impl PortMap {
    /// Replaces each server's port that follows the host.
    pub(super) fn apply(&self, text: &[u8]) -> Vec<u8> {
        let mut mapped = text.to_vec();
        for host_end in memmem::find_iter(text, HOST).map(|host| host + HOST.len()) {
            let candidates = text[host_end..].windows(PORT_DIGITS).take(LONGEST_GAP + 1);
            let found = candidates.enumerate().find_map(|(gap, port)| Some((gap, self.0.get(port)?)));
            if let Some((gap, proxy)) = found {
                mapped[host_end + gap..][..PORT_DIGITS].copy_from_slice(proxy.as_bytes());
            }
        }
        mapped
    }
}
