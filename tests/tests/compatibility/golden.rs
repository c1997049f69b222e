//! What the release wrote, as files. Today's code must read it, and write the same.

use std::collections::BTreeMap;
use std::time::Duration;

use cache_runtime::outbox::POSTGRES_MIGRATION;
use testkit::{Postgres, Redis};

use crate::worker::Build::{self, Released, Today};
use crate::worker::{EVICTED_BY_OUTBOX, Worker, leave_outbox_rows, outbox_rows};

const CHANNEL: &str = "cache:notices:0";
/// Each removes or replaces the entry of `local` for id 1.
const WRITES: [&str; 5] =
    ["evict local 1", "evict-tag 1", "clear local", "put local 1 new", "refresh local 1 new"];

fn path(name: &str) -> String {
    format!("{}/tests/compatibility/golden/{name}.txt", env!("CARGO_MANIFEST_DIR"))
}

fn golden(name: &str) -> Vec<String> {
    let lines: Vec<_> = std::fs::read_to_string(path(name)).unwrap().lines().map(str::to_owned).collect();
    assert!(!lines.is_empty());
    lines
}

async fn start(build: Build) -> (Worker, Redis) {
    let redis = Redis::start();
    (Worker::start(build, &redis.url()).await, redis)
}

async fn keys(build: Build) -> Vec<String> {
    let (mut worker, _redis) = start(build).await;
    worker.ask("keys").await.split('\t').map(str::to_owned).collect()
}

/// Each line is a Redis key and its bytes in hex.
async fn entries(build: Build) -> Vec<String> {
    let (mut worker, redis) = start(build).await;
    worker.ask("entries").await;
    let mut keys: Vec<String> = ["cache:golden*", "cache:#tag:*"]
        .iter()
        .flat_map(|pattern| redis.query::<Vec<_>>(("KEYS", pattern)))
        .collect();
    keys.sort();
    let hex = |bytes: Vec<u8>| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    keys.iter().map(|key| format!("{key} {}", hex(redis.query(("GET", key))))).collect()
}

fn parse_entries(lines: Vec<String>) -> BTreeMap<String, Vec<u8>> {
    let parse = |line: String| {
        let (key, hex) = line.split_once(' ').unwrap();
        let bytes = (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap());
        (key.to_owned(), bytes.collect())
    };
    lines.into_iter().map(parse).collect()
}

/// An entry without its times, tokens and checksum. Equal data need not compress to equal bytes.
fn repeatable_part(entry: &[u8]) -> Vec<u8> {
    let format = &entry[..3];
    let Some((header, payload)) = entry.split_at_checked(96) else { return format.to_vec() };
    let is_compressed = header[79] & 0x80 != 0;
    [format, &header[73..88], if is_compressed { &payload[..4] } else { payload }].concat()
}

/// Each line is a command and a notice that it published.
async fn notices(build: Build) -> Vec<String> {
    let (mut worker, redis) = start(build).await;
    let mut connection = redis::Client::open(redis.url()).unwrap().get_connection().unwrap();
    let mut subscription = connection.as_pubsub();
    subscription.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    subscription.subscribe(CHANNEL).unwrap();
    let mut published = || {
        redis.run(("PUBLISH", CHANNEL, "end"));
        let messages = std::iter::repeat_with(|| subscription.get_message().unwrap().get_payload().unwrap());
        messages.take_while(|notice: &String| notice != "end").collect::<Vec<_>>()
    };

    let mut lines = Vec::new();
    for write in WRITES {
        worker.ask("get local 1 old").await;
        published();
        worker.run(write).await;
        lines.extend(published().iter().map(|notice| format!("{write} => {notice}")));
    }
    worker.ask("lock 0").await;
    // As a waiter would.
    redis.run(("SETRANGE", "cache:#lock:payout", 3, "\x01"));
    worker.run("finish").await;
    lines.extend(published().iter().map(|notice| format!("unlock => {notice}")));
    lines
}

async fn rows(build: Build) -> Vec<String> {
    let database = Postgres::start();
    leave_outbox_rows(build, &database).await;
    outbox_rows(&database).await
}

