//! The `cachectl` binary, against real servers.

use std::time::Duration;

use cache_runtime::{
    CacheError, CacheRuntime, Outcome, cache_key, distributed_cacheable, distributed_lock, with_outcome,
};
use serde_json::{Value, json};
use testkit::{Cluster, Links, Proxy, Redis, Sentinels, TlsRedis, eventually, soon};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

const PATIENCE: Duration = Duration::from_secs(30);
const PASSWORD: &str = "hunter2";

struct Cachectl(String);

struct Run {
    code: i32,
    out: String,
    err: String,
}

impl Cachectl {
    fn command(&self, args: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_cachectl"));
        command.env("REDIS_URL", &self.0).env_remove("CACHE_NAMESPACE").kill_on_drop(true);
        command.args(["--timeout", "30s"]).args(args.split(' '));
        command
    }

    /// Also checks what must hold for all output.
    async fn run(&self, args: &str) -> Run {
        let output = soon("cachectl to exit", self.command(args).output()).await.unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        for text in [&out, &err] {
            assert!(!text.contains(PASSWORD), "{text}");
            assert!(!text.contains(|c: char| c.is_control() && c != '\n'), "{text:?}");
        }
        Run { code: output.status.code().unwrap(), out, err }
    }

    async fn text(&self, args: &str) -> String {
        let Run { code, out, err } = self.run(args).await;
        assert_eq!(code, 0, "{args}: {out}{err}");
        out
    }

    async fn json(&self, args: &str) -> Value {
        serde_json::from_str(&self.text(&format!("{args} --json")).await).unwrap()
    }

    async fn fails(&self, args: &str, cause: &str) {
        let Run { code, err, .. } = self.run(args).await;
        assert!(code != 0 && err.contains(cause), "{args}: {code}: {err}");
    }
}

async fn connect(url: &str) -> CacheRuntime {
    CacheRuntime::builder().url(url).timeout(PATIENCE).connect().await.unwrap()
}

fn with_login(redis: &Redis, user: &str) -> Cachectl {
    Cachectl(format!("redis://{user}:{PASSWORD}@{}/", redis.address()))
}

#[distributed_cacheable(cache = "books", key = "{id}", tags = ["shelf:{shelf}"], skip(shelf), ttl = 1h, local_ttl = 1h)]
async fn book(id: u32, shelf: u32) -> Result<String, CacheError> {
    Ok(format!("book {id} on shelf {shelf}"))
}

#[distributed_lock(key = "payout", lease = 1m)]
async fn never_ending_payout() -> Result<(), CacheError> {
    std::future::pending().await
}

/// Every command, on one topology.
async fn tour(url: String, shards: usize) {
    let _guard = connect(&url).await.install_for_thread();
    let cachectl = Cachectl(url);
    let outcome = async |id| with_outcome(book(id, id % 2)).await.1;
    for id in 0..30 {
        outcome(id).await;
    }
    let listed = cachectl.json("caches").await;
    assert_eq!((&listed["caches"]["books"]["entries"], &listed["tags"]), (&json!(30), &json!(2)));
    assert!(listed["caches"]["books"]["bytes"].as_u64() > Some(30 * 96), "{listed}");
    for id in 0..5 {
        assert_eq!(cachectl.json(&format!("show books {id}")).await["state"], "fresh");
    }

    for (eviction, id) in [("key books 4", 4), ("tag shelf:1", 7), ("cache books", 8)] {
        eventually("a local copy", async || outcome(id).await == Outcome::LocalHit).await;
        assert!(cachectl.text(&format!("evict {eviction}")).await.starts_with("evicted"));
        eventually("the local tier to hear of it", async || outcome(id).await == Outcome::Loaded).await;
    }
    assert_eq!(cachectl.json("caches").await["caches"]["books"]["entries"], 1);

    tokio::spawn(never_ending_payout());
    eventually("the lock", async || cachectl.json("locks").await["locks"][0]["key"] == "payout").await;

    let diagnosis = cachectl.json("doctor").await;
    assert_eq!(diagnosis["problems"], json!([]));
    let measured = diagnosis["shards"].as_array().unwrap().iter().filter(|s| s["cpu_percent"].is_number());
    assert_eq!(measured.count(), shards, "{diagnosis}");
}

#[tokio::test]
async fn on_a_single_server() {
    let redis = Redis::start();
    tour(redis.url(), 1).await;
}

#[tokio::test]
async fn on_cluster() {
    let cluster = Cluster::start_without_replicas();
    let seed = &cluster.nodes()[0];
    tour(format!("redis+cluster://{}", seed.address()), 3).await;
    Cachectl(seed.url()).fails("caches", "redis+cluster://").await;
}

