//! `waypost export`

use std::{
    collections::HashSet,
    fs,
    path::{Path, PathBuf},
};

use anyhow::Context;
use serde_json::json;
use waypost_api::{Prefix, Section};

use super::{
    Connect,
    edits::belongs_to_a_program,
    files::{self, Format, tree},
    output,
};

#[derive(clap::Args)]
pub(super) struct Export {
    /// Where to write the tree: the section a/b becomes a/b.json
    dir: PathBuf,
    /// Only what is under this prefix. It may be repeated [default: everything]
    #[arg(long, value_name = "PREFIX")]
    prefix: Vec<Prefix>,
}

/// The files in `dir` that apply would read.
fn files_in(dir: &Path) -> impl Iterator<Item = PathBuf> {
    let paths = fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
    paths.filter(|path| Format::of(path).is_some() && path.is_file())
}

fn write(path: &Path, section: &Section) -> anyhow::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    // A link stays one.
    let path = path.canonicalize().unwrap_or_else(|_| path.into());
    files::draft(&path, (section.value.pretty() + "\n").as_bytes())?.persist(path)?;
    Ok(())
}

impl Export {
    pub(super) async fn run(self, connect: &Connect) -> anyhow::Result<()> {
        let snapshot = connect.client()?.snapshot(&self.prefix).await?;
        let (owned, sections): (Vec<_>, Vec<_>) =
            snapshot.sections.iter().partition(|section| belongs_to_a_program(section));
        let (mut files, mut left_out) = (Vec::new(), Vec::new());
        for section in sections {
            match tree::place_of(&section.name) {
                Ok(place) => files.push((self.dir.join(place).with_added_extension("json"), section)),
                Err(why) => left_out.push(format!("{:?} is left out: {why}", section.name)),
            }
        }
        check_for_twins(files.iter().map(|(path, _)| &**path).collect())?;

        fs::create_dir_all(&self.dir).with_context(|| self.dir.display().to_string())?;
        let mut written = 0;
        for (path, section) in files {
            match write(&path, section) {
                Ok(()) => written += 1,
                Err(error) => left_out.push(format!("{:?} is left out: {}: {error}", section.name, path.display())),
            }
        }
        let (cursor, count) = (snapshot.cursor, output::count(written, "section"));
        let rest =
            if owned.is_empty() { String::new() } else { format!(", without {} of running programs", owned.len()) };
        let line = format!("exported {count} to {}{rest}, at cursor {cursor}", self.dir.display());
        connect.print(&json!({"cursor": cursor, "sections": written}), line)?;
        output::faults(&left_out, "the export is not complete")
    }
}

/// `a.json` beside `a.yaml` would make the tree ambiguous, and deleting the other would lose its comments.
fn check_for_twins(paths: HashSet<&Path>) -> anyhow::Result<()> {
    let dirs: HashSet<&Path> = paths.iter().filter_map(|path| path.parent()).collect();
    let others = dirs.into_iter().flat_map(files_in).filter(|file| !paths.contains(&**file));
    let mut twins: Vec<String> = others
        .filter(|file| paths.contains(&*file.with_extension("json")))
        .map(|file| {
            format!("{} is a section that would be exported as .json; remove it, or use another folder", file.display())
        })
        .collect();
    twins.sort();
    output::faults(&twins, "nothing was written")
}
