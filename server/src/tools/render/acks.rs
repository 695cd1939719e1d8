//! Tells rollouts what became of the versions that the templates read.

use std::{collections::BTreeMap, time::Duration};

use waypost_api::{Ack, AckMarks, Name};
use waypost_client::{Client, Error, Presence};

use super::templates::Reads;
use crate::tools::report::Notify;

/// How long a rollout goes on counting a renderer that has died, or has run once.
const ACK_TTL: Duration = Duration::from_secs(15);
/// How long a renderer that is stopping waits for its acks to be deleted.
const WITHDRAW_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Acks {
    presence: Presence,
    subscriber: String,
    /// The last ack of each section that was handed to the presence, which keeps retrying it.
    sent: BTreeMap<Name, Ack>,
    /// What every ack says about this renderer.
    pub(super) marks: AckMarks,
    notify: Notify,
}

impl Acks {
    pub(super) fn new(client: &Client, subscriber: String, notify: Notify) -> Self {
        Self {
            presence: client.presence(ACK_TTL),
            subscriber,
            sent: BTreeMap::new(),
            marks: AckMarks::default(),
            notify,
        }
    }

    /// Acknowledges the versions that a render read, and takes back the acks of sections that it no longer reads. With
    /// an `error`, it instead refuses the versions that are not in the files already.
    pub(super) async fn send(
        &mut self,
        Reads {
            mut versions,
            whole_prefixes,
            sections,
            ..
        }: Reads,
        error: Option<String>,
    ) {
        let mut due: Vec<(Name, Option<Ack>)> = Vec::new();
        if error.is_some() {
            // A template that failed has not read all that it needs, so an earlier section that is now absent counts
            // too.
            for name in self.sent.keys().filter(|name| sections.get(name).is_none()) {
                versions.entry(name.clone()).or_insert(0);
            }
        } else {
            let unread = self.sent.extract_if(.., |name, _| !versions.contains_key(name));
            due.extend(unread.map(|(name, _)| (name, None)));
        }
        for (name, version) in versions {
            let marks = AckMarks {
                prefix: whole_prefixes.contains(&name),
                ..self.marks
            };
            let ack = marks.ack(version, error.clone());
            let applied = marks.ack(version, None);
            if self.sent.get(&name).is_none_or(|sent| *sent != ack && *sent != applied) {
                self.sent.insert(name.clone(), ack.clone());
                due.push((name, Some(ack)));
            }
        }
        // The acks that are taken back go last, so that the subscriber never seems to have vanished.
        for (name, ack) in due.into_iter().rev() {
            let place = format!("acks/{name}/{}", self.subscriber);
            let result = match ack {
                Some(ack) => self.presence.put(place, &ack).await,
                None => self.presence.delete(place).await,
            };
            match result {
                Ok(()) => {}
                Err(error @ (Error::Refused(_) | Error::Invalid(_))) => {
                    (self.notify)(&format!("cannot acknowledge {name:?}: {error}"))
                }
                Err(error) => (self.notify)(&format!("{name:?} will be acknowledged later: {error}")),
            }
        }
    }

    /// Takes back every ack, and goes on running.
    pub(super) async fn clear(&mut self) {
        self.send(Reads::default(), None).await;
    }

    /// Takes back every ack by ending the presence.
    pub(super) async fn withdraw(self) {
        let _ = tokio::time::timeout(WITHDRAW_TIMEOUT, self.presence.stop()).await;
    }
}
