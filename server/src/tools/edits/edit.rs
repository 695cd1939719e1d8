//! An edit of one section, and the read that edits are worked out from.

use std::collections::BTreeMap;

use waypost_api::{Candidate, Cursor, Json, Name, Section, Standard, limits::PREFIXES};
use waypost_client::{Client, Error};

use crate::tools::files::Layers;

/// The most bytes of prefixes in one request. Percent-encoding may triple them, and a URL holds 64 KiB.
const MAX_PREFIX_BYTES: usize = 16 << 10;
/// The most small requests that a command has under way at once.
pub(crate) const MAX_CONCURRENT_REQUESTS: usize = 16;

/// A change to one section.
#[derive(Clone)]
pub(crate) struct Edit {
    pub(crate) name: Name,
    /// The section as it was read, or `None` if it was absent.
    pub(crate) old: Option<Section>,
    /// The value to write, or `None` to delete the section.
    pub(crate) new: Option<Json>,
    /// The files that the value was merged from. It is empty for an edit that comes from no tree.
    pub(crate) layers: Layers,
    /// Whether there were several trees, so that a diff should name the file behind each change.
    pub(crate) is_overlaid: bool,
}

impl Edit {
    /// Returns the version that the edit replaces, which is 0 for an absent section.
    pub(crate) fn previous(&self) -> u64 {
        self.old.as_ref().map_or(0, |old| old.version)
    }

    /// Returns the file behind each change, by its JSON Pointer. It is empty unless there were several trees.
    pub(crate) fn origins(&self) -> BTreeMap<String, String> {
        if !self.is_overlaid {
            return BTreeMap::new();
        }
        self.layers
            .origins(self.old.as_ref().map(|old| &old.value), self.new.as_ref())
    }
}

/// The sections under some prefixes, each as it was at `cursor` or later.
pub(crate) struct Present {
    pub(crate) cursor: Cursor,
    pub(crate) sections: BTreeMap<Name, Section>,
}

impl Present {
    /// Reads the sections under `prefixes`, in as many requests as their length needs.
    pub(crate) async fn read(
        client: &Client,
        prefixes: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Self, Error> {
        let prefixes: Vec<_> = prefixes.into_iter().collect();
        let longest = prefixes.iter().map(|prefix| prefix.as_ref().len()).max().unwrap_or(0);
        let mut cursor = None;
        let mut sections = BTreeMap::new();
        for chunk in prefixes.chunks((MAX_PREFIX_BYTES / (longest + 1)).clamp(1, PREFIXES)) {
            let snapshot = client.snapshot(chunk).await?;
            cursor.get_or_insert(snapshot.cursor);
            sections.extend(
                snapshot
                    .sections
                    .into_iter()
                    .map(|section| (section.name.clone(), section)),
            );
        }
        let cursor = match cursor {
            Some(cursor) => cursor,
            None => client.txn().dry_run().await?.cursor,
        };
        Ok(Self { cursor, sections })
    }

    /// Returns the edit that gives `name` the value `new`, or `None` if the section has that value already.
    pub(crate) fn edit(&self, name: &Name, new: Option<&Json>) -> Option<Edit> {
        let old = self.sections.get(name);
        (old.map(|old| &old.value) != new).then(|| Edit {
            name: name.clone(),
            old: old.cloned(),
            new: new.cloned(),
            layers: Layers::default(),
            is_overlaid: false,
        })
    }
}

/// Whether a running program maintains `section`, in which case no file should hold it.
pub(crate) fn belongs_to_a_program(section: &Section) -> bool {
    section.holder().is_some()
        || section.term.is_some()
        || Candidate::read(section).is_some()
        || matches!(
            Standard::of(section.name.as_str()),
            Some(Standard::Buckets { .. } | Standard::Drain { .. })
        )
}
