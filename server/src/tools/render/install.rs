//! Puts rendered files in place: check, replace, reload.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, anyhow, bail};
use waypost_client::Baseline;

use super::{
    access::Access,
    destination::{Destination, Replacement},
    notes::{BASELINE, RELOAD_PENDING},
    redaction::Redaction,
    templates::{Reads, Text},
};
use crate::tools::{
    report::{Notify, Usage},
    shell::{self, sh, with_timeout},
};

/// How many times one install starts again because a link was repointed during the checks.
const MAX_RESTARTS: usize = 3;

/// Which files an install may write.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Scope {
    All,
    Missing,
}

/// The user's shell commands that run before and after files are replaced.
pub(crate) struct Commands {
    /// A command that must pass for each new file before any is replaced.
    pub(crate) check: Option<String>,
    /// A command that runs once files have been replaced, and again until it succeeds.
    pub(crate) reload: Option<String>,
    /// How long either command may take.
    pub(crate) timeout: Duration,
}

pub(super) struct Installer {
    templates: Vec<PathBuf>,
    /// The destination of each template, in the same order. There is at least one.
    dests: Vec<Destination>,
    commands: Commands,
    notify: Notify,
    /// What the files were made from. It comes from their notes at first, and later from the last install.
    baselines: Vec<Baseline>,
    /// The file that has the note of a pending reload. The note is there from before a replacement until after its
    /// reload, so that a crash does not leave the program with the old files.
    pending_reload: Option<PathBuf>,
    /// Whether the log already says that a baseline could not be saved.
    has_warned: bool,
}

/// Reads the baseline that `file` was rendered from. A note that cannot be parsed is ignored, so that it does not stop
/// every render.
fn saved_baseline(file: &Path, notify: Notify) -> Option<Baseline> {
    let parsed = serde_json::from_slice(&BASELINE.read(file)?);
    parsed
        .inspect_err(|_| notify(&format!("the baseline of {} is damaged", file.display())))
        .ok()
}

impl Installer {
    pub(super) fn new(
        templates: &[PathBuf],
        dests: Vec<PathBuf>,
        access: Access,
        commands: Commands,
        notify: Notify,
    ) -> anyhow::Result<Self> {
        assert!(
            !dests.is_empty() && dests.len() == templates.len(),
            "each template needs one destination"
        );
        let mut installer = Self {
            templates: templates.to_vec(),
            dests: dests.into_iter().map(|dest| Destination::new(dest, access)).collect(),
            commands,
            notify,
            baselines: Vec::new(),
            pending_reload: None,
            has_warned: false,
        };
        installer.resolve()?;
        let files = installer.dests.iter().filter(|dest| dest.exists());
        installer.baselines = files.filter_map(|dest| saved_baseline(dest.path(), notify)).collect();
        let first = installer.dests[0].path();
        if RELOAD_PENDING.read(first).is_some() {
            installer.pending_reload = Some(first.into());
        }
        Ok(installer)
    }

    /// Follows each destination's links as they are now, and refuses any that would overwrite the wrong file.
    fn resolve(&mut self) -> anyhow::Result<()> {
        self.dests.iter_mut().try_for_each(Destination::resolve)?;
        let templates: Vec<PathBuf> = self
            .templates
            .iter()
            .filter_map(|path| path.canonicalize().ok())
            .collect();
        for (index, dest) in self.dests.iter().enumerate() {
            let path = dest.path();
            if self.dests[..index].iter().any(|earlier| earlier.path() == path) {
                return Err(Usage(format!("two templates have the destination {}", path.display())).into());
            }
            if templates.iter().any(|template| template == path) {
                return Err(Usage(format!("the destination {} is a template", path.display())).into());
            }
        }
        Ok(())
    }

    pub(super) fn baselines(&self) -> &[Baseline] {
        &self.baselines
    }

    pub(super) fn has_no_files(&self) -> bool {
        !self.dests.iter().any(Destination::exists)
    }

    pub(super) fn has_all_files(&self) -> bool {
        self.dests.iter().all(Destination::exists)
    }

    /// Remembers what protects each file now. Returns whether any file is missing, or has had a link repointed.
    pub(super) fn inspect(&mut self) -> bool {
        self.dests.iter_mut().for_each(Destination::remember_protection);
        self.dests.iter().any(|dest| !dest.exists() || dest.is_repointed())
    }

