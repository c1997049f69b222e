//! What shows the shop off, and spares a first run any set-up. A real service needs none of it.

mod crowd;
mod link;
mod page;
pub mod stampede;
mod store;

pub use self::link::Link;
pub use self::page::routes;
pub use self::store::{Store, StoreOptions, private_redis_stopped};
