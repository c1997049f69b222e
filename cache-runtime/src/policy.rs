//! A function's options, and what follows from them.

use std::time::Duration;

use crate::entry::{Content, ValueHeader};
use crate::observe::Outcome;
use crate::time::{LONGEST, StoreTime};

const DEFAULT_TTL: Duration = Duration::from_secs(10 * 60);
const LEAST_MAX_HOLD: Duration = Duration::from_secs(15);
/// Anything shorter would lapse between renewals.
const LEAST_LEASE: Duration = Duration::from_millis(10);
const LEAST_PATIENCE: Duration = Duration::from_millis(250);

/// What a caller does when it gives up waiting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnWaitTimeout {
    /// Returns an error, and never reaches the database.
    Fail,
    /// Runs the body under the origin limit, and stores nothing.
    Load,
}

/// What a caller does while Redis is unreachable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnOutage {
    /// Runs the body under the origin limit.
    Load,
    /// Returns the local copy, within `stale_if_error`, or else loads.
    Stale,
    /// Returns [`CacheError::Unavailable`](crate::CacheError::Unavailable).
    Fail,
}

/// Gives the macro `$generate` each option that does not depend on a function's types: its field in [`Policy`], its
/// default, and the types that [`Cache`](crate::Cache) and [`CacheSettings`](crate::CacheSettings) take, if they have it.
macro_rules! with_options {
    ($generate:ident) => {
        $generate! {
            wait: Duration = Duration::from_secs(15), setter: Duration, setting: Duration;
            lease: Duration = Duration::from_secs(1), setter: Duration, setting: Duration;
            max_hold: Option<Duration> = None, setter: Duration, setting: Duration;
            load_timeout: Option<Duration> = None, setter: Duration, setting: Duration;
            ttl: Option<Duration> = None, setter: Duration, setting: Duration;
            jitter: Option<Duration> = None, setter: Duration, setting: Duration;
            negative_ttl: Option<Duration> = None, setter: Duration, setting: Duration;
            local_ttl: Option<Duration> = None, setting: Duration;
            stale_while_revalidate: Option<Duration> = None, setter: Duration, setting: Duration;
            stale_if_error: Option<Duration> = None, setter: Duration, setting: Duration;
            refresh_ahead: Option<Duration> = None, setter: Duration, setting: Duration;
            xfetch: Option<f64> = None, setter: f64;
            max_concurrent_loads: Option<u32> = None, setter: u32, setting: NonZeroU32;
            max_loads_per_second: Option<u32> = None, setter: u32, setting: NonZeroU32;
            on_wait_timeout: OnWaitTimeout = OnWaitTimeout::Fail, setter: OnWaitTimeout;
            on_outage: OnOutage = OnOutage::Load, setter: OnOutage;
            version: u32 = 0, setter: u32;
            read_from_replicas: bool = false, setter: bool;
            local_only: bool = false;
        }
    };
}
pub(crate) use with_options;

macro_rules! policy {
    ($($name:ident: $type:ty = $default:expr $(, setter: $setter:ty)? $(, setting: $setting:ty)?;)*) => {
        /// A function's options. `docs/attributes.md` explains each.
        #[derive(Clone, Copy, Debug, PartialEq)]
        #[doc(hidden)]
        pub struct Policy {
            $(pub $name: $type,)*
            /// Whether each value says how long it lives, so that there is no default `ttl`.
            pub has_ttl_from: bool,
        }

        #[doc(hidden)]
        impl Policy {
            pub const DEFAULT: Self = Self { $($name: $default,)* has_ttl_from: false };
        }
    };
}
with_options!(policy);

/// How a stored value stands for one caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Age {
    Fresh,
    /// Fresh, but it is time to refresh it.
    Due,
    /// Past its TTL, and served while a refresh runs.
    Stale,
    Expired,
    /// One of its tags may have been evicted, or it is foreign and has expired.
    Evicted,
    /// It is fresh, but has another version or other tags.
    Foreign,
}

impl Age {
    /// Whether this caller or one of another version or tags may still be given it.
    pub(crate) fn serves_some_caller(self) -> bool {
        !matches!(self, Self::Expired | Self::Evicted)
    }

    /// The outcome of serving a value of this age, if it may be served.
    #[inline]
    pub(crate) fn outcome(self, if_fresh: Outcome) -> Option<Outcome> {
        match self {
            Self::Fresh | Self::Due => Some(if_fresh),
            Self::Stale => Some(Outcome::Stale),
            Self::Expired | Self::Evicted | Self::Foreign => None,
        }
    }
}

#[doc(hidden)]
impl Policy {
    /// A second holder does more harm than a second load, so a lock's lease outlasts longer faults.
    pub const LOCK: Self = Self { lease: Duration::from_secs(10), ..Self::DEFAULT };

