use std::fmt;

use serde::Serialize;

/// How a cached call was answered. Each call has exactly one outcome.
// From the cheapest to the costliest, which is the one that a batch reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Outcome {
    /// A fresh value from this process's local tier.
    LocalHit,
    /// A fresh value from the first read of the store.
    Hit,
    /// A value past its TTL.
    Stale,
    /// A miss, answered with the value that another caller loaded.
    Waited,
    /// A miss, for which this caller ran the body.
    Loaded,
    /// The body ran without consulting the cache.
    Bypassed,
    /// The call ended in an error.
    Failed,
}

impl Outcome {
    /// In the order of declaration, so that `outcome as usize` indexes it.
    pub(super) const ALL: [Self; 7] =
        [Self::LocalHit, Self::Hit, Self::Stale, Self::Waited, Self::Loaded, Self::Bypassed, Self::Failed];

    /// The name used in metric labels and by `Display` and `Serialize`, such as `local_hit`.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::LocalHit => "local_hit",
            Self::Hit => "hit",
            Self::Stale => "stale",
            Self::Waited => "waited",
            Self::Loaded => "loaded",
            Self::Bypassed => "bypassed",
            Self::Failed => "failed",
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}
