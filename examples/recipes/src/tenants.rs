//! Many tenants on one runtime, where a call that belongs to no tenant fails loudly.
//!
//! Each request runs in the scope of its tenant's partition, so no key has to name the tenant. The root is never
//! installed. A cached call outside any scope, as in a task from a plain `tokio::spawn`, therefore panics, where
//! it would otherwise share one entry among all tenants.

use std::collections::BTreeMap;
use std::sync::Mutex;

use cache_runtime::{CacheError, CacheRuntime, cache_evict, distributed_cacheable};
use tokio::task::JoinHandle;

/// Keeps the root to itself, so that nothing else can install it.
pub struct Tenants {
    root: CacheRuntime,
}

impl Tenants {
    pub fn new(root: CacheRuntime) -> Self {
        Self { root }
    }

    /// For the middleware that has authenticated the tenant.
    pub async fn serve<F: Future>(&self, tenant: &str, request: F) -> F::Output {
        self.root.partition(tenant).scope(request).await
    }

    /// Call it once the tenant's rows have been deleted.
    pub async fn forget(&self, tenant: &str) -> Result<(), CacheError> {
        self.root.partition(tenant).purge().await
    }

    /// What is the same for all tenants names the root, and has one entry.
    #[distributed_cacheable(cache = "tax-rates", key = "{country}", skip(rates), runtime = self.root)]
    pub async fn tax_rate(&self, rates: &BTreeMap<&str, u32>, country: &str) -> Option<u32> {
        rates.get(country).copied()
    }
}

/// `tokio::spawn`, for the same tenant.
pub fn spawn<F: Future<Output: Send> + Send + 'static>(task: F) -> JoinHandle<F::Output> {
    tokio::spawn(CacheRuntime::current().expect("only a tenant's request spawns tasks").scope(task))
}

/// One tenant's database.
pub type Prices = Mutex<BTreeMap<u64, u32>>;

#[distributed_cacheable(cache = "prices", key = "{id}", skip(db))]
pub async fn price(db: &Prices, id: u64) -> Option<u32> {
    db.lock().unwrap().get(&id).copied()
}

#[cache_evict(cache = "prices", key = "{id}")]
pub async fn set_price(db: &Prices, id: u64, cents: u32) {
    db.lock().unwrap().insert(id, cents);
}

#[cfg(test)]
mod tests {
    use testkit::Redis;

    use super::*;
    use crate::fleet::process;

    fn priced(cents: u32) -> Prices {
        Mutex::new([(7, cents)].into())
    }

    #[tokio::test]
    async fn each_tenant_has_its_own_prices_until_it_is_forgotten() {
        let redis = Redis::start();
        let (here, there) = (Tenants::new(process(&redis).await), Tenants::new(process(&redis).await));
        let (acme, zenith, empty) = (priced(100), priced(200), Prices::default());
        assert_eq!(here.serve("acme", price(&acme, 7)).await, Some(100));
        assert_eq!(here.serve("zenith", price(&zenith, 7)).await, Some(200));

        there.serve("acme", set_price(&acme, 7, 150)).await;
        assert_eq!(here.serve("acme", price(&acme, 7)).await, Some(150));

        there.forget("acme").await.unwrap();
        assert_eq!(here.serve("acme", price(&empty, 7)).await, None);
        assert_eq!(here.serve("zenith", price(&empty, 7)).await, Some(200));
    }

    #[tokio::test]
    async fn tenants_share_what_names_the_root() {
        let tenants = Tenants::new(CacheRuntime::in_memory());
        tenants.serve("acme", tenants.tax_rate(&[("fr", 20)].into(), "fr")).await;
        assert_eq!(tenants.serve("zenith", tenants.tax_rate(&BTreeMap::new(), "fr")).await, Some(20));
    }

    #[tokio::test]
    #[should_panic = "no cache runtime is installed"]
    async fn a_call_for_no_tenant_panics() {
        let _tenants = Tenants::new(CacheRuntime::in_memory());
        price(&priced(100), 7).await;
    }

    #[tokio::test]
    async fn a_spawned_task_takes_its_tenant_along_or_panics() {
        let request = async {
            price(&priced(100), 7).await;
            let task = || async { price(&Prices::default(), 7).await };
            assert_eq!(spawn(task()).await.unwrap(), Some(100));
            assert!(tokio::spawn(task()).await.unwrap_err().is_panic());
        };
        Tenants::new(CacheRuntime::in_memory()).serve("acme", request).await;
    }
}
