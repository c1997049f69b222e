//! One process of a fleet, for the `protection` tests. Its argument is a Redis URL.
//!
//! It prints its wall clock, then answers each line:
//!
//! ```text
//! get KEY TTL_MS       the call's outcome
//! hammer POLICY LAST   calls a hot key until load LAST is served, then prints its `Report`
//! ```

use std::time::Duration;

use cache_runtime::{CacheError, distributed_cacheable, with_outcome};
use cache_tests::hot_key::{Load, Report, TTL, wall_clock};
use futures_util::future::join_all;
use redis::aio::MultiplexedConnection;
use tokio::io::{AsyncBufReadExt, BufReader};

/// The key outlives its TTL in Redis, so only the header can tell that it has expired.
#[distributed_cacheable(cache = "timed", key = "{key}", skip(ttl), ttl = ttl, stale_if_error = 1d)]
async fn timed(key: &str, ttl: Duration) -> Result<(), CacheError> {
    Ok(())
}

/// Records every load in Redis, whether or not its value is ever served.
#[derive(Clone)]
struct Origin(MultiplexedConnection);

impl Origin {
    #[distributed_cacheable(cache = "hot", key = "key", skip(self), lease = 30s, ttl = TTL / 4, stale_while_revalidate = 1m)]
    async fn stale_while_revalidate(&self) -> Load {
        self.load().await
    }

    #[distributed_cacheable(cache = "hot", key = "key", skip(self), lease = 30s, ttl = TTL, refresh_ahead = TTL * 3 / 4)]
    async fn refresh_ahead(&self) -> Load {
        self.load().await
    }

    #[distributed_cacheable(cache = "hot", key = "key", skip(self), lease = 30s, ttl = TTL, xfetch = 4.0)]
    async fn xfetch(&self) -> Load {
        self.load().await
    }

    async fn load(&self) -> Load {
        let (began, mut redis) = (wall_clock(), self.0.clone());
        let number = redis::cmd("INCR").arg("count").query_async(&mut redis).await.unwrap();
        tokio::time::sleep(Duration::from_millis(50)).await;
        let load = Load { number, began, ended: wall_clock() };
        let record = serde_json::to_string(&load).unwrap();
        redis::cmd("RPUSH").arg("loads").arg(record).exec_async(&mut redis).await.unwrap();
        load
    }

    async fn call(&self, policy: &str) -> Load {
        match policy {
            "stale_while_revalidate" => self.stale_while_revalidate().await,
            "refresh_ahead" => self.refresh_ahead().await,
            "xfetch" => self.xfetch().await,
            _ => panic!("no such policy: {policy}"),
        }
    }

    /// Leaves out the first call, which finds the cache cold.
    async fn hammer(&self, policy: &str, last: u64) -> Report {
        let mut report = Report::default();
        report.served.insert(self.call(policy).await.number);
        while report.served.last() < Some(&last) {
            let asked = wall_clock();
            for (load, outcome) in join_all((0..4).map(|_| with_outcome(self.call(policy)))).await {
                report.served.insert(load.number);
                report.oldest = report.oldest.max(asked.saturating_sub(load.ended));
                *report.outcomes.entry(outcome.to_string()).or_default() += 1;
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        report
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let url = std::env::args().nth(1).expect("a Redis URL");
    cache_tests::connect(&url).await.install()?;
    let config = redis::AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
    let origin =
        Origin(redis::Client::open(url)?.get_multiplexed_async_connection_with_config(&config).await?);
    println!("{}", wall_clock().as_secs());
    let mut lines = BufReader::new(tokio::io::stdin()).lines();
    while let Some(line) = lines.next_line().await? {
        match *line.split(' ').collect::<Vec<_>>() {
            ["get", key, ttl] => {
                println!("{}", with_outcome(timed(key, Duration::from_millis(ttl.parse()?))).await.1);
            }
            ["hammer", policy, last] => {
                println!("{}", serde_json::to_string(&origin.hammer(policy, last.parse()?).await)?);
            }
            _ => anyhow::bail!("no such command: {line}"),
        }
    }
    Ok(())
}
