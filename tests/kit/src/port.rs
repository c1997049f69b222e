use std::io;
use std::net::{Ipv4Addr, UdpSocket};
use std::ops::Range;

use tokio::net::TcpSocket;

/// With their bus ports, these lie below the range that systems give to outgoing connections.
const CANDIDATES: Range<u16> = 12_000..22_000;
const ATTEMPTS: usize = 1000;
const CLUSTER_BUS_OFFSET: u16 = 10_000;

/// A TCP port, and its cluster bus port, that no other test will take even while its server is down.
pub(crate) struct Port {
    pub(crate) number: u16,
    /// Holding the UDP port of the same number is a machine-wide lock that ends with this process.
    _claim: UdpSocket,
}

impl Port {
    pub(crate) fn reserve() -> Self {
        let mut random = fastrand::Rng::new();
        (0..ATTEMPTS)
            .find_map(|_| Self::claim(random.u16(CANDIDATES)).ok())
            .unwrap_or_else(|| panic!("no loopback port is free in {CANDIDATES:?}"))
    }

    fn claim(number: u16) -> io::Result<Self> {
        let claim = UdpSocket::bind((Ipv4Addr::LOCALHOST, number))?;
        bind(number)?;
        bind(number + CLUSTER_BUS_OFFSET)?;
        Ok(Self { number, _claim: claim })
    }
}

/// Binds without listening, so that a copy inherited by a forking thread cannot keep a server out.
pub(crate) fn bind(port: u16) -> io::Result<TcpSocket> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind((Ipv4Addr::LOCALHOST, port).into())?;
    Ok(socket)
}

/// Starts a server on a reserved port, and on another if some other program got there first.
///
/// A failed `start` returns the server's log.
pub(crate) fn start_on_free_port<T>(mut start: impl FnMut(u16) -> Result<T, String>) -> (Port, T) {
    let mut retries = 0..5;
    loop {
        let port = Port::reserve();
        match start(port.number) {
            Ok(server) => return (port, server),
            Err(log) if log.contains("already in use") && retries.next().is_some() => {}
            Err(log) => panic!("the server did not start:\n{log}"),
        }
    }
}
