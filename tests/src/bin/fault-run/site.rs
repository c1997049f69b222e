//! The servers of one run, and the proxies through which the workers reach them.

use cache_tests::urls::{cluster_url, sentinel_url};
use testkit::{Cluster, Proxies, Redis, Sentinels};

pub struct Site {
    pub topology: Topology,
    pub proxies: Proxies,
}

#[allow(clippy::large_enum_variant, reason = "a run has one")]
pub enum Topology {
    Standalone(Redis),
    Sentinel(Sentinels),
    Cluster(Cluster),
}

impl Site {
    pub fn start(topology: &str) -> Option<Self> {
        let topology = match topology {
            "standalone" => Topology::Standalone(Redis::start()),
            "sentinel" => Topology::Sentinel(Sentinels::start()),
            "cluster" => Topology::Cluster(Cluster::start()),
            _ => return None,
        };
        let proxies = match &topology {
            Topology::Standalone(redis) => Proxies::start([redis]),
            Topology::Sentinel(group) => Proxies::start(group.sentinels().iter().chain(group.servers())),
            Topology::Cluster(cluster) => Proxies::start(cluster.nodes()),
        };
        Some(Self { topology, proxies })
    }

    pub fn url(&self) -> String {
        self.proxies.url(&match &self.topology {
            Topology::Standalone(redis) => redis.url(),
            Topology::Sentinel(group) => sentinel_url(group),
            Topology::Cluster(cluster) => cluster_url(cluster),
        })
    }

    fn primaries(&self) -> Vec<&Redis> {
        match &self.topology {
            Topology::Standalone(redis) => vec![redis],
            Topology::Sentinel(group) => vec![group.primary()],
            Topology::Cluster(cluster) => cluster.primaries(),
        }
    }

    pub fn any_primary(&self) -> &Redis {
        fastrand::choice(self.primaries()).unwrap()
    }

    pub fn primary_ports(&self) -> Vec<u16> {
        self.primaries().into_iter().map(Redis::port).collect()
    }

    pub async fn settle(&self) {
        match &self.topology {
            Topology::Standalone(_) => {}
            Topology::Sentinel(group) => group.settle().await,
            Topology::Cluster(cluster) => cluster.settle().await,
        }
    }
}
