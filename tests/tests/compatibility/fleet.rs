//! Two processes on one Redis, logged in with the released ACL line.

use cache_tests::urls::cluster_url;
use testkit::{Cluster, Postgres, Redis, eventually};

use crate::worker::Build::{self, Released, Today};
use crate::worker::{EVICTED_BY_OUTBOX, Worker, leave_outbox_rows};

/// As in the released docs/operations.md. Servers in use have these rules, so they never change here.
const ACL: &str = "on >PASSWORD resetchannels ~cache:* &cache:notices:0 +ping +time +get +mget +getrange +set \
                   +setrange +pttl +pexpire +del +unlink +scan +eval +evalsha +publish +subscribe";
const CLUSTER_ACL: &str = "+cluster|slots +cluster|nodes +asking +readonly";

const FUNCTIONS: [(&str, &str); 8] = [
    ("plain", "plain"),
    ("batch", "plain"),
    ("tagged", "tagged"),
    ("optional", "optional"),
    ("large", "large"),
    ("generic<u8>", "generic"),
    ("generic<String>", "generic"),
    ("Shelf<u8>", "generic"),
];

struct Fleet<'a> {
    first: Worker,
    second: Worker,
    first_build: Build,
    second_build: Build,
    servers: &'a [Redis],
}

impl<'a> Fleet<'a> {
    async fn start([first_build, second_build]: [Build; 2], servers: &'a [Redis], url: &str) -> Self {
        let more_rules = if servers.len() > 1 { CLUSTER_ACL } else { "" };
        let rules: Vec<_> = ACL.split_whitespace().chain(more_rules.split_whitespace()).collect();
        for server in servers {
            server.run("FLUSHALL");
            server.run(("ACL", "SETUSER", "app", &rules));
        }
        let url = url.replace("://", "://app:PASSWORD@");
        let (first, second) =
            (Worker::start(first_build, &url).await, Worker::start(second_build, &url).await);
        Self { first, second, first_build, second_build, servers }
    }

    /// Returns once a caller has flagged the key's lock as awaited.
    async fn until_awaited(&self, key: &str) {
        let is_flagged = |server: &Redis| server.try_query::<Vec<u8>>(("GETRANGE", key, 3, 3)) == Ok(vec![1]);
        eventually("a waiter", async || self.servers.iter().any(is_flagged)).await;
    }

    fn assert_nothing_was_denied(self) {
        for server in self.servers {
            assert_eq!(server.query::<Vec<redis::Value>>(("ACL", "LOG")), []);
        }
    }
}

/// Runs each case in both directions, and on today's code alone, which checks the ACL line with no old build.
macro_rules! in_each_fleet {
    ($($case:ident),* $(,)?) => {
        $(mod $case {
            use super::*;

            async fn run(builds: [Build; 2]) {
                let server = [Redis::start()];
                let mut fleet = Fleet::start(builds, &server, &server[0].url()).await;
                super::$case(&mut fleet).await;
                fleet.assert_nothing_was_denied();
            }

            in_each_direction!();
        })*

        mod all_on_cluster {
            use super::*;

            async fn run(builds: [Build; 2]) {
                let cluster = Cluster::start_without_replicas();
                $(
                    let mut fleet = Fleet::start(builds, cluster.nodes(), &cluster_url(&cluster)).await;
                    $case(&mut fleet).await;
                    fleet.assert_nothing_was_denied();
                )*
            }

            in_each_direction!();
        }
    };
}

macro_rules! in_each_direction {
    () => {
        #[tokio::test]
        async fn today_alone() {
            run([Today, Today]).await;
        }

        #[tokio::test]
        #[ignore = "builds the release: tests/run --all"]
        async fn released_first() {
            run([Released, Today]).await;
        }

        #[tokio::test]
        #[ignore = "builds the release: tests/run --all"]
        async fn today_first() {
            run([Today, Released]).await;
        }
    };
}

in_each_fleet! {
    entries_of_every_kind_are_hits,
    absence_is_a_hit,
    a_changed_type_costs_no_more_loads_and_is_evicted_by_either,
    a_stampede_runs_one_load,
    a_waiter_is_answered_after_a_load_that_stores_nothing,
    evictions_and_clears_reach_every_function,
    a_tag_evicts_only_its_entries,
    an_eviction_beats_a_running_load,
    puts_and_refreshes_replace_the_value,
    notices_reach_the_local_tier,
    evictions_go_on_after_lost_connections_and_scripts,
    outbox_rows_are_relayed,
    a_lock_has_one_holder_and_growing_tokens,
}

