//! Cache an async function across a fleet.
