//! Tells rollouts what became of the versions that the templates read.

use std::{collections::BTreeMap, time::Duration};

use waypost_api::{Ack, Name};
use waypost_client::{Client, Error, Presence};

use crate::cli::output;

/// How long a rollout goes on counting a renderer that has died, or has run once.
const TTL: Duration = Duration::from_secs(15);

pub(super) struct Acks {
    presence: Presence,
    subscriber: String,
    sent: BTreeMap<Name, Ack>,
}

impl Acks {
    pub(super) fn new(client: &Client, subscriber: String) -> Self {
        Self { presence: client.presence(TTL), subscriber, sent: BTreeMap::new() }
    }

    /// With an `error`, the versions that are not in the files already are refused.
    pub(super) async fn send(&mut self, versions: BTreeMap<Name, u64>, error: Option<String>) {
        // A template that failed has not read all that it needs.
        let unread = self.sent.extract_if(.., |name, _| error.is_none() && !versions.contains_key(name));
        let mut due: Vec<(Name, Option<Ack>)> = unread.map(|(name, _)| (name, None)).collect();
        for (name, version) in versions {
            let (ack, sent) = (Ack::new(version, error.clone()), self.sent.get(&name));
            if sent != Some(&ack) && sent != Some(&Ack::new(version, None)) {
                self.sent.insert(name.clone(), ack.clone());
                due.push((name, Some(ack)));
            }
        }
        for (name, ack) in due {
            let place = format!("acks/{name}/{}", self.subscriber);
            let result = match ack {
                Some(ack) => self.presence.put(place, &ack).await,
                None => self.presence.delete(place).await,
            };
            match result {
                Ok(()) => {}
                Err(error @ (Error::Refused(_) | Error::Invalid(_))) => {
                    output::complain(&format!("cannot acknowledge {name:?}: {error}"))
                }
                Err(error) => output::complain(&format!("{name:?} will be acknowledged later: {error}")),
            }
        }
    }

    pub(super) async fn withdraw(self) {
        let _ = tokio::time::timeout(Duration::from_secs(2), self.presence.stop()).await;
    }
}
