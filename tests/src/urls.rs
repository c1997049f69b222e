//! The runtime's URLs for the test kit's groups of servers.

use testkit::{Cluster, Redis, Sentinels};

pub fn cluster_url(cluster: &Cluster) -> String {
    let seeds: Vec<_> = cluster.nodes().iter().map(Redis::address).collect();
    format!("redis+cluster://{}", seeds.join(","))
}

pub fn sentinel_url(group: &Sentinels) -> String {
    format!("redis+sentinel://{}/{}", group.addresses().join(","), group.service_name())
}
