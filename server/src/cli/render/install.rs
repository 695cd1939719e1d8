//! Puts rendered files in place: check, replace, reload.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, anyhow, ensure};
use tempfile::NamedTempFile;

use crate::cli::{
    files,
    flags::Usage,
    shell::{self, sh, within},
};

pub(super) struct Installer {
    /// Absolute, and not links.
    dests: Vec<PathBuf>,
    check: Option<String>,
    reload: Option<String>,
    limit: Duration,
    /// A file that is there from before a replacement until after its reload, so that a crash between
    /// the two does not leave the program with the old files.
    owed: PathBuf,
}

fn real_path(dest: &Path) -> anyhow::Result<PathBuf> {
    let dest = dest.canonicalize().or_else(|_| std::path::absolute(dest))?;
    ensure!(dest.is_file() || !dest.exists(), "it is not a regular file");
    let (dir, name) = dest.parent().zip(dest.file_name()).context("it is not a file's name")?;
    Ok(dir.canonicalize().context("its folder must exist")?.join(name))
}

impl Installer {
    pub(super) fn new(
        dests: &[PathBuf],
        check: Option<String>,
        reload: Option<String>,
        limit: Duration,
    ) -> anyhow::Result<Self> {
        let real = |dest: &PathBuf| real_path(dest).with_context(|| dest.display().to_string());
        let dests = dests.iter().map(real).collect::<anyhow::Result<Vec<_>>>()?;
        if let Some((_, twice)) = dests.iter().enumerate().find(|(at, dest)| dests[..*at].contains(dest)) {
            return Err(Usage(format!("two templates have the destination {}", twice.display())).into());
        }
        let owed =
            dests[0].with_file_name(format!(".{}.unreloaded", dests[0].file_name().unwrap_or_default().display()));
        Ok(Self { dests, check, reload, limit, owed })
    }

    pub(super) fn has_all_files(&self) -> bool {
        self.dests.iter().all(|dest| dest.exists())
    }

    async fn checked_draft(&self, dest: &Path, text: &str) -> anyhow::Result<NamedTempFile> {
        let draft = files::draft(dest, text.as_bytes())?;
        draft.as_file().sync_all()?;
        if let Some(check) = &self.check {
            let mut command = sh(check);
            command.env("WAYPOST_FILE", draft.path()).env("WAYPOST_DEST", dest);
            // The draft's name differs each time, and the reason should not.
            let (from, to) = (draft.path().display().to_string(), dest.display().to_string());
            let checked = async { shell::output_of(command).await.map_err(|why| why.replace(&from, &to)) };
            within(self.limit, "the check failed", checked).await.map_err(|why| anyhow!(why))?;
        }
        Ok(draft)
    }

    /// No file is replaced unless all pass. Returns those that were.
    pub(super) async fn install(&self, texts: &[String]) -> anyhow::Result<Vec<PathBuf>> {
        let mut drafts = Vec::new();
        for (dest, text) in self.dests.iter().zip(texts) {
            if !fs::read(dest).is_ok_and(|old| old == text.as_bytes()) {
                let draft = self.checked_draft(dest, text).await;
                drafts.push((dest.clone(), draft.with_context(|| format!("{} stays as it is", dest.display()))?));
            }
        }
        if !drafts.is_empty() && self.reload.is_some() {
            File::create(&self.owed).with_context(|| self.owed.display().to_string())?;
        }
        let replace = |(dest, draft): (PathBuf, NamedTempFile)| {
            let replaced = draft.persist(&dest).map_err(io::Error::from);
            replaced.with_context(|| format!("cannot replace {}", dest.display())).map(|_| dest)
        };
        let replaced = drafts.into_iter().map(replace).collect::<anyhow::Result<_>>()?;
        if let Some(reload) = self.reload.as_ref().filter(|_| self.owed.exists()) {
            within(self.limit, "the reload failed", shell::run(sh(reload))).await.map_err(|why| anyhow!(why))?;
            fs::remove_file(&self.owed).with_context(|| self.owed.display().to_string())?;
        }
        Ok(replaced)
    }
}
