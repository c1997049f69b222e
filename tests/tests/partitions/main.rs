//! Partitions of one runtime: what they keep apart, and what reaches them.

mod apart;
mod fixtures;
mod purges;
