//! What every [`Store`] must do. Each topology starts once and runs every case, on keys of its own.

mod cases;
mod differential;
mod faults;
mod probe;
mod raw;

use std::sync::Arc;
use std::time::Duration;

use testkit::Redis;

use self::probe::{NAMESPACE, Subject};
use super::MemoryStore;
use super::redis::{Certificates, RedisStore, Servers};

async fn start_redis_store(url: &str, timeout: Duration) -> Subject {
    start_with_certificates(url, timeout, &Certificates::default()).await
}

async fn start_with_certificates(url: &str, timeout: Duration, certificates: &Certificates) -> Subject {
    let (servers, observer) = (Servers::parse(url, &[], certificates).unwrap(), Arc::default());
    let store = Arc::new(RedisStore::start(servers, NAMESPACE, timeout, 4, Arc::clone(&observer)).unwrap());
    let mut subject = Subject::new(store.clone());
    subject.observer = observer;
    store.ready().await.unwrap();
    subject
}

/// `owner` gives the server that has a key.
async fn check_redis<'a>(url: &str, certificates: Certificates, owner: impl Fn(&[u8]) -> &'a Redis) {
    let subject = start_with_certificates(url, Duration::from_secs(30), &certificates).await;
    cases::check(&subject).await;
    raw::check(&subject, &owner).await;
}

#[tokio::test]
async fn memory() {
    cases::check(&Subject::new(Arc::new(MemoryStore::new()))).await;
}

#[tokio::test]
async fn single_server() {
    let redis = Redis::start();
    check_redis(&redis.url(), Certificates::default(), |_| &redis).await;
}

#[cfg(feature = "cluster")]
#[tokio::test]
async fn cluster() {
    let cluster = testkit::Cluster::start_without_replicas();
    let url = format!("redis+cluster://{}", cluster.nodes()[0].address());
    check_redis(&url, Certificates::default(), |key| cluster.owner(key)).await;
}

#[cfg(feature = "sentinel")]
#[tokio::test]
async fn sentinel() {
    let group = testkit::Sentinels::start();
    let url = format!("redis+sentinel://{}/{}", group.addresses().join(","), group.service_name());
    check_redis(&url, Certificates::default(), |_| group.primary()).await;
}

#[cfg(feature = "tls")]
#[tokio::test]
async fn tls() {
    let redis = testkit::TlsRedis::start();
    let certificates = Certificates { roots: Some(redis.ca_pem().into()), client: None };
    check_redis(&redis.url(), certificates, |_| &redis).await;
}
