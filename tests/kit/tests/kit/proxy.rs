use std::time::{Duration, Instant};

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, AsyncTypedCommands, Client, RedisResult};
use testkit::{Cluster, Links, Proxies, Proxy, Redis, Sentinels, eventually};
use tokio::task::JoinHandle;

fn start() -> (Redis, Proxy) {
    let redis = Redis::start();
    let proxy = Proxy::start(redis.port());
    (redis, proxy)
}

async fn connect(proxy: &Proxy) -> RedisResult<MultiplexedConnection> {
    let config = AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
    let mut connection =
        Client::open(proxy.url())?.get_multiplexed_async_connection_with_config(&config).await?;
    connection.ping().await?;
    Ok(connection)
}

fn increment(connection: &MultiplexedConnection) -> JoinHandle<RedisResult<isize>> {
    let mut connection = connection.clone();
    tokio::spawn(async move { connection.incr("counter", 1).await })
}

fn counter(redis: &Redis) -> Option<u32> {
    redis.query(("GET", "counter"))
}

#[tokio::test]
async fn a_request_and_then_its_reply_are_held() {
    let (redis, proxy) = start();
    let mut connection = connect(&proxy).await.unwrap();
    let (request, reply) = (proxy.hold_next_request("counter"), proxy.hold_reply_to("counter"));
    connection.ping().await.unwrap();

    let call = increment(&connection);
    request.caught().await;
    assert_eq!(counter(&redis), None);
    request.release();

    reply.caught().await;
    assert_eq!((counter(&redis), call.is_finished()), (Some(1), false));
    reply.release();
    assert_eq!(call.await.unwrap().unwrap(), 1);
}

#[tokio::test]
async fn a_held_request_still_runs_after_its_client_has_left() {
    let (redis, proxy) = start();
    let connection = connect(&proxy).await.unwrap();
    let hold = proxy.hold_requests(Links::Data);
    let call = increment(&connection);
    hold.caught().await;
    call.abort();
    drop((call.await, connection));
    hold.release();
    eventually("the link to close", async || proxy.connections(Links::All) == 0).await;
    assert_eq!(counter(&redis), Some(1));
}

#[tokio::test]
async fn replies_are_delayed() {
    let (_redis, proxy) = start();
    let mut connection = connect(&proxy).await.unwrap();
    let (delay, start) = (Duration::from_millis(50), Instant::now());
    proxy.delay_replies(delay);
    connection.ping().await.unwrap();
    assert!(start.elapsed() >= delay);
}

#[tokio::test]
async fn connections_are_black_holed_cut_refused_and_retargeted() {
    let (first, proxy) = start();
    let connection = connect(&proxy).await.unwrap();
    proxy.black_hole(Links::All);
    let lost = increment(&connection);
    assert_eq!(increment(&connect(&proxy).await.unwrap()).await.unwrap().unwrap(), 1);
    assert!(!lost.is_finished());
    proxy.cut(Links::All);
    lost.await.unwrap().unwrap_err();

    proxy.refuse_connections(true);
    connect(&proxy).await.unwrap_err();
    proxy.refuse_connections(false);

    let second = Redis::start();
    proxy.retarget(second.port());
    increment(&connect(&proxy).await.unwrap()).await.unwrap().unwrap();
    assert_eq!((counter(&first), counter(&second), proxy.connection_attempts()), (Some(1), Some(1), 4));
}

#[tokio::test]
async fn subscribers_lose_and_wait_for_messages_while_data_flows() {
    let (_redis, proxy) = start();
    let mut data = connect(&proxy).await.unwrap();
    let mut connection = Client::open(proxy.url()).unwrap().get_connection().unwrap();
    let mut subscriber = connection.as_pubsub();
    subscriber.subscribe("news").unwrap();
    assert_eq!((proxy.connections(Links::Subscribers), proxy.connections(Links::Data)), (1, 1));

    proxy.drop_messages(true);
    data.publish("news", "lost").await.unwrap();
    eventually("a dropped message", async || proxy.dropped_messages() == 1).await;
    proxy.drop_messages(false);

    let hold = proxy.hold_replies(Links::Subscribers);
    data.publish("news", "late").await.unwrap();
    hold.caught().await;
    hold.release();
    assert_eq!(subscriber.get_message().unwrap().get_payload_bytes(), b"late");
}

/// The reply or the error, as text.
async fn ask(proxy: &Proxy, command: &[&str]) -> String {
    let mut connection = connect(proxy).await.unwrap();
    format!("{:?}", redis::Cmd::new().arg(command).query_async::<redis::Value>(&mut connection).await)
}

#[tokio::test]
async fn a_cluster_behind_proxies_names_only_them() {
    let cluster = Cluster::start_without_replicas();
    let proxies = Proxies::start(cluster.nodes());
    let owner = cluster.owner("key");
    assert_eq!(proxies.url(&owner.url()), proxies.of(owner).url());
    for command in [["CLUSTER", "SLOTS"], ["CLUSTER", "NODES"], ["GET", "key"]] {
        let reply = ask(proxies.of(cluster.other_primary(owner)), &command).await;
        assert!(reply.contains(&proxies.of(owner).port().to_string()), "{reply}");
    }
}

#[tokio::test]
async fn sentinels_behind_proxies_name_only_them() {
    let group = Sentinels::start();
    let proxies = Proxies::start(group.sentinels().iter().chain(group.servers()));
    for (question, server) in [("GET-MASTER-ADDR-BY-NAME", group.primary()), ("REPLICAS", group.replica())] {
        let reply =
            ask(proxies.of(&group.sentinels()[0]), &["SENTINEL", question, group.service_name()]).await;
        assert!(reply.contains(&format!("\"{}\"", proxies.of(server).port())), "{reply}");
    }
}
