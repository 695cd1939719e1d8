//! Reads a folder of Consul's service files, in JSON or HCL.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow, ensure};
use serde_json::{Map, Value};
use waypost_api::Json;

use super::{
    checks::{CheckDefinition, Origin},
    definitions::{Definitions, LocalService, parse_check},
    hcl,
};
use crate::{
    consul::Fields,
    error::{ApiError, quoted},
    limits::MAX_CONSUL_BODY_BYTES,
    tools::files::{decode, read_at_most},
};

fn plain(error: ApiError) -> anyhow::Error {
    anyhow!(error.0.detail)
}

/// Reads the `.json` and `.hcl` files of `dir`, for the node `node`. It blocks.
///
/// The error names the fault of each file and each service, so that a folder can be mended in one go.
pub(super) fn read_folder(dir: &Path, node: &str) -> anyhow::Result<Definitions> {
    let paths = fs::read_dir(dir).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = paths.with_context(|| format!("cannot read the folder {dir:?}"))?;
    paths.sort();
    let mut definitions = Definitions::default();
    let mut faults = Faults::default();
    let mut lone_checks = Vec::new();
    for path in &paths {
        let Some(mut fields) = faults.note(path, read_file(path)) else {
            continue;
        };
        for service in faults.note(path, fields.one_or_many("Service").map_err(plain)) {
            faults.note(path, add_service(&mut definitions, service, node));
        }
        for check in faults.note(path, fields.one_or_many("Check").map_err(plain)) {
            let check = parse_check(check, Origin::File).map(Some).map_err(plain);
            lone_checks.extend(
                faults
                    .note(path, check.context("in a check"))
                    .map(|check| (path, check)),
            );
        }
        // Consul's own settings often share the folder.
        let ignored = fields.left().map(|setting| format!("{}: {setting}", path.display()));
        definitions.ignored.extend(ignored);
    }
    // These come last, since a check may name the service of a later file.
    for (path, check) in lone_checks {
        faults.note(path, add_check(&mut definitions, check));
    }
    ensure!(faults.0.is_empty(), "{}", faults.0.join(". "));
    Ok(definitions)
}

/// The first faults that have been found.
#[derive(Default)]
struct Faults(Vec<String>);

impl Faults {
    const MAX: usize = 20;

    /// Returns the value of `result`, or else notes its fault and returns an empty value.
    fn note<T: Default>(&mut self, path: &Path, result: anyhow::Result<T>) -> T {
        result.unwrap_or_else(|error| {
            if self.0.len() < Self::MAX {
                self.0.push(format!("cannot use {path:?}: {error:#}"));
            }
            T::default()
        })
    }
}

/// Returns `None` for what is not a service file, such as an editor's backup.
fn read_file(path: &Path) -> anyhow::Result<Option<Fields>> {
    let is_hidden = path
        .file_name()
        .is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
    if is_hidden || !(extension == "json" || extension == "hcl") || path.is_dir() {
        return Ok(None);
    }
    ensure!(fs::metadata(path)?.is_file(), "it is not a regular file");
    let bytes = read_at_most(File::open(path)?, MAX_CONSUL_BODY_BYTES as u64);
    let text = decode(&bytes.with_context(|| format!("a service file has at most {MAX_CONSUL_BODY_BYTES} bytes"))?)?;
    let fields: Map<String, Value> = if extension == "hcl" {
        hcl::parse(&text)?
    } else {
        text.parse::<Json>()?.decode().context("it must hold an object")?
    };
    Ok(Some(fields.into()))
}

fn add_service(definitions: &mut Definitions, fields: Fields, node: &str) -> anyhow::Result<()> {
    let name: String = fields.clone().take("Name").unwrap_or_default();
    let parsed = LocalService::parse(fields, Origin::File).map_err(plain);
    let (service, checks) = parsed.with_context(|| format!("in the service {}", quoted(&name)))?;
    let id = &service.definition.id;
    ensure!(
        !definitions.services.contains_key(id),
        "two services have the id {id:?}; give each its own"
    );
    definitions.add_service(node, service, Vec::new()).map_err(plain)?;
    checks.into_iter().try_for_each(|check| add_check(definitions, check))
}

fn add_check(definitions: &mut Definitions, check: CheckDefinition) -> anyhow::Result<()> {
    ensure!(
        !definitions.checks.contains_key(&check.id),
        "two checks have the id {:?}; give each its own",
        check.id
    );
    definitions.add_check(check).map_err(plain)
}
