//! `waypost completions`

use clap::CommandFactory;
use clap_complete::Shell;

use super::{Arguments, output};

#[derive(clap::Args)]
pub(super) struct Completions {
    /// The shell
    shell: Shell,
}

impl Completions {
    pub(super) fn run(self) -> anyhow::Result<()> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Arguments::command(), "waypost", &mut script);
        output::bytes(&script)
    }
}
