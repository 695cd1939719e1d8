//! Replaces a file so that no reader sees half of it.

use std::{
    fs::{self, Permissions},
    io::{self, Write},
    os::unix::fs::{MetadataExt, PermissionsExt, fchown},
    path::Path,
};

use tempfile::NamedTempFile;

/// A hidden file beside `path`, with the same extension, the new contents and the old permissions.
/// Persisting it to `path` replaces that in one step.
pub(in crate::cli) fn draft(path: &Path, contents: &[u8]) -> io::Result<NamedTempFile> {
    let (old, dir) = (fs::metadata(path).ok(), path.parent().filter(|dir| *dir != "").unwrap_or(".".as_ref()));
    let extension = path.extension().map_or_else(String::new, |extension| format!(".{}", extension.display()));
    // Nobody may open it who could not open the old one.
    let mode = Permissions::from_mode(if old.is_some() { 0o600 } else { 0o666 });
    let mut draft =
        tempfile::Builder::new().prefix(".waypost-").suffix(&extension).permissions(mode).tempfile_in(dir)?;
    if let Some(old) = old {
        // Only root may give a file away, but anybody may give it to a group of their own.
        let _ = fchown(&draft, Some(old.uid()), Some(old.gid())).or_else(|_| fchown(&draft, None, Some(old.gid())));
        draft.as_file().set_permissions(old.permissions())?;
    }
    draft.write_all(contents)?;
    Ok(draft)
}
