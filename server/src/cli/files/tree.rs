//! A tree of files as sections: `a/b.yaml` is `a/b`.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use waypost_api::{Json, Name};

use super::{Format, by_extension};
use crate::cli::output;

/// The longest name of a file on the usual file systems.
const FILE_NAME_BYTES: usize = 255;

pub(in crate::cli) struct File {
    pub(in crate::cli) path: PathBuf,
    pub(in crate::cli) value: Json,
}

pub(in crate::cli) type Tree = BTreeMap<Name, File>;

#[derive(Default)]
struct Reader {
    tree: Tree,
    faults: Vec<String>,
    /// The real paths of the folders that lead to the one being read.
    inside: Vec<PathBuf>,
}

/// Reports every file that is at fault, and then fails.
pub(in crate::cli) fn read(root: &Path) -> anyhow::Result<Tree> {
    let mut reader = Reader::default();
    reader.folder(root, "").with_context(|| root.display().to_string())?;
    output::faults(&reader.faults, "nothing was written")?;
    Ok(reader.tree)
}

/// Where `name` goes in a tree, without an extension.
pub(in crate::cli) fn place_of(name: &Name) -> Result<&Path, &'static str> {
    match name.as_str().split('/') {
        segments if segments.clone().any(|segment| segment.starts_with('.')) => Err("its file would be hidden"),
        segments if segments.clone().any(|segment| segment.len() + ".json".len() > FILE_NAME_BYTES) => {
            Err("it is too long for a file's name")
        }
        _ => Ok(name.as_str().as_ref()),
    }
}

impl Reader {
    /// `above` is what the names in it start with.
    fn folder(&mut self, dir: &Path, above: &str) -> anyhow::Result<()> {
        let real = dir.canonicalize()?;
        ensure!(!self.inside.contains(&real), "it links to a folder that it is in");
        let mut names = fs::read_dir(dir)?.map(|entry| Ok(entry?.file_name())).collect::<anyhow::Result<Vec<_>>>()?;
        names.sort();
        self.inside.push(real);
        // That also skips the `..data` folders of a ConfigMap, whose files have links of their own.
        for name in names.iter().filter(|name| !name.as_encoded_bytes().starts_with(b".")) {
            let path = dir.join(name);
            if let Err(error) = self.entry(&path, above) {
                self.faults.push(format!("{}: {error:#}", path.display()));
            }
        }
        self.inside.pop();
        Ok(())
    }

    fn entry(&mut self, path: &Path, above: &str) -> anyhow::Result<()> {
        let named = |part: Option<&std::ffi::OsStr>| {
            part.and_then(|part| part.to_str()).map(|part| format!("{above}{part}")).context("its name is not UTF-8")
        };
        let kind = fs::metadata(path).context("it cannot be read, or is a link to nothing");
        // A broken link with no extension may have led to a folder, whose sections would then be pruned.
        if kind.as_ref().map_or(path.extension().is_none(), fs::Metadata::is_dir) {
            kind?;
            return self.folder(path, &(named(path.file_name())? + "/"));
        }
        if Format::of(path).is_none() {
            output::complain(&format!("skipped {}: it is not .json, .yaml, .yml, .toml or .txt", path.display()));
            return Ok(());
        }
        ensure!(kind?.is_file(), "it is not a regular file");
        let name = named(path.file_stem())?;
        let name: Name = name.parse().with_context(|| format!("{name:?} cannot name a section"))?;
        match self.tree.entry(name) {
            Entry::Occupied(other) => {
                bail!("{} is the section {:?} too; remove one of them", other.get().path.display(), other.key())
            }
            Entry::Vacant(place) => place.insert(File { path: path.into(), value: by_extension(path)? }),
        };
        Ok(())
    }
}
