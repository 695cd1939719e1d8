//! Reads a folder of Consul's service files, in JSON or HCL.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow, bail, ensure};
use serde_json::{Map, Value};
use waypost_api::Json;

use super::{
    checks::{CheckDefinition, Origin},
    definitions::{Definitions, LocalService, parse_check},
};
use crate::{
    consul::Fields,
    error::ApiError,
    limits::MAX_CONSUL_BODY_BYTES,
    tools::files::{decode, read_at_most},
};

fn plain(error: ApiError) -> anyhow::Error {
    anyhow!(error.0.detail)
}

/// Reads the `.json` and `.hcl` files of `dir`, for the node `node`. It blocks.
pub(super) fn read_folder(dir: &Path, node: &str) -> anyhow::Result<Definitions> {
    let paths = fs::read_dir(dir).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = paths.with_context(|| format!("cannot read the folder {dir:?}"))?;
    paths.sort();
    let mut definitions = Definitions::default();
    let mut lone_checks = Vec::new();
    for path in &paths {
        let mut read = || {
            let Some(fields) = read_file(path)? else {
                return Ok(Vec::new());
            };
            add_file(&mut definitions, path, fields, node)
        };
        let checks = read().with_context(|| format!("cannot use {path:?}"))?;
        lone_checks.extend(checks.into_iter().map(|check| (path, check)));
    }
    // These come last, since a check may name the service of a later file.
    for (path, check) in lone_checks {
        add_check(&mut definitions, check).with_context(|| format!("cannot use {path:?}"))?;
    }
    Ok(definitions)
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
        hcl::from_str(&text)?
    } else {
        text.parse::<Json>()?.decode().context("it must hold an object")?
    };
    Ok(Some(fields.into()))
}

/// Adds a file's services, and returns the checks that stand alone in it.
fn add_file(
    definitions: &mut Definitions,
    path: &Path,
    mut fields: Fields,
    node: &str,
) -> anyhow::Result<Vec<CheckDefinition>> {
    for service in fields.one_or_many("Service").map_err(plain)? {
        let (service, checks) = LocalService::parse(service, Origin::File).map_err(plain)?;
        let id = &service.definition.id;
        if definitions.services.contains_key(id) {
            bail!("two services have the id {id:?}; give each its own");
        }
        definitions.add_service(node, service, Vec::new()).map_err(plain)?;
        checks.into_iter().try_for_each(|check| add_check(definitions, check))?;
    }
    let checks = fields.one_or_many("Check").map_err(plain)?.into_iter();
    let checks = checks
        .map(|check| parse_check(check, Origin::File).map_err(plain))
        .collect();
    // Consul's own settings often share the folder.
    definitions
        .ignored
        .extend(fields.left().map(|setting| format!("{}: {setting}", path.display())));
    checks
}

fn add_check(definitions: &mut Definitions, check: CheckDefinition) -> anyhow::Result<()> {
    ensure!(
        !definitions.checks.contains_key(&check.id),
        "two checks have the id {:?}; give each its own",
        check.id
    );
    definitions.add_check(check).map_err(plain)
}
