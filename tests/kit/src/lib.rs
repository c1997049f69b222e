//! Real servers, a fault proxy and child processes for the tests.
//!
//! Every server listens on 127.0.0.1 only, and stops when it is dropped or the test process dies.
//! Starting one and sending it a command block for a moment. Longer waits are `async`, work under any
//! executor and count real time, even where tokio's clock is paused. Whatever goes wrong is a panic.
//!
//! The environment variable `REDIS_SERVER` names the server binary. The default is `redis-server`.

#![warn(missing_docs)]

mod child;
mod cluster;
mod pgbouncer;
mod port;
mod postgres;
mod process;
mod proxy;
mod sentinels;
mod server;
mod tls;
mod wait;

pub use child::Child;
pub use cluster::{Cluster, SlotMove};
pub use pgbouncer::PgBouncer;
pub use postgres::Postgres;
pub use proxy::{Hold, Links, Proxies, Proxy};
pub use sentinels::Sentinels;
pub use server::Redis;
pub use tls::TlsRedis;
pub use wait::{eventually, soon, spawn_beside_proxies};
