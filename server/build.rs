//! Lists the dashboard's and the manual's files, so that the server can embed them.

use std::{env, fs, io, path::Path};

/// Adds the paths of the files under `folder` that have one of these extensions.
fn collect(folder: &Path, extensions: &[&str], paths: &mut Vec<String>) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() && !path.ends_with("node_modules") {
            collect(&path, extensions, paths)?;
        } else if extensions
            .iter()
            .any(|it| path.extension().is_some_and(|own| own == *it))
            && !path.ends_with("eslint.config.js")
        {
            paths.push(path.display().to_string());
        }
    }
    Ok(())
}

fn main() -> io::Result<()> {
    let out = env::var_os("OUT_DIR").expect("cargo sets OUT_DIR");
    for (folder, extensions) in [("ui", ["js", "css", "svg"]), ("manual", ["md", "png", "svg"])] {
        let mut paths = Vec::new();
        collect(Path::new(folder), &extensions, &mut paths)?;
        paths.sort();
        let entry = |path: &String| {
            let name = &path[folder.len() + 1..];
            format!("({name:?}, include_bytes!(concat!(env!(\"CARGO_MANIFEST_DIR\"), \"/\", {path:?}))),\n")
        };
        let list = format!("&[{}]", String::from_iter(paths.iter().map(entry)));
        fs::write(Path::new(&out).join(format!("{folder}_files.rs")), list)?;
        println!("cargo::rerun-if-changed={folder}");
    }
    Ok(())
}
