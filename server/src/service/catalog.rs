//! Lists services and clusters, and computes their views from one snapshot.

use std::collections::BTreeSet;

use waypost_api::{Cursor, ViewQuery};

use super::principal::Principal;
use crate::state::{Sections, compute, names_under};

/// The services and clusters at one cursor. Its methods take time that grows with the data, so run them on a thread that
/// may block.
pub(crate) struct Catalog {
    pub(super) cursor: Cursor,
    pub(super) sections: Sections,
    /// The caller whose grants limit the lists.
    pub(super) who: Principal,
}

impl Catalog {
    pub(crate) fn cursor(&self) -> Cursor {
        self.cursor
    }

    /// Returns the names that the caller may see under `root`, which is `services` or `clusters`.
    pub(crate) fn names(&self, root: &str) -> BTreeSet<String> {
        let mut names = names_under(&self.sections, root);
        names.retain(|name| self.who.may_read(&format!("{root}/{name}")));
        names
    }

    /// Computes the view of a service or a cluster that [`Self::names`] has listed.
    pub(crate) fn view<Q: ViewQuery>(&self, query: &Q) -> Q::View {
        compute(&self.sections, query)
    }
}