async fn entries_of_every_kind_are_hits(fleet: &mut Fleet<'_>) {
    let loads = fleet.first.ask("entries").await;
    assert!(loads.split('\t').all(|sample| sample.ends_with(" loaded")), "{loads}");
    for worker in [&mut fleet.second, &mut fleet.first] {
        worker.expect("entries", &loads.replace(" loaded", " hit")).await;
    }
}

async fn a_changed_type_costs_no_more_loads_and_is_evicted_by_either(
    Fleet { first, second, .. }: &mut Fleet<'_>,
) {
    for (fresh, is_evicted_by_first) in [("a", true), ("b", false), ("c", true)] {
        // The release replaces an entry of another type, after which today's code keeps its own beside that.
        for _ in 0..2 {
            assert!(first.ask(&format!("get plain 1 {fresh}")).await.starts_with(fresh));
            assert!(second.ask(&format!("get changed 1 {fresh}")).await.starts_with(fresh));
        }
        for _ in 0..5 {
            first.expect("get plain 1 other", &format!("{fresh} hit")).await;
            second.expect("get changed 1 other", &format!("{fresh} hit")).await;
        }
        if is_evicted_by_first { &mut *first } else { &mut *second }.run("evict plain 1").await;
    }
}

async fn absence_is_a_hit(Fleet { first, second, .. }: &mut Fleet<'_>) {
    first.expect("get optional 1 none", "none loaded").await;
    second.expect("get optional 1 new", "none hit").await;
    first.expect("get required 1 none", "error: not found").await;
    second.expect("get required 1 new", "error: not found").await;

    second.run("evict required 1").await;
    first.expect("get required 1 new", "new loaded").await;
}

async fn a_stampede_runs_one_load(fleet: &mut Fleet<'_>) {
    const CALLERS: usize = 50;
    fleet.first.expect("get gated 1 first", "loading").await;
    for _ in 0..CALLERS {
        fleet.first.0.send("get gated 1 other");
        fleet.second.0.send("get gated 1 other");
    }
    fleet.until_awaited("cache:gated:1").await;
    fleet.first.0.send("finish");

    // A second body would print `loading`.
    for (worker, answers) in [(&mut fleet.first, CALLERS + 1), (&mut fleet.second, CALLERS)] {
        for _ in 0..answers {
            let answer = worker.0.line().await;
            assert!(answer.starts_with("first "), "{answer}");
        }
    }
}

async fn a_waiter_is_answered_after_a_load_that_stores_nothing(fleet: &mut Fleet<'_>) {
    fleet.first.expect("get gated 1 failure", "loading").await;
    fleet.second.0.send("get gated 1 second");
    fleet.until_awaited("cache:gated:1").await;
    fleet.first.expect("finish", "error: the query failed").await;
    fleet.second.0.expect("loading").await;
    fleet.second.expect("finish", "second loaded").await;

    // The release neither sends nor takes an absence that is not stored. A later call must never be told of it.
    fleet.first.expect("get gated 2 none", "loading").await;
    fleet.second.0.send("get gated 2 none");
    fleet.until_awaited("cache:gated:2").await;
    fleet.first.expect("finish", "none loaded").await;
    if let (Today, Today) = (fleet.first_build, fleet.second_build) {
        fleet.second.0.expect("none waited").await;
    } else {
        fleet.second.0.expect("loading").await;
        fleet.second.expect("finish", "none loaded").await;
    }
    fleet.second.expect("get gated 2 new", "loading").await;
    fleet.second.expect("finish", "new loaded").await;
}

async fn evictions_and_clears_reach_every_function(Fleet { first, second, .. }: &mut Fleet<'_>) {
    for (id, (function, cache)) in FUNCTIONS.into_iter().enumerate() {
        let get = format!("get {function} {id}");
        first.expect(&format!("{get} old"), "old loaded").await;
        second.expect(&format!("{get} other"), "old hit").await;
        for (eviction, fresh) in [(format!("evict {cache} {id}"), "new"), (format!("clear {cache}"), "newer")]
        {
            second.run(&eviction).await;
            first.expect(&format!("{get} {fresh}"), &format!("{fresh} loaded")).await;
        }
    }
}

