//! Records the edits of a view as a JSON Patch.

use serde::Serialize;

use crate::json::diff::Diff;

/// The changes from one state of a view to the next.
#[doc(hidden)]
#[derive(Default)]
pub struct ViewPatch {
    /// This is `None` if nobody wants the steps, or if they have outgrown their budget.
    diff: Option<Diff>,
    has_changes: bool,
}

fn text(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("views serialize")
}

impl ViewPatch {
    /// Starts a patch of at most `max_bytes`. The default one only notes whether anything changes.
    pub fn new(max_bytes: usize) -> Self {
        Self {
            diff: Some(Diff::new(max_bytes)),
            has_changes: false,
        }
    }

    /// Whether the view has changed.
    pub fn has_changes(&self) -> bool {
        self.has_changes
    }

    /// Returns the RFC 6902 patch, unless it is too large.
    pub fn into_text(self) -> Option<String> {
        self.diff.map(Diff::into_text)
    }

    /// Records that the part at `path` goes from `old` to `new`. `None` stands for a part that is absent.
    pub(super) fn record<T: Serialize + PartialEq>(
        &mut self,
        path: impl FnOnce() -> String,
        old: Option<&T>,
        new: Option<&T>,
    ) {
        if old == new {
            return;
        }
        self.has_changes = true;
        self.diff.take_if(|diff| {
            let recorded = match (old, new) {
                (Some(old), Some(new)) => diff.values(&path(), &text(old), &text(new)),
                (None, Some(new)) => diff.step("add", &path(), Some(&text(new))),
                (_, None) => diff.step("remove", &path(), None),
            };
            recorded.is_none()
        });
    }

    /// Sets the field at `path`.
    pub(super) fn set<T: Serialize + PartialEq>(&mut self, path: &str, field: &mut T, new: T) {
        self.record(|| path.into(), Some(&*field), Some(&new));
        *field = new;
    }

    /// Appends `new` to the part of the list at `path` that has been rebuilt so far, in the place of `old`.
    pub(super) fn append<T: Serialize + PartialEq>(&mut self, path: &str, list: &mut Vec<T>, old: &[T], new: Vec<T>) {
        let common_end = old
            .iter()
            .rev()
            .zip(new.iter().rev())
            .take_while(|(a, b)| a == b)
            .count();
        let [gone, come] = [old, &new].map(|items| &items[..items.len() - common_end]);
        for at in 0..gone.len().max(come.len()) {
            let place = list.len() + at.min(come.len());
            self.record(|| format!("{path}/{place}"), gone.get(at), come.get(at));
        }
        list.extend(new);
    }

    /// Sets or removes items of the list at `path`. Both the list and `edits` are sorted by `key`.
    pub(super) fn edit_sorted<'a, T: Serialize + PartialEq>(
        &mut self,
        path: &str,
        list: &mut Vec<T>,
        key: fn(&T) -> &str,
        edits: impl IntoIterator<Item = (&'a str, Option<T>)>,
    ) {
        // Insertions and removals are made together afterwards, so that many of them shift the list only once.
        let mut shifts = Vec::new();
        for (name, new) in edits {
            match (list.binary_search_by(|item| key(item).cmp(name)), new) {
                (Ok(at), Some(new)) => {
                    self.record(|| format!("{path}/{at}"), Some(&list[at]), Some(&new));
                    list[at] = new;
                }
                (Err(_), None) => {}
                (Ok(at) | Err(at), new) => shifts.push((at, new)),
            }
        }
        let Some(&(mut passed, _)) = shifts.first() else { return };
        let mut rest = list.split_off(passed).into_iter();
        for (at, new) in shifts {
            list.extend(rest.by_ref().take(at - passed));
            let old = if new.is_none() { rest.next() } else { None };
            passed = at + usize::from(old.is_some());
            self.record(|| format!("{path}/{}", list.len()), old.as_ref(), new.as_ref());
            list.extend(new);
        }
        list.extend(rest);
    }
}