#[tokio::test]
async fn on_sentinel() {
    let group = Sentinels::start();
    tour(format!("redis+sentinel://{}/{}", group.addresses().join(","), group.service_name()), 1).await;
}

#[tokio::test]
async fn over_tls_with_a_client_certificate() {
    let (redis, folder) = (TlsRedis::start_with_client_auth(), tempfile::tempdir().unwrap());
    let files = [
        ("cacert", redis.ca_pem()),
        ("client-cert", redis.client_cert_pem()),
        ("client-key", redis.client_key_pem()),
    ];
    let cachectl = Cachectl(redis.url());
    let mut command = cachectl.command("doctor");
    for (option, pem) in files {
        std::fs::write(folder.path().join(option), pem).unwrap();
        command.arg(format!("--{option}")).arg(folder.path().join(option));
    }
    let output = command.output().await.unwrap();
    assert!(output.status.success(), "{output:?}");
    cachectl.fails("caches --cacert missing.pem", "cannot read missing.pem").await;
}

#[tokio::test]
async fn show_explains_each_state() {
    let redis = Redis::start();
    let (cachectl, runtime) = (Cachectl(redis.url()), connect(&redis.url()).await);
    let notes = runtime.cache("notes").lease(PATIENCE).jitter(Duration::ZERO);
    notes.clone().version(3).put(cache_key!("fresh"), &"text".to_owned()).await.unwrap();
    notes.clone().negative_ttl(PATIENCE).put(cache_key!("absent"), &None::<u8>).await.unwrap();
    let brief = notes.clone().ttl(Duration::from_millis(1)).stale_if_error(10 * PATIENCE);
    brief.put(cache_key!("expired"), &1).await.unwrap();
    redis.run(("SET", "cache:notes:damaged", "foreign"));
    tokio::spawn(async move {
        notes.get_or_load(cache_key!("loading"), std::future::pending::<Result<u8, CacheError>>).await
    });
    eventually("the claim", async || redis.query(("EXISTS", "cache:notes:loading"))).await;

    for state in ["fresh", "expired", "damaged", "loading", "missing"] {
        let entry = cachectl.json(&format!("show notes {state}")).await;
        assert_eq!(entry["state"], state);
        assert_eq!(entry["lock"].is_object(), state == "loading", "{entry}");
    }
    let value = &cachectl.json("show notes fresh").await["value"];
    assert_eq!(
        (&value["codec"], &value["version"], &value["bytes"]),
        (&json!("bincode"), &json!(3), &json!(5))
    );
    let life = value["age_ms"].as_u64().unwrap() + value["fresh_for_ms"].as_u64().unwrap();
    assert!((599_000..630_000).contains(&life), "{value}");
    assert_eq!(cachectl.json("show notes absent").await["value"]["content"], "none");
    assert!(cachectl.text("show notes loading").await.contains("held by"));
    assert_eq!(cachectl.json("caches").await["caches"]["notes"]["loading"], 1);
    assert_eq!(cachectl.json("caches --namespace other").await["caches"], json!({}));
    assert_eq!(cachectl.json("evict key notes mistyped").await["existed"], false);
}

#[tokio::test]
async fn foreign_keys_are_counted_and_never_control_the_terminal() {
    let redis = Redis::start();
    let (cachectl, _guard) = (Cachectl(redis.url()), connect(&redis.url()).await.install_for_thread());
    tokio::spawn(never_ending_payout());
    eventually("the lock", async || redis.query(("EXISTS", "cache:#lock:payout"))).await;
    redis.run(("COPY", "cache:#lock:payout", "cache:\x1b[2J:\u{9b}31m\n\x07"));
    redis.run(("LPUSH", "cache:books:list", 1));

    assert!(cachectl.text("locks").await.contains(r"\u{9b}31m\n"));
    assert_eq!(cachectl.json("locks").await["locks"].as_array().unwrap().len(), 2);
    assert!(cachectl.text("caches").await.contains("foreign keys: 2"));
}

#[tokio::test]
async fn partitions_and_markers_are_not_foreign_and_a_partition_can_be_named() {
    let redis = Redis::start();
    let (cachectl, root) = (Cachectl(redis.url()), connect(&redis.url()).await);
    for runtime in [root.clone(), root.partition("acme"), root.partition("acme").partition("eu")] {
        runtime.scope(async { (book(1, 1).await, book(2, 1).await) }).await.0.unwrap();
    }
    root.evict_tag(cache_key!("unused")).await.unwrap();
    eventually("a marker", async || !redis.query::<Vec<String>>(("KEYS", "*#marker*")).is_empty()).await;
    let counts = async |args| {
        let report = cachectl.json(args).await;
        json!([report["caches"]["books"]["entries"], report["tags"], report["foreign_keys"]])
    };
    assert_eq!(counts("caches").await, json!([6, 3, 0]));
    assert_eq!(counts("caches -p acme").await, json!([4, 2, 0]));

    assert_eq!(cachectl.json("evict key books 1 -p acme -p eu").await["existed"], true);
    assert_eq!(cachectl.json("show books 1 -p acme -p eu").await["state"], "missing");
    assert_eq!(cachectl.json("show books 1 -p acme").await["state"], "fresh");
    assert_eq!(cachectl.text("evict partition acme").await.trim(), "evicted the partition");
    assert_eq!(counts("caches").await, json!([2, 1, 0]));
}

