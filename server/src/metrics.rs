//! The process's one registry of metrics. Each layer registers its own when it starts, and `/metrics` serves them all.
//!
//! Names get the prefix `waypost_`. `docs/monitoring.md` lists them.

use std::{fmt, sync::LazyLock};

use parking_lot::Mutex;
use prometheus_client::{
    encoding::{EncodeMetric, MetricEncoder, text},
    metrics::{
        MetricType,
        counter::{ConstCounter, Counter},
        gauge::ConstGauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Metric, Registry},
};

static REGISTRY: LazyLock<Mutex<Registry>> = LazyLock::new(Mutex::default);

/// The labels of one series, and its value.
pub(crate) type Sample = (Vec<(&'static str, String)>, f64);

fn prefixed(name: &str) -> String {
    format!("waypost_{name}")
}

/// Registers `metric`, and returns a handle with which to record it.
pub(crate) fn register<M: Metric + Clone>(name: &str, help: &str, metric: M) -> M {
    REGISTRY.lock().register(prefixed(name), help, metric.clone());
    metric
}

pub(crate) fn counter(name: &str, help: &str) -> Counter {
    register(name, help, Counter::default())
}

/// Returns a histogram for durations from a quarter of a millisecond to 8 s.
pub(crate) fn seconds_histogram() -> Histogram {
    Histogram::new(exponential_buckets(0.000_25, 2.0, 16))
}

/// Registers a gauge whose value `read` gives at each scrape.
pub(crate) fn gauge(name: &str, help: &str, read: impl Fn() -> u64 + Send + Sync + 'static) {
    gauges(name, help, move || vec![(Vec::new(), read() as f64)]);
}

/// Registers a gauge whose series `read` gives at each scrape.
pub(crate) fn gauges(name: &str, help: &str, read: impl Fn() -> Vec<Sample> + Send + Sync + 'static) {
    REGISTRY
        .lock()
        .register(prefixed(name), help, Sampled(MetricType::Gauge, read));
}

/// Registers one of the usual metrics of a process, which have no prefix. It is left out while `read` gives `None`.
pub(crate) fn of_process(
    name: &str,
    help: &str,
    kind: MetricType,
    read: impl Fn() -> Option<f64> + Send + Sync + 'static,
) {
    let samples = move || read().map(|value| (Vec::new(), value)).into_iter().collect();
    REGISTRY
        .lock()
        .register(format!("process_{name}"), help, Sampled(kind, samples));
}

/// Returns every metric, in the OpenMetrics text format.
pub(crate) fn encode() -> String {
    to_text(&REGISTRY.lock())
}

fn to_text(registry: &Registry) -> String {
    let mut out = String::new();
    text::encode(&mut out, registry).expect("a string takes any write");
    out
}

/// Metrics that are collected for one reader, and not registered.
#[derive(Default)]
pub(crate) struct Page(Registry);

impl Page {
    pub(crate) fn add(&mut self, name: &str, help: &str, kind: MetricType, samples: impl IntoIterator<Item = Sample>) {
        let samples: Vec<Sample> = samples.into_iter().collect();
        self.0
            .register(prefixed(name), help, Sampled(kind, move || samples.clone()));
    }

    pub(crate) fn encode(&self) -> String {
        to_text(&self.0)
    }
}

/// A counter or a gauge whose series a function gives.
struct Sampled<F>(MetricType, F);

impl<F: Fn() -> Vec<Sample>> EncodeMetric for Sampled<F> {
    fn encode(&self, mut encoder: MetricEncoder<'_>) -> fmt::Result {
        let encode_value = |value: f64, encoder: MetricEncoder<'_>| match self.0 {
            MetricType::Counter => ConstCounter::new(value).encode(encoder),
            _ => ConstGauge::new(value).encode(encoder),
        };
        let samples = self.1();
        if let [(labels, value)] = &samples[..]
            && labels.is_empty()
        {
            return encode_value(*value, encoder);
        }
        for (labels, value) in &samples {
            encode_value(*value, encoder.encode_family(labels)?)?;
        }
        Ok(())
    }

    fn metric_type(&self) -> MetricType {
        self.0
    }
}

impl<F> fmt::Debug for Sampled<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Sampled")
    }
}
