//! One file that is kept current: where it really is, and how it is replaced.

use std::{
    fs::{self, File, Permissions},
    io::{self, ErrorKind, Read, Write},
    os::unix::fs::{FileExt, PermissionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use tempfile::NamedTempFile;
use waypost_client::files::rename_into_place;

use super::{access::Access, notes::BASELINE, protection::Protection, templates::Text};

const CANNOT_SET_ACCESS: &str = "cannot give it the --mode or the --owner";

pub(super) struct Destination {
    /// The path as the user gave it.
    given: PathBuf,
    access: Access,
    /// Where `given` led when it was last resolved. From then on it is absolute, and has no links.
    path: PathBuf,
    /// The folders in `given` that were links when it was last resolved.
    links: Vec<PathBuf>,
    /// The last known protection of the file and of its folder, for making them again if they go missing.
    file_protection: Option<Protection>,
    folder_protection: Option<Protection>,
}

/// Resolves links as `canonicalize` does, except that the end of the path, or of a link's target, need not exist.
fn follow_links(path: &Path) -> io::Result<PathBuf> {
    match path.canonicalize() {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            let path = std::path::absolute(path)?;
            let (folder, name) = path.parent().zip(path.file_name()).ok_or(error)?;
            let folder = follow_links(folder)?;
            match fs::read_link(folder.join(name)) {
                Ok(target) => follow_links(&folder.join(target)),
                Err(_) => Ok(folder.join(name)),
            }
        }
        result => result,
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

/// Creates an empty, hidden file in `folder`. It has the extension of `path`, because some checks go by that.
fn empty_candidate(folder: &Path, path: &Path, mode: u32) -> io::Result<NamedTempFile> {
    let extension = path
        .extension()
        .map_or_else(String::new, |extension| format!(".{}", extension.display()));
    let permissions = Permissions::from_mode(mode);
    tempfile::Builder::new()
        .prefix(".waypost-")
        .suffix(&extension)
        .permissions(permissions)
        .tempfile_in(folder)
}

fn open_in_place(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).open(path)
}

impl Destination {
    pub(super) fn new(given: PathBuf, access: Access) -> Self {
        Self {
            path: given.clone(),
            given,
            access,
            links: Vec::new(),
            file_protection: None,
            folder_protection: None,
        }
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn exists(&self) -> bool {
        self.given.exists()
    }

    /// Whether a link has changed since the last [`Self::resolve`], so that the path now leads elsewhere.
    pub(super) fn is_repointed(&self) -> bool {
        !follow_links(&self.given).is_ok_and(|path| path == self.path)
    }

    /// Follows the links as they are now.
    pub(super) fn resolve(&mut self) -> anyhow::Result<()> {
        ensure!(
            self.given.is_file() || !self.exists(),
            "{}: it is not a regular file",
            self.given.display()
        );
        // A deployment may remove a link before it makes the new one, and a folder must not take its place.
        if let Some(link) = self.links.iter().find(|link| fs::symlink_metadata(link).is_err()) {
            bail!("the link {} has gone; waiting for it to return", link.display());
        }
        self.links = self
            .given
            .ancestors()
            .skip(1)
            .filter(|folder| folder.is_symlink())
            .map(PathBuf::from)
            .collect();
        self.path = follow_links(&self.given).with_context(|| self.given.display().to_string())?;
        self.remember_protection();
        Ok(())
    }

    pub(super) fn remember_protection(&mut self) {
        if self.path.is_file()
            && let Ok(protection) = File::open(&self.path).and_then(|file| Protection::of(&file))
        {
            self.file_protection = Some(protection);
            self.folder_protection = File::open(folder_of(&self.path))
                .and_then(|folder| Protection::of(&folder))
                .ok();
        }
    }

    /// Gives the file the mode and the owner that were asked for, if it exists.
    pub(super) fn set_access(&self) -> anyhow::Result<()> {
        if self.access.is_empty() || !self.path.exists() {
            return Ok(());
        }
        let set = File::open(&self.path).and_then(|file| self.access.apply(&file));
        set.with_context(|| format!("{}: {CANNOT_SET_ACCESS}", self.path.display()))
    }

    /// Gets ready to give the file the contents `text`, and the baseline note `note`.
    pub(super) fn prepare<'a>(&self, text: &'a Text, note: &[u8]) -> anyhow::Result<Replacement<'a>> {
        let mut replacement = Replacement {
            path: self.path.clone(),
            text: &text.body,
            candidate: None,
            in_place: None,
        };
        let candidate = if self.path.exists() {
            match self.candidate_like_the_file(note) {
                Ok(candidate) => candidate,
                // Writing in place keeps every protection. It is not tried on a full disk, where it would fail halfway.
                Err(why) if !matches!(why.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => {
                    let file = open_in_place(&self.path).with_context(|| {
                        let why = why.kind();
                        format!("cannot make a file with its owner and permissions ({why}), nor write it in place")
                    })?;
                    replacement.in_place = Some(file);
                    return Ok(replacement);
                }
                Err(error) => return Err(error.into()),
            }
        } else {
            self.make_folder().context("cannot make its folder")?;
            self.candidate_for_a_missing_file(text, note)?
        };
        self.access.apply(candidate.as_file()).context(CANNOT_SET_ACCESS)?;
        candidate.as_file().write_all(text.body.as_bytes())?;
        // Syncing now finds a full disk before any of the files is replaced.
        candidate.as_file().sync_all()?;
        replacement.candidate = Some(candidate);
        Ok(replacement)
    }

    fn candidate(&self, mode: u32, note: &[u8]) -> io::Result<NamedTempFile> {
        let candidate = empty_candidate(folder_of(&self.path), &self.path, mode)?;
        // As an attribute, the note is renamed into place with the contents. If that fails, the installer saves it
        // later.
        let _ = BASELINE.attach(candidate.as_file(), note);
        Ok(candidate)
    }

    fn candidate_like_the_file(&self, note: &[u8]) -> io::Result<NamedTempFile> {
        let candidate = self.candidate(0o600, note)?;
        Protection::of(&File::open(&self.path)?)?.apply(candidate.as_file())?;
        Ok(candidate)
    }

    fn candidate_for_a_missing_file(&self, text: &Text, note: &[u8]) -> io::Result<NamedTempFile> {
        // Rendered files often hold passwords, so other users get no access, whatever the umask.
        let Some(protection) = &self.file_protection else {
            let is_private = text.has_secret || self.access.mode.is_some();
            return self.candidate(if is_private { 0o600 } else { 0o660 }, note);
        };
        let candidate = self.candidate(0o600, note)?;
        // Where the old protection cannot be given, the file stays private.
        let _ = protection.apply(candidate.as_file());
        Ok(candidate)
    }

    fn make_folder(&self) -> io::Result<()> {
        let folder = folder_of(&self.path);
        if folder.exists() {
            return Ok(());
        }
        fs::create_dir_all(folder)?;
        if let Some(protection) = &self.folder_protection {
            fs::set_permissions(folder, Permissions::from_mode(0o700))?;
            // Where the old protection cannot be given, the folder stays private.
            let _ = protection.apply(&File::open(folder)?);
        }
        Ok(())
    }
}

/// New contents that are ready to go into a file. Dropping a replacement changes nothing.
pub(super) struct Replacement<'a> {
    path: PathBuf,
    text: &'a str,
    /// A file with the new contents. It is always there unless `in_place` is.
    candidate: Option<NamedTempFile>,
    /// The old file, if no candidate can be renamed over it.
    in_place: Option<File>,
}

impl Replacement<'_> {
    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    /// Returns the path of a file with the new contents, for the check.
    pub(super) fn candidate(&mut self) -> io::Result<&Path> {
        let candidate = match self.candidate.take() {
            Some(candidate) => candidate,
            None => {
                // It goes beside the destination if it can, because a check may resolve includes from there.
                let private = |folder: &Path| empty_candidate(folder, &self.path, 0o600);
                let mut candidate = private(folder_of(&self.path)).or_else(|_| private(&std::env::temp_dir()))?;
                candidate.write_all(self.text.as_bytes())?;
                candidate
            }
        };
        Ok(self.candidate.insert(candidate).path())
    }

    /// Puts the new contents in place: by a rename if that is possible, and otherwise by writing over the file.
    pub(super) fn commit(self) -> io::Result<()> {
        if let (Some(candidate), None) = (self.candidate, &self.in_place) {
            match rename_into_place(candidate.as_file(), candidate.path(), &self.path) {
                // The file is a mount point, which no rename can replace.
                Err(error) if error.kind() == ErrorKind::ResourceBusy => {}
                result => return result,
            }
        }
        let file = match self.in_place {
            Some(file) => file,
            None => open_in_place(&self.path)?,
        };
        overwrite(&file, self.text.as_bytes())
    }
}

/// Writes over a file without emptying it first. If that fails, it puts the old contents back.
fn overwrite(mut file: &File, contents: &[u8]) -> io::Result<()> {
    let mut old = Vec::new();
    file.read_to_end(&mut old)?;
    let write = |bytes: &[u8]| {
        file.write_all_at(bytes, 0)?;
        file.set_len(bytes.len() as u64)?;
        file.sync_all()
    };
    write(contents).inspect_err(|_| drop(write(&old)))
}
