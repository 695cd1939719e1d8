//! Reads a tree of files as sections: `a/b.yaml` is `a/b`, and `a/b.conf` is `a/b.conf`.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow, ensure};
use waypost_api::{Candidate, Json, Name};

use super::{
    layers::Layers,
    layout::{Layout, file_name, folders_of, is_hidden},
    text::read_file,
};
use crate::tools::report::{Faults, Notify};

/// The files of a tree, without their contents. Hidden folders are left out, which also skips the `..data` folders of
/// a ConfigMap, whose files have links of their own.
#[derive(Default)]
pub(crate) struct Listing {
    pub(crate) files: Vec<Listed>,
    /// The paths of the empty folders, relative to the root.
    empty_folders: Vec<String>,
    /// A line for each entry that could not be listed.
    faults: Vec<String>,
    /// The real paths of the folders that lead to the one being listed.
    ancestors: Vec<PathBuf>,
}

/// One file of a [`Listing`].
pub(crate) struct Listed {
    pub(crate) path: PathBuf,
    /// The file's path relative to the root.
    pub(crate) relative: String,
}

impl Listing {
    pub(crate) fn of(root: &Path) -> anyhow::Result<Self> {
        let mut listing = Self::default();
        listing
            .add_folder(root, "")
            .with_context(|| root.display().to_string())?;
        Ok(listing)
    }

    fn add_folder(&mut self, dir: &Path, relative: &str) -> anyhow::Result<()> {
        let real = dir.canonicalize()?;
        ensure!(real.is_dir(), "it is not a folder; for a single file, use put --file");
        ensure!(!self.ancestors.contains(&real), "it links to a folder that it is in");
        let mut names = fs::read_dir(dir)?
            .map(|entry| Ok(entry?.file_name()))
            .collect::<anyhow::Result<Vec<_>>>()?;
        names.sort();
        if names.is_empty() {
            self.empty_folders.push(relative.into());
        }
        self.ancestors.push(real);
        for name in names {
            let path = dir.join(&name);
            let relative = Path::new(relative).join(&name).to_string_lossy().into_owned();
            if let Err(error) = self.add_entry(&path, relative) {
                self.faults.push(format!("{}: {error:#}", path.display()));
            }
        }
        self.ancestors.pop();
        Ok(())
    }

    fn add_entry(&mut self, path: &Path, relative: String) -> anyhow::Result<()> {
        if file_name(&relative).starts_with('.') && !path.is_file() {
            return Ok(());
        }
        // A broken link is a fault whatever its name, because it may have led to a folder of sections.
        if fs::metadata(path)
            .context("it cannot be read, or is a link to nothing")?
            .is_dir()
        {
            return self.add_folder(path, &relative);
        }
        self.files.push(Listed {
            path: path.into(),
            relative,
        });
        Ok(())
    }
}

/// The files of one section, one from each tree that has it.
pub(crate) struct Merged {
    pub(crate) layers: Layers,
    pub(crate) value: Json,
    /// Whether the last file has no bytes at all.
    pub(crate) is_empty: bool,
}

/// One or more trees of files, read as sections. A later tree is merged over the earlier ones.
#[derive(Default)]
pub(crate) struct Tree {
    roots: Vec<PathBuf>,
    /// The files of each section. [`Tree::read`] never leaves it empty.
    pub(crate) sections: BTreeMap<Name, Merged>,
    /// The paths of the empty folders, relative to their roots.
    pub(crate) empty_folders: Vec<String>,
    /// The names that a file may have been meant to have, each with that file.
    namesakes: HashMap<String, PathBuf>,
    /// The sections of which some file is at fault.
    faulty: HashSet<String>,
}

impl Tree {
    /// Reads every file under `roots`, and tells `notify` of those that it skips. It fails with all the files that are
    /// at fault, or if a root has no file to read.
    pub(crate) fn read(roots: &[PathBuf], layout: &Layout, notify: Notify) -> anyhow::Result<Self> {
        let (tree, faults) = Self::read_sound_part(roots, layout, notify)?;
        Faults::check(faults, "nothing was written")?;
        Ok(tree)
    }

    /// Reads the sections whose files are all sound, and returns them with a line for each file that is not.
    pub(crate) fn read_sound_part(
        roots: &[PathBuf],
        layout: &Layout,
        notify: Notify,
    ) -> anyhow::Result<(Self, Vec<String>)> {
        let mut tree = Self {
            roots: roots.into(),
            ..Self::default()
        };
        let mut faults = Vec::new();
        for root in roots {
            faults.extend(tree.add_root(root, layout, notify)?);
        }
        tree.sections.retain(|name, _| !tree.faulty.contains(name.as_str()));
        Ok((tree, faults))
    }

