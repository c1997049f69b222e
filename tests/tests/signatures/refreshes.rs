//! Background refresh, which runs the body on copies of the arguments.

use std::sync::Arc;

use cache_runtime::distributed_cacheable;

use crate::{AppResult, Path, eventually, fresh, run, send};

/// Checks that a later call gets a refreshed value, made from the same arguments.
async fn check(expected: &str, call: impl AsyncFn() -> (u64, String)) {
    let _runtime = fresh();
    assert_eq!(call().await, (1, expected.into()));
    eventually(async || call().await.0 > 1).await;
    assert_eq!(call().await.1, expected);
}

fn helper() -> &'static str {
    "helper"
}

#[derive(Clone, Debug)]
struct Service {
    name: String,
}

impl Service {
    #[distributed_cacheable(cache = "r", key = "{text}:{ids}:{note}", skip(self), ttl = 20ms, stale_while_revalidate = 1h)]
    async fn borrowed(&self, text: &str, ids: &[u8], note: Option<&str>) -> AppResult<(u64, String)> {
        Ok((run().await, format!("{} {text} {ids:?} {note:?}", self.name)))
    }

    #[tracing::instrument]
    #[distributed_cacheable(cache = "r", skip(self), ttl = 40ms, refresh_ahead = 30ms)]
    async fn uses_of_self(&self) -> (u64, String) {
        struct Nested;
        impl Nested {
            fn name(&self) -> String {
                std::any::type_name_of_val(self).rsplit("::").take(1).collect()
            }
        }
        (run().await, format!("{self:?} {{self}} {} {}", self::helper(), Nested.name()))
    }

    #[distributed_cacheable(cache = "r", key = "{page}", skip(self), ttl = 20ms, xfetch = 1, unless = |value| value.1.is_empty())]
    async fn counted(self: Arc<Self>, mut page: u32) -> (u64, String) {
        page += 1;
        (run().await, format!("{} {page}", self.name))
    }
}

#[async_trait::async_trait]
trait Boxed {
    async fn boxed(&self, text: &str, path: Path<(u8, String)>) -> AppResult<(u64, String)>;
}

#[async_trait::async_trait]
impl Boxed for Service {
    #[distributed_cacheable(cache = "r", key = "{text}:{org}:{id}", skip(self), ttl = 20ms, stale_while_revalidate = 1h)]
    async fn boxed(&self, text: &str, Path((org, id)): Path<(u8, String)>) -> AppResult<(u64, String)> {
        Ok((run().await, format!("{} {text} {org} {id}", self.name)))
    }
}

#[tokio::test]
async fn methods() {
    let service = Arc::new(Service { name: "shop".into() });
    check("shop a [1] Some(\"b\")", async || send(service.borrowed("a", &[1], Some("b"))).await.unwrap())
        .await;
    check("Service { name: \"shop\" } {self} helper Nested", async || send(service.uses_of_self()).await)
        .await;
    check("shop 2", async || send(service.clone().counted(1)).await).await;
    let boxed: &dyn Boxed = &*service;
    check("shop a 1 b", async || boxed.boxed("a", Path((1, "b".into()))).await.unwrap()).await;
}

#[tokio::test]
async fn generic_and_unused_arguments() {
    struct NotClone;

    #[distributed_cacheable(cache = "r", key = "{text.as_ref()}:{value}", ttl = 20ms, stale_while_revalidate = 1h)]
    async fn generic<T>(
        text: impl AsRef<str> + Send + 'static,
        value: &T,
        _unused: &NotClone,
    ) -> (u64, String)
    where
        T: ToString + serde::Serialize + Clone + Send + Sync + 'static,
    {
        (run().await, text.as_ref().to_owned() + &value.to_string())
    }

    check("a1", async || send(generic("a", &1, &NotClone)).await).await;
}

#[tokio::test]
async fn inline_refresh_takes_any_argument() {
    #[distributed_cacheable(cache = "r", skip(log), ttl = 20ms, stale_while_revalidate = 1h, refresh = inline)]
    async fn inline(log: &mut String) -> (u64, String) {
        log.push('x');
        (run().await, log.clone())
    }

    check("x", async || send(inline(&mut String::new())).await).await;
}
