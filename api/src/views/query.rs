//! What the queries of all views have in common.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;

use super::patch::ViewPatch;
use crate::{Name, NameError, Prefixes, Section};

/// Names a view, and computes it.
///
/// ```
/// # use waypost_api::{Section, ServiceQuery, ViewQuery};
/// let section = Section::new("services/api/a1".parse()?, 1, r#"{"address":"10.0.0.5:80"}"#.parse()?);
/// let service = ServiceQuery::new("api")?.compute([&section]);
/// assert_eq!(service.endpoints[0].address.port(), 80);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub trait ViewQuery: Sealed + Clone {
    /// The view.
    type View: Clone;

    /// The decoded sections, and what has changed among them since the view was last brought up to date.
    #[doc(hidden)]
    type Inputs: Default + Send;

    /// The prefixes under which the view's sections lie.
    fn prefixes(&self) -> Prefixes;

    /// Computes the view. The order of `sections` does not matter, and unrelated sections among
    /// them are ignored.
    fn compute<'a>(&self, sections: impl IntoIterator<Item = &'a Section>) -> Self::View {
        let mut inputs = Self::Inputs::default();
        for section in sections {
            self.note(&mut inputs, &section.name, Some(section));
        }
        let mut view = self.empty();
        self.settle(&mut inputs, &mut view, &mut ViewPatch::default());
        view
    }

    /// Returns the view of no sections.
    #[doc(hidden)]
    fn empty(&self) -> Self::View;

    /// Puts the section `name` into `inputs`, or with `None` takes it out.
    #[doc(hidden)]
    fn note(&self, inputs: &mut Self::Inputs, name: &Name, section: Option<&Section>);

    /// Edits those parts of `view` that depend on what has been noted since the last call.
    #[doc(hidden)]
    fn settle(&self, inputs: &mut Self::Inputs, view: &mut Self::View, patch: &mut ViewPatch);
}

/// Keeps other crates from implementing [`ViewQuery`], because they cannot name this trait.
pub trait Sealed {}

/// Checks the name of a service or a cluster.
pub(super) fn segment(text: &str) -> Result<String, NameError> {
    Name::check_segment(text).map(|()| text.into())
}

pub(super) fn prefixes(names: impl IntoIterator<Item = String>) -> Prefixes {
    names.into_iter().map(|name| Name::trusted(&name).into()).collect()
}

/// Decodes a section's value. The server has checked it, so one that still does not parse is just
/// left out of the view.
pub(super) fn read<T: DeserializeOwned>(section: &Section) -> Option<T> {
    section.value.decode().ok()
}

/// Inserts `value`, or with `None` removes the key. Returns the old value.
pub(super) fn set<T>(map: &mut BTreeMap<String, T>, key: &str, value: Option<T>) -> Option<T> {
    match value {
        Some(value) => map.insert(key.into(), value),
        None => map.remove(key),
    }
}
