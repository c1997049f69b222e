//! What a seed decides. Each fault is off in most seeds, so that one does not hide another's effects.

use std::time::Duration;

use super::record::Path;
use crate::policy::{OnOutage, OnWaitTimeout, Policy};
use crate::settings::Settings;

/// No caller has a reason to wait this long.
pub(super) const PATIENT: Duration = ms(10_000);

/// Few at a time, so that callers still meet.
pub(super) const PARTITION_SETS: [&[Path]; 4] =
    [&[Path::Root, Path::A], &[Path::A, Path::B], &[Path::A, Path::BInA], &[Path::Root, Path::B, Path::BInA]];

pub(super) const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub(super) fn one_in(n: u32) -> bool {
    fastrand::u32(..n) == 0
}

pub(super) fn any_of<T, const N: usize>(choices: [T; N]) -> T {
    fastrand::choice(choices).unwrap()
}

/// Takes a random time, which may be none at all.
pub(super) async fn pause(at_most: Duration) {
    match fastrand::u64(..=at_most.as_millis() as u64) {
        0 => {}
        millis => tokio::time::sleep(ms(millis)).await,
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Scenario {
    pub processes: usize,
    pub partitions: &'static [Path],
    pub keys: u8,
    pub has_tags: bool,
    /// The function has two instantiations.
    pub is_generic: bool,
    /// Bodies call the function for one more key.
    pub nests: bool,
    pub has_absent_rows: bool,
    /// Callers also take a `#[distributed_lock]`.
    pub locks: bool,
    /// Of ten actions, how many are writes.
    pub writes: u32,
    pub longest_body: Duration,
    pub longest_rest: Duration,
    pub policy: Policy,
    pub can_fail: bool,
    pub shares_errors: bool,
    pub has_tight_limits: bool,
    pub faults: Faults,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Faults {
    /// Of each request, and of each reply.
    pub delay: Duration,
    pub notice_delay: Duration,
    pub lost_notices: bool,
    /// Each key's part of a request travels alone, as on Cluster.
    pub shards: bool,
    /// A read may be on its way for as long as a whole load takes.
    pub slow_reads: bool,
    /// A script runs twice before its reply.
    pub retries: bool,
    pub cancellations: bool,
    /// Bodies fail, or give values that are not to be stored.
    pub useless_bodies: bool,
    /// A script runs again long after its reply.
    pub echoes: bool,
    pub lost_renewals: bool,
    pub outages: bool,
    pub damage: bool,
    /// Processes disagree on the value's `version`.
    pub mixed_versions: bool,
}

impl Scenario {
    pub(super) fn draw() -> Self {
        Self::with_storms(fastrand::bool())
    }

    /// One in which a miss is to run one body.
    pub(super) fn calm() -> Self {
        Self::with_storms(false)
    }

    fn with_storms(is_stormy: bool) -> Self {
        let storm = |n| is_stormy && one_in(n);
        let maybe = |n, millis| one_in(n).then_some(ms(millis));
        let faults = Faults {
            delay: ms(any_of([0, 2, 8])),
            notice_delay: ms(any_of([0, 4, 40])),
            lost_notices: one_in(4),
            shards: one_in(3),
            slow_reads: one_in(5),
            retries: one_in(3),
            cancellations: one_in(2),
            useless_bodies: one_in(4),
            echoes: storm(3),
            lost_renewals: storm(2),
            outages: storm(2),
            damage: storm(4),
            mixed_versions: one_in(5),
        };
        let (ttl, refresh_ahead) = (ms(any_of([40, 100, 60_000])), maybe(4, 20));
        let policy = Policy {
            wait: if storm(4) { ms(any_of([0, 20])) } else { PATIENT },
            lease: ms(if faults.lost_renewals { 10 } else { 60 }),
            max_hold: storm(4).then_some(ms(15)),
            load_timeout: storm(6).then_some(ms(20)),
            ttl: Some(ttl),
            negative_ttl: one_in(2).then_some(ttl),
            jitter: Some(Duration::ZERO),
            stale_while_revalidate: maybe(3, 200),
            stale_if_error: maybe(3, 200),
            refresh_ahead,
            xfetch: (refresh_ahead.is_none() && one_in(5)).then_some(1.0),
            local_ttl: maybe(2, any_of([10, 500])),
            max_concurrent_loads: one_in(5).then_some(1),
            on_wait_timeout: any_of([OnWaitTimeout::Fail, OnWaitTimeout::Load]),
            on_outage: any_of([OnOutage::Load, OnOutage::Stale, OnOutage::Fail]),
            ..Policy::DEFAULT
        };
        Self {
            processes: fastrand::usize(2..=3),
            partitions: if one_in(4) { any_of(PARTITION_SETS) } else { &[Path::Root] },
            keys: fastrand::u8(1..=3),
            has_tags: one_in(2),
            is_generic: one_in(4),
            nests: one_in(5),
            has_absent_rows: one_in(3),
            locks: one_in(4),
            writes: any_of([0, 1, 3, 5]),
            longest_body: ms(any_of([3, 30, 90])),
            longest_rest: ms(any_of([5, 40])),
            policy,
            can_fail: !one_in(4),
            shares_errors: one_in(2),
            has_tight_limits: one_in(3),
            faults,
        }
    }

    pub(super) fn settings(&self) -> Settings {
        let (origin_limit, max_queued_evictions) = if self.has_tight_limits { (1, 2) } else { (32, 1000) };
        Settings { origin_limit, max_queued_evictions, max_local_bytes: 64 * 1024, ..Settings::default() }
    }

    /// The key that bodies ask for. Its own body asks for none.
    pub(super) fn inner_key(&self) -> u8 {
        self.keys
    }

    pub(super) fn all_keys(&self) -> std::ops::Range<u8> {
        0..self.keys + u8::from(self.nests)
    }

    /// Whether the conditions of "one load" hold.
    pub(super) fn promises_one_load(&self) -> bool {
        let Faults { echoes, lost_renewals, outages, damage, .. } = self.faults;
        let Policy { wait, max_hold, load_timeout, .. } = self.policy;
        !(echoes || lost_renewals || outages || damage)
            && (wait, max_hold, load_timeout) == (PATIENT, None, None)
    }
}
