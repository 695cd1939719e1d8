//! Decides when to render, and whether what was rendered may be installed.

use std::{path::PathBuf, time::Duration};

use anyhow::{anyhow, bail};
use tokio::time::{Instant, sleep, timeout_at};
use waypost_api::Epoch;
use waypost_client::{Baseline, Client, NewGroup, Sections};

use super::{
    acks::Acks,
    install::{Commands, Installer, Scope},
    sources::Sources,
    templates::{Rendered, Templates},
};
use crate::tools::{report::Notify, signals::Signals, systemd};

/// The pause before a failed render is tried again. A check or a reload may fail although the file is right.
const RETRY_INTERVAL: Duration = Duration::from_secs(3);
/// Changes that never pause hold up a render for at most this many times the debounce.
const MAX_DEBOUNCES: u32 = 10;
/// How often the renderer looks for a destination that was deleted, or a link that was repointed.
const INSPECT_INTERVAL: Duration = Duration::from_millis(500);

/// Says what to render, and how.
pub(crate) struct RenderOptions {
    /// Each template, with the file to keep current from it. There must be at least one.
    pub(crate) files: Vec<(PathBuf, PathBuf)>,
    pub(crate) commands: Commands,
    /// The name under which the sections that the templates read are acknowledged, if they are.
    pub(crate) subscriber: Option<String>,
    /// Whether a service that has no endpoints may be rendered.
    pub(crate) allow_empty: bool,
    /// The epoch of a newly founded group to render from, even if it lacks data that the files were made from.
    pub(crate) accepted_epoch: Option<Epoch>,
}

/// Renders a set of templates into their files, once or after every change.
pub(crate) struct Renderer {
    template_paths: Vec<PathBuf>,
    allow_empty: bool,
    accepted_epoch: Option<Epoch>,
    /// The templates as they were last loaded without an error.
    templates: Templates,
    sources: Sources,
    installer: Installer,
    acks: Option<Acks>,
    notify: Notify,
}

impl Renderer {
    /// Loads the templates, and checks the destinations.
    pub(crate) fn new(client: Client, options: RenderOptions, notify: Notify) -> anyhow::Result<Self> {
        let RenderOptions {
            files,
            commands,
            subscriber,
            allow_empty,
            accepted_epoch,
        } = options;
        let (template_paths, dests): (Vec<_>, Vec<_>) = files.into_iter().unzip();
        let templates = Templates::load(&template_paths, allow_empty)?;
        let installer = Installer::new(&template_paths, dests, commands, notify)?;
        let acks = subscriber.map(|subscriber| Acks::new(&client, subscriber, notify));
        let sources = Sources::new(client);
        Ok(Self {
            template_paths,
            allow_empty,
            accepted_epoch,
            templates,
            sources,
            installer,
            acks,
            notify,
        })
    }

    /// Renders once, and returns the files that it replaced.
    pub(crate) async fn render(&mut self) -> anyhow::Result<Vec<PathBuf>> {
        let mut rendered = self.sources.render(&self.templates, &[]).await?;
        if self.check_baselines(&rendered.reads.sections).is_err() {
            // The group may have the sections that the files were made from, and this render just did not read them.
            let prefixes: Vec<_> = self
                .installer
                .baselines()
                .iter()
                .flat_map(Baseline::prefixes)
                .cloned()
                .collect();
            rendered = self.sources.render(&self.templates, &prefixes).await?;
        }
        if let Err(group) = self.check_baselines(&rendered.reads.sections) {
            return Err(self.hold_back(&group).await);
        }
        let Some(why_stale) = self.sources.staleness() else {
            return self.install(rendered, Scope::All).await;
        };

        // A stale copy may be older than what the files were made from, so it is used only for files that are missing.
        let new_group = self.sources.new_group();
        if new_group.is_none() && self.installer.has_no_files() {
            return self.install(rendered, Scope::Missing).await;
        }
        if let Ok(texts) = &rendered.texts {
            let baseline = Baseline::of(&rendered.reads.sections, &rendered.reads.prefixes);
            let written = self.installer.install(texts, baseline, Scope::Missing).await?;
            self.report_written(&written);
        }
        match new_group {
            Some(group) => Err(self.hold_back(&group).await),
            None => bail!("out of touch with a quorum: {why_stale}"),
        }
    }

