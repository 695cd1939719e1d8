//! Follows whatever the templates turn out to read, in one mirror, so that they see one cursor.

use anyhow::ensure;
use waypost_api::{Prefix, Prefixes, limits::PREFIXES};
use waypost_client::{Client, Error, Mirror, NewGroup, Sections, Update, Updates};

use super::templates::{Rendered, Templates};

pub(super) struct Sources {
    client: Client,
    /// The name under which the mirror takes part in staged rollouts.
    subscriber: Option<String>,
    /// The prefixes that the mirror follows. It is empty while there is no mirror.
    followed: Vec<Prefix>,
    mirror: Option<(Mirror, Updates)>,
}

pub(super) fn covers(followed: &[Prefix], prefix: &Prefix) -> bool {
    followed.iter().any(|wider| wider.matches(prefix.as_str()))
}

impl Sources {
    pub(super) fn new(client: Client, subscriber: Option<String>) -> Self {
        Self {
            client,
            subscriber,
            followed: Vec::new(),
            mirror: None,
        }
    }

    /// Drops the mirror, so that the next render follows only what it reads.
    pub(super) fn forget(&mut self) {
        self.followed.clear();
        self.mirror = None;
    }

    /// Renders, with the prefixes `also` followed beside those that the templates read.
    ///
    /// One section may name the next to read, so it renders until nothing more is asked for.
    pub(super) async fn render(&mut self, templates: &Templates, also: &[Prefix]) -> anyhow::Result<Rendered> {
        let mut wanted = also.to_vec();
        loop {
            let rendered = templates.render(
                self.mirror
                    .as_ref()
                    .map_or_else(Sections::default, |(mirror, _)| mirror.sections()),
            );
            if rendered
                .reads
                .prefixes
                .iter()
                .chain(also)
                .all(|prefix| covers(&self.followed, prefix))
            {
                return Ok(rendered);
            }
            wanted.extend(rendered.reads.prefixes);
            let prefixes: Vec<Prefix> = wanted.iter().cloned().collect::<Prefixes>().iter().cloned().collect();
            ensure!(
                prefixes.len() <= PREFIXES,
                "the templates read over {PREFIXES} names; call sections(PREFIX) or services() first, which cover many"
            );
            // Deltas are off, because a member of release 0.1.0 sends deltas that change the order of keys.
            let mut first = self.client.mirror(&prefixes[0]).deltas(false);
            if let Some(name) = &self.subscriber {
                first = first.subscriber(name);
            }
            let mirror = prefixes[1..]
                .iter()
                .fold(first, |mirror, prefix| mirror.prefix(prefix))
                .await?;
            let mut updates = mirror.updates();
            // A new mirror's first two updates are a reset and its state, which say nothing new.
            updates.recv().await;
            updates.recv().await;
            self.followed = prefixes;
            self.mirror = Some((mirror, updates));
        }
    }

    /// Returns the reason why the mirror may be behind, or `None` if it is live or there is no mirror.
    pub(super) fn staleness(&self) -> Option<String> {
        let (mirror, _) = self.mirror.as_ref()?;
        if mirror.state().is_live() {
            return None;
        }
        Some(mirror.last_error().map_or_else(String::new, |error| error.to_string()))
    }

    /// Whether the group refuses the mirror's requests, as it does once the token no longer works.
    pub(super) fn is_refused(&self) -> bool {
        let error = self.mirror.as_ref().and_then(|(mirror, _)| mirror.last_error());
        matches!(error, Some(Error::Refused(_)))
    }

    /// Whether the mirror follows the candidates of staged rollouts.
    pub(super) fn has_candidates(&self) -> bool {
        self.mirror.as_ref().is_some_and(|(mirror, _)| mirror.has_candidates())
    }

    /// Returns the newly founded group that the mirror refuses to follow, if there is one.
    pub(super) fn new_group(&self) -> Option<NewGroup> {
        self.mirror.as_ref()?.0.new_group()
    }

    /// Waits until a section changes or the mirror is live again. No change is lost if the wait is cancelled.
    pub(super) async fn changed(&mut self) {
        let Some((_, updates)) = &mut self.mirror else {
            return std::future::pending().await;
        };
        while matches!(updates.recv().await, Update::State(state) if !state.is_live()) {}
    }
}
