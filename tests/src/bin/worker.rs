//! Another process of the fleet. Its argument is the Redis URL, and each line of input is a command.

use std::collections::HashMap;
use std::time::Duration;

use cache_runtime::{
    CacheError, current_lock, distributed_cacheable, distributed_cacheable_batch, distributed_lock,
};
use cache_tests::{Order, WORKER_LEASE, connect};
use redis::Commands;

fn next_line() -> Option<String> {
    std::io::stdin().lines().next().map(Result::unwrap)
}

/// Loads the number on the next line.
#[distributed_cacheable(cache = "rows", key = "{id}", lease = WORKER_LEASE, max_hold = 1m)]
async fn row(id: u64) -> Result<u64, CacheError> {
    println!("loading");
    Ok(next_line().unwrap().parse().unwrap())
}

#[distributed_cacheable(cache = "orders", key = "sample")]
async fn order() -> Order {
    Order::sample()
}

#[distributed_cacheable_batch(cache = "rows", key = "{id}", each(id in ids), lease = 1m, wait = 50s)]
async fn doubles(ids: Vec<u64>) -> Result<HashMap<u64, u64>, CacheError> {
    println!("{ids:?}");
    // Long enough for the other processes to run into these locks.
    tokio::time::sleep(Duration::from_millis(20)).await;
    Ok(ids.into_iter().map(|id| (id, 2 * id)).collect())
}

/// Without the lock, this would lose updates.
#[distributed_lock(key = "counter", lease = 1m, wait = 50s)]
async fn increment(redis: &mut redis::Connection) -> anyhow::Result<()> {
    let (count, last_token): (Option<u64>, Option<u64>) = redis.mget(&["count", "token"])?;
    let token = current_lock().unwrap().fencing_token();
    assert!(Some(token) > last_token, "the fencing token did not grow");
    Ok(redis.mset(&[("count", count.unwrap_or(0) + 1), ("token", token)])?)
}

/// Prints its fencing token, and holds the lock until the next line. Returns whether the lease was lost.
#[distributed_lock(key = "account:{id}", lease = WORKER_LEASE)]
async fn hold(id: u64) -> Result<bool, CacheError> {
    let lease = current_lock().unwrap();
    println!("{}", lease.fencing_token());
    next_line();
    Ok(lease.is_lost())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let url = std::env::args().nth(1).expect("the Redis URL");
    let runtime = connect(&url).await;
    runtime.install()?;
    println!("ready");
    while let Some(line) = next_line() {
        let (command, argument) = line.split_once(' ').unwrap_or((&line, ""));
        match command {
            "row" => println!("got {}", row(argument.parse()?).await?),
            "order" => drop(order().await),
            "order-on-a-thread" => drop(tokio::task::spawn_blocking(order_on_a_new_executor).await?),
            "install" => println!("{}", runtime.install().unwrap_err()),
            "hold" => println!("lost: {}", hold(argument.parse()?).await?),
            "doubles" => {
                let ids: Vec<u64> = serde_json::from_str(argument)?;
                assert_eq!(doubles(ids.clone()).await?, ids.into_iter().map(|id| (id, 2 * id)).collect());
            }
            "increment" => {
                let mut redis = redis::Client::open(&*url)?.get_connection()?;
                for _ in 0..argument.parse::<u32>()? {
                    increment(&mut redis).await?;
                    println!("incremented");
                }
            }
            _ => anyhow::bail!("unknown command: {line}"),
        }
    }
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn order_on_a_new_executor() -> Order {
    order().await
}
