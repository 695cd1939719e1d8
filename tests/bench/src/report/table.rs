//! The rows as Markdown: one table beside the peers, and one for Waypost alone.

use super::{Report, Row, quantity};
use crate::{systems::Kind, workloads::Workload};

fn line(cells: impl IntoIterator<Item = String>) -> String {
    format!("| {} |\n", cells.into_iter().collect::<Vec<_>>().join(" | "))
}

fn table(columns: &[&str], rows: &[&Row], cells: impl Fn(&Row) -> Vec<Option<String>>) -> String {
    if rows.is_empty() {
        return String::new();
    }
    let head = line(["Workload"].iter().chain(columns).map(|title| title.to_string()));
    let body = rows.iter().map(|row| {
        let scope = if row.figure.is_total {
            ", in all workloads and runs"
        } else {
            ""
        };
        let label = format!("{}{scope}", row.figure.label);
        line(
            [label]
                .into_iter()
                .chain(cells(row).into_iter().map(Option::unwrap_or_default)),
        )
    });
    format!(
        "\n{head}|---|{}\n{}",
        "--:|".repeat(columns.len()),
        body.collect::<String>()
    )
}

pub(super) fn markdown(report: &Report) -> String {
    let (compared, alone): (Vec<_>, Vec<_>) = report
        .rows
        .iter()
        .partition(|row| row.workload.is_none_or(Workload::compares));
    let cell = |row: &Row, kind| Some(quantity(row.value(kind)?, row.figure.unit));
    let verdict = |row: &Row| {
        let is_met = row.is_met().map(|is_met| if is_met { "yes" } else { "**no**" }.into());
        [row.ratio().map(|ratio| quantity(ratio, "")), row.target(), is_met]
    };
    let columns: Vec<_> = report
        .systems
        .values()
        .map(String::as_str)
        .chain(["Ratio to etcd", "Target", "Met"])
        .collect();
    let beside = |row: &Row| {
        report
            .systems
            .keys()
            .map(|kind| cell(row, *kind))
            .chain(verdict(row))
            .collect()
    };
    let by_itself = |row: &Row| {
        let [_, target, is_met] = verdict(row);
        vec![cell(row, Kind::Waypost), target, is_met]
    };
    table(&columns, &compared, beside) + &table(&["Waypost", "Target", "Met"], &alone, by_itself)
}
