//! `/manual/`: the manual of this release, which is built into the binary so that it is at hand in an outage.

use axum::{
    http::Uri,
    response::{IntoResponse, Redirect},
};
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd, html};

use super::{app::HttpResult, fallback::no_route, ui::respond};

const FILES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/manual_files.rs"));

const HEAD: &str = r#"<!doctype html><html lang="en"><meta charset="utf-8"><title>Waypost manual</title>
<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="icon" href="../ui/icon.svg">
<link rel="stylesheet" href="../ui/base.css"><link rel="stylesheet" href="../ui/manual.css">
<nav><a href="README.md">Contents</a> · <a href="../ui">Dashboard</a></nav>
"#;

/// Returns the anchor of the heading whose text `events` start with, as GitHub makes it.
fn anchor(events: &[Event<'_>]) -> String {
    let mut title = String::new();
    for event in events
        .iter()
        .take_while(|event| !matches!(event, Event::End(TagEnd::Heading(_))))
    {
        if let Event::Text(text) | Event::Code(text) = event {
            title.push_str(text);
        }
    }
    let words = title.to_lowercase().replace(' ', "-");
    words.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
}

fn to_html(markdown: &str) -> String {
    let events: Vec<Event<'_>> = Parser::new_ext(markdown, Options::ENABLE_TABLES).collect();
    let mut shown = Vec::new();
    // A link out of the manual leads to a file of the source tree, which the server lacks. Its path is shown instead.
    let mut source_path = None;
    for (at, event) in events.iter().enumerate() {
        let mut event = event.clone();
        match &mut event {
            Event::Start(Tag::Heading { id, .. }) => *id = Some(anchor(&events[at..]).into()),
            Event::Start(Tag::Link { dest_url, .. }) if let Some(path) = dest_url.strip_prefix("../") => {
                source_path = Some(path.to_owned());
                continue;
            }
            Event::End(TagEnd::Link) if let Some(path) = source_path.take() => {
                event = Event::Text(format!(" ({path} in the source)").into());
            }
            _ => {}
        }
        shown.push(event);
    }
    let mut page = HEAD.to_owned();
    html::push_html(&mut page, shown.into_iter());
    page
}

/// Serves a page or a picture. All addresses are relative, so that a proxy can put the manual under any path.
pub(super) async fn file(uri: Uri) -> HttpResult {
    let path = match uri.path().strip_prefix("/manual/") {
        None => return Ok(Redirect::to("manual/").into_response()),
        Some("") => "README.md",
        Some(path) => path,
    };
    match FILES.iter().find(|(name, _)| *name == path) {
        Some((name, text)) if name.ends_with(".md") => respond(name, to_html(&String::from_utf8_lossy(text))),
        Some((name, picture)) => respond(name, *picture),
        None => Err(no_route(uri).await),
    }
}
