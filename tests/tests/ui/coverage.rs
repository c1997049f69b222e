//! What the body uses and the key leaves out.
#![allow(dead_code)]

use std::collections::HashMap;

use cache_runtime::*;

#[derive(Clone)]
struct User {
    id: u8,
    org: (u8, u8),
}

#[distributed_cacheable(cache = "c", key = "{id}")]
async fn argument(db: &User, id: u8) -> u8 {
    db.id
}

#[distributed_cacheable(cache = "c", key = "{id}")]
async fn underscored(id: u8, _tenant: u8) -> u8 {
    id + _tenant
}

#[distributed_cacheable(cache = "c", key = "{id}", skip(db))]
async fn in_format_string(db: u8, id: u8, page: u8, size: usize) -> String {
    format!("{db} {id} {page:size$}")
}

#[distributed_cacheable(cache = "c", key = "{user.id}")]
async fn other_field(user: User) -> u8 {
    user.id + user.org.0
}

#[distributed_cacheable(cache = "c", key = "{user.org.0}")]
async fn nested_field_in_pattern(user: User) -> u8 {
    let User { org: (region, team), .. } = user;
    region + team
}

#[distributed_cacheable(cache = "c", key = "{id}")]
fn before_the_future(id: u8, offset: u8) -> impl Future<Output = u8> {
    let row = id + offset;
    async move { row }
}

#[distributed_cacheable_batch(cache = "c", key = "{id}", each(id in ids))]
async fn batch(shop: u8, ids: Vec<u8>) -> HashMap<u8, u8> {
    ids.into_iter().map(|id| (id, shop)).collect()
}

#[distributed_cacheable(cache = "c", key = "{id}", runtime = cache)]
async fn more_than_the_runtime(cache: &CacheRuntime, id: u8) -> usize {
    size_of_val(cache)
}

#[distributed_cacheable(cache = "c", key = "{id}")]
async fn in_this_build(id: u8, #[cfg(all())] region: u8) -> u8 {
    id + region
}

#[derive(Clone)]
struct Shop {
    tenant: u8,
    db: u8,
}

impl Shop {
    #[distributed_cacheable(cache = "c", key = "{id}")]
    async fn field_of_self(&self, id: u8) -> u8 {
        self.tenant + id
    }

    #[distributed_cacheable(cache = "c", key = "{id}", skip(self.db))]
    async fn method_of_self(&self, id: u8) -> u8 {
        self.field_of_self(id).await
    }

    #[distributed_cacheable(cache = "c", key = "{self.tenant}")]
    async fn through_a_clone(&self) -> u8 {
        let this = self.clone();
        this.tenant + this.db
    }
}

#[async_trait::async_trait]
trait Read {
    async fn read(&self, path: (u8, u8)) -> u8;
}

#[async_trait::async_trait]
impl Read for Shop {
    #[distributed_cacheable(cache = "c", key = "{id}")]
    #[cache_evict(tags = ["{org}"])]
    async fn read(&self, (org, id): (u8, u8)) -> u8 {
        self.tenant + org + id
    }
}

fn main() {}
