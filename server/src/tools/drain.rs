//! Waits until the subscribers of a service have taken a drained endpoint out of use.
//!
//! Such a subscriber keeps `acks/services/{service}/{subscriber}`, with a version at or after the last drain that it has applied.

use std::time::Duration;

use tokio::time::{Instant, timeout_at};
use waypost_api::{Ack, AckMarks, Section, Standard};
use waypost_client::{Client, Error, Mirror, Sections};

use super::report::Faults;

/// The subscribers that a service had before a drain.
pub(crate) struct ServiceSubscribers {
    acks: Mirror,
    /// The prefix of their acks.
    prefix: String,
    names: Vec<String>,
}

/// Whether `stored` is the ack of a running program that applies drains. One that follows only the service's prefix does not.
fn follows_drains(stored: &Section) -> bool {
    stored.value.decode().is_ok_and(|ack: Ack| {
        let marks = AckMarks::of(&ack);
        !marks.once && (!marks.prefix || ack.version > 0)
    })
}

impl ServiceSubscribers {
    pub(crate) async fn find(client: &Client, service: &str) -> Result<Self, Error> {
        let section = format!("services/{service}");
        let prefix = format!("acks/{section}");
        let acks = client.mirror(&prefix).await?;
        let mut names = Vec::new();
        for ack in acks.sections().iter() {
            match Standard::of(ack.name.as_str()) {
                Some(Standard::Ack {
                    section: of,
                    subscriber,
                }) if of == section && follows_drains(ack) => names.push(subscriber.into()),
                _ => {}
            }
        }
        Ok(Self { acks, prefix, names })
    }

    pub(crate) fn count(&self) -> usize {
        self.names.len()
    }

    /// Waits until all have applied the drain with this `version`, and fails if one refuses, vanishes or is late.
    pub(crate) async fn wait(&self, version: u64, timeout: Duration) -> Result<(), Faults> {
        let deadline = Instant::now() + timeout;
        let mut updates = self.acks.updates();
        loop {
            let (mut faults, late) = self.evaluate(&self.acks.sections(), version);
            if faults.is_empty() && !late.is_empty() {
                if timeout_at(deadline, updates.recv()).await.is_ok() {
                    continue;
                }
                let timeout = humantime::format_duration(timeout);
                faults.extend(
                    late.iter()
                        .map(|name| format!("{name} has not taken it out after {timeout}")),
                );
            }
            return Faults::check(faults, "the drain stays, but the endpoint may still get requests");
        }
    }

    /// Returns a line for each subscriber that has failed, and the names of those that have yet to answer.
    fn evaluate(&self, acks: &Sections, version: u64) -> (Vec<String>, Vec<&str>) {
        let mut faults = Vec::new();
        let mut late = Vec::new();
        for name in &self.names {
            let ack = acks.get(format!("{}/{name}", self.prefix));
            match ack.and_then(|ack| ack.value.decode::<Ack>().ok()) {
                None => faults.push(format!("{name} vanished")),
                Some(ack) if ack.version < version => late.push(name.as_str()),
                Some(Ack { error: Some(why), .. }) => faults.push(format!("{name} refused the drain: {why}")),
                Some(_) => {}
            }
        }
        (faults, late)
    }
}
