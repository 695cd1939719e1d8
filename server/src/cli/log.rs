//! `waypost log`

use super::{
    connect::Connect,
    lookback::{self, Lookback},
    output,
};

#[derive(clap::Args)]
pub(super) struct Log {
    #[command(flatten)]
    range: Lookback,
}

impl Log {
    pub(super) async fn run(self, connect: &Connect) -> anyhow::Result<()> {
        let Lookback {
            prefixes,
            since,
            limit,
            local,
        } = self.range;
        let read = connect.client()?.log(prefixes).limit(limit);
        let read = if local { read.local() } else { read };
        let answer = if let Some(age) = since { read.since(age) } else { read }.await?;
        if connect.json {
            output::json(&answer)?;
        } else {
            answer.commits.iter().try_for_each(output::commit)?;
        }
        if answer.more {
            lookback::warn_of_limit(answer.commits.len());
        }
        if let Some(time) = answer.kept_since {
            lookback::warn_of_cut(time, answer.commits.last().map(|oldest| oldest.time));
        }
        Ok(())
    }
}
