//! A background refresh has none of its caller's task-locals, unless a hook carries them over.

use cache_runtime::{CacheRuntime, Outcome, distributed_cacheable, with_outcome};
use tokio::time::sleep;

use crate::db::Db;
use crate::{in_memory, secs};

tokio::task_local!(static SCHEMA: &'static str);

fn schema_or_default() -> &'static str {
    SCHEMA.try_get().unwrap_or("public")
}

fn schema_or_panic() -> &'static str {
    SCHEMA.get()
}

impl Db {
    async fn query_in_schema(&self) -> String {
        format!("{} {}", schema_or_default(), self.query().await.unwrap())
    }

    #[distributed_cacheable(
        cache = "schemas", key = "{schema_or_default()}", skip(self), ttl = 10s, stale_while_revalidate = 1h,
    )]
    async fn by_key(&self) -> String {
        self.query_in_schema().await
    }

    #[distributed_cacheable(
        cache = "schemas", key = "{schema_or_panic()}", skip(self), ttl = 10s, stale_while_revalidate = 1h,
    )]
    async fn by_key_that_panics(&self) -> String {
        self.query_in_schema().await
    }
}

/// What a tenant gets from a load, then a call after the TTL, and two more calls a second apart.
async fn answers(read: impl AsyncFn(&Db) -> String) -> Vec<(String, Outcome)> {
    let (db, mut answers) = (Db::default(), Vec::new());
    for pause in [0, 11, 1, 1] {
        sleep(secs(pause)).await;
        answers.push(SCHEMA.scope("acme", with_outcome(read(&db))).await);
    }
    answers
}

fn of_acme(answers: [(u32, Outcome); 4]) -> [(String, Outcome); 4] {
    answers.map(|(query, outcome)| (format!("acme {query}"), outcome))
}

#[tokio::test(start_paused = true)]
async fn a_refresh_whose_key_differs_or_panics_stores_nothing_and_callers_refresh_inline() {
    use Outcome::{Hit, Loaded, Stale};
    let expected = of_acme([(1, Loaded), (1, Stale), (2, Loaded), (2, Hit)]);
    let _guard = in_memory();
    assert_eq!(answers(Db::by_key).await, expected);
    let _guard = in_memory();
    assert_eq!(answers(Db::by_key_that_panics).await, expected);
    assert_eq!(CacheRuntime::current().unwrap().cache("schemas").stats().refresh_failures, 1);
}

#[tokio::test(start_paused = true)]
async fn the_hook_carries_task_locals_to_a_refresh() {
    use Outcome::{Hit, Loaded, Stale};
    let builder =
        CacheRuntime::builder().wrap_background_tasks(|task| Box::pin(SCHEMA.scope(SCHEMA.get(), task)));
    let _guard = builder.in_memory().unwrap().install_for_thread();
    assert_eq!(answers(Db::by_key_that_panics).await, of_acme([(1, Loaded), (1, Stale), (2, Hit), (2, Hit)]));
}
