//! `waypost list`

use waypost_api::{NameList, Prefix};

use super::{connect::Connect, flags::Usage, output};

#[derive(clap::Args)]
pub(super) struct List {
    /// Whole leading segments of names [default: everything]
    #[arg(value_name = "PREFIX")]
    prefixes: Vec<Prefix>,
    /// Read one member's copy, with or without a quorum
    #[arg(long)]
    local: bool,
    /// List only what is directly under the prefix. What has more below it ends with a slash
    #[arg(long, value_name = "1", value_parser = ["1"])]
    depth: Option<String>,
}

impl List {
    pub(super) async fn run(self, connect: &Connect) -> anyhow::Result<()> {
        if self.depth.is_some() {
            return self.list_level(connect).await;
        }
        let read = connect.client()?.list(&self.prefixes);
        let list = if self.local { read.local() } else { read }.await?;
        if connect.json {
            return output::json(&list);
        }
        output::table(
            ["NAME", "VERSION"],
            list.sections
                .iter()
                .map(|section| [section.name.to_string(), section.version.to_string()]),
        )
    }

    async fn list_level(&self, connect: &Connect) -> anyhow::Result<()> {
        let prefix = match &self.prefixes[..] {
            [] => "",
            [only] => only.as_str(),
            _ => return Err(Usage("--depth takes at most one prefix".into()).into()),
        };
        let client = connect.client()?;
        let mut level = NameList::default();
        loop {
            let read = client.names(prefix).after(level.last().unwrap_or_default());
            let mut page = if self.local { read.local() } else { read }.await?;
            level.cursor = page.cursor;
            level.names.append(&mut page.names);
            level.prefixes.append(&mut page.prefixes);
            if !page.more {
                break;
            }
        }
        if connect.json {
            return output::json(&level);
        }
        let mut items = level.prefixes;
        items.extend(level.names.iter().map(ToString::to_string));
        items.sort();
        items.iter().try_for_each(output::line)
    }
}
