//! `waypost put`

use waypost_api::Name;

use super::{
    Connect,
    files::{Format, Input},
    write::WriteFlags,
};

#[derive(clap::Args)]
pub(super) struct Put {
    /// The section
    name: Name,
    #[command(flatten)]
    input: Input,
    /// Store the input as a string; short for --format text
    #[arg(long, conflicts_with = "format")]
    text: bool,
    #[command(flatten)]
    write: WriteFlags,
}

impl Put {
    pub(super) async fn run(mut self, connect: &Connect) -> anyhow::Result<()> {
        if self.text {
            self.input.format = Some(Format::Text);
        }
        let write = connect.client()?.put(&self.name, &self.input.read()?);
        self.write.send(connect, self.name.as_str(), write).await
    }
}