#[tokio::test]
async fn doctor_names_missing_permissions_and_does_without_info() {
    let redis = Redis::start();
    let user = format!("ACL SETUSER app on >{PASSWORD} ~* allchannels +@all -info -config");
    redis.run(user.split(' ').collect::<Vec<_>>());
    let cachectl = with_login(&redis, "app");
    let diagnosis = cachectl.json("doctor").await;
    assert!(diagnosis["warnings"][0].as_str().unwrap().starts_with("INFO failed"), "{diagnosis}");

    redis.run(&["ACL", "SETUSER", "app", "+info", "-eval", "-time", "resetchannels"]);
    let Run { code, out, .. } = cachectl.run("doctor").await;
    assert_eq!(code, 1);
    assert!(out.contains("&cache:notices:0 +eval +time") && out.contains("noeviction"), "{out}");
}

#[tokio::test]
async fn a_user_who_may_only_read_can_look_but_not_evict() {
    let redis = Redis::start();
    redis.run(&["ACL", "SETUSER", "viewer", "on", &format!(">{PASSWORD}"), "~*", "+@read", "+time"]);
    connect(&redis.url()).await.cache("notes").put(cache_key!("a"), &1).await.unwrap();
    let cachectl = with_login(&redis, "viewer");
    assert_eq!(cachectl.json("caches").await["caches"]["notes"]["entries"], 1);
    assert_eq!(cachectl.json("show notes a").await["state"], "fresh");
    cachectl.fails("evict key notes a", "did not acknowledge").await;
}

#[tokio::test]
async fn doctor_warns_of_memory_pressure() {
    let redis = Redis::start_with(&["--maxmemory", "4mb", "--maxmemory-policy", "allkeys-lru"]);
    let cachectl = Cachectl(redis.url());
    assert_eq!(cachectl.json("doctor").await["warnings"], json!([]));
    (0..50).for_each(|key| redis.run(("SETRANGE", key, 100_000, "x")));
    let diagnosis = cachectl.json("doctor").await;
    assert_eq!(diagnosis["shards"][0]["maxmemory"], 4 << 20);
    assert!(diagnosis["warnings"][0].as_str().unwrap().contains("evicted"), "{diagnosis}");
}

#[tokio::test]
async fn errors_name_the_cause_and_never_the_password() {
    let redis = Redis::start_with(&["--requirepass", "another"]);
    let cachectl = with_login(&redis, "");
    cachectl.fails("caches", "WRONGPASS").await;
    cachectl.fails(&format!("{} caches", cachectl.0), "unrecognized subcommand").await;
    cachectl.fails(&format!("caches --url redis://:{PASSWORD}/@{}", redis.address()), "bad Redis URL").await;
    cachectl.fails("evict cache *", "letters, digits").await;
    cachectl.fails("evict key books 100%", "not a rendered cache key").await;
    assert!(cachectl.text("--help").await.contains("REDIS_URL"));
    assert_eq!(cachectl.run("doctor").await.code, 1);
    redis.kill();
    cachectl.fails("locks", &redis.address()).await;
}

#[tokio::test]
async fn a_long_scan_reports_progress_on_stderr() {
    let redis = Redis::start();
    redis.run(("EVAL", "for i = 1, 2500 do redis.call('SET', 'cache:other:' .. i, i) end", 0));
    let proxy = Proxy::start(redis.port());
    let slow = proxy.hold_replies(Links::All);
    let mut command = Cachectl(proxy.url()).command("caches --json");
    let piped = std::process::Stdio::piped;
    let mut child = command.stdout(piped()).stderr(piped()).spawn().unwrap();
    let mut progress = BufReader::new(child.stderr.take().unwrap()).lines();
    assert!(soon("progress", progress.next_line()).await.unwrap().unwrap().starts_with("scanning: 0 keys"));
    slow.release();
    let report: Value = serde_json::from_slice(&child.wait_with_output().await.unwrap().stdout).unwrap();
    assert_eq!(report["foreign_keys"], 2500);
}
