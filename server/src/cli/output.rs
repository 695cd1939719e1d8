//! Prints for people and for programs.

use std::{
    fmt::Display,
    io::{self, Write},
    time::SystemTime,
};

use serde::Serialize;
use waypost_api::{Alert, Change, Commit};

use crate::tools::report::Faults;
pub(super) use crate::tools::report::{count, word};

/// The error for an output that nobody reads any more.
#[derive(Debug, thiserror::Error)]
#[error("the output is closed")]
pub(super) struct Closed;

/// Prints exactly these bytes.
pub(super) fn bytes(bytes: &[u8]) -> anyhow::Result<()> {
    let mut out = io::stdout().lock();
    match out.write_all(bytes).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(Closed.into()),
        result => Ok(result?),
    }
}

/// Escapes control characters as JSON does, so that users' text can neither start a line nor
/// drive a terminal.
pub(super) fn printable(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() {
            out.push_str(&format!("\\u{:04x}", u32::from(c)))
        } else {
            out.push(c)
        }
    }
    out
}

pub(super) fn line(text: impl Display) -> anyhow::Result<()> {
    bytes((printable(&text.to_string()) + "\n").as_bytes())
}

pub(super) fn json(value: &impl Serialize) -> anyhow::Result<()> {
    bytes((serde_json::to_string(value)? + "\n").as_bytes())
}

/// Prints one line on standard error.
pub(super) fn notify(text: &str) {
    // One write keeps the line whole among those of other processes.
    let _ = io::stderr().write_all(format!("waypost: {}\n", printable(text)).as_bytes());
}

/// Prints the error that ends a command. If it holds several faults, each gets a line of its own first.
pub(super) fn error(error: &anyhow::Error) {
    if let Some(faults) = error.downcast_ref::<Faults>() {
        faults.details().iter().for_each(|fault| notify(fault));
    }
    notify(&format!("{error:#}"));
}

pub(super) fn table<const N: usize>(
    heading: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> anyhow::Result<()> {
    let rows: Vec<[String; N]> = std::iter::once(heading.map(String::from)).chain(rows).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    for row in rows {
        let cells: Vec<String> = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}"))
            .collect();
        line(cells.join("  ").trim_end())?;
    }
    Ok(())
}

pub(super) fn time(time: SystemTime) -> String {
    humantime::format_rfc3339_seconds(time).to_string()
}

pub(super) fn change(change: &Change) -> String {
    match &change.value {
        Some(value) => format!("put {} {value}", change.name),
        None => format!("{} {}", word(change.op), change.name),
    }
}

pub(super) fn alert(alert: &Alert) -> String {
    format!("! {}: {}", word(alert.code), alert.message)
}

pub(super) fn yes_or_no(answer: bool) -> String {
    if answer { "yes" } else { "no" }.into()
}

pub(super) fn commit(commit: &Commit) -> anyhow::Result<()> {
    let note = commit
        .note
        .as_ref()
        .map_or_else(String::new, |note| format!(": {note}"));
    line(format_args!(
        "commit {} at {} by {}{note}",
        commit.cursor.commit(),
        time(commit.time),
        commit.author
    ))?;
    commit
        .changes
        .iter()
        .try_for_each(|change| line(format_args!("  {}", self::change(change))))
}

/// Says how many subscribers a wait has confirmed. With `--json` it only warns if there were none.
pub(super) fn applied_by(is_json: bool, subscribers: usize) -> anyhow::Result<()> {
    match subscribers {
        0 => notify("there were no subscribers to wait for"),
        _ if is_json => {}
        _ => line(format_args!("applied by {}", count(subscribers, "subscriber")))?,
    }
    Ok(())
}
