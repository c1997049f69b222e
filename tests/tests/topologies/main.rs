//! The same code on every kind of Redis deployment.

mod acl;
mod cluster;
mod connecting;
mod connections;
mod fixtures;
mod full;
mod replicas;
mod sentinel;