    /// Applies a mirror's rule about new groups to the files, which outlive any mirror.
    fn check_baselines(&self, sections: &Sections) -> Result<(), NewGroup> {
        if self.accepted_epoch == Some(sections.cursor().epoch()) {
            return Ok(());
        }
        self.installer
            .baselines()
            .iter()
            .try_for_each(|baseline| baseline.check(sections))
    }

    /// Takes back the acks, whose versions mean something else in the new group, and says why the files stay.
    async fn hold_back(&mut self, group: &NewGroup) -> anyhow::Error {
        if let Some(acks) = &mut self.acks {
            acks.clear().await;
        }
        anyhow!(
            "{group}; the files stay until that data is back or a backup is restored. \
             To accept the group as it is, run again with --accept-epoch {}",
            group.epoch
        )
    }

    /// Installs the texts, and acknowledges or refuses what they were made from.
    async fn install(&mut self, Rendered { texts, reads }: Rendered, scope: Scope) -> anyhow::Result<Vec<PathBuf>> {
        let result = match texts {
            Ok(texts) => {
                self.installer
                    .install(&texts, Baseline::of(&reads.sections, &reads.prefixes), scope)
                    .await
            }
            Err(error) => Err(error),
        };
        if let Some(acks) = &mut self.acks {
            acks.send(reads, result.as_ref().err().map(|error| format!("{error:#}")))
                .await;
        }
        result
    }

    /// Renders after each change, for ever. It loads the templates again at each of `hangups`.
    pub(crate) async fn keep_rendering(&mut self, debounce: Duration, mut hangups: Signals) {
        let mut last_error = None;
        loop {
            match self.render().await {
                Ok(files) => {
                    if last_error.take().is_some() && files.is_empty() {
                        (self.notify)("the files are current again");
                    }
                    self.report_written(&files);
                }
                Err(error) => {
                    let error = format!("{error:#}");
                    if last_error.as_ref() != Some(&error) {
                        (self.notify)(&error);
                    }
                    last_error = Some(error);
                }
            }
            // Files from an earlier run will do, so that the program which reads them can start while the group is down.
            if self.installer.has_all_files() {
                systemd::notify_ready();
            }
            tokio::select! {
                () = self.wait_for_work(debounce, last_error.is_some()) => {}
                _ = hangups.next() => self.reload_templates(),
            }
        }
    }

    /// Takes back the acks, so that rollouts stop counting this renderer.
    pub(crate) async fn stop(self) {
        if let Some(acks) = self.acks {
            acks.withdraw().await;
        }
    }

    fn reload_templates(&mut self) {
        let loaded = Templates::load(&self.template_paths, self.allow_empty);
        match loaded.and_then(|new| new.with_includes_of(&self.templates)) {
            Ok(templates) => {
                self.templates = templates;
                self.sources.forget();
                (self.notify)("reloaded the templates");
            }
            Err(error) => (self.notify)(&format!("{error:#}; the old templates stay in use")),
        }
    }

    /// Returns when there is a reason to render again.
    async fn wait_for_work(&mut self, debounce: Duration, has_failed: bool) {
        let mut was_displaced = false;
        loop {
            tokio::select! {
                () = self.sources.changed() => return self.settle(debounce).await,
                () = sleep(if has_failed { RETRY_INTERVAL } else { INSPECT_INTERVAL }) => {}
            }
            // A file must be displaced twice in a row, so that a deployment has time to remove a link and make it
            // again.
            let is_displaced = self.installer.inspect();
            if has_failed || (was_displaced && is_displaced) || self.sources.new_group().is_some() {
                return;
            }
            was_displaced = is_displaced;
        }
    }

    /// Waits for the changes to pause.
    async fn settle(&mut self, debounce: Duration) {
        let latest = Instant::now() + debounce * MAX_DEBOUNCES;
        while Instant::now() < latest
            && timeout_at(latest.min(Instant::now() + debounce), self.sources.changed())
                .await
                .is_ok()
        {}
    }
    fn report_written(&self, files: &[PathBuf]) {
        for file in files {
            (self.notify)(&format!("wrote {}", file.display()));
        }
    }
}
