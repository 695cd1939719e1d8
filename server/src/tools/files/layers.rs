//! Merges the files that several trees have for one section, and says which of them a value came from.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    fmt,
    path::Path,
    sync::Arc,
};

use waypost_api::{FieldError, Json};

use super::outline::{Outline, keys_of};

/// Some files, each with its value. A later one is merged over the earlier ones.
#[derive(Clone, Default)]
pub(crate) struct Layers(Vec<(Arc<Path>, Json)>);

type Fields = BTreeMap<String, Json>;

/// Returns the fields of `value`, or `None` if it is not an object.
fn fields_of(value: &Json) -> Option<Fields> {
    value.as_str().starts_with('{').then(|| value.decode().ok())?
}

impl Layers {
    pub(super) fn push(&mut self, path: &Path, value: Json) {
        // A merge replaces whatever is not an object, and what is not an object replaces everything.
        let is_object = |value: &Json| value.as_str().starts_with('{');
        if !is_object(&value) || self.0.last().is_some_and(|(_, last)| !is_object(last)) {
            self.0.clear();
        }
        self.0.push((path.into(), value));
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns the layers of each field.
    fn by_field(&self) -> BTreeMap<String, Self> {
        let mut fields = BTreeMap::<_, Self>::new();
        for (path, value) in &self.0 {
            for (key, value) in fields_of(value).unwrap_or_default() {
                fields.entry(key).or_default().push(path, value);
            }
        }
        fields
    }

    /// Returns the files that make up the value at the JSON Pointer `pointer`.
    fn at(&self, pointer: &str) -> Self {
        let mut layers = self.clone();
        for key in keys_of(pointer).take_while(|_| self.0.len() > 1) {
            match layers.by_field().remove(&key) {
                Some(of_field) => layers = of_field,
                None => break,
            }
        }
        layers
    }

    /// Returns a line for each fault of the merged value, such as `prod/db.yaml:3: /port: must be a number`.
    pub(crate) fn describe(&self, faults: &[FieldError]) -> Vec<String> {
        let mut outlines = HashMap::new();
        let mut describe = |FieldError { path, message, .. }: &FieldError| {
            let mut places = Vec::new();
            for (file, value) in self.at(path).0 {
                // A string may come from a text file with any extension, whose depth nothing has checked.
                let is_text = path.is_empty() && value.as_str().starts_with('"');
                let outline = outlines.entry(file.clone()).or_insert_with(|| {
                    if is_text {
                        Outline::default()
                    } else {
                        Outline::of_file(&file)
                    }
                });
                places.push(format!("{}:{}", file.display(), outline.line_of(path)));
            }
            let separator = if path.is_empty() { "" } else { ": " };
            format!("{}: {path}{separator}{message}", places.join(" + "))
        };
        faults.iter().map(&mut describe).collect()
    }

    /// Returns the file behind each difference between `old` and the merged value `new`, by JSON Pointer. A field that no
    /// file has is left out.
    pub(crate) fn origins(&self, old: Option<&Json>, new: Option<&Json>) -> BTreeMap<String, String> {
        let mut origins = BTreeMap::new();
        if old == new || self.is_empty() {
            return origins;
        }
        if self.0.len() == 1 {
            return [(String::new(), self.to_string())].into();
        }
        let [old, new] = [old, new].map(|value| value.and_then(fields_of).unwrap_or_default());
        let layers = self.by_field();
        for key in BTreeSet::from_iter(old.keys().chain(new.keys())) {
            let within = layers.get(key).map(|it| it.origins(old.get(key), new.get(key)));
            let segment = key.replace('~', "~0").replace('/', "~1");
            let within = within.unwrap_or_default().into_iter();
            origins.extend(within.map(|(rest, file)| (format!("/{segment}{rest}"), file)));
        }
        origins
    }
}

/// Lists the files, as in `base/a.yaml + prod/a.toml`.
impl fmt::Display for Layers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let paths = Vec::from_iter(self.0.iter().map(|(path, _)| path.to_string_lossy()));
        f.write_str(&paths.join(" + "))
    }
}
