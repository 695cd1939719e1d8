//! Replacing a file so that a crash leaves the old one or the new.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::Path,
};

/// Writes `parts` to `draft`, and renames that to `path`. Returns the file, open at its end.
pub(crate) fn replace(path: &Path, draft: &Path, parts: &[&[u8]]) -> io::Result<File> {
    let mut options = File::options();
    // Configuration and messages often hold secrets.
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let mut file = options.write(true).create(true).truncate(true).open(draft)?;
    parts.iter().try_for_each(|part| file.write_all(part))?;
    file.sync_all()?;
    fs::rename(draft, path)?;
    // Not every system can sync a directory, and the file is whole either way.
    let _ = std::path::absolute(path).and_then(|path| File::open(path.parent().unwrap_or(&path))?.sync_all());
    Ok(file)
}
