use std::time::Duration;

use hdrhistogram::Histogram;
use parking_lot::Mutex;

use super::Percentiles;

/// Bounds a histogram at about 40 KB. In microseconds, it is 12 days.
const HIGHEST_VALUE: u64 = 1 << 40;
const SIGNIFICANT_DIGITS: u8 = 2;

/// A histogram that takes no memory until its first value.
#[derive(Default)]
struct Distribution(Mutex<Option<Box<Histogram<u64>>>>);

impl Distribution {
    fn record(&self, value: u64) {
        self.0
            .lock()
            .get_or_insert_with(|| Box::new(Histogram::new(SIGNIFICANT_DIGITS).expect("a valid precision")))
            .record(value.min(HIGHEST_VALUE))
            .expect("the histogram grows to fit");
    }

    fn percentiles<T: Default>(&self, unit: fn(u64) -> T) -> Percentiles<T> {
        self.0.lock().as_ref().map_or_else(Percentiles::default, |histogram| Percentiles {
            count: histogram.len(),
            p50: unit(histogram.value_at_quantile(0.50)),
            p95: unit(histogram.value_at_quantile(0.95)),
            p99: unit(histogram.value_at_quantile(0.99)),
            max: unit(histogram.max()),
        })
    }
}

/// Durations, kept to the microsecond and exported in seconds.
pub(super) struct Timings {
    micros: Distribution,
    metric: metrics::Histogram,
}

impl Timings {
    pub(super) fn new(metric: metrics::Histogram) -> Self {
        Self { micros: Distribution::default(), metric }
    }

    pub(super) fn record(&self, time: Duration) {
        self.micros.record(time.as_micros().try_into().unwrap_or(u64::MAX));
        self.metric.record(time);
    }

    pub(super) fn percentiles(&self) -> Percentiles<Duration> {
        self.micros.percentiles(Duration::from_micros)
    }
}

/// Sizes in bytes.
pub(super) struct Sizes {
    bytes: Distribution,
    metric: metrics::Histogram,
}

impl Sizes {
    pub(super) fn new(metric: metrics::Histogram) -> Self {
        Self { bytes: Distribution::default(), metric }
    }

    pub(super) fn record(&self, bytes: u64) {
        self.bytes.record(bytes);
        self.metric.record(bytes as f64);
    }

    pub(super) fn percentiles(&self) -> Percentiles<u64> {
        self.bytes.percentiles(u64::from)
    }
}
