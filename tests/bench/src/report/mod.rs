//! Gathers the figures of all runs into rows, and publishes them.

mod chart;
mod figure;
mod table;

use std::{collections::BTreeMap, fs, process::Command, time::Instant};

use anyhow::{Context, ensure};
use serde_json::{Value, json};

use self::figure::quantity;
pub(crate) use self::figure::{Figure, Target, grouped, ms, percentile};
use crate::{options::Options, systems::Kind, workloads::Workload};

/// One figure, with each system's samples from all runs.
struct Row {
    /// The workload, or `None` for a total over all workloads.
    workload: Option<Workload>,
    /// The first figure that was measured, which supplies the row's label, unit and target.
    figure: Figure,
    samples: BTreeMap<Kind, Vec<f64>>,
}

impl Row {
    fn value(&self, kind: Kind) -> Option<f64> {
        let samples = self.samples.get(&kind)?.iter().copied();
        Some(if self.figure.is_total {
            samples.sum()
        } else {
            percentile(samples, 50)
        })
    }

    fn ratio(&self) -> Option<f64> {
        Some(self.value(Kind::Waypost)? / self.value(Kind::Etcd)?)
    }

    fn target(&self) -> Option<String> {
        Some(self.figure.target?.describe(self.figure.unit))
    }

    fn is_met(&self) -> Option<bool> {
        self.figure.target?.is_met(|kind| self.value(kind))
    }

    fn json(&self) -> Value {
        let values: BTreeMap<_, _> = self.samples.keys().map(|kind| (kind, self.value(*kind))).collect();
        json!({
            "workload": self.workload.map(Workload::name), "label": self.figure.label, "unit": self.figure.unit,
            "values": values, "samples": self.samples, "ratio": self.ratio(), "target": self.target(), "met": self.is_met(),
        })
    }
}

pub(crate) struct Report {
    /// Each system's name, with a peer's version.
    systems: BTreeMap<Kind, String>,
    rows: Vec<Row>,
    started: Instant,
}

fn title(options: &Options, kind: Kind) -> anyhow::Result<String> {
    let program = options.program(kind)?;
    if matches!(kind, Kind::Waypost | Kind::Floor) {
        return Ok(kind.name().into());
    }
    let output = Command::new(&program).arg("--version").output();
    let output = String::from_utf8(
        output
            .with_context(|| format!("cannot run {}", program.display()))?
            .stdout,
    )?;
    let version = output.lines().next().and_then(|line| line.split(' ').next_back());
    Ok(format!(
        "{} {}",
        kind.name(),
        version.context("a program gave no version")?.trim_start_matches('v')
    ))
}

impl Report {
    /// Starts a report. It fails if a program is missing, so that no time is spent before that is known.
    pub(crate) fn new(options: &Options) -> anyhow::Result<Self> {
        ensure!(
            !options.systems().is_empty(),
            "none of those systems runs any of those workloads"
        );
        let systems = options
            .systems()
            .into_iter()
            .map(|kind| Ok((kind, title(options, kind)?)));
        Ok(Self {
            systems: systems.collect::<anyhow::Result<_>>()?,
            rows: Vec::new(),
            started: Instant::now(),
        })
    }

    pub(crate) fn add(&mut self, workload: Workload, kind: Kind, figures: Vec<Figure>) {
        for figure in figures {
            let seconds = self.started.elapsed().as_secs();
            let value = figure.value;
            let result = quantity(value, figure.unit);
            eprintln!(
                "{seconds:4} s  {:7}  {:8}  {}: {result}",
                kind.name(),
                workload.name(),
                figure.label
            );
            let workload = if figure.is_total { None } else { Some(workload) };
            match self
                .rows
                .iter_mut()
                .find(|row| row.workload == workload && row.figure.label == figure.label)
            {
                Some(row) => row.samples.entry(kind).or_default().push(value),
                None => self.rows.push(Row {
                    workload,
                    figure,
                    samples: [(kind, vec![value])].into(),
                }),
            }
        }
    }

    pub(crate) fn publish(mut self, options: &Options) -> anyhow::Result<()> {
        self.rows
            .sort_by_key(|row| (row.workload.is_none(), row.workload.map(Workload::place_in_table)));
        let cores = std::thread::available_parallelism()?;
        let runs = if options.runs == 1 {
            "One run".into()
        } else {
            format!("Medians of {} runs", options.runs)
        };
        let caption = format!("{runs}. Three members of each system share {cores} cores with the clients.");
        print!("{caption}\n{}", table::markdown(&self));
        if let Some(path) = &options.json {
            let rows: Vec<_> = self.rows.iter().map(Row::json).collect();
            let all = json!({"systems": self.systems, "cores": cores, "runs": options.runs, "rows": rows});
            fs::write(path, format!("{all:#}\n")).with_context(|| format!("cannot write {}", path.display()))?;
        }
        if let Some(path) = &options.chart {
            fs::write(path, chart::svg(&self, &caption)).with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(())
    }
}
