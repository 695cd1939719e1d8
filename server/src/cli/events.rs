//! `waypost events`

use waypost_api::EventRecord;

use super::{
    connect::Connect,
    lookback::{self, Lookback},
    output,
};

#[derive(clap::Args)]
pub(super) struct Events {
    #[command(flatten)]
    range: Lookback,
}

impl Events {
    pub(super) async fn run(self, connect: &Connect) -> anyhow::Result<()> {
        let Lookback {
            prefixes,
            since,
            limit,
            local,
        } = self.range;
        let read = connect.client()?.events(prefixes).limit(limit);
        let read = if local { read.local() } else { read };
        let answer = if let Some(age) = since { read.since(age) } else { read }.await?;
        if connect.json {
            output::json(&answer)?;
        } else {
            output::table(
                ["TIME", "KIND", "NAME", "AUTHOR", "DETAIL"],
                answer.events.iter().cloned().map(row),
            )?;
        }
        if answer.more {
            lookback::warn_of_limit(answer.events.len());
        }
        if let Some(time) = answer.kept_since {
            lookback::warn_of_cut(time, answer.events.last().map(|oldest| oldest.time));
        }
        Ok(())
    }
}

fn row(event: EventRecord) -> [String; 5] {
    [
        output::time(event.time),
        output::word(event.kind),
        event.name,
        event.author.unwrap_or_default(),
        event.detail.unwrap_or_default(),
    ]
}
