//! Decides when to render, and whether what was rendered may be installed.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, anyhow, bail};
use tokio::time::{Instant, sleep, timeout_at};
use waypost_api::Epoch;
use waypost_client::{Baseline, Client, Error, NewGroup, Sections};

use super::{
    access::Access,
    acks::Acks,
    cache::Cache,
    install::{Commands, Installer, Scope},
    sources::{Sources, covers},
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
    pub(crate) access: Access,
    /// The folder in which the sections of the last good render are saved, if they are.
    pub(crate) cache_dir: Option<PathBuf>,
    /// Whether the renderer stays to follow changes. One that does not can take no part in a staged rollout.
    pub(crate) keeps_running: bool,
    /// The name under which the sections that the templates read are acknowledged, if they are.
    pub(crate) subscriber: Option<String>,
    /// Whether a service that has no endpoints may be rendered.
    pub(crate) allow_empty: bool,
    /// The epoch of a newly founded group to render from, even if it lacks data that the files were made from.
    pub(crate) accepted_epoch: Option<Epoch>,
}

/// What one render did.
pub(crate) struct Outcome {
    /// The files that it replaced.
    pub(crate) files: Vec<PathBuf>,
    pub(crate) is_from_cache: bool,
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
    keeps_running: bool,
    cache: Option<Cache>,
    /// Whether the files have yet to be made in this run, so that the cache may be newer than they are.
    is_starting: bool,
    notify: Notify,
}

impl Renderer {
    /// Loads the templates, and checks the destinations.
    pub(crate) fn new(client: Client, options: RenderOptions, notify: Notify) -> anyhow::Result<Self> {
        let RenderOptions {
            files,
            commands,
            access,
            cache_dir,
            keeps_running,
            subscriber,
            allow_empty,
            accepted_epoch,
        } = options;
        let (template_paths, dests): (Vec<_>, Vec<_>) = files.into_iter().unzip();
        let templates = Templates::load(&template_paths, allow_empty)?;
        let cache = cache_dir.map(|dir| Cache::new(&dir, &dests)).transpose()?;
        let installer = Installer::new(&template_paths, dests, access, commands, notify)?;
        let acks = subscriber
            .clone()
            .map(|subscriber| Acks::new(&client, subscriber, notify));
        let sources = Sources::new(client, subscriber);
        Ok(Self {
            template_paths,
            allow_empty,
            accepted_epoch,
            templates,
            sources,
            installer,
            acks,
            keeps_running,
            cache,
            is_starting: true,
            notify,
        })
    }

    /// Renders once. At the start, it falls back on the cache if the group is out of reach.
    pub(crate) async fn render(&mut self) -> anyhow::Result<Outcome> {
        let rendered = self.sources.render(&self.templates, &[]).await;
        let is_out_of_reach = match &rendered {
            Ok(_) => self.sources.staleness().is_some() && self.sources.new_group().is_none(),
            Err(error) => matches!(error.downcast_ref(), Some(Error::Unavailable(_))),
        };
        if is_out_of_reach && self.is_starting {
            let files = self.render_from_cache().await;
            if let Some(files) = files.context("the group is out of reach, and the cache will not do")? {
                return Ok(Outcome {
                    files,
                    is_from_cache: true,
                });
            }
        }
        let files = self.render_from_group(rendered?).await?;
        Ok(Outcome {
            files,
            is_from_cache: false,
        })
    }

    /// Renders from the cache, and acknowledges nothing. Returns the files that it replaced, or `None` if there is no cache.
    async fn render_from_cache(&mut self) -> anyhow::Result<Option<Vec<PathBuf>>> {
        let Some(saved) = self.cache.as_ref().map_or(Ok(None), Cache::load)? else {
            return Ok(None);
        };
        let Rendered { texts, reads } = self.templates.render(saved.sections());
        if let Some(missing) = reads.prefixes.iter().find(|prefix| !covers(&saved.prefixes, prefix)) {
            bail!("the templates read {:?}, which it lacks", missing.as_str());
        }
        let files = self.installer.install(&texts?, &reads, Scope::All).await?;
        self.is_starting = false;
        (self.notify)(&format!(
            "the group is out of reach, so the files were rendered from the cache of {}, at cursor {}",
            humantime::format_rfc3339_seconds(saved.saved_at),
            reads.sections.cursor()
        ));
        Ok(Some(files))
    }

    /// Installs what was rendered from the mirror, if the mirror can be trusted. Returns the files that it replaced.
    async fn render_from_group(&mut self, mut rendered: Rendered) -> anyhow::Result<Vec<PathBuf>> {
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
            let written = self.installer.install(texts, &rendered.reads, Scope::Missing).await?;
            self.report_written(&written);
        }
        match new_group {
            Some(group) => Err(self.hold_back(&group).await),
            None if self.sources.is_refused() => {
                bail!("the files stay as they are, because the group refuses: {why_stale}")
            }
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
            Ok(texts) => self.installer.install(&texts, &reads, scope).await,
            Err(error) => Err(error),
        };
        if result.is_ok() && scope == Scope::All {
            self.is_starting = false;
            // The files are right either way, so a failure is only reported.
            if let Some(Err(error)) = self.cache.as_ref().map(|cache| cache.save(&reads)) {
                (self.notify)(&format!("{error:#}"));
            }
        }
        if let Some(acks) = &mut self.acks {
            acks.marks.stages = self.keeps_running && self.sources.has_candidates();
            acks.marks.once = !self.keeps_running;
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
                Ok(Outcome {
                    files,
                    is_from_cache: true,
                }) => {
                    self.report_written(&files);
                    // This counts as a failure, so that the group is tried again.
                    last_error = Some(String::new());
                }
                Ok(Outcome { files, .. }) => {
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
            let needs_a_person = self.sources.new_group().is_some() || self.sources.is_refused();
            if has_failed || (was_displaced && is_displaced) || needs_a_person {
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
