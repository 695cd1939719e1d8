//! Takes the place of the crate `base2histogram`, through `[patch]` in the workspace.
//!
//! openraft keeps a few histograms of its batch sizes, which nothing in Waypost reads. The first one
//! makes that crate fill 26 MB of lookup tables, which is four times all the rest of an idle member.
//! This one has a bucket for each power of two. Drop it once that crate builds only the table in use.

use std::{fmt, marker::PhantomData};

/// Counts values by their number of bits.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Histogram<T = ()>([u64; 65], PhantomData<T>);

impl<T> Default for Histogram<T> {
    fn default() -> Self {
        Self([0; 65], PhantomData)
    }
}

impl<T> Histogram<T> {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn record(&mut self, value: u64) {
        self.record_n(value, 1);
    }

    pub fn record_n(&mut self, value: u64, count: u64) {
        self.0[(u64::BITS - value.leading_zeros()) as usize] += count;
    }

    /// Each is rounded down to a power of two.
    pub fn percentile_stats(&self) -> PercentileStats {
        let samples: u64 = self.0.iter().sum();
        let at = |per_mille: u64| {
            let mut below = 0;
            let bits = self.0.iter().position(|count| {
                below += count;
                below >= samples.saturating_mul(per_mille).div_ceil(1000)
            });
            bits.and_then(|bits| bits.checked_sub(1)).map_or(0, |shift| 1 << shift)
        };
        let [p0_1, p1, p5, p10, p50, p90, p99, p99_9] = [1, 10, 50, 100, 500, 900, 990, 999].map(at);
        PercentileStats { samples, p0_1, p1, p5, p10, p50, p90, p99, p99_9 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PercentileStats {
    pub samples: u64,
    pub p0_1: u64,
    pub p1: u64,
    pub p5: u64,
    pub p10: u64,
    pub p50: u64,
    pub p90: u64,
    pub p99: u64,
    pub p99_9: u64,
}

impl fmt::Display for PercentileStats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// A line for each histogram.
#[derive(Clone, Default)]
pub struct AsciiChart(String);

impl AsciiChart {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn add(self, name: &str, histogram: Histogram) -> Self {
        Self(format!("{}{name}: {}\n", self.0, histogram.percentile_stats()))
    }

    pub fn detailed(&self) -> &str {
        &self.0
    }
}
