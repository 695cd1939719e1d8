//! `/v1/snapshot`, and the writing of sections that a stream's snapshot shares with it.

use axum::{extract::State, http::Uri};
use futures_util::stream;
use waypost_api::{Json, LeaseId, Name, Prefixes, SectionInfo, Snapshot};

use super::{Answer, Shared, caller::Caller, query::Query, read::ReadOptions, respond};
use crate::{
    feed::{Chunks, View},
    limits::BATCH_BYTES,
    sections::Walk,
};

/// Writes sections as the items of JSON arrays, a bounded amount at a time.
pub(super) struct SectionWriter {
    walk: Walk,
    values: bool,
    /// How much the open array holds. Set it to zero to start another.
    pub(super) array_bytes: usize,
}

impl SectionWriter {
    pub(super) fn new(view: &View, prefixes: &Prefixes, values: bool) -> Self {
        Self { walk: Walk::new(&view.sections, prefixes), values, array_bytes: 0 }
    }

    /// Returns whether any sections are left.
    pub(super) fn write_some(&mut self, out: &mut Chunks) -> bool {
        self.walk.resume(|stored| {
            let start = out.len();
            if start >= BATCH_BYTES {
                return false;
            }
            out.text(if self.array_bytes > 0 { "," } else { "" });
            if self.values {
                out.section(&stored.section);
            } else {
                out.json(&SectionInfo::from(&stored.section));
            }
            self.array_bytes += out.len() - start;
            true
        })
    }
}

/// A section in a snapshot.
#[derive(utoipa::ToSchema)]
#[allow(dead_code, reason = "it describes what `SectionWriter` writes")]
struct Listed {
    name: Name,
    version: u64,
    /// Left out with `values=false`.
    #[schema(required = false)]
    value: Json,
    lease: Option<LeaseId>,
    term: Option<u64>,
}

/// Read all sections under some prefixes
#[utoipa::path(get, path = "/v1/snapshot", operation_id = "get_snapshot", tag = "following",
    params(
        ("prefix" = Option<Vec<String>>, Query, description = "Whole leading segments of names. None means everything."),
        ("values" = Option<bool>, Query, description = "`false` leaves the values out."),
        ReadOptions,
    ),
    responses((status = 200, description = "The sections at one cursor, sorted by name.", body = Snapshot<Listed>)))]
pub(super) async fn snapshot(State(app): Shared, caller: Caller, uri: Uri) -> Answer {
    let mut query = Query::parse(&uri)?;
    let (prefixes, values) = (query.prefixes()?, query.flag("values")?.unwrap_or(true));
    let read = ReadOptions::parse(&mut query)?;
    query.finish()?;
    let prefixes = caller.prefixes(prefixes)?;
    app.source.need_all_held(&prefixes)?;

    let view = read.view(&app, &caller).await?;
    let mut writer = SectionWriter::new(&view, &prefixes, values);
    let mut piece = move |mut out: Chunks| {
        let more = writer.write_some(&mut out);
        out.text(if more { "" } else { "]}\n" });
        (out, more)
    };
    let mut opening = Chunks::default();
    opening.text(&format!(r#"{{"cursor":"{}","sections":["#, view.cursor));
    let body = match piece(opening) {
        (all, false) => respond::whole(all),
        first => {
            let pieces = std::iter::successors(Some(first), move |(_, more)| more.then(|| piece(Chunks::default())));
            respond::streamed(&tokio::runtime::Handle::current(), stream::iter(pieces.map(|(out, _)| out)))
        }
    };
    Ok(respond::ok(view.cursor, respond::JSON, body))
}
