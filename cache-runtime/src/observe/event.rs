/// Declares `Event` from rows of `Variant, "metric name", "what happened";`.
macro_rules! events {
    ($($variant:ident, $metric:literal, $description:literal;)*) => {
        /// Something worth counting besides a call's outcome.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Event {
            $(#[doc = $description] $variant,)*
        }

        impl Event {
            /// In the order of declaration, so that `event as usize` indexes it.
            pub(super) const ALL: [Self; [$($metric),*].len()] = [$(Self::$variant),*];

            pub(super) fn metric(self) -> &'static str {
                match self {
                    $(Self::$variant => $metric,)*
                }
            }

            /// Serves as the metric's help text and as the log message.
            pub(super) fn description(self) -> &'static str {
                match self {
                    $(Self::$variant => $description,)*
                }
            }
        }
    };
}

events! {
    WaitTimeout, "cache_wait_timeouts_total", "A caller gave up waiting for another's load";
    LeaseLost, "cache_leases_lost_total", "A loader lost its lock while the body ran";
    UnlockedLoad, "cache_unlocked_loads_total", "A body ran without the lock";
    ShapeMismatch, "cache_shape_mismatches_total", "An entry was written with another type, version or tags";
    DamagedEntry, "cache_damaged_entries_total", "An entry was damaged or held foreign data";
    Refresh, "cache_refreshes_total", "A refresh of a stored value started";
    RefreshFailed, "cache_refresh_failures_total", "A refresh failed";
    LoadTimeout, "cache_load_timeouts_total", "A body ran past its load timeout";
    ValueTooLarge, "cache_oversized_values_total", "A value was too large to store";
    EncodeFailed, "cache_encode_failures_total", "A value could not be encoded, so it was not stored";
    StoreFailed, "cache_store_failures_total", "A value could not be written to the store";
    StoreRefused, "cache_refused_stores_total", "An eviction voided a load, so its value was not stored";
    KeyFailed, "cache_key_failures_total", "A key could not be serialized";
    UnmatchedRows, "cache_unmatched_batches_total", "A batch's rows did not match its ids, so not all were stored";
    Eviction, "cache_evictions_total", "An eviction was requested";
}
