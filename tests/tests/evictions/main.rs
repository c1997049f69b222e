//! Evictions and clears through stalls, outages, restarts and failovers.

mod clears;
mod failovers;
mod fixtures;
mod hiccups;
mod queue;
mod restarts;
