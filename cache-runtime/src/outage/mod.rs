//! What keeps the database safe and evictions whole when Redis is slow or gone.
//! The deadlines and the circuit breaker belong to each server, in `store/redis`.

mod evictor;
mod limits;

pub(crate) use self::evictor::{Doomed, Evictor};
pub(crate) use self::limits::{Limits, Needs, Permits};
