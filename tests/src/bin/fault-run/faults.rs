//! What goes wrong. Each fault is over when `inject` returns.

use std::ops::Range;
use std::time::Duration;

use testkit::{Cluster, Links, Redis};

use crate::fleet::Fleet;
use crate::site::{Site, Topology};
use crate::steady::hiccups;
use crate::worker::ROWS;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    KillWorker,
    PauseWorker,
    FreezeRedis,
    FlushScripts,
    CutConnections,
    DelayTraffic,
    BlackHole,
    RestartEmpty,
    RestartFromSnapshot,
    Failover,
    /// Kills a primary whose replica has fallen behind, and restarts it after the failover.
    CrashPrimary,
    Reshard,
    /// Those of the steady run.
    Hiccup(hiccups::Hiccup),
}

use Fault::*;

pub fn possible_on(site: &Site) -> Vec<Fault> {
    let particular: &[_] = match site.topology {
        Topology::Standalone(_) => &[RestartEmpty, RestartFromSnapshot],
        Topology::Sentinel(_) => &[Failover, CrashPrimary],
        Topology::Cluster(_) => &[Failover, CrashPrimary, Reshard],
    };
    [
        &[KillWorker, PauseWorker, FreezeRedis, FlushScripts, CutConnections, DelayTraffic, BlackHole],
        particular,
    ]
    .concat()
}

fn millis(range: Range<u64>) -> Duration {
    Duration::from_millis(fastrand::u64(range))
}

async fn linger(range: Range<u64>) {
    tokio::time::sleep(millis(range)).await;
}

impl Fault {
    pub async fn inject(self, site: &Site, fleet: &mut Fleet) {
        let primary = site.any_primary();
        let proxy = site.proxies.of(primary);
        let links = fastrand::choice([Links::All, Links::Data, Links::Subscribers]).unwrap();
        match (self, &site.topology) {
            (KillWorker, _) => fleet.kill_and_replace_one().await,
            (PauseWorker, _) => {
                let worker = fleet.any_worker();
                worker.pause();
                linger(1100..2500).await;
                worker.resume();
            }
            (FreezeRedis, _) => {
                primary.freeze();
                linger(300..1800).await;
                primary.thaw();
            }
            (FlushScripts, _) => primary.run(("SCRIPT", "FLUSH")),
            (CutConnections, _) => proxy.cut(links),
            (DelayTraffic, _) => {
                proxy.delay_requests(millis(0..400));
                proxy.delay_replies(millis(0..400));
                linger(1000..2000).await;
                proxy.delay_requests(Duration::ZERO);
                proxy.delay_replies(Duration::ZERO);
            }
            (BlackHole, _) => {
                proxy.black_hole(links);
                linger(1500..2000).await;
            }
            (RestartEmpty, _) => {
                primary.kill();
                linger(0..1500).await;
                primary.restart();
            }
            (RestartFromSnapshot, _) => primary.restart_with_data(),
            (Failover, Topology::Sentinel(group)) => _ = group.failover().await,
            (Failover, Topology::Cluster(cluster)) => _ = cluster.failover(primary).await,
            (CrashPrimary, Topology::Sentinel(group)) => {
                crash_ahead_of(group.replica(), primary).await;
                group.settle().await;
                group.restart_replica().await;
            }
            (CrashPrimary, Topology::Cluster(cluster)) => {
                crash_ahead_of(cluster.replica_of(primary), primary).await;
                cluster.settle().await;
                primary.restart();
            }
            (Reshard, Topology::Cluster(cluster)) => reshard(cluster).await,
            (Hiccup(hiccup), _) => hiccup.strike(site).await,
            _ => unreachable!("{self:?} is not possible on this topology"),
        }
    }
}

async fn crash_ahead_of(replica: &Redis, primary: &Redis) {
    replica.catch_up_with(primary).await;
    replica.freeze();
    primary.run(("CLIENT", "KILL", "TYPE", "replica"));
    linger(200..500).await;
    primary.kill();
    replica.thaw();
}

/// Moves the slots of a row and of a tag, and stays a while in each stage.
async fn reshard(cluster: &Cluster) {
    let id = fastrand::u32(..ROWS);
    for key in crate::worker::redis_keys(id) {
        let moving = cluster.begin_move(cluster.slot(&key), cluster.other_primary(cluster.owner(&key)));
        linger(100..400).await;
        moving.move_keys();
        linger(100..400).await;
        moving.finish().await;
    }
}
