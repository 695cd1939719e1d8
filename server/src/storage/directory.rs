//! Claims a data directory: checks whose it is before anything in it is touched, and locks it.

use std::{
    fs::{self, File, TryLockError},
    io::{self, Write},
    os::unix::fs::DirBuilderExt,
    path::Path,
};

use anyhow::{Context, bail};
use waypost_client::files;

/// The latest version of a data directory, and of a backup, that this release reads.
pub(crate) const MAX_FORMAT: u32 = 2;

/// The version of a data directory whose group is at `feature_level`.
pub(super) fn format_at(feature_level: u32) -> u32 {
    if feature_level == 0 { 1 } else { 2 }
}

pub(crate) const REMOVED: &str = "this member has been removed from its group, or replaced; to join again, move its data directory aside, or pass --rejoin";

const FORMAT_FILE: &str = "FORMAT";
const FORMAT_DRAFT: &str = "FORMAT.new";
pub(super) const DATABASE: &str = "rocksdb";
/// This file exists once the member has learned that it may no longer vote. It holds the reason.
const REMOVED_FILE: &str = "REMOVED";
/// This file exists once the member has found that its data differs from its group's. It says what the member holds.
const DIVERGED_FILE: &str = "DIVERGED";
const FORMAT_LABEL: &str = "waypost data directory, format ";

fn cannot_use(dir: &Path) -> String {
    format!("cannot use {dir:?} as the data directory")
}

/// Creates a private directory if there is none, and locks it. The lock lasts as long as the returned file is open.
pub(crate) fn lock_directory(dir: &Path) -> anyhow::Result<File> {
    let cannot = || cannot_use(dir);
    if dir.exists() && !dir.is_dir() {
        bail!("{}: it is not a directory", cannot());
    }
    // Sections and the headers of checks often hold secrets.
    fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(dir)
        .with_context(cannot)?;
    let lock = File::open(dir).with_context(cannot)?;
    match lock.try_lock() {
        Ok(()) => Ok(lock),
        Err(TryLockError::WouldBlock) => {
            bail!("the data directory {dir:?} is in use by another process; stop it, or pass another --data-dir")
        }
        Err(TryLockError::Error(error)) => Err(error).with_context(cannot),
    }
}

/// Locks a member's directory, and checks or writes its label.
pub(super) fn claim(dir: &Path) -> anyhow::Result<File> {
    let cannot = || cannot_use(dir);
    let lock = lock_directory(dir)?;
    let foreign =
        || format!("{dir:?} holds files that are not Waypost's; pass an empty or new directory as --data-dir");
    match fs::read(dir.join(FORMAT_FILE)) {
        Ok(label) => match String::from_utf8_lossy(&label)
            .trim_end()
            .strip_prefix(FORMAT_LABEL)
            .map(str::parse::<u32>)
        {
            Some(Ok(1..=MAX_FORMAT)) => {}
            Some(Ok(other)) => bail!(
                "the data directory {dir:?} has format {other}, and this release reads up to format {MAX_FORMAT}; run a later release"
            ),
            _ => bail!(foreign()),
        },
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            for entry in fs::read_dir(dir).with_context(cannot)? {
                // A freshly formatted volume has a lost+found.
                if !matches!(
                    entry.with_context(cannot)?.file_name().to_str(),
                    Some("lost+found" | FORMAT_DRAFT)
                ) {
                    bail!(foreign());
                }
            }
            label(dir, format_at(0)).with_context(cannot)?;
        }
        Err(error) => return Err(error).with_context(cannot),
    }
    Ok(lock)
}

pub(super) fn mark_removed(dir: &Path, why: &str) -> io::Result<()> {
    fs::write(dir.join(REMOVED_FILE), why)?;
    sync_path(dir)
}

pub(super) fn mark_diverged(dir: &Path, why: &str) -> io::Result<()> {
    fs::write(dir.join(DIVERGED_FILE), why)?;
    sync_path(dir)
}

/// Refuses the directory of a member that has diverged. Nothing empties it, since it may hold the
/// only copy of acknowledged writes.
pub(super) fn check_diverged(dir: &Path) -> anyhow::Result<()> {
    match fs::read_to_string(dir.join(DIVERGED_FILE)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Ok(why) if !why.is_empty() => bail!(why),
        _ => bail!("this member has diverged from its group; to join again, move the data directory {dir:?} aside"),
    }
}

/// Refuses the claimed directory of a removed member, or with `rejoin` empties it. The mark is deleted
/// last, so a crash in between only repeats this.
pub(super) fn check_removed(dir: &Path, rejoin: bool) -> anyhow::Result<()> {
    if !dir.join(REMOVED_FILE).exists() {
        return Ok(());
    }
    anyhow::ensure!(
        rejoin,
        fs::read_to_string(dir.join(REMOVED_FILE))
            .ok()
            .filter(|why| !why.is_empty())
            .unwrap_or(REMOVED.into())
    );
    let empty = || {
        if dir.join(DATABASE).exists() {
            fs::remove_dir_all(dir.join(DATABASE))?;
        }
        sync_path(dir)?;
        fs::remove_file(dir.join(REMOVED_FILE)).and_then(|()| sync_path(dir))
    };
    empty().with_context(|| format!("cannot empty {dir:?} to join again"))
}

/// Durably writes the `FORMAT` file.
pub(super) fn label(dir: &Path, format: u32) -> io::Result<()> {
    files::replace(&dir.join(FORMAT_FILE), &dir.join(FORMAT_DRAFT), |file| {
        writeln!(file, "{FORMAT_LABEL}{format}")
    })?;
    sync_path(dir)
}

/// Makes the entries of `dir` durable, and its own entry in its parent.
pub(super) fn sync_path(dir: &Path) -> io::Result<()> {
    File::open(dir)?.sync_all()?;
    // The parent of a mounted volume may be unreadable or read-only, and then needs no sync.
    let _ = File::open(dir.join("..")).and_then(|parent| parent.sync_all());
    Ok(())
}
