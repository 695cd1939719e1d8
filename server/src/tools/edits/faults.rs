//! Finds every edit that the group would refuse as invalid. One refusal names only the first.

use waypost_api::{Code, Name, Problem, Standard};
use waypost_client::{Client, Error};

use super::{edit::Edit, options::CommitOptions};

/// The most faulty sections that are listed. Each costs a dry run of the whole commit.
const MAX_FAULTY_SECTIONS: usize = 100;

/// Returns a line for each fault in `edits`.
///
/// It repeats a dry run, each time with a delete in the place of the edit that was refused. Leaving that edit out
/// instead would let the section's old value fail a new schema, or let an old schema validate the other edits.
pub(crate) async fn list(
    client: &Client,
    options: &CommitOptions,
    edits: &[Edit],
    source: impl Fn(&Name) -> String,
) -> Result<Vec<String>, Error> {
    let mut edits = edits.to_vec();
    // Schemas go last, so that the other edits are validated against a new schema before a stored section can fail it.
    edits.sort_by_key(|edit| matches!(Standard::of(edit.name.as_str()), Some(Standard::Schema { .. })));
    let mut lines = Vec::new();
    for found in 0.. {
        let problem = match options.txn(client, &edits).dry_run().await {
            Ok(_) => break,
            Err(Error::Refused(problem)) => problem,
            Err(error) => return Err(error),
        };
        let Some(edit) = problem.op.and_then(|op| edits.get_mut(op)) else {
            break;
        };
        if found == MAX_FAULTY_SECTIONS {
            lines.push(format!(
                "more than {MAX_FAULTY_SECTIONS} sections are at fault, and the rest are not listed"
            ));
            break;
        }
        lines.extend(describe(edit, &source(&edit.name), &problem));
        if problem.code != Code::InvalidSection {
            break;
        }
        edit.new = None;
    }
    Ok(lines)
}

fn describe(edit: &Edit, source: &str, problem: &Problem) -> Vec<String> {
    if problem.errors.is_empty() {
        return vec![format!("{source}: {problem}")];
    }
    if !edit.layers.is_empty() {
        return edit.layers.describe(&problem.errors);
    }
    let lines = problem.errors.iter().map(|fault| match fault.path.as_str() {
        "" => format!("{source}: {}", fault.message),
        path => format!("{source}: {path}: {}", fault.message),
    });
    lines.collect()
}