    /// Merges in the files under `root`, and returns their faults.
    fn add_root(&mut self, root: &Path, layout: &Layout, notify: Notify) -> anyhow::Result<Vec<String>> {
        let Listing {
            files,
            empty_folders,
            mut faults,
            ..
        } = Listing::of(root)?;
        self.empty_folders.extend(empty_folders);
        let mut paths = HashMap::new();
        for file in &files {
            let section = layout.section_of(&file.relative);
            for name in namesakes(&file.relative, section.is_some()) {
                self.namesakes.insert(name.into(), file.path.clone());
            }
            let Some(name) = section else {
                report_skipped(file, notify);
                continue;
            };
            let added = match paths.insert(name, &file.path) {
                Some(other) => Err(anyhow!(
                    "{} is the section {name:?} too; remove one of them",
                    other.display()
                )),
                None => self.add(root, file, name, layout),
            };
            if let Err(error) = added {
                faults.push(format!("{}: {error:#}", file.path.display()));
                self.faulty.insert(name.into());
            }
        }
        // An empty tree is what a volume that is not mounted, or a checkout that failed, looks like.
        ensure!(
            !paths.is_empty() || !faults.is_empty(),
            "{} has no files to apply; check the path",
            root.display()
        );
        Ok(faults)
    }

    fn add(&mut self, root: &Path, file: &Listed, name: &str, layout: &Layout) -> anyhow::Result<()> {
        ensure!(
            file.path.strip_prefix(root).is_ok_and(|path| path.to_str().is_some()),
            "its name is not UTF-8"
        );
        ensure!(file.path.is_file(), "it is not a regular file");
        let name: Name = name
            .parse()
            .with_context(|| format!("{name:?} cannot name a section"))?;
        let bytes = read_file(&file.path)?;
        let own = layout.parse(&file.relative, &bytes)?;
        ensure!(
            Candidate::section_of(name.as_str()).is_none() || own.decode::<Candidate>().is_err(),
            "it is the candidate of a staged rollout, which it would start again; remove the file"
        );
        ensure!(
            own.as_str() != "null" || !self.sections.contains_key(&name),
            "it is null, which would wipe the earlier tree's value; to change nothing, remove the file"
        );
        let (mut layers, value) = match self.sections.remove(&name) {
            Some(earlier) => (earlier.layers, earlier.value.merged(&own)),
            None => (Layers::default(), own.clone()),
        };
        layers.push(&file.path, own);
        let is_empty = bytes.is_empty();
        self.sections.insert(
            name,
            Merged {
                layers,
                value,
                is_empty,
            },
        );
        Ok(())
    }

    /// Returns a file that may be meant as the section `name`, although it is skipped or read under another name.
    pub(crate) fn namesake_of(&self, name: &Name) -> Option<&Path> {
        self.namesakes.get(name.as_str()).map(PathBuf::as_path)
    }

    /// Describes what would have kept `export` from writing the section `name` into this tree, if anything would.
    pub(crate) fn obstacle_to(&self, name: &Name) -> Option<&'static str> {
        let paths = |relative: String| self.roots.iter().map(move |root| root.join(&relative));
        if paths(format!("{name}.json")).any(|path| path.is_dir()) {
            Some("a folder has the name that its file needs")
        } else if folders_of(name)
            .flat_map(|folder| paths(folder.into()))
            .any(|path| path.is_file())
        {
            Some("a file has the name that its folder needs")
        } else {
            None
        }
    }
}

/// Returns the file's path with and without its extension. A skipped file, such as `db.yaml.j2`, may have several
/// extensions, and then each is taken off in turn.
fn namesakes(path: &str, is_read: bool) -> impl Iterator<Item = &str> {
    let name_starts = path.len() - file_name(path).len();
    let dots = path
        .rmatch_indices('.')
        .map(|(at, _)| at)
        .take_while(move |at| *at > name_starts);
    let stems = dots.take(if is_read { 1 } else { usize::MAX }).map(|at| &path[..at]);
    std::iter::once(path).chain(stems)
}

fn report_skipped(file: &Listed, notify: Notify) {
    let why = match file_name(&file.relative) {
        // A `.env` file is often kept out of version control for its passwords, so it is sent only on request.
        ".env" => "it is hidden; --text .env takes it as text",
        name if is_hidden(name) => return,
        _ => "its extension is of no known format; --text GLOB takes it as text",
    };
    notify(&format!("skipped {}: {why}", file.path.display()));
}
