//! What the Redis store does while its server is silent, slow, cut off or full.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use testkit::{Links, Proxy, Redis, eventually, soon};
use tokio::time::sleep;

use super::probe::{ANN, BOB, LONG, Probe, Subject};
use super::start_redis_store;
use crate::entry::{Token, ValueId};
use crate::store::{Action, Ending, Intent, Op, Purpose, Source, Status, StoreError};

const RENEW: Action = Action::Renew { lease: LONG };
const SECOND: Duration = Duration::from_secs(1);

async fn behind_proxy(timeout: Duration) -> (Redis, Proxy, Subject) {
    let redis = Redis::start();
    let proxy = Proxy::start(redis.port());
    let subject = start_redis_store(&proxy.url(), timeout).await;
    (redis, proxy, subject)
}

async fn try_run(subject: &Subject, ops: Vec<Op>) -> Vec<Result<Status, StoreError>> {
    let replies = subject.store.run(ops).answered().await;
    replies.iter().map(|pending| Ok(Status::read(pending.reply().map_err(Clone::clone)?.bytes))).collect()
}

async fn try_send(key: &Probe<'_>, token: Token, action: Action) -> Result<Status, StoreError> {
    try_run(key.subject, vec![key.op(token, action)]).await.remove(0)
}

async fn try_read(key: &Probe<'_>) -> Result<(), StoreError> {
    let replies =
        key.subject.store.read(&mut std::iter::once(&key.address), Source::Primary).answered().await;
    replies[0].reply().map(drop).map_err(Clone::clone)
}

fn claim() -> Action {
    Action::Claim { lease: LONG, intent: Intent::Reload, rejected: ValueId::default() }
}

#[tokio::test]
async fn a_renewal_passes_an_open_breaker() {
    let (_redis, proxy, subject) = behind_proxy(LONG).await;
    let key = subject.key();
    key.take(ANN, Intent::Load).await;
    let probes: Vec<_> = (0..1000).map(|_| proxy.hold_next_request("#probe")).collect();
    proxy.refuse_connections(true);
    proxy.cut(Links::Data);
    assert!(try_read(&key).await.is_err());
    proxy.refuse_connections(false);

    assert_eq!(key.status(ANN, RENEW).await, Status::Done);
    assert!(!try_read(&key).await.unwrap_err().may_have_run(), "the breaker is still open");
    drop(probes);
}

#[tokio::test]
async fn a_renewal_passes_a_full_queue_and_leaves_a_silent_socket() {
    let (_redis, proxy, subject) = behind_proxy(LONG).await;
    let key = subject.key();
    key.take(ANN, Intent::Load).await;
    key.status(ANN, RENEW).await;
    proxy.black_hole(Links::Data);
    let _stuck: Vec<_> =
        (0..5000).map(|_| subject.store.run(vec![subject.key().op(BOB, claim())]).dispatched()).collect();
    assert_eq!(soon("the renewal", key.status(ANN, RENEW)).await, Status::Done);
}

#[tokio::test]
async fn renewals_of_many_locks_share_round_trips() {
    let (_redis, _proxy, subject) = behind_proxy(LONG).await;
    let keys: Vec<_> = (0..3000).map(|_| subject.key()).collect();
    subject.run(keys.iter().map(|key| key.op(ANN, claim()))).await;
    let before = subject.observer.stats().round_trips;
    let renewals: Vec<_> = keys.iter().map(|key| subject.store.run(vec![key.op(ANN, RENEW)])).collect();
    for replies in join_all(renewals.into_iter().map(|renewal| renewal.answered())).await {
        assert_eq!(Status::read(replies[0].reply().unwrap().bytes), Status::Done);
    }
    assert!(subject.observer.stats().round_trips - before <= 5);
}

#[tokio::test]
async fn the_breaker_closes_without_waiting_for_a_silent_probe() {
    let (_redis, proxy, subject) = behind_proxy(LONG).await;
    let key = subject.key();
    let probe = proxy.hold_next_request("#probe");
    proxy.refuse_connections(true);
    proxy.cut(Links::Data);
    assert!(try_read(&key).await.is_err());
    let returns = subject.returns();
    proxy.refuse_connections(false);
    probe.caught().await;

    eventually("the notice", async || subject.returns() > returns).await;
    try_read(&key).await.unwrap();
}

#[tokio::test]
async fn an_error_says_whether_the_request_may_have_run() {
    let (_redis, proxy, subject) = behind_proxy(LONG).await;
    let key = subject.key();
    key.take(BOB, Intent::Load).await;
    let reply = proxy.hold_reply_to("EVALSHA");
    let cut = async {
        reply.caught().await;
        proxy.refuse_connections(true);
        proxy.cut(Links::All);
    };
    let (sent, ()) = tokio::join!(try_send(&key, ANN, claim()), cut);
    assert!(sent.unwrap_err().may_have_run());
    assert!(!try_send(&key, ANN, claim()).await.unwrap_err().may_have_run());
}

