//! The servers of one run.

use cache_tests::urls::{cluster_url, sentinel_url};
use testkit::{Cluster, Proxy, Redis, Sentinels};

#[allow(clippy::large_enum_variant, reason = "a run has one")]
pub enum Site {
    /// Only here can a proxy stand between: sentinels and cluster nodes hand out the servers' own addresses.
    Standalone(Redis, Proxy),
    Sentinel(Sentinels),
    Cluster(Cluster),
}

impl Site {
    pub fn start(topology: &str) -> Option<Self> {
        match topology {
            "standalone" => {
                let redis = Redis::start();
                let proxy = Proxy::start(redis.port());
                Some(Self::Standalone(redis, proxy))
            }
            "sentinel" => Some(Self::Sentinel(Sentinels::start())),
            "cluster" => Some(Self::Cluster(Cluster::start())),
            _ => None,
        }
    }

    pub fn url(&self) -> String {
        match self {
            Self::Standalone(_, proxy) => proxy.url(),
            Self::Sentinel(group) => sentinel_url(group),
            Self::Cluster(cluster) => cluster_url(cluster),
        }
    }

    fn primaries(&self) -> Vec<&Redis> {
        match self {
            Self::Standalone(redis, _) => vec![redis],
            Self::Sentinel(group) => vec![group.primary()],
            Self::Cluster(cluster) => cluster.primaries(),
        }
    }

    pub fn any_primary(&self) -> &Redis {
        fastrand::choice(self.primaries()).unwrap()
    }

    pub fn primary_ports(&self) -> Vec<u16> {
        self.primaries().into_iter().map(Redis::port).collect()
    }

    pub async fn settle(&self) {
        match self {
            Self::Standalone(..) => {}
            Self::Sentinel(group) => group.settle().await,
            Self::Cluster(cluster) => cluster.settle().await,
        }
    }
}
