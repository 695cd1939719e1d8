//! Checks which parts of the server use which. A part is a folder or a file directly in `server/src`.
//!
//! A part is charged with the part that it names, and not with the one that defines the item. So what `service`
//! re-exports belongs to its interface, and the re-export counts as a use by `service`.

use std::collections::BTreeSet;

use crate::{
    resolve::{Target, resolve},
    source::Crate,
};

/// The layers, from the top down. A part may use only the parts of lower rows.
const ROWS: &[&[&str]] = &[
    &[ROOT, "main"],
    &["cli"],
    &["node"],
    &["agent"],
    FRONT_ENDS,
    &["service"],
    &["leader", "membership", "relay"],
    &["raft"],
    &["apply", "transport"],
    &["storage", "feed", "net"],
    &["state", "workers"],
    BOTTOM_ROW,
];

/// The part that `lib.rs` is.
const ROOT: &str = "lib";
const FRONT_ENDS: &[&str] = &["http", "dns", "consul"];
const BOTTOM_ROW: &[&str] = &["error", "limits", "metrics", "duration", "runtime"];

/// The one part outside the rows. It works through `waypost-client`, as any other program would.
const TOOLS: &str = "tools";

/// Libraries that are each wrapped by one part, with that part. No other part may name them.
const WRAPPED_LIBRARIES: &[(&str, &str)] = &[("openraft", "raft"), ("rocksdb", "storage"), ("clap", "cli")];

/// What `state` may not name, because every member must compute the same state from the same commands.
const FORBIDDEN_IN_STATE: &[&[&str]] = &[&["tokio"], &["axum"], &["fastrand"], &["std", "fs"], &["Instant"]];

/// Describes each breach of the rules, once for each file.
pub(crate) fn violations(krate: &Crate) -> Vec<String> {
    let mut violations = BTreeSet::new();
    for file in krate.files.keys() {
        let part = part_of_file(file);
        if !is_known(part) {
            violations.insert(format!("`{part}` is not in the table of layers"));
        }
    }
    for (module_path, module) in &krate.modules {
        let file = &module.file;
        let user = part_of_file(file);
        for path in module.used.iter().chain(&module.reexported) {
            for used in parts_named(krate, module_path, path) {
                if let Err(rule) = check_use(user, used) {
                    violations.insert(format!("{file} uses `{used}`, but {rule}"));
                }
            }
            if let Err(breach) = check_outside_name(user, path) {
                violations.insert(format!("{file} {breach}"));
            }
        }
    }
    violations.into_iter().collect()
}

fn part_of_file(file: &str) -> &str {
    file.split(['/', '.']).next().unwrap()
}

fn row_of(part: &str) -> Option<usize> {
    ROWS.iter().position(|row| row.contains(&part))
}

fn is_known(part: &str) -> bool {
    part == TOOLS || row_of(part).is_some()
}

/// Returns the parts that `path` enters by way of the crate's root, when it is written in `module`.
fn parts_named<'a>(krate: &'a Crate, module: &[String], path: &[String]) -> Vec<&'a str> {
    let keywords = path
        .iter()
        .take_while(|segment| ["crate", "super", "self"].contains(&segment.as_str()))
        .count();
    // Any other path starts with a child or an import, and the import is checked itself.
    if keywords == 0 && !module.is_empty() {
        return Vec::new();
    }
    let starts_at_root = resolve(krate, module, &path[..keywords])
        .iter()
        .any(|start| matches!(start, Target::Module(start) if start.is_empty()));
    if !starts_at_root {
        return Vec::new();
    }
    let up_to_first_name = &path[..path.len().min(keywords + 1)];
    let targets = resolve(krate, module, up_to_first_name);
    targets
        .iter()
        .map(|(Target::Module(module) | Target::ItemIn(module))| part_of_file(&krate.modules[module].file))
        .collect()
}

/// Checks that the part `user` may use the part `used`. The error is the rule that forbids it.
fn check_use(user: &str, used: &str) -> Result<(), &'static str> {
    if user == used || (user == "error" && used == "limits") {
        return Ok(());
    }
    if user == TOOLS {
        return Err("`tools` may use nothing else in the crate");
    }
    if used == TOOLS {
        return match user {
            "cli" | "node" | "agent" => Ok(()),
            _ => Err("only `cli`, `node` and `agent` may use it"),
        };
    }
    // A part that the table lacks is reported once, and not for each use.
    let (Some(user_row), Some(used_row)) = (row_of(user), row_of(used)) else {
        return Ok(());
    };
    if used_row <= user_row {
        return Err("a part may use only lower rows");
    }
    if FRONT_ENDS.contains(&user) && !["service", "net"].contains(&used) && !BOTTOM_ROW.contains(&used) {
        return Err("a front end may use only `service`, `net` and the bottom row");
    }
    Ok(())
}

