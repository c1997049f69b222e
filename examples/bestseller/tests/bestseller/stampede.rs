//! The `stampede` command, with its real child processes.

use std::process::Command;

use serde_json::Value;
use testkit::Redis;

use crate::instance::{bestseller, private_redis_is_up, service};

struct Run {
    succeeded: bool,
    stdout: String,
    stderr: String,
}

/// Returns only when the workers have gone too, because they hold the command's standard error.
fn run(command: &mut Command) -> Run {
    let output = command.output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Run { succeeded: output.status.success(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

impl Run {
    /// Callers, processes, loads and errors.
    fn row(&self) -> [u64; 4] {
        assert!(self.succeeded, "{}", self.stderr);
        let row: Value = serde_json::from_str(&self.stdout).expect("exactly one JSON object");
        ["callers", "processes", "loads", "errors"].map(|field| row[field].as_u64().unwrap())
    }
}

#[test]
fn ten_thousand_callers_in_four_processes_are_one_query_and_no_error() {
    let run = run(bestseller().args(["stampede", "--json"]));
    assert_eq!(run.row(), [10_000, 4, 1, 0]);
    assert!(!private_redis_is_up(&run.stderr));
}

#[test]
fn with_no_redis_it_runs_in_one_process_and_says_so() {
    let run = run(bestseller().args(["stampede", "--json", "--callers", "500"]).env("PATH", ""));
    assert_eq!(run.row(), [500, 1, 1, 0]);
    assert!(run.stderr.contains("in-memory store"), "{}", run.stderr);
}

#[test]
fn the_table_sets_the_attribute_beside_the_other_approaches() {
    let run = run(bestseller().args(["stampede", "--callers", "8", "--processes", "2"]));
    let queries = |approach: &str| -> u64 {
        let row = run.stdout.lines().find_map(|line| line.strip_prefix(approach)).expect(&run.stderr);
        row.split_whitespace().next().unwrap().parse().unwrap()
    };
    assert!(queries("plain cache-aside") > 1 && queries("lock, no second check") > 1, "{}", run.stdout);
    assert_eq!(queries("#[distributed_cacheable]"), 1);
}

#[test]
fn a_given_redis_is_cold_every_time_and_its_password_is_never_printed() {
    let redis = Redis::start();
    redis.run(("ACL", "SETUSER", "shop", "on", ">right-secret", "~*", "&*", "+@all"));
    let with_password = |command: &mut Command, password: &str| {
        let run = run(command.env("REDIS_URL", format!("redis://shop:{password}@{}", redis.address())));
        assert!(!format!("{}{}", run.stdout, run.stderr).contains(password), "{}{}", run.stdout, run.stderr);
        run
    };
    let mut stampede = bestseller();
    stampede.args(["stampede", "--json", "--callers", "11", "--processes", "2"]);
    for _ in 0..2 {
        assert_eq!(with_password(&mut stampede, "right-secret").row(), [11, 2, 1, 0]);
    }
    for command in [&mut stampede, &mut service()] {
        let run = with_password(command, "wrong-secret");
        assert!(!run.succeeded && run.stderr.contains("cannot use Redis"), "{}", run.stderr);
    }
    assert!(with_password(bestseller().arg("--help"), "right-secret").stdout.contains("REDIS_URL"));
}