#[tokio::test]
async fn a_release_that_overtakes_its_claim_is_repeated() {
    let (_redis, proxy, subject) = behind_proxy(LONG).await;
    // Claims for a large value take another connection than releases do.
    let key = subject.key().filled(&[7; 40_000]).await;
    key.open(BOB).await;
    let slow = proxy.hold_next_request("EVALSHA");
    let claimed = subject.store.run(vec![key.op(ANN, claim())]).dispatched();
    slow.caught().await;
    assert_eq!(key.release(ANN, Ending::Unused).await, Status::Refused);
    slow.release();
    claimed.answered().await;
    eventually("the lock to be free", async || key.lock().await.owner.is_none()).await;
}

#[tokio::test]
async fn a_pooled_connection_that_owes_a_reply_is_not_checked_out_again() {
    let (_redis, proxy, subject) = behind_proxy(LONG).await;
    let key = subject.key().filled(&[7; 40_000]).await;
    let (prefixes, scan) = ([subject.key().address], proxy.hold_reply_to("SCAN"));
    tokio::select! {
        _ = subject.store.clear(&prefixes) => panic!("its reply is held"),
        () = scan.caught() => {}
    }
    assert_eq!(soon("a read beside the held scan", key.payload()).await.unwrap().len(), 40_000);
}

/// The server answers, slowly, and is sent several times what the queue can carry.
#[tokio::test]
async fn under_overload_the_timeout_covers_the_queue_and_some_requests_succeed() {
    const TIMEOUT: Duration = Duration::from_secs(2);
    let (_redis, proxy, subject) = behind_proxy(TIMEOUT).await;
    proxy.delay_replies(TIMEOUT / 2);
    // Nine of these fill a batch, so few requests fill the queue.
    let (key, epoch) = (subject.key(), subject.key().open(ANN).await);
    let store = key.op(ANN, key.storing(epoch, &[0; 30_000], Purpose::Load));
    let calls = (0..3000).map(|_| subject.store.run(vec![store.clone()])).collect::<Vec<_>>();
    let started = Instant::now();
    let replies = join_all(calls.into_iter().map(|call| call.answered())).await;

    assert!(started.elapsed() < 3 * TIMEOUT, "in their turn, the last would take 40 seconds");
    let errors: Vec<_> = replies.iter().filter_map(|replies| replies[0].reply().err()).collect();
    assert!(errors.len() < replies.len());
    assert!(errors.iter().any(|error| !error.may_have_run() && error.to_string().contains("behind other")));
    assert_eq!(subject.store.unreachable(), [""; 0]);
}

#[tokio::test]
async fn a_slow_server_under_light_load_fails_nothing() {
    let (_redis, proxy, subject) = behind_proxy(4 * SECOND).await;
    proxy.delay_replies(Duration::from_millis(2500));
    let read_later = async |index| {
        sleep(Duration::from_millis(20) * index).await;
        try_read(&subject.key()).await.unwrap();
    };
    join_all((0..40).map(read_later)).await;
}

#[tokio::test]
async fn one_call_may_outlast_the_timeout_if_it_has_many_keys() {
    let (_redis, proxy, subject) = behind_proxy(3 * SECOND).await;
    proxy.delay_replies(Duration::from_millis(150));
    let addresses: Vec<_> = (0..30_000).map(|_| subject.key().address).collect();
    let last = subject.key().filled(b"last").await;
    let replies = subject.read(&[addresses, vec![last.address.clone()]].concat(), Source::Primary).await;
    assert_eq!(replies.iter().position(|reply| !reply.is_empty()), Some(30_000));
}

#[tokio::test]
async fn a_full_server_takes_no_new_bytes_after_an_eviction_and_keeps_its_locks() {
    let (redis, _proxy, subject) = behind_proxy(LONG).await;
    let [evicted, loading, held, vacant, tag] = [(); 5].map(|()| subject.key());
    let epoch = loading.take(ANN, Intent::Load).await;
    held.take(ANN, Intent::Load).await;
    held.wait(BOB).await;
    redis.run(("CONFIG", "SET", "maxmemory", 1));

    let store = loading.storing(epoch, b"value", Purpose::Load);
    let ops = [(&evicted, Action::Evict), (&loading, store), (&vacant, claim()), (&tag, Action::Tag)];
    let results = try_run(&subject, ops.into_iter().map(|(key, action)| key.op(ANN, action)).collect()).await;
    assert_eq!(results[0].as_ref().unwrap(), &Status::Changed);
    for result in &results[1..] {
        assert!(result.as_ref().unwrap_err().to_string().contains("OOM"), "{result:?}");
    }
    assert_eq!(held.status(ANN, RENEW).await, Status::Done);
    assert_eq!(held.release(ANN, Ending::Unused).await, Status::Woke);
}
