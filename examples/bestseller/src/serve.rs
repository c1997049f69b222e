//! Starts the service, and stops it cleanly.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use axum::routing::get;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tokio::net::TcpListener;

use crate::demo::{self, Link, Store, StoreOptions};
use crate::shop::{self, Database, Shop, Summarizer, SummaryOptions};

#[derive(clap::Args)]
pub struct Options {
    /// The address to serve on. Port 0 picks a free port.
    #[arg(long, env = "BESTSELLER_LISTEN", default_value = "127.0.0.1:3000")]
    listen: SocketAddr,
    /// The SQLite file, made and seeded if it is new. Default: a temporary one.
    #[arg(long, env = "BESTSELLER_DATABASE")]
    database: Option<PathBuf>,
    /// Serves the shop alone, without the page and its controls.
    #[arg(long)]
    no_demo: bool,
    #[command(flatten)]
    store: StoreOptions,
    #[command(flatten)]
    summary: SummaryOptions,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let stop = stop_signal()?;
    let listener = TcpListener::bind(options.listen)
        .await
        .with_context(|| format!("cannot listen on {}; choose an address with --listen", options.listen))?;
    let summarizer = Summarizer::new(options.summary)?;
    // Before the cache runtime, which registers its metrics when it is made.
    let metrics = install_metrics()?;

    let scratch = tempfile::tempdir()?;
    let database = Database::open(&options.database.unwrap_or(scratch.path().join("shop.db"))).await?;
    let store = Store::find(&options.store, scratch.path())?;
    let link = if options.no_demo { None } else { Some(Link::open(store.url()).await?) };
    let url = link.as_ref().and_then(Link::url).or(store.url());
    let cache = shop::install_cache(url, options.store.timeout(), &database).await?;
    println!("Cache: {store}, in the namespace {}", database.cache_namespace());

    let shop = Shop::new(database.clone(), cache.clone(), summarizer).await?;
    let relay = shop.outbox.spawn_relay();
    let mut routes = shop::routes(shop.clone()).route("/metrics", get(async move || metrics.render()));
    if let Some(link) = link {
        routes = routes.merge(demo::routes(shop, link, store.to_string()));
    }

    println!("Listening on http://{}", listener.local_addr()?);
    axum::serve(listener, routes).with_graceful_shutdown(stop).await?;

    // The last request has been answered. Its evictions go out before the connections close.
    relay.stop().await;
    cache.shutdown().await;
    database.close().await;
    Ok(())
}

fn install_metrics() -> anyhow::Result<PrometheusHandle> {
    let metrics = PrometheusBuilder::new().install_recorder()?;
    let upkeep = metrics.clone();
    // Samples pile up until they are scraped or drained.
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(5)).await;
            upkeep.run_upkeep();
        }
    });
    Ok(metrics)
}

/// Resolves on Ctrl-C or `SIGTERM`, however soon after this call it comes.
#[cfg(unix)]
pub fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};

    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

/// Resolves on Ctrl-C, however soon after this call it comes.
#[cfg(windows)]
pub fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move {
        interrupt.recv().await;
    })
}
