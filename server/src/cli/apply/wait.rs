//! Waits for the subscribers of what was applied.
//!
//! They are noted before the write, because one that the new version kills leaves no trace after it.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::time::{Instant, timeout_at};
use waypost_api::{Name, Rollout, Standard};
use waypost_client::{Client, Error};

use crate::cli::{edits::Present, output};

/// By the section that they acknowledge.
pub(super) struct Subscribers(BTreeMap<Name, BTreeSet<String>>);

enum Verdict {
    Applied,
    /// Who has yet to answer.
    Waiting(Vec<String>),
    Failed(Vec<String>),
}

fn judge(rollout: &Rollout, version: u64, noted: &BTreeSet<String>) -> Verdict {
    let name = &rollout.name;
    if rollout.version != version {
        return Verdict::Failed(vec![format!("{name:?} was changed again before version {version} was applied")]);
    }
    let refusals = rollout.failed.iter().map(|ack| format!("{} refused {name:?}: {}", ack.subscriber, ack.error));
    let has_answered = |subscriber: &String| {
        rollout.applied.binary_search(subscriber).is_ok()
            || rollout.failed.iter().any(|ack| ack.subscriber == *subscriber)
    };
    let (behind, gone): (Vec<String>, Vec<String>) = noted
        .iter()
        .filter(|subscriber| !has_answered(subscriber))
        .cloned()
        .partition(|subscriber| rollout.behind.binary_search(subscriber).is_ok());
    let faults: Vec<String> = refusals
        .chain(gone.iter().map(|subscriber| format!("{subscriber} vanished while it followed {name:?}")))
        .collect();
    match (faults.is_empty(), behind.is_empty()) {
        (false, _) => Verdict::Failed(faults),
        (true, false) => Verdict::Waiting(behind),
        (true, true) => Verdict::Applied,
    }
}

impl Subscribers {
    pub(super) async fn note(client: &Client, names: &[&Name]) -> Result<Self, Error> {
        // A name may be too long to have acks.
        let prefixes = names.iter().filter_map(|name| format!("acks/{name}").parse::<Name>().ok());
        let (acks, mut noted) = (Present::read(client, prefixes).await?, BTreeMap::<Name, BTreeSet<String>>::new());
        for ack in acks.sections.keys() {
            if let Some(Standard::Ack { section, subscriber }) = Standard::of(ack.as_str())
                && let Ok(at) = names.binary_search_by(|name| name.as_str().cmp(section))
            {
                noted.entry(names[at].clone()).or_default().insert(subscriber.into());
            }
        }
        Ok(Self(noted))
    }

    /// Returns a line that says who has applied it.
    pub(super) async fn wait(
        &self,
        client: &Client,
        version_of: impl Fn(&Name) -> u64,
        patience: Duration,
    ) -> anyhow::Result<String> {
        let deadline = Instant::now() + patience;
        let follow = async |(name, noted): (&Name, &BTreeSet<String>)| -> Result<Verdict, Error> {
            let (version, mut live) = (version_of(name), client.rollout(name).await?);
            live.mirror().wait_for(live.mirror().cursor().at(version)).await?;
            loop {
                match judge(&live.get(), version, noted) {
                    Verdict::Waiting(_) if timeout_at(deadline, live.changed()).await.is_ok() => {}
                    verdict => return Ok(verdict),
                }
            }
        };
        let mut verdicts: FuturesUnordered<_> = self.0.iter().map(async |one| (one.0, follow(one).await)).collect();
        let (mut faults, patience) = (Vec::new(), humantime::format_duration(patience));
        while let Some((name, verdict)) = verdicts.next().await {
            match verdict.unwrap_or_else(|error| Verdict::Failed(vec![format!("cannot follow {name:?}: {error}")])) {
                Verdict::Applied => {}
                Verdict::Waiting(late) => faults.extend(
                    late.iter().map(|subscriber| format!("{subscriber} has not applied {name:?} after {patience}")),
                ),
                Verdict::Failed(why) => {
                    faults.extend(why);
                    break;
                }
            }
        }
        output::faults(&faults, "the sections stay as they were written")?;
        Ok(match self.0.values().flatten().collect::<BTreeSet<_>>().len() {
            0 => "there were no subscribers to wait for".into(),
            count => format!("applied by {}", output::count(count, "subscriber")),
        })
    }
}