    /// Adds the options of the entry that a function names. The function's own lifetimes win.
    #[inline]
    pub(crate) fn with_entry(&self, entry: &Self) -> Self {
        let entry_jitter = match (entry.jitter, self.ttl) {
            // It keeps its share of the TTL, or it could swallow a shorter one.
            (Some(jitter), Some(ttl)) => {
                Some(ttl.min(LONGEST).mul_f64(share(jitter, entry.ttl.unwrap_or(DEFAULT_TTL))))
            }
            (jitter, _) => jitter,
        };
        Self {
            version: entry.version,
            local_only: entry.local_only,
            ttl: self.ttl.or(entry.ttl),
            jitter: self.jitter.or(entry_jitter),
            negative_ttl: self.negative_ttl.or(entry.negative_ttl),
            ..*self
        }
    }

    /// How long a caller follows a leader that is not loading anything that it could use.
    pub(crate) fn patience(&self) -> Duration {
        (self.wait / 4).clamp(LEAST_PATIENCE, LONGEST)
    }

    pub(crate) fn lease(&self) -> Duration {
        self.lease.clamp(LEAST_LEASE, LONGEST)
    }

    pub(crate) fn max_hold(&self) -> Duration {
        self.max_hold.unwrap_or(self.wait.max(LEAST_MAX_HOLD)).min(LONGEST)
    }

    /// How long a key must live for a load that starts now to be stored.
    pub(crate) fn load_span(&self) -> Duration {
        self.max_hold() + 2 * self.lease()
    }

    /// How long an entry is of use past its TTL.
    pub(crate) fn grace(&self) -> Duration {
        self.stale_while_revalidate.max(self.stale_if_error).unwrap_or_default().min(LONGEST)
    }

    /// How long a new entry is fresh, or `None` if it is not to be stored. `chosen` comes from
    /// `unless` and `ttl_from`.
    pub(crate) fn lifetime(&self, content: Content, chosen: Option<Duration>) -> Option<Duration> {
        let nominal = self.ttl.or(chosen).unwrap_or(DEFAULT_TTL).min(LONGEST);
        let longest = match content {
            Content::Value(_) => nominal,
            Content::None | Content::NotFound => self.negative_ttl?.min(LONGEST),
        };
        let life =
            Some(chosen.map_or(longest, |chosen| chosen.min(longest))).filter(|life| !life.is_zero())?;
        // A share and not a length, so that a jitter meant for `ttl` does not swallow a shorter life.
        let jitter = self.jitter.map_or(0.1, |jitter| share(jitter, nominal.max(life)));
        Some(life.mul_f64(1.0 - jitter * fastrand::f64()).max(Duration::from_millis(1)))
    }

    /// The oldest value that this caller takes as fresh, whoever wrote it.
    #[inline]
    pub(crate) fn max_age(&self, is_absence: bool) -> Duration {
        match self.negative_ttl {
            Some(negative_ttl) if is_absence => negative_ttl,
            _ => self.ttl.unwrap_or(if self.has_ttl_from { LONGEST } else { DEFAULT_TTL }),
        }
    }

    /// When an entry stops being fresh for this caller.
    #[inline]
    pub(crate) fn expiry(&self, header: &ValueHeader) -> StoreTime {
        header.expires.min(header.loaded().plus(self.max_age(header.content.is_absence())))
    }

    #[inline]
    pub(crate) fn age(&self, header: &ValueHeader, now: StoreTime) -> Age {
        let expiry = self.expiry(header);
        if now < expiry {
            let early = self.refresh_lead(header, || -fastrand::f64().ln());
            if early.is_some_and(|early| now.plus(early) >= expiry) { Age::Due } else { Age::Fresh }
        } else if now < expiry.plus(self.stale_while_revalidate.unwrap_or_default()) {
            Age::Stale
        } else {
            Age::Expired
        }
    }

    /// Until when a caller may go without looking at Redis and still start no refresh late.
    pub(crate) fn quiet_until(&self, header: &ValueHeader) -> StoreTime {
        // XFetch draws more than 10 once in 22,000 calls.
        self.expiry(header).minus(self.refresh_lead(header, || 10.0).unwrap_or_default())
    }

    /// How long before expiry a refresh starts. `draw` gives XFetch's `-ln(random)`.
    #[inline]
    fn refresh_lead(&self, header: &ValueHeader, draw: impl FnOnce() -> f64) -> Option<Duration> {
        let ahead = self.refresh_ahead.map(|window| {
            let life = header.loaded().until(self.expiry(header));
            // An entry that the window outlasts, a negative one say, would be due as soon as stored.
            let window = if window < life { window } else { life / 2 };
            // Drawn from the entry, so that every process agrees and traffic does not move it. The
            // end of the window is left for the load itself.
            let point = header.epoch.map_or(0.0, |epoch| epoch.nonce as f64 / u64::MAX as f64);
            window.mul_f64(0.5 + point / 2.0).max(2 * header.load_time).min(window)
        });
        let xfetch = self.xfetch.map(|beta| {
            let seconds = header.load_time.as_secs_f64() * beta * draw();
            Duration::try_from_secs_f64(seconds.min(LONGEST.as_secs_f64())).unwrap_or_default()
        });
        ahead.max(xfetch)
    }
}

/// From 0 to 1.
fn share(jitter: Duration, ttl: Duration) -> f64 {
    jitter.div_duration_f64(ttl).min(1.0)
}
