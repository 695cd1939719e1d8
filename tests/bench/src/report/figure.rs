//! One result, what it should be, and how numbers are written.

use std::time::Duration;

use crate::systems::Kind;

/// What Waypost should reach.
#[derive(Clone, Copy)]
pub(crate) enum Target {
    /// An upper limit on its figure over each of these systems' figures.
    AtMost(&'static [(f64, Kind)]),
    /// A lower limit on the same.
    AtLeast(&'static [(f64, Kind)]),
    /// An upper limit in the figure's own unit.
    Under(f64),
    Over(f64),
    Zero,
}

impl Target {
    pub(super) fn describe(self, unit: &str) -> String {
        let list = |ratios: &[(f64, Kind)]| {
            let each = ratios.iter().map(|(ratio, kind)| format!("{ratio}× {}", kind.name()));
            each.collect::<Vec<_>>().join(", ")
        };
        match self {
            Self::AtMost(ratios) => format!("at most {}", list(ratios)),
            Self::AtLeast(ratios) => format!("at least {}", list(ratios)),
            Self::Under(limit) => format!("under {limit} {unit}").trim_end().into(),
            Self::Over(limit) => format!("over {limit} {unit}").trim_end().into(),
            Self::Zero => "none".into(),
        }
    }

    /// Returns whether the target is met, or `None` if that depends on a system that was not measured.
    pub(super) fn is_met(self, figure_of: impl Fn(Kind) -> Option<f64>) -> Option<bool> {
        let ours = figure_of(Kind::Waypost)?;
        let all = |ratios: &[(f64, Kind)], holds: fn(&f64, &f64) -> bool| {
            ratios.iter().try_fold(true, |so_far, (ratio, kind)| {
                Some(holds(&ours, &(ratio * figure_of(*kind)?)) && so_far)
            })
        };
        match self {
            Self::AtMost(ratios) => all(ratios, f64::le),
            Self::AtLeast(ratios) => all(ratios, f64::ge),
            Self::Under(limit) => Some(ours < limit),
            Self::Over(limit) => Some(ours > limit),
            Self::Zero => Some(ours == 0.0),
        }
    }
}

/// One result of one run.
pub(crate) struct Figure {
    pub(super) label: String,
    pub(super) unit: &'static str,
    pub(super) value: f64,
    pub(super) target: Option<Target>,
    /// The figure's title in the chart, if it belongs there.
    pub(super) headline: Option<String>,
    /// Whether the figure is added up over all workloads and runs, because a median would hide a rare event.
    pub(super) is_total: bool,
}

impl Figure {
    pub(crate) fn new(label: impl Into<String>, unit: &'static str, value: f64) -> Self {
        Self {
            label: label.into(),
            unit,
            value,
            target: None,
            headline: None,
            is_total: false,
        }
    }

    pub(crate) fn elections(count: u64) -> Self {
        Self {
            is_total: true,
            ..Self::new("needless elections", "", count as f64).target(Target::Zero)
        }
    }

    pub(crate) fn target(self, target: Target) -> Self {
        Self {
            target: Some(target),
            ..self
        }
    }

    pub(crate) fn headline(self, title: impl Into<String>) -> Self {
        Self {
            headline: Some(title.into()),
            ..self
        }
    }
}

pub(crate) fn ms(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e3
}

/// Returns a percentile by the nearest-rank method, or NaN if there are no values.
pub(crate) fn percentile(values: impl IntoIterator<Item = f64>, percent: usize) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_unstable_by(f64::total_cmp);
    values
        .get((values.len() * percent).div_ceil(100).saturating_sub(1))
        .copied()
        .unwrap_or(f64::NAN)
}

/// Formats a number with commas between the thousands.
pub(crate) fn grouped(number: usize) -> String {
    if number < 1000 {
        number.to_string()
    } else {
        format!("{},{:03}", grouped(number / 1000), number % 1000)
    }
}

/// Formats a value with its unit, to three significant digits, or to the whole number if that has more.
pub(super) fn quantity(value: f64, unit: &str) -> String {
    let number = if value >= 100.0 || value == 0.0 || (unit.is_empty() && value >= 1.0 && value.fract() == 0.0) {
        grouped(value.round() as usize)
    } else {
        let decimals = (2.0 - value.abs().log10().floor()).clamp(0.0, 4.0) as usize;
        format!("{value:.decimals$}")
    };
    if unit.is_empty() || unit.starts_with('/') {
        number + unit
    } else {
        format!("{number} {unit}")
    }
}
