//! Reads the files of templates, and of what they include.

use std::path::{Component, Path, PathBuf};

use anyhow::ensure;
use minijinja::{Environment, Error, ErrorKind};

use super::spelling;
use crate::tools::files;

pub(super) fn read(path: &Path) -> anyhow::Result<String> {
    let source = files::decode(&files::read_file(path)?)?;
    // A failed download or a save that is half done leaves an empty file.
    ensure!(
        !source.trim().is_empty(),
        "the template is empty; to render an empty file, write a {{# comment #}} in it"
    );
    Ok(source)
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

/// Lets a template include, import or extend a file, by a path that is relative to itself.
///
/// The file must be in or below the folder of one of `templates`, since its name may come from a section.
pub(super) fn allow_includes(environment: &mut Environment<'static>, templates: &[PathBuf]) {
    let folders = Vec::from_iter(templates.iter().map(|path| folder_of(path).to_owned()));
    environment
        .set_path_join_callback(|name, parent| folder_of(parent.as_ref()).join(name).display().to_string().into());
    environment.set_loader(move |name| {
        let refusal = |why: String| Error::new(ErrorKind::InvalidOperation, format!("cannot include {name:?}: {why}"));
        let path = Path::new(name);
        let descends = |rest: &Path| {
            rest.components()
                .all(|it| matches!(it, Component::Normal(_) | Component::CurDir))
        };
        if !folders
            .iter()
            .any(|folder| path.strip_prefix(folder).is_ok_and(descends))
        {
            return Err(refusal(
                "give a path below the template's folder, with no \"..\"".into(),
            ));
        }
        if !path.exists() {
            return Ok(None);
        }
        let source = read(path).map_err(|error| refusal(format!("{error:#}")))?;
        spelling::prepare(name, &source).map(Some)
    });
}