    /// Writes the files that differ, and reloads. None is replaced unless all pass the check.
    /// Returns those that were replaced.
    pub(super) async fn install(
        &mut self,
        texts: &[Text],
        reads: &Reads,
        scope: Scope,
    ) -> anyhow::Result<Vec<PathBuf>> {
        let baseline = Baseline::of(&reads.sections, &reads.prefixes);
        let note = serde_json::to_vec(&baseline)?;
        let replacements = self.prepare_all(texts, &note, &reads.redaction, scope).await?;
        if !replacements.is_empty() && self.commands.reload.is_some() && self.pending_reload.is_none() {
            let first = self.dests[0].path();
            RELOAD_PENDING
                .write(first, b"")
                .with_context(|| format!("cannot note a reload for {}", first.display()))?;
            self.pending_reload = Some(first.into());
        }
        let mut replaced = Vec::new();
        for replacement in replacements {
            let path = replacement.path().to_owned();
            replacement
                .commit()
                .with_context(|| format!("cannot replace {}", path.display()))?;
            replaced.push(path);
        }
        self.dests.iter_mut().for_each(Destination::remember_protection);

        if scope == Scope::All {
            self.baselines.clear();
            self.save_baseline(
                &self.dests.iter().map(|dest| dest.path().into()).collect::<Vec<_>>(),
                &note,
            );
        } else {
            self.save_baseline(&replaced, &note);
        }
        if !self.baselines.contains(&baseline) {
            self.baselines.push(baseline);
        }
        self.reload_if_pending().await?;
        Ok(replaced)
    }

    /// Returns a checked replacement for each file that needs one.
    async fn prepare_all<'a>(
        &mut self,
        texts: &'a [Text],
        note: &[u8],
        redaction: &Redaction,
        scope: Scope,
    ) -> anyhow::Result<Vec<Replacement<'a>>> {
        for _ in 0..=MAX_RESTARTS {
            self.resolve()?;
            self.dests.iter().try_for_each(Destination::set_access)?;
            let mut replacements = Vec::new();
            for (dest, text) in self.dests.iter().zip(texts) {
                let is_due = match scope {
                    Scope::All => !fs::read(dest.path()).is_ok_and(|old| old == text.body.as_bytes()),
                    Scope::Missing => !dest.exists(),
                };
                if is_due {
                    let prepared = self.prepare(dest, text, note, redaction).await;
                    replacements.push(prepared.with_context(|| format!("{} stays as it is", dest.path().display()))?);
                }
            }
            if !self.dests.iter().any(Destination::is_repointed) {
                return Ok(replacements);
            }
        }
        bail!("a link to a destination was repointed during each check")
    }

    async fn prepare<'a>(
        &self,
        dest: &Destination,
        text: &'a Text,
        note: &[u8],
        redaction: &Redaction,
    ) -> anyhow::Result<Replacement<'a>> {
        let mut replacement = dest.prepare(text, note)?;
        if let Some(check) = &self.commands.check {
            let candidate = replacement.candidate().context("cannot write a file to check")?;
            let mut command = sh(check);
            command.env("WAYPOST_FILE", candidate).env("WAYPOST_DEST", dest.path());
            // The candidate's name differs each time, and the reason should not.
            let from = candidate.display().to_string();
            let to = dest.path().display().to_string();
            let checked = async {
                shell::output_of(command)
                    .await
                    .map_err(|why| redaction.apply(&why.replace(&from, &to)))
            };
            with_timeout(self.commands.timeout, "the check failed", checked)
                .await
                .map_err(|why| anyhow!(why))?;
        }
        Ok(replacement)
    }

    /// Notes the baseline on each of `files`. The files are right either way, so a failure is only reported, once.
    fn save_baseline(&mut self, files: &[PathBuf], note: &[u8]) {
        for file in files {
            if let Err(error) = BASELINE.write(file, note)
                && !self.has_warned
            {
                self.has_warned = true;
                (self.notify)(&format!(
                    "cannot note which group {} is from, so a restart would not recognize a wiped one: {error}",
                    file.display()
                ));
            }
        }
    }

    async fn reload_if_pending(&mut self) -> anyhow::Result<()> {
        let (Some(reload), Some(file)) = (&self.commands.reload, &self.pending_reload) else {
            return Ok(());
        };
        with_timeout(self.commands.timeout, "the reload failed", shell::run(sh(reload)))
            .await
            .map_err(|why| anyhow!(why))?;
        RELOAD_PENDING
            .remove(file)
            .with_context(|| format!("cannot note the reload of {}", file.display()))?;
        self.pending_reload = None;
        Ok(())
    }
}