/// Checks that `part` may name `path`, if that is something outside the crate. The error says what is wrong.
fn check_outside_name(part: &str, path: &[String]) -> Result<(), String> {
    for &(library, wrapper) in WRAPPED_LIBRARIES {
        if path[0] == library && part != wrapper {
            return Err(format!("names `{library}`, which only `{wrapper}` may"));
        }
    }
    if part == "state" {
        for &forbidden in FORBIDDEN_IN_STATE {
            if path.windows(forbidden.len()).any(|segments| segments == forbidden) {
                return Err(format!("names `{}`, which `state` may not", forbidden.join("::")));
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the violations in a crate that has every part, where the `mod.rs` of `part` holds `text`.
    fn violations_with(part: &str, text: &str) -> Vec<String> {
        let mut parts: BTreeSet<&str> = ROWS[1..].concat().into_iter().collect();
        parts.extend([TOOLS, part]);
        let mut lib = String::from("pub use cli::Item as Exported; fn in_root() {}");
        let mut files = Vec::new();
        for name in parts {
            lib += &format!("mod {name};");
            let extra = if name == part { text } else { "" };
            files.push((format!("{name}/mod.rs"), format!("pub struct Item; {extra}")));
        }
        files.push(("lib.rs".into(), lib));
        let files: Vec<_> = files
            .iter()
            .map(|(path, text)| (path.as_str(), text.as_str()))
            .collect();
        violations(&Crate::in_memory(&files))
    }

    #[track_caller]
    fn assert_allowed(part: &str, text: &str) {
        assert_eq!(violations_with(part, text), [""; 0], "{part}: {text}");
    }

    #[track_caller]
    fn assert_refused(part: &str, text: &str, reason: &str) {
        let found = violations_with(part, text);
        assert!(
            found.len() == 1 && found[0].contains(reason),
            "{part}: {text}: {found:?}"
        );
    }

    #[test]
    fn a_part_uses_only_lower_rows() {
        assert_allowed("raft", "use crate::{apply::Item, limits, raft, state};");
        assert_allowed("error", "use crate::limits::Item;");
        assert_allowed("state", "#[cfg(test)] use crate::storage::Item;");
        assert_refused(
            "state",
            "use crate::storage::Item;",
            "state/mod.rs uses `storage`, but a part may use only",
        );
        assert_refused("feed", "fn f(_: super::net::Item) {}", "uses `net`");
        assert_refused("feed", "mod inner { pub use super::super::raft::*; }", "uses `raft`");
        assert_refused("limits", "use crate::error::Item;", "uses `error`");
        assert_refused("node", "use crate::Exported;", "uses `cli`");
        assert_refused("node", "fn f() { crate::in_root() }", "uses `lib`");
        assert_refused("node", "use crate::*;", "uses `lib`");
    }

    #[test]
    fn a_front_end_uses_only_service_net_and_the_bottom_row() {
        assert_allowed("http", "use crate::{error, metrics, net, service};");
        assert_refused("http", "use crate::dns;", "only lower rows");
        for &front_end in FRONT_ENDS {
            assert_refused(front_end, "use crate::feed::Item;", "a front end may use only");
        }
    }

    #[test]
    fn tools_stands_apart() {
        assert_allowed("cli", "use crate::tools::Item;");
        assert_allowed("node", "use crate::tools::Item;");
        assert_refused("service", "use crate::tools::Item;", "only `cli`, `node` and `agent`");
        assert_refused("tools", "use crate::limits::Item;", "nothing else in the crate");
    }

    #[test]
    fn a_part_that_the_table_lacks_is_refused() {
        assert_refused("helpers", "", "`helpers` is not in the table");
        let krate = Crate::in_memory(&[("lib.rs", "mod util;"), ("util.rs", "")]);
        assert_eq!(violations(&krate), ["`util` is not in the table of layers"]);
    }

    #[test]
    fn only_its_wrapper_names_a_wrapped_library() {
        for &(library, wrapper) in WRAPPED_LIBRARIES {
            let text = format!("use {library}::Thing;");
            assert_allowed(wrapper, &text);
            assert_refused("node", &text, &format!("names `{library}`"));
        }
        assert_refused("tools", "#[derive(Clone, clap::Args)] struct Flags;", "names `clap`");
        assert_refused("apply", "fn f() -> ::openraft::Vote {}", "names `openraft`");
    }

    #[test]
    fn state_names_no_clock_disk_randomness_or_http() {
        assert_allowed(
            "state",
            "use std::time::Duration; #[cfg(test)] mod tests { use fastrand::Rng; }",
        );
        assert_allowed("feed", "use std::{fs, time::Instant};");
        assert_refused("state", "#[tokio::main] async fn f() {}", "`tokio`");
        assert_refused("state", "use axum::http::StatusCode;", "`axum`");
        assert_refused("state", "fn f() { vec![fastrand::u8(..)]; }", "`fastrand`");
        assert_refused("state", "use std::{fmt, fs::File};", "`std::fs`");
        assert_refused("state", "use std::time::*; fn f() { Instant::now(); }", "`Instant`");
    }
}
