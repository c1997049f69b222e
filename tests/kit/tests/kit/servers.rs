use std::io::{Read, Write};
use std::net::TcpStream;

use redis::{Client, ClientTlsConfig, TlsCertificates, TypedCommands};
use testkit::{Cluster, Postgres, Proxy, Redis, Sentinels, TlsRedis, eventually};

fn value(server: &Redis) -> Option<String> {
    server.query(("GET", "key"))
}

#[test]
fn a_server_restarts_on_its_port_with_or_without_its_data() {
    let redis = Redis::start();
    Client::open(redis.unix_url()).unwrap().set("key", "kept").unwrap();
    redis.restart_with_data();
    assert_eq!(Client::open(redis.url()).unwrap().get("key").unwrap().unwrap(), "kept");

    redis.freeze();
    assert!(!redis.is_up());
    redis.thaw();
    assert!(value(&redis).is_some());

    redis.kill();
    assert!(redis.try_query::<()>("PING").is_err());
    redis.restart();
    assert_eq!(value(&redis), None);
}

#[tokio::test(start_paused = true)]
async fn counts_leave_out_the_kit_itself() {
    let redis = Redis::start_with(&["--requirepass", "secret"]);
    redis.run("PING");
    redis.reset_command_counts();
    value(&redis);
    assert_eq!(redis.command_counts(), [("get".into(), 1)].into());

    let _client = TcpStream::connect(redis.address()).unwrap();
    eventually("one client", async || redis.client_count() == 1).await;
}

#[test]
#[should_panic(expected = "no-such-option")]
fn a_failed_start_shows_the_log() {
    Redis::start_with(&["--no-such-option", "1"]);
}

#[tokio::test]
async fn a_cluster_fails_over_and_keeps_its_data() {
    // Spawned, to show that the futures are `Send`.
    let test = tokio::spawn(async {
        let cluster = Cluster::start();
        let first = cluster.owner("key");
        first.run(("SET", "key", "kept"));

        let second = cluster.failover(first).await;
        assert_eq!((cluster.owner("key"), cluster.replica_of(second)), (second, first));

        assert_eq!(cluster.failover_by_kill(second).await, first);
        assert_eq!(value(cluster.owner("key")).unwrap(), "kept");

        second.restart();
        cluster.settle().await;
        assert_eq!(cluster.replica_of(first), second);
    });
    test.await.unwrap();
}

#[tokio::test]
async fn slots_move_with_their_keys() {
    let cluster = Cluster::start_without_replicas();
    let (slot, source) = (cluster.slot("key"), cluster.owner("key"));
    let target = cluster.other_primary(source);
    let redirect = || source.try_query::<()>(("GET", "key")).unwrap_err().code().unwrap().to_owned();
    source.run(("SET", "key", "kept"));

    let slot_move = cluster.begin_move(slot, target);
    slot_move.move_key("key");
    assert_eq!(redirect(), "ASK");
    slot_move.finish().await;
    assert_eq!((redirect().as_str(), cluster.owner("key")), ("MOVED", target));

    cluster.move_slots(slot - 10..slot + 10, source).await;
    assert_eq!(value(source).unwrap(), "kept");
}

#[tokio::test]
async fn sentinels_fail_over_and_keep_the_data() {
    let test = tokio::spawn(async {
        let group = Sentinels::start();
        let (first, second) = (group.primary(), group.replica());
        first.run(("SET", "key", "kept"));

        assert_eq!(group.failover_by_kill().await, second);
        group.restart_replica().await;
        assert_eq!(group.failover().await, first);
        assert_eq!(value(group.primary()).unwrap(), "kept");
        assert_eq!(second.try_query::<()>(("DEL", "key")).unwrap_err().code(), Some("READONLY"));
    });
    test.await.unwrap();
}

#[test]
fn tls_can_demand_a_client_certificate_and_passes_through_a_proxy() {
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, which a test does not need")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let ping = |server: &TlsRedis, url: &str, identify: bool| {
        let client_tls = identify.then(|| ClientTlsConfig {
            client_cert: server.client_cert_pem().into(),
            client_key: server.client_key_pem().into(),
        });
        Client::build_with_tls(url, TlsCertificates { client_tls, root_cert: Some(server.ca_pem().into()) })?
            .ping()
    };
    let (open, strict) = (TlsRedis::start(), TlsRedis::start_with_client_auth());
    let proxy = Proxy::start(open.port());
    ping(&open, &format!("rediss://127.0.0.1:{}/", proxy.port()), false).unwrap();
    ping(&strict, &strict.url(), true).unwrap();
    ping(&strict, &strict.url(), false).unwrap_err();
}

#[test]
fn postgres_lets_its_user_in_without_a_password() {
    let postgres = Postgres::start();
    let mut connection = TcpStream::connect(("127.0.0.1", postgres.port())).unwrap();
    let (startup, authentication_ok) = (b"\0\0\0\x17\0\x03\0\0user\0postgres\0\0", b"R\0\0\0\x08\0\0\0\0");
    connection.write_all(startup).unwrap();
    let mut reply = [0; 9];
    connection.read_exact(&mut reply).unwrap();
    assert_eq!(&reply, authentication_ok);
}
