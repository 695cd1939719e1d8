//! `waypost validate`

use std::path::PathBuf;

use super::{connect::Connect, output, tree::LayoutFlags};
use crate::{
    state::faults_of_sections,
    tools::{report::Faults, validate},
};

#[derive(clap::Args)]
pub(super) struct Validate {
    /// A tree of files, as for apply. A later tree is merged over the earlier ones
    #[arg(value_name = "DIR", required = true)]
    dirs: Vec<PathBuf>,
    #[command(flatten)]
    layout: LayoutFlags,
}

impl Validate {
    pub(super) fn run(self, connect: &Connect) -> anyhow::Result<()> {
        let findings = validate::check(&self.dirs, &self.layout.layout(), faults_of_sections, output::notify)?;
        if connect.json {
            output::json(&findings)?;
        }
        Faults::check(findings.faults, "the tree is not valid")?;
        if connect.json {
            return Ok(());
        }
        output::line(format_args!(
            "no faults in {}",
            output::count(findings.sections, "section")
        ))
    }
}
