//! The README and the pages under `docs/`, as a newcomer follows them.

use std::{fs, os::unix::fs::symlink, path::Path, process::Command};

use waypost_tests::{Folder, Http, Process, example, free_address, in_project, waypost};

fn read(path: &str) -> String {
    fs::read_to_string(in_project(path)).unwrap()
}

/// The code blocks under one heading of the README, without the line that names their language.
fn blocks(heading: &str) -> Vec<String> {
    let readme = read("README.md");
    let part = readme.split("\n## ").find(|part| part.starts_with(heading)).unwrap();
    part.split("```")
        .skip(1)
        .step_by(2)
        .map(|block| block.split_once('\n').unwrap().1.into())
        .collect()
}

#[tokio::test]
async fn the_quick_start_and_the_rust_example_do_what_the_readme_says() {
    let [start, commands] = blocks("Quick start").try_into().unwrap();
    // `./dev run` is a release build and then this, which the test's own build stands in for.
    assert!(start.starts_with("./dev run ") && read("dev").contains(r#"exec "$release/waypost" demo"#));
    let address = free_address();
    let checkout = Folder::with(&[("target/release/.keep", "")]);
    symlink(waypost().get_program(), checkout.path("target/release/waypost")).unwrap();
    let demo =
        Process::start(
            waypost()
                .env("TMPDIR", checkout.root())
                .args(["demo", "--listen", &address.to_string()]),
        );
    demo.prints(&format!("Open http://{address}/ui")).await;
    assert_eq!(Http::new(address).get("/ui").await.status, 200);

    let run = |command: &mut Command| {
        Process::start(
            command
                .current_dir(checkout.root())
                .env("WAYPOST_ENDPOINTS", format!("http://{address}")),
        )
    };
    let commands = [0, 10, 20].into_iter().fold(commands, |text, offset| {
        text.replace(
            &format!("localhost:{}", 7400 + offset),
            &format!("{}:{}", address.ip(), address.port() + offset),
        )
    });
    let [follow, write, service, topology] = commands.lines().collect::<Vec<_>>().try_into().unwrap();
    let shell = |line: &str| run(Command::new("sh").args(["-c", line]));

    assert!(read("client/examples/limits.rs").ends_with(&format!("\n\n{}", blocks("From Rust")[0])));
    let follower = shell(follow);
    let program = run(&mut example("limits"));
    follower.prints(r#""burst":20"#).await;
    program.prints("burst: 20").await;
    assert!(shell(write).finish().await.ok().contains(r#""changed":true"#));
    follower.prints(r#""burst":50"#).await;
    program.prints("burst: 50").await;
    let endpoints = shell(service).finish().await.ok();
    assert!(
        endpoints.contains("api-1") && !endpoints.contains("api-4"),
        "{endpoints}"
    );
    shell(topology).prints("rs3-a").await;
}

#[test]
fn every_link_leads_to_a_file_and_a_heading_and_every_page_is_in_the_readme() {
    let names = fs::read_dir(in_project("docs"))
        .unwrap()
        .map(|entry| entry.unwrap().file_name());
    let pages: Vec<String> = names
        .map(|name| format!("docs/{}", name.display()))
        .filter(|page| page.ends_with(".md"))
        .collect();
    let anchor = |line: &str| {
        let title = line.trim_start_matches('#').trim().to_lowercase();
        title
            .replace(' ', "-")
            .replace(|letter: char| !letter.is_alphanumeric() && letter != '-', "")
    };
    for page in &pages {
        assert!(read("README.md").contains(&format!("]({page})")), "{page}");
        let in_contents = page.replace("docs/", "](") + ")";
        assert!(
            page == "docs/README.md" || read("docs/README.md").contains(&in_contents),
            "{page}"
        );
    }
    for page in pages.iter().map(String::as_str).chain(["README.md"]) {
        let text = read(page);
        let links = text.split("](").skip(1).map(|rest| rest.split_once(')').unwrap().0);
        for link in links.filter(|link| !link.starts_with("https://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let file = if file.is_empty() {
                page.into()
            } else {
                Path::new(page).with_file_name(file)
            };
            let file = file.to_str().unwrap();
            assert!(Path::new(&in_project(file)).exists(), "{page} links to {link}");
            let has_heading = || {
                read(file)
                    .lines()
                    .any(|line| line.starts_with('#') && anchor(line) == heading)
            };
            assert!(heading.is_empty() || has_heading(), "{page} links to {link}");
        }
    }
}
