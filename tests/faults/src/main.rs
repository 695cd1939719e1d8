//! Runs the fault suite over one seed after another.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::BufWriter,
    path::{Path, PathBuf},
    process::ExitCode,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use clap::Parser;
use waypost_faults::{
    check,
    databases::{self, Findings},
    lab, run,
};

/// The faults of one seed last this long.
const FAULT_DURATION: Duration = Duration::from_secs(60);

/// What every seed must have counted. Without it, the checks would pass with nothing to check.
const REQUIRED_OF_EACH_SEED: [&str; 11] = [
    "reads",
    "writes",
    "attempts that a member refused",
    "commits delivered",
    "answers that claimed to be complete",
    "leases",
    "faults outlasted",
    "restores that applied",
    "guarded writes",
    "relayed reads",
    "relayed writes",
];

/// What a single seed may lack, but ten seeds together must have counted.
const REQUIRED_OF_TEN_SEEDS: [&str; 2] = ["resyncs by snapshot", "snapshots installed"];

/// Runs real members under faults, and checks what their clients saw.
#[derive(Parser)]
#[command(bin_name = "./dev faults")]
struct Options {
    /// The first seed. Odd ones run three members, and even ones five. Two in four have tokens and TLS [default: at random]
    #[arg(long, value_name = "N")]
    seed: Option<u32>,
    /// Go on with the next seed until this long has passed. With 0, run one seed
    #[arg(long, value_name = "M", default_value = "2")]
    minutes: u32,
    /// Run Redis and Tarantool replicasets under faults, with their sidecars, and check their failovers
    #[arg(long)]
    databases: bool,
    /// The program under test
    #[arg(long, value_name = "FILE")]
    waypost: PathBuf,
    /// Where a failed run's logs and history are kept
    #[arg(long, value_name = "DIR", default_value = "target/faults")]
    keep: PathBuf,
}

/// Runs the members under one seed's faults, and adds to `longest_pauses`.
async fn run_members(
    program: &Path,
    logs: &Path,
    seed: u64,
    longest_pauses: &mut BTreeMap<String, i64>,
) -> anyhow::Result<Findings> {
    let history = run::run(program, logs, seed, FAULT_DURATION).await?;
    let mut violations = check::violations(&history);
    let counts = run::counts(&history, logs);
    for what in REQUIRED_OF_EACH_SEED {
        if counts.get(what).is_none_or(|count| *count == 0) {
            violations.push(("the load", format!("there were no {what} to check")));
        }
    }
    if !violations.is_empty() {
        serde_json::to_writer(BufWriter::new(File::create(logs.join("history.json"))?), &history)?;
    }
    for pause in history.pauses {
        let longest = longest_pauses.entry(pause.fault).or_default();
        *longest = pause.longest.max(*longest);
    }
    Ok(Findings { violations, counts })
}

fn main() -> anyhow::Result<ExitCode> {
    let options = Options::parse();
    let program = options
        .waypost
        .canonicalize()
        .with_context(|| format!("cannot find {:?}", options.waypost))?;
    lab::enter()?;
    lab::build()?;
    fs::create_dir_all(&options.keep)?;
    let started = Instant::now();
    let first = u64::from(options.seed.unwrap_or_else(|| fastrand::u32(..)));
    let mut totals = BTreeMap::<String, usize>::new();
    let mut longest_pauses = BTreeMap::<String, i64>::new();
    for seed in first.. {
        let logs = tempfile::Builder::new()
            .prefix(&format!("seed-{seed}-"))
            .tempdir_in(&options.keep)?
            .keep();
        let runtime = tokio::runtime::Runtime::new()?;
        let findings = if options.databases {
            runtime.block_on(databases::run(&program, &logs, seed))
        } else {
            runtime.block_on(run_members(&program, &logs, seed, &mut longest_pauses))
        };
        drop(runtime);
        let Findings { violations, counts } =
            findings.with_context(|| format!("seed {seed}, whose logs are in {logs:?}"))?;
        if !violations.is_empty() {
            for (check, why) in &violations {
                println!("VIOLATION of {check}: {why}");
            }
            let suite = if options.databases { " --databases" } else { "" };
            println!(
                "seed {seed} failed. Its logs and history are in {}. To run it again: ./dev faults{suite} --seed {seed} --minutes 0",
                logs.display()
            );
            return Ok(ExitCode::FAILURE);
        }
        println!("seed {seed} passed");
        for (what, count) in counts {
            *totals.entry(what).or_default() += count;
        }
        *totals.entry("seeds".into()).or_default() += 1;
        fs::remove_dir_all(logs)?;
        if started.elapsed() >= Duration::from_secs(60) * options.minutes {
            break;
        }
    }
    for what in REQUIRED_OF_TEN_SEEDS {
        ensure!(
            options.databases || totals["seeds"] < 10 || totals.get(what) > Some(&0),
            "there were no {what} to check"
        );
    }
    println!("No violation in {:.1} minutes:", started.elapsed().as_secs_f64() / 60.0);
    for (what, count) in &totals {
        println!("{count:>10}  {what}");
    }
    for (fault, longest) in &longest_pauses {
        println!("{:>10}  ms at most with no write, under {fault}", longest / 1000);
    }
    Ok(ExitCode::SUCCESS)
}
