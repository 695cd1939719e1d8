//! Finds the faults of a tree of files, with no server.

use std::path::PathBuf;

use waypost_api::{FieldError, Json, Name, limits::VALUE_BYTES};

use super::{
    files::{Layout, Tree},
    report::Notify,
};

/// Returns the faults of each section by the group's rules, in the same order.
pub(crate) type Rules = fn(&[(&Name, &Json)]) -> Vec<Vec<FieldError>>;

/// What was found in a tree.
#[derive(serde::Serialize)]
pub(crate) struct Findings {
    /// How many sections were checked.
    pub(crate) sections: usize,
    /// A line for each fault, which starts with its file.
    pub(crate) faults: Vec<String>,
}

/// Checks the trees at `dirs`, merged as `apply` merges them. A file that does not parse hides no fault of another section.
pub(crate) fn check(dirs: &[PathBuf], layout: &Layout, rules: Rules, notify: Notify) -> anyhow::Result<Findings> {
    let (tree, mut faults) = Tree::read_sound_part(dirs, layout, notify)?;
    let sections: Vec<_> = tree
        .sections
        .iter()
        .map(|(name, merged)| (name, &merged.value))
        .collect();
    for (merged, mut errors) in tree.sections.values().zip(rules(&sections)) {
        if merged.value.as_str().len() > VALUE_BYTES {
            errors.push(FieldError::new("", format!("the value is over {VALUE_BYTES} bytes")));
        }
        faults.extend(merged.layers.describe(&errors));
    }
    Ok(Findings {
        sections: sections.len(),
        faults,
    })
}
