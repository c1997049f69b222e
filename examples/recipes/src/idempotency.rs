//! An idempotency key: a request that is sent again gets the first answer, and is not carried out twice.
//!
//! The cache remembers the answer. Its own lock only saves work, and gives way after `max_hold` or after failed
//! loads. So `#[distributed_lock]` goes on top, which never lets a body run without the lock.
//!
//! Redis can still forget an answer, in a failover or at `maxmemory`, and a process can die between the charge and
//! the store. Where even that must not charge twice, also give the key to the payment provider or to a unique index.

use std::sync::Arc;

use cache_runtime::{CacheError, CacheRuntime, Entry, cache_entry, distributed_cacheable, distributed_lock};
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    pub number: usize,
    pub cents: u64,
}

#[derive(Debug, thiserror::Error)]
pub enum PaymentError {
    #[error("the idempotency key was used for another amount")]
    KeyReused,
    #[error(transparent)]
    Cache(#[from] CacheError),
}

/// Clients choose their keys, so each account has its own. Without jitter, a receipt lasts the whole day.
#[cache_entry(cache = "receipts", key = "{account}:{key:hash}", ttl = 24h, jitter = 0s)]
fn receipt(account: u64, key: &str) -> Entry<Receipt>;

#[derive(Clone)]
pub struct Payments {
    /// The account and the amount of each charge.
    pub charges: Arc<Mutex<Vec<(u64, u64)>>>,
    pub cache: CacheRuntime,
}

impl Payments {
    pub async fn pay(&self, account: u64, key: &str, cents: u64) -> Result<Receipt, PaymentError> {
        // In a task of its own, so that a client that hangs up cannot stop it between the charge and the store.
        let (payments, key) = (self.clone(), key.to_owned());
        let payment = tokio::spawn(async move { payments.charge_once(account, &key, cents).await });
        let receipt = payment.await.expect("a charge does not panic")?;
        if receipt.cents == cents { Ok(receipt) } else { Err(PaymentError::KeyReused) }
    }

    /// An error is not stored, so a request that failed can be sent again.
    #[distributed_lock(key = "payment:{account}:{key:hash}", runtime = self.cache)]
    #[distributed_cacheable(entry = receipt(account, key), skip(self, cents), on_outage = fail, runtime = self.cache)]
    async fn charge_once(&self, account: u64, key: &str, cents: u64) -> Result<Receipt, PaymentError> {
        let mut charges = self.charges.lock().await;
        charges.push((account, cents));
        Ok(Receipt { number: charges.len(), cents })
    }
}

#[cfg(test)]
mod tests {
    use testkit::{Redis, eventually};
    use tokio::task::JoinSet;

    use super::*;
    use crate::fleet::process;

    #[tokio::test]
    async fn repeats_in_two_processes_charge_once_and_get_one_receipt() {
        let redis = Redis::start();
        let first = Payments { charges: Arc::default(), cache: process(&redis).await };
        let second = Payments { cache: process(&redis).await, ..first.clone() };
        let requests = [first.clone(), second.clone()].into_iter().cycle().take(20);
        let requests: JoinSet<_> =
            requests.map(|payments| async move { payments.pay(1, "k", 500).await }).collect();
        for receipt in requests.join_all().await {
            assert_eq!(receipt.unwrap(), Receipt { number: 1, cents: 500 });
        }

        assert!(matches!(second.pay(1, "k", 900).await, Err(PaymentError::KeyReused)));
        second.pay(2, "k", 700).await.unwrap();
        assert_eq!(*first.charges.lock().await, [(1, 500), (2, 700)]);
    }

    #[tokio::test]
    async fn a_payment_outlives_a_client_that_hangs_up() {
        let payments = Payments { charges: Arc::default(), cache: CacheRuntime::in_memory() };
        let slow_provider = payments.charges.lock().await;
        tokio::select! {
            _ = payments.pay(1, "k", 500) => panic!("the provider has not answered"),
            () = eventually("the lock and the load", async || payments.cache.health().running_bodies == 2) => {}
        }
        drop(slow_provider);

        eventually("the receipt", async || payments.cache.get(receipt(1, "k")).await.unwrap().is_some())
            .await;
        assert_eq!(payments.pay(1, "k", 500).await.unwrap().number, 1);
    }

    #[tokio::test]
    async fn nothing_is_charged_while_redis_is_down() {
        let redis = Redis::start();
        let cache = CacheRuntime::connect(redis.url()).await.unwrap();
        let payments = Payments { charges: Arc::default(), cache };
        drop(redis);
        assert!(matches!(payments.pay(1, "k", 500).await, Err(PaymentError::Cache(_))));
        assert!(payments.charges.lock().await.is_empty());
    }
}
