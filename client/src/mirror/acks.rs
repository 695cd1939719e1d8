//! Telling a rollout what a subscriber has made of a version.

use std::time::Duration;

use waypost_api::{Ack, Name};

use super::Mirror;
use crate::{Client, Error, Presence, error::parse_name};

/// How long a rollout goes on counting a subscriber that has died.
const TTL: Duration = Duration::from_secs(15);

pub(super) struct Acks {
    subscriber: String,
    presence: Presence,
}

impl Acks {
    pub(super) fn new(client: &Client, subscriber: String) -> Result<Self, Error> {
        Name::check_segment(&subscriber)
            .map_err(|why| Error::Invalid(format!("{subscriber:?} cannot name a subscriber: {why}")))?;
        Ok(Self { subscriber, presence: client.presence(TTL) })
    }
}

impl Mirror {
    /// Says that this [subscriber](super::MirrorBuilder::subscriber) has applied `version` of the
    /// section `name`. It stands until the next word on that section, or until the mirror stops.
    ///
    /// If Waypost is unavailable this fails, and the mirror still sends it when it can.
    pub async fn acknowledge(&self, name: impl AsRef<str>, version: u64) -> Result<(), Error> {
        self.ack(name.as_ref(), Ack::new(version, None)).await
    }

    /// Like [`Mirror::acknowledge`], but says that the version could not be applied, and why.
    pub async fn refuse(&self, name: impl AsRef<str>, version: u64, reason: impl Into<String>) -> Result<(), Error> {
        self.ack(name.as_ref(), Ack::new(version, Some(reason.into()))).await
    }

    async fn ack(&self, name: &str, ack: Ack) -> Result<(), Error> {
        let acks = self
            .0
            .acks
            .as_ref()
            .ok_or_else(|| Error::Invalid("to acknowledge, a mirror needs a subscriber name".into()))?;
        acks.presence.put(format!("acks/{}/{}", parse_name::<Name>(name)?, acks.subscriber), &ack).await
    }
}
