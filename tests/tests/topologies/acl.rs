use cache_runtime::Outcome::{Hit, Loaded};
use cache_tests::urls::cluster_url;
use testkit::{Cluster, Redis, eventually};

use crate::fixtures::*;

/// Older servers put the user's name in no error; newer ones do, and this one could mislead.
const USER: &str = "monkey-channel";

/// The rules of the manual's `ACL SETUSER` lines: 0 is for any server, and 1 is added on Cluster.
fn documented_rules(line: usize) -> Vec<&'static str> {
    let manual = include_str!("../../../docs/operations.md");
    let mut lines = manual.lines().filter_map(|line| line.strip_prefix("ACL SETUSER app "));
    lines.nth(line).unwrap().split(' ').collect()
}

fn set_user(server: &Redis, rules: &[&str]) {
    server.run(("ACL", "SETUSER", USER, "reset", rules));
}

fn as_user(url: &str) -> String {
    with_login(url, &format!("{USER}:PASSWORD"))
}

fn assert_nothing_was_denied(server: &Redis) {
    assert_eq!(server.query::<Vec<redis::Value>>(("ACL", "LOG")), []);
}

async fn assert_each_is_named(needed: &[&str], rules: &[&str], servers: &[Redis], url: &str) {
    for missing in needed {
        let rest: Vec<_> = rules.iter().copied().filter(|rule| rule != missing).collect();
        servers.iter().for_each(|server| set_user(server, &rest));
        let error = refusal(builder().url(as_user(url))).await;
        // The server's own words name what is not tried beforehand: the subscription and the topology.
        let quoted = format!("'{}", missing[1..].split('|').next().unwrap());
        assert!(
            error.contains(missing.trim_end_matches('*')) || error.contains(&quoted),
            "without {missing}: {error}"
        );
    }
}

#[tokio::test]
async fn the_documented_line_is_enough() {
    let server = Redis::start();
    set_user(&server, &documented_rules(0));
    let (runtime, other) = (connect(as_user(&server.url())).await, connect(as_user(&server.url())).await);
    assert_works(&runtime).await;
    assert_notice_arrives(&runtime, &other, 1).await;
    for outcome in [Loaded, Hit, Hit] {
        assert_eq!(crate::pool::read_large(&runtime.cache("texts"), 1).await, outcome);
    }
    let pings = server.command_count("PING");
    eventually("a heartbeat", async || server.command_count("PING") > pings).await;
    assert_nothing_was_denied(&server);
}

#[tokio::test]
async fn connect_names_each_rule_that_is_missing() {
    let (server, rules) = ([Redis::start()], documented_rules(0));
    let needed: Vec<_> = rules.iter().copied().filter(|rule| rule.starts_with(['+', '~', '&'])).collect();
    assert!(needed.len() > 10);
    assert_each_is_named(&needed, &rules, &server, &server[0].url()).await;
}

#[tokio::test]
async fn connect_names_several_missing_rules_at_once() {
    let server = Redis::start();
    set_user(&server, &["on", ">PASSWORD", "~other:*", "resetchannels", "+@all", "-scan", "-time"]);
    let error = refusal(builder().url(as_user(&server.url())).namespace("shop")).await;
    assert!(error.ends_with("&shop:notices:0 +scan +time ~shop:*"), "{error}");
}

#[tokio::test]
async fn the_documented_lines_are_enough_and_needed_on_cluster() {
    let (cluster, rules) = (Cluster::start_without_replicas(), [0, 1].map(documented_rules).concat());
    assert_each_is_named(&documented_rules(1), &rules, cluster.nodes(), &cluster_url(&cluster)).await;

    for node in cluster.nodes() {
        set_user(node, &rules);
        node.run(("ACL", "LOG", "RESET"));
    }
    let runtime = connect(as_user(&cluster_url(&cluster))).await;
    assert_works(&runtime).await;
    let key = redis_key(2);
    let _moving = cluster.begin_move(cluster.slot(&key), cluster.other_primary(cluster.owner(&key)));
    assert_reads(&runtime.cache("books"), [2], 1, Loaded).await;
    assert_reads(&runtime.cache("books"), [2], 1, Hit).await;
    cluster.nodes().iter().for_each(assert_nothing_was_denied);
}
