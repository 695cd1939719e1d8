//! `/v1/snapshot`, and the writing of sections that a stream's snapshot shares with it.

use axum::{extract::State, http::Uri};
use futures_util::stream;
use waypost_api::{Json, LeaseId, Name, Prefixes, SectionInfo, Snapshot};

use super::{
    app::{AppState, HttpResult},
    query::Query,
    read::ReadParams,
    respond,
};
use crate::{
    limits::MAX_BATCH_BYTES,
    service::{self, Chunks, Principal, Walk},
};

/// Writes sections as the items of JSON arrays, a bounded amount at a time.
pub(super) struct SectionWriter {
    walk: Walk,
    values: bool,
    /// How much the open array holds. Set it to zero to start another.
    pub(super) array_bytes: usize,
}

impl SectionWriter {
    pub(super) fn new(snapshot: &service::Snapshot, prefixes: &Prefixes, values: bool) -> Self {
        Self {
            walk: Walk::new(&snapshot.sections, prefixes),
            values,
            array_bytes: 0,
        }
    }

    /// Fills `out` up to the size of a batch, and returns whether any sections are left.
    pub(super) fn write_some(&mut self, out: &mut Chunks) -> bool {
        self.walk.resume(|stored| {
            let start = out.len();
            if start >= MAX_BATCH_BYTES {
                return false;
            }
            if self.array_bytes > 0 {
                out.text(",");
            }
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
        ReadParams,
    ),
    responses((status = 200, description = "The sections at one cursor, sorted by name.", body = Snapshot<Listed>)))]
pub(super) async fn snapshot(State(app): AppState, who: Principal, uri: Uri) -> HttpResult {
    let mut query = Query::parse(&uri)?;
    let prefixes = query.prefixes()?;
    let values = query.flag("values")?.unwrap_or(true);
    let read = ReadParams::finish(query)?;

    let (snapshot, prefixes) = app.service.snapshot(&who, prefixes, read).await?;
    let mut writer = SectionWriter::new(&snapshot, &prefixes, values);
    let mut fill = move |out: &mut Chunks| {
        let has_more = writer.write_some(out);
        if !has_more {
            out.text("]}\n");
        }
        has_more
    };
    let mut first = Chunks::default();
    first.text(&format!(r#"{{"cursor":"{}","sections":["#, snapshot.cursor));
    let mut has_more = fill(&mut first);
    if !has_more {
        return Ok(respond::chunks(snapshot.cursor, first));
    }
    // The rest is encoded as the reader takes it, so a large snapshot is never in memory whole.
    let rest = std::iter::from_fn(move || {
        if !has_more {
            return None;
        }
        let mut out = Chunks::default();
        has_more = fill(&mut out);
        Some(out)
    });
    let body = respond::streamed(
        &tokio::runtime::Handle::current(),
        stream::iter(std::iter::once(first).chain(rest)),
    );
    Ok(respond::ok(snapshot.cursor, respond::JSON, body))
}
