//! What an operator sees: outcomes, metrics, logs and spans, from real traffic and faults.

mod logs;
mod outcomes;
mod shipped;
mod watch;
