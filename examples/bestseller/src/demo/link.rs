//! A TCP forwarder between the service and Redis, so that the page can cut this service's link alone.

use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::Context;
use tokio::io;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub enum Link {
    Forwarded { url: String, cut: watch::Sender<bool> },
    Uncuttable { reason: &'static str },
}

impl Link {
    pub async fn open(redis_url: Option<&str>) -> anyhow::Result<Self> {
        let Some(redis_url) = redis_url else {
            return Ok(Self::Uncuttable { reason: "The cache is in memory, so there is no link to cut." });
        };
        // TLS checks the server's name, and Cluster and Sentinel hand out other addresses.
        let plain = redis::parse_redis_url(redis_url).filter(|url| url.scheme() == "redis" && url.has_host());
        let Some(mut url) = plain else {
            return Ok(Self::Uncuttable {
                reason: "Only a plain redis:// link can be cut: not TLS, Cluster, Sentinel or a Unix socket.",
            });
        };
        let redis = format!("{}:{}", url.host_str().unwrap_or_default(), url.port().unwrap_or(6379));
        // Through the forwarder, a wrong address would only show as a closed connection.
        connect(&redis).await.with_context(|| format!("cannot reach Redis at {redis}"))?;

        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        url.set_host(Some("127.0.0.1"))?;
        url.set_port(Some(listener.local_addr()?.port())).expect("the URL has a host");
        let (cut, is_cut) = watch::channel(false);
        tokio::spawn(forward(listener, redis, is_cut));
        Ok(Self::Forwarded { url: url.into(), cut })
    }

    /// The URL that leads through the forwarder.
    pub fn url(&self) -> Option<&str> {
        match self {
            Self::Forwarded { url, .. } => Some(url),
            Self::Uncuttable { .. } => None,
        }
    }

    /// Holds `true` while the link is cut. The error says why it cannot be.
    pub fn switch(&self) -> Result<&watch::Sender<bool>, &'static str> {
        match self {
            Self::Forwarded { cut, .. } => Ok(cut),
            Self::Uncuttable { reason } => Err(reason),
        }
    }
}

async fn forward(mut listener: TcpListener, redis: String, is_cut: watch::Receiver<bool>) {
    loop {
        // Unlike tokio's, axum's `accept` outlasts errors such as running out of descriptors.
        let (client, _) = axum::serve::Listener::accept(&mut listener).await;
        let (redis, mut is_cut) = (redis.clone(), is_cut.clone());
        tokio::spawn(async move {
            tokio::select! {
                biased;
                Ok(_) = is_cut.wait_for(|&cut| cut) => {}
                _ = relay(client, &redis) => {}
            }
        });
    }
}

async fn relay(mut client: TcpStream, redis: &str) -> io::Result<()> {
    let mut server = connect(redis).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    io::copy_bidirectional(&mut client, &mut server).await.map(drop)
}

async fn connect(address: &str) -> io::Result<TcpStream> {
    tokio::time::timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await?
}
