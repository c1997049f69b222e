//! What goes wrong. Each fault is over when `inject` returns.

use std::ops::Range;
use std::time::Duration;

use testkit::{Cluster, Links, Redis};

use crate::fleet::Fleet;
use crate::site::Site;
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
}

use Fault::*;

pub fn possible_on(site: &Site) -> Vec<Fault> {
    let particular: &[_] = match site {
        Site::Standalone(..) => &[DelayTraffic, BlackHole, RestartEmpty, RestartFromSnapshot],
        Site::Sentinel(_) => &[Failover, CrashPrimary],
        Site::Cluster(_) => &[Failover, CrashPrimary, Reshard],
    };
    [&[KillWorker, PauseWorker, FreezeRedis, FlushScripts, CutConnections], particular].concat()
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
        let links = fastrand::choice([Links::All, Links::Data, Links::Subscribers]).unwrap();
        match (self, site) {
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
            (CutConnections, Site::Standalone(_, proxy)) => proxy.cut(links),
            (CutConnections, _) => {
                ["normal", "pubsub"].into_iter().for_each(|kind| disconnect(primary, kind))
            }
            (DelayTraffic, Site::Standalone(_, proxy)) => {
                proxy.delay_requests(millis(0..400));
                proxy.delay_replies(millis(0..400));
                linger(1000..2000).await;
                proxy.delay_requests(Duration::ZERO);
                proxy.delay_replies(Duration::ZERO);
            }
            (BlackHole, Site::Standalone(_, proxy)) => {
                proxy.black_hole(links);
                linger(1500..2000).await;
            }
            (RestartEmpty, _) => {
                primary.kill();
                linger(0..1500).await;
                primary.restart();
            }
            (RestartFromSnapshot, _) => primary.restart_with_data(),
            (Failover, Site::Sentinel(group)) => _ = group.failover().await,
            (Failover, Site::Cluster(cluster)) => _ = cluster.failover(primary).await,
            (CrashPrimary, Site::Sentinel(group)) => {
                crash_ahead_of(group.replica(), primary).await;
                group.settle().await;
                group.restart_replica().await;
            }
            (CrashPrimary, Site::Cluster(cluster)) => {
                crash_ahead_of(cluster.replica_of(primary), primary).await;
                cluster.settle().await;
                primary.restart();
            }
            (Reshard, Site::Cluster(cluster)) => reshard(cluster).await,
            _ => unreachable!("{self:?} is not possible on this topology"),
        }
    }
}

fn disconnect(server: &Redis, kind: &str) {
    server.run(("CLIENT", "KILL", "TYPE", kind));
}

async fn crash_ahead_of(replica: &Redis, primary: &Redis) {
    replica.catch_up_with(primary).await;
    replica.freeze();
    disconnect(primary, "replica");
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
