//! The figures, as a table and as JSON.

use std::process::Command;

use serde::Serialize;

use crate::Options;

/// One result of one run.
pub(crate) struct Figure {
    label: String,
    unit: &'static str,
    value: f64,
}

impl Figure {
    pub(crate) fn new(label: impl Into<String>, unit: &'static str, value: f64) -> Self {
        Self { label: label.into(), unit, value }
    }
}

/// By the nearest rank.
pub(crate) fn percentile(values: impl IntoIterator<Item = f64>, percent: usize) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_unstable_by(f64::total_cmp);
    values.get((values.len() * percent).div_ceil(100).saturating_sub(1)).copied().unwrap_or(f64::NAN)
}

#[derive(Serialize)]
struct Row<'a> {
    label: &'a str,
    unit: &'static str,
    waypost: f64,
    etcd: f64,
    ratio: f64,
}

/// To three digits. It is empty for a workload that a system does not run.
fn cell(value: f64, unit: &str) -> String {
    let decimals = if value == 0.0 { 0 } else { (2.0 - value.abs().log10().floor()).clamp(0.0, 3.0) as usize };
    if value.is_nan() { String::new() } else { format!("{value:.decimals$} {unit}").trim_end().into() }
}

pub(crate) fn print(options: &Options, ours: &[Figure], theirs: &[Figure]) -> anyhow::Result<()> {
    let median = |figures: &[Figure], label: &str| {
        percentile(figures.iter().filter(|figure| figure.label == label).map(|figure| figure.value), 50)
    };
    let first_run = &ours[..ours.len() / options.runs as usize];
    let rows: Vec<Row<'_>> = first_run
        .iter()
        .map(|Figure { label, unit, .. }| {
            let (waypost, etcd) = (median(ours, label), median(theirs, label));
            Row { label, unit, waypost, etcd, ratio: waypost / etcd }
        })
        .collect();

    let version = String::from_utf8(Command::new(&options.etcd).arg("--version").output()?.stdout)?;
    let version = version.lines().next().and_then(|line| line.split(' ').next_back()).unwrap_or_default();
    let cores = std::thread::available_parallelism()?;
    println!("Medians of {} runs. The servers and the clients share {cores} cores.\n", options.runs);
    println!("| Workload | Waypost | etcd {version} | Ratio |\n|---|--:|--:|--:|");
    for Row { label, unit, waypost, etcd, ratio } in &rows {
        println!("| {label} | {} | {} | {} |", cell(*waypost, unit), cell(*etcd, unit), cell(*ratio, ""));
    }
    if let Some(path) = &options.json {
        std::fs::write(
            path,
            serde_json::to_vec_pretty(
                &serde_json::json!({"etcd": version, "cores": cores, "runs": options.runs, "rows": rows}),
            )?,
        )?;
    }
    Ok(())
}
