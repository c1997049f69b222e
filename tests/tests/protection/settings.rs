//! Settings from a configuration file.

use cache_runtime::{CacheRuntime, Outcome, Settings, with_outcome};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::db::{Db, Error};
use crate::{ms, secs};

fn runtime(settings: Value) -> Result<CacheRuntime, String> {
    let settings: Settings = serde_json::from_value(settings).map_err(|error| error.to_string())?;
    CacheRuntime::builder().settings(settings).in_memory().map_err(|error| error.to_string())
}

fn rows(overrides: Value) -> Value {
    json!({ "caches": { "rows": overrides } })
}

#[tokio::test(start_paused = true)]
async fn durations_are_overridden_for_the_named_cache_only() {
    let overrides = json!({ "ttl": "1m 30s", "jitter": "0s", "stale_if_error": "1h", "load_timeout": "2s" });
    for (cache, later) in [("rows", Outcome::Stale), ("other", Outcome::Hit)] {
        let runtime = runtime(json!({ "caches": { cache: overrides } })).unwrap();
        let (_guard, db) = (runtime.install_for_thread(), Db::default());
        db.row(1).await.unwrap();
        db.state().delay = secs(3);
        sleep(secs(89)).await;
        assert_eq!(with_outcome(db.row(1)).await, (Ok(1), Outcome::Hit));
        sleep(secs(2)).await;
        assert_eq!(with_outcome(db.row(1)).await, (Ok(1), later));
        assert_eq!(db.row(2).await.err(), (cache == "rows").then_some(Error::LoadTimeout));
    }
}

#[tokio::test(start_paused = true)]
async fn limits_are_overridden() {
    for (overrides, peak, seconds) in
        [(json!({ "max_concurrent_loads": 2 }), 2, 2), (json!({ "max_loads_per_second": 1 }), 1, 9)]
    {
        let _guard = runtime(rows(overrides)).unwrap().install_for_thread();
        let (db, began) = (Db::taking(ms(500)), Instant::now());
        db.burst(10, |db, id| async move { db.row(id).await.unwrap() }).await;
        assert_eq!((db.peak(), began.elapsed().as_secs()), (peak, seconds));
    }
}

#[test]
fn an_error_names_the_field() {
    let mistakes = [
        (json!({ "time_out": "1s" }), "`time_out`"),
        (json!({ "timeout": "soon" }), "`timeout`"),
        (json!({ "timeout": "0s" }), "`timeout`"),
        (json!({ "namespace": "a:b" }), "`namespace`"),
        (json!({ "origin_limit": 0 }), "`origin_limit`"),
        (json!({ "caches": { "a*": {} } }), "`caches.a*`"),
        (rows(json!({ "tll": "1s" })), "`tll`"),
        (rows(json!({ "ttl": 60 })), "`ttl`"),
        (rows(json!({ "wait": "-1s" })), "`wait`"),
        (rows(json!({ "lease": "0s" })), "`caches.rows.lease`"),
        (rows(json!({ "ttl": "1s", "jitter": "2s" })), "`caches.rows.jitter`"),
        (rows(json!({ "max_concurrent_loads": 0 })), "`max_concurrent_loads`"),
        (rows(json!({ "max_loads_per_second": "many" })), "`max_loads_per_second`"),
    ];
    for (settings, field) in mistakes {
        let error = runtime(settings).unwrap_err();
        assert!(error.contains(field), "{field}: {error}");
    }
}

#[test]
fn debug_output_leaves_the_password_out() {
    let runtime = runtime(json!({ "url": "redis://:hunter2@127.0.0.1/" })).unwrap();
    assert!(!format!("{runtime:?}").contains("hunter2"));
}