fn assert_entries_are_golden(entries: Vec<String>) {
    let (written, golden) = (parse_entries(entries), parse_entries(golden("entries")));
    assert_eq!(Vec::from_iter(written.keys()), Vec::from_iter(golden.keys()));
    for (key, entry) in written {
        assert_eq!(repeatable_part(&entry), repeatable_part(&golden[&key]), "{key}");
    }
}

#[tokio::test]
#[ignore = "builds the release: tests/run --all"]
async fn the_files_are_what_the_release_writes() {
    let entries = entries(Released).await;
    let exact = [
        ("keys", keys(Released).await),
        ("notices", notices(Released).await),
        ("outbox", rows(Released).await),
    ];
    if std::env::var("GOLDEN").is_ok_and(|mode| mode == "overwrite") {
        for (name, lines) in exact.iter().chain([&("entries", entries.clone())]) {
            std::fs::write(path(name), lines.join("\n") + "\n").unwrap();
        }
    }
    assert_entries_are_golden(entries);
    for (name, lines) in exact {
        assert_eq!(lines, golden(name));
    }
}

#[tokio::test]
async fn keys_keep_their_spelling() {
    let (keys, golden) = (keys(Today).await, golden("keys"));
    assert_eq!(keys.len(), golden.len());
    for (key, golden) in keys.iter().zip(&golden) {
        assert_eq!(key, golden);
    }
}

#[tokio::test]
async fn released_entries_are_hits() {
    let (mut worker, redis) = start(Today).await;
    for (key, entry) in parse_entries(golden("entries")) {
        redis.run(("SET", key, entry, "EX", 3600));
    }
    let samples = worker.ask("entries").await;
    assert!(samples.split('\t').all(|sample| sample.ends_with(" hit")), "{samples}");
}

#[tokio::test]
async fn entries_are_written_as_released() {
    assert_entries_are_golden(entries(Today).await);
}

#[tokio::test]
async fn released_notices_drop_local_copies() {
    let (mut worker, redis) = start(Today).await;
    worker.until_local(1, "old", "old").await;
    let lines = golden("notices");
    let changes =
        lines.iter().filter_map(|line| line.split_once(" => ")).filter(|(cause, _)| WRITES.contains(cause));
    for (round, (_, notice)) in changes.enumerate() {
        redis.run(("DEL", "cache:local:1"));
        redis.run(("PUBLISH", CHANNEL, notice));
        let fresh = round.to_string();
        worker.until_local(1, &fresh, &fresh).await;
    }
}

#[tokio::test]
async fn notices_are_published_as_released() {
    assert_eq!(notices(Today).await, golden("notices"));
}

#[tokio::test]
async fn released_outbox_rows_are_relayed() {
    let ((mut worker, redis), database) = (start(Today).await, Postgres::start());
    for function in EVICTED_BY_OUTBOX {
        worker.expect(&format!("get {function} 1 old"), "old loaded").await;
    }
    let others = ["cache:local:2", "cache:plain:author's:O%27Neil%3B%20%C3%A9"];
    others.iter().for_each(|key| redis.run(("SET", key, 1)));

    let pool = sqlx::PgPool::connect(&database.url()).await.unwrap();
    sqlx::raw_sql(POSTGRES_MIGRATION).execute(&pool).await.unwrap();
    for row in golden("outbox") {
        let insert = "INSERT INTO cache_outbox (version, namespace, kind, cache, key) VALUES ($1::int, $2, $3, $4, $5)";
        row.split('|')
            .fold(sqlx::query(insert), |query, column| query.bind(column))
            .execute(&pool)
            .await
            .unwrap();
    }
    worker.relay(&database).await;

    for function in EVICTED_BY_OUTBOX {
        worker.expect(&format!("get {function} 1 new"), "new loaded").await;
    }
    assert_eq!(redis.query::<u32>(("EXISTS", &others)), 0);
}

#[tokio::test]
async fn outbox_rows_are_written_as_released() {
    assert_eq!(rows(Today).await, golden("outbox"));
}
