//! Tests of the kit itself.

mod processes;
mod proxy;
mod servers;