async fn a_tag_evicts_only_its_entries(Fleet { first, second, .. }: &mut Fleet<'_>) {
    first.expect("get tagged 1 old", "old loaded").await;
    first.expect("get tagged 2 old", "old loaded").await;
    second.run("evict-tag 1").await;
    first.expect("get tagged 1 new", "new loaded").await;
    first.expect("get tagged 2 new", "old hit").await;
    second.expect("get tagged 1 other", "new hit").await;
}

async fn an_eviction_beats_a_running_load(Fleet { first, second, .. }: &mut Fleet<'_>) {
    first.expect("get gated 1 old", "loading").await;
    second.run("evict gated 1").await;
    first.expect("finish", "old loaded").await;
    second.expect("get gated 1 new", "loading").await;
    second.expect("finish", "new loaded").await;
}

async fn puts_and_refreshes_replace_the_value(Fleet { first, second, .. }: &mut Fleet<'_>) {
    first.expect("get plain 1 old", "old loaded").await;
    second.run("put plain 1 put").await;
    first.expect("get plain 1 other", "put hit").await;
    second.run("refresh plain 1 refreshed").await;
    first.expect("get batch 1 other", "refreshed loaded").await;

    first.expect("get generic<u8> 1 old", "old loaded").await;
    first.expect("get generic<String> 1 old", "old loaded").await;
    second.run("put generic 1 put").await;
    first.expect("get generic<u8> 1 new", "new loaded").await;
    first.expect("get generic<String> 1 new", "new loaded").await;

    first.expect("get stale 1 old", "old loaded").await;
    eventually("a refresh", async || second.ask("get stale 1 new").await.starts_with("new ")).await;
    assert!(first.ask("get stale 1 other").await.starts_with("new "));
}

async fn notices_reach_the_local_tier(Fleet { first, second, .. }: &mut Fleet<'_>) {
    first.until_local(1, "old", "old").await;
    for (eviction, fresh) in [("evict local 1", "a"), ("evict-tag 1", "b"), ("clear local", "c")] {
        second.run(eviction).await;
        first.until_local(1, fresh, fresh).await;
    }
    for (write, value) in [("put", "d"), ("refresh", "e")] {
        second.run(&format!("{write} local 1 {value}")).await;
        first.until_local(1, "other", value).await;
    }
}

async fn evictions_go_on_after_lost_connections_and_scripts(fleet: &mut Fleet<'_>) {
    fleet.second.run("evict local 1").await;
    fleet.first.until_local(1, "old", "old").await;
    for server in fleet.servers {
        server.run(("SCRIPT", "FLUSH"));
        server.run(("CLIENT", "KILL", "USER", "app"));
    }
    eventually("an eviction", async || fleet.second.ask("evict local 1").await == "ok").await;
    fleet.first.until_local(1, "new", "new").await;
}

async fn outbox_rows_are_relayed(Fleet { first, second_build, .. }: &mut Fleet<'_>) {
    for function in EVICTED_BY_OUTBOX {
        first.expect(&format!("get {function} 1 old"), "old loaded").await;
    }
    first.until_local(2, "old", "old").await;

    let database = Postgres::start();
    leave_outbox_rows(*second_build, &database).await;
    first.relay(&database).await;
    for function in EVICTED_BY_OUTBOX {
        first.expect(&format!("get {function} 1 new"), "new loaded").await;
    }
    first.expect("get local 2 new", "new loaded").await;
}

async fn a_lock_has_one_holder_and_growing_tokens(fleet: &mut Fleet<'_>) {
    let token = |line: String| line.strip_prefix("holding ").expect(&line).parse::<u64>().unwrap();
    let earlier = token(fleet.first.ask("lock 0").await);
    fleet.second.0.send("lock 120");
    fleet.until_awaited("cache:#lock:payout").await;
    fleet.first.expect("finish", "ok").await;
    assert!(token(fleet.second.0.line().await) > earlier);

    let refusal = fleet.first.ask("lock 0").await;
    assert!(refusal.contains("gave up"), "{refusal}");
    fleet.second.expect("finish", "ok").await;
}
