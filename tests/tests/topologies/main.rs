//! The same code on every kind of Redis deployment.

mod acl;
mod cluster;
mod connecting;
mod connections;
mod fixtures;
mod full;
mod in_memory;
mod pool;
mod refusals;
mod replicas;
mod sentinel;
