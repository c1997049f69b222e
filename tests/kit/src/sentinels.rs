use std::collections::HashMap;

use crate::process::Folder;
use crate::server::{Mode, Redis};
use crate::wait::{block_until, until};

const SERVICE: &str = "cache";

/// A primary, a replica and three sentinels, which take a server for dead after two seconds.
pub struct Sentinels {
    sentinels: [Redis; 3],
    servers: [Redis; 2],
}

impl Sentinels {
    /// Starts all five and waits until they know each other, which takes a few seconds.
    pub fn start() -> Self {
        let [primary, replica] = [Redis::start(), Redis::start()];
        replica.follow(&primary);
        // A sentinel that does not see the replica at once looks again only after ten seconds.
        block_until("the replica to connect", || replica.is_following(&primary));
        let config = format!(
            "sentinel monitor {SERVICE} 127.0.0.1 {} 2\n\
             sentinel down-after-milliseconds {SERVICE} 2000\n\
             sentinel failover-timeout {SERVICE} 5000",
            primary.port()
        );
        let sentinels = std::array::from_fn(|_| Redis::launch(Mode::Sentinel, Folder::new(), &config, &[]));
        let group = Self { sentinels, servers: [primary, replica] };
        block_until("the sentinels to meet", || group.is_settled());
        group
    }

    /// The name under which the sentinels know the primary.
    pub fn service_name(&self) -> &'static str {
        SERVICE
    }

    /// The sentinels' addresses, as `127.0.0.1:PORT`.
    pub fn addresses(&self) -> Vec<String> {
        self.sentinels.iter().map(Redis::address).collect()
    }

    /// The sentinels' URLs.
    pub fn urls(&self) -> Vec<String> {
        self.sentinels.iter().map(Redis::url).collect()
    }

    /// The sentinels themselves, to kill, freeze or restart.
    pub fn sentinels(&self) -> &[Redis] {
        &self.sentinels
    }

    /// The primary and the replica, in an order that never changes.
    pub fn servers(&self) -> &[Redis] {
        &self.servers
    }

    /// The server that the first live sentinel names as the primary.
    pub fn primary(&self) -> &Redis {
        let port = Report::of(self.first_sentinel()).number("port");
        self.servers.iter().find(|server| server.port() == port).expect("the primary is one of the servers")
    }

    /// The other server.
    pub fn replica(&self) -> &Redis {
        self.other_than(self.primary())
    }

    /// Has the sentinels promote the replica, and returns it. The old primary is demoted with its sockets open.
    pub async fn failover(&self) -> &Redis {
        let (old, new) = self.synchronized().await;
        until("a sentinel to start a failover", || {
            self.first_sentinel().try_query::<()>(("SENTINEL", "FAILOVER", SERVICE)).is_ok()
        })
        .await;
        self.await_promotion(new).await;
        // The sentinels would leave two primaries standing for another eight seconds.
        old.follow(new);
        self.settle().await;
        new
    }

    /// Kills the primary once the replica has caught up, waits for the replica's promotion, and returns it.
    pub async fn failover_by_kill(&self) -> &Redis {
        let (old, new) = self.synchronized().await;
        old.kill();
        self.await_promotion(new).await;
        self.settle().await;
        new
    }

    /// Starts the server that is not the primary again, as its replica.
    pub async fn restart_replica(&self) {
        let primary = self.primary();
        let replica = self.other_than(primary);
        replica.restart();
        replica.follow(primary);
        self.settle().await;
    }

    /// Waits until the live sentinels agree on a live primary and the other server, if live, follows it.
    pub async fn settle(&self) {
        until("the sentinels to settle", || self.is_settled()).await;
    }

    async fn synchronized(&self) -> (&Redis, &Redis) {
        let (primary, replica) = (self.primary(), self.replica());
        assert!(replica.is_up(), "a failover needs a live replica: call `restart_replica` first");
        replica.catch_up_with(primary).await;
        (primary, replica)
    }

    async fn await_promotion(&self, server: &Redis) {
        until("the sentinels to promote the replica", || self.all_name(server)).await;
    }

    fn is_settled(&self) -> bool {
        let primary = self.primary();
        let replica = self.other_than(primary);
        primary.is_up() && self.all_name(primary) && (!replica.is_up() || replica.is_following(primary))
    }

    fn all_name(&self, primary: &Redis) -> bool {
        self.live_sentinels().map(Report::of).all(|report| {
            report.number("port") == primary.port()
                && report.0["flags"] == "master"
                && report.number("num-slaves") == 1
                && report.number("num-other-sentinels") == 2
        })
    }

    fn live_sentinels(&self) -> impl Iterator<Item = &Redis> {
        self.sentinels.iter().filter(|sentinel| sentinel.is_up())
    }

    fn first_sentinel(&self) -> &Redis {
        self.live_sentinels().next().expect("every sentinel is down")
    }

    fn other_than(&self, server: &Redis) -> &Redis {
        &self.servers[usize::from(*server == self.servers[0])]
    }
}

/// What one sentinel says about the primary.
struct Report(HashMap<String, String>);

impl Report {
    fn of(sentinel: &Redis) -> Self {
        Self(sentinel.query(("SENTINEL", "MASTER", SERVICE)))
    }

    fn number(&self, field: &str) -> u16 {
        self.0[field].parse().expect("the field is a number")
    }
}
