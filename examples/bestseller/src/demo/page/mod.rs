//! The page, and the routes behind its controls.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{Html, Result};
use axum::routing::{get, post, put};
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::Link;
use super::crowd::{Approach, PLAIN_HITS, PLAIN_MISSES};
use crate::shop::caches::{BESTSELLERS, BOOKS};
use crate::shop::{Shop, check};

struct Demo {
    shop: Shop,
    link: Link,
    store: String,
    /// One stampede at a time bounds the load, and keeps the counts apart.
    stampeding: Mutex<()>,
}

/// `store` describes where the cache is.
pub fn routes(shop: Shop, link: Link, store: String) -> Router {
    let file = |kind: &'static str, text: &'static str| get(async move || ([(CONTENT_TYPE, kind)], text));
    Router::new()
        .route("/", get(Html(include_str!("index.html"))))
        .route("/demo/page.css", file("text/css", include_str!("page.css")))
        .route("/demo/page.js", file("text/javascript", include_str!("page.js")))
        .route("/demo/chart.js", file("text/javascript", include_str!("chart.js")))
        .route("/demo/stats", get(stats))
        .route("/demo/stampede", post(stampede))
        .route("/demo/link", put(set_link))
        .with_state(Arc::new(Demo { shop, link, store, stampeding: Mutex::default() }))
}

/// Running totals. The page turns them into rates.
async fn stats(State(demo): State<Arc<Demo>>) -> Json<Value> {
    let caches = [BESTSELLERS, BOOKS].map(|name| demo.shop.cache.cache(name).stats());
    let [hits, misses] = [&PLAIN_HITS, &PLAIN_MISSES].map(|count| count.load(Ordering::Relaxed));
    let switch = demo.link.switch();
    Json(json!({
        "queries": demo.shop.database.total_count(),
        "calls": hits + misses + caches.iter().map(|cache| cache.calls()).sum::<u64>(),
        "hits": hits + caches.iter().map(|cache| cache.local_hits + cache.hits + cache.stale).sum::<u64>(),
        "healthy": demo.shop.cache.health().is_healthy(),
        "store": demo.store,
        "cut": switch.is_ok_and(|cut| *cut.borrow()),
        "uncuttable": switch.err(),
    }))
}

#[derive(Deserialize)]
struct Stampede {
    approach: Approach,
    callers: u32,
}

async fn stampede(
    State(demo): State<Arc<Demo>>,
    Json(Stampede { approach, callers }): Json<Stampede>,
) -> Result<Json<Value>> {
    check("`callers`", callers, 1..=10_000)?;
    let _turn =
        demo.stampeding.try_lock().map_err(|_| (StatusCode::CONFLICT, "A stampede is running already."))?;
    approach.evict(&demo.shop).await;
    let start = Instant::now();
    let mut row = json!(approach.stampede(&demo.shop, callers).await);
    row["seconds"] = start.elapsed().as_secs_f64().into();
    row["approach"] = approach.label().into();
    Ok(Json(row))
}

#[derive(Deserialize)]
struct LinkState {
    cut: bool,
}

async fn set_link(State(demo): State<Arc<Demo>>, Json(state): Json<LinkState>) -> Result<StatusCode> {
    demo.link.switch().map_err(|reason| (StatusCode::CONFLICT, reason))?.send_replace(state.cut);
    Ok(StatusCode::NO_CONTENT)
}
