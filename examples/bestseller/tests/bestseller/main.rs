//! The real binary, driven from outside.

mod demo;
mod fleet;
mod instance;
mod routes;
mod stampede;
mod summary;
