//! Loads and renders the templates, and records what they read.

use std::{
    collections::{BTreeMap, BTreeSet},
    env::VarError,
    path::PathBuf,
    sync::Arc,
};

use anyhow::{Context, anyhow};
use minijinja::{Environment, Error, ErrorKind, Value, value::Kwargs};
use parking_lot::Mutex;
use serde::Serialize;
use waypost_api::{
    Address, Candidate, ClusterQuery, Json, Name, NameError, Prefix, Section, ServiceQuery, Standard, ViewQuery,
};
use waypost_client::Sections;

use super::{redaction::Redaction, spelling, template_files};
use crate::tools::edits::is_secret_section;

pub(super) struct Templates {
    environment: Environment<'static>,
    names: Vec<String>,
    reader: Arc<Mutex<Reader>>,
}

/// What one render asked for, as far as it got.
#[derive(Default)]
pub(super) struct Reads {
    /// The prefixes to follow.
    pub(super) prefixes: BTreeSet<Prefix>,
    /// The sections to acknowledge. An absent one is at version 0.
    pub(super) versions: BTreeMap<Name, u64>,
    /// The names in `versions` that were read together with everything below them.
    pub(super) whole_prefixes: BTreeSet<Name>,
    /// The copy of the sections that the render read from.
    pub(super) sections: Sections,
    pub(super) redaction: Redaction,
}

/// The output of one template.
pub(super) struct Text {
    pub(super) body: String,
    /// Whether the template read a section that is a secret.
    pub(super) has_secret: bool,
}

pub(super) struct Rendered {
    /// The text of each template, in order, or the first error.
    pub(super) texts: anyhow::Result<Vec<Text>>,
    pub(super) reads: Reads,
}

/// The state behind the template functions during one render.
#[derive(Default)]
struct Reader {
    view: Sections,
    reads: Reads,
    /// Whether the template that is being rendered has read a secret.
    has_secret: bool,
}

fn invalid(detail: String) -> Error {
    Error::new(ErrorKind::InvalidOperation, detail)
}

fn parse_name<T>(text: &str, parse: impl FnOnce(&str) -> Result<T, NameError>) -> Result<T, Error> {
    parse(text).map_err(|why| invalid(format!("{text:?} is not a name: {why}")))
}

fn flag(options: &Kwargs, name: &str) -> Result<bool, Error> {
    Ok(options.get::<Option<bool>>(name)?.unwrap_or(false))
}

fn default_of(options: &Kwargs) -> Result<Option<Value>, Error> {
    options.has("default").then(|| options.get("default")).transpose()
}

fn encode(view: &impl Serialize) -> Result<Value, Error> {
    Ok(spelling::value(
        &Json::encode(view).map_err(|error| invalid(error.to_string()))?,
    ))
}

impl Reader {
    /// Returns the section `name`, and records its version to be acknowledged.
    fn record(&mut self, name: &Name) -> Option<Section> {
        let section = self.view.get(name).cloned();
        self.has_secret |= is_secret_section(name);
        self.reads.redaction.0.extend(section.clone());
        // Acks are not acknowledged, because each such ack would be another change to acknowledge, for ever.
        if !matches!(Standard::of(name.as_str()), Some(Standard::Ack { .. })) {
            self.note_version(name.clone(), section.as_ref().map_or(0, |section| section.version));
        }
        section
    }

    fn note_version(&mut self, name: Name, version: u64) {
        let noted = self.reads.versions.entry(name).or_default();
        *noted = version.max(*noted);
    }

    /// Records that the service is to be acknowledged, at the version of its latest drain. Its other changes are left
    /// out, since each would cost a write from every renderer.
    fn record_service(&mut self, service: &str) {
        let drains = Prefix::from(Name::trusted(&format!("drains/{service}")));
        let latest = self.view.below(&drains).map(|drain| drain.version).max();
        self.note_version(Name::trusted(&format!("services/{service}")), latest.unwrap_or(0));
    }

    fn section(&mut self, name: &str, options: &Kwargs) -> Result<Value, Error> {
        let name = parse_name(name, str::parse::<Name>)?;
        let is_raw = flag(options, "raw")?;
        let default = default_of(options)?;
        self.reads.prefixes.insert(name.clone().into());
        match self.record(&name) {
            Some(section) if is_raw => Ok(section.value.as_str().into()),
            Some(section) => Ok(spelling::value(&section.value)),
            None => default.ok_or_else(|| invalid(format!("there is no section {name:?}; put it, or pass default="))),
        }
    }

    fn sections(&mut self, prefix: &str) -> Result<Value, Error> {
        let prefix = parse_name(prefix, str::parse::<Prefix>)?;
        let view = self.view.clone();
        self.reads.prefixes.insert(prefix.clone());
        if let Ok(name) = prefix.as_str().parse::<Name>() {
            self.record(&name);
            self.reads.whole_prefixes.insert(name);
        }
        let pairs = view
            .iter()
            .filter(|section| prefix.matches(section.name.as_str()) && Candidate::read(section).is_none())
            .map(|section| {
                self.record(&section.name);
                (section.name.as_str(), spelling::value(&section.value))
            });
        Ok(Value::from_pairs(pairs))
    }

    fn compute<Q: ViewQuery>(&mut self, query: &Q) -> Q::View {
        self.reads.prefixes.extend(query.prefixes().iter().cloned());
        query.compute(self.view.iter())
    }

    fn service(&mut self, name: &str, options: &Kwargs, allow_empty: bool) -> Result<Value, Error> {
        let mut query = parse_name(name, ServiceQuery::new)?;
        query.tags.extend(options.get::<Option<String>>("tag")?);
        query.all = flag(options, "all")?;
        query.external = flag(options, "external")?;
        let allow_empty = options.get::<Option<bool>>("allow_empty")?.unwrap_or(allow_empty);
        let endpoints = self.compute(&query).endpoints;
        self.record_service(name);
        if endpoints.is_empty() && !allow_empty {
            return Err(invalid(format!(
                "the service {name:?} has no endpoints; to render that, pass --allow-empty"
            )));
        }
        encode(&endpoints)
    }

    fn services(&mut self) -> Value {
        self.reads
            .prefixes
            .extend(["services", "drains"].map(|root| Name::trusted(root).into()));
        let names = self
            .view
            .iter()
            .filter_map(|section| match Standard::of(section.name.as_str())? {
                Standard::Registration { service, .. } => Some(service),
                _ => None,
            });
        names.collect::<BTreeSet<_>>().into_iter().collect()
    }

    fn cluster(&mut self, name: &str, options: &Kwargs) -> Result<Value, Error> {
        let mut query = parse_name(name, ClusterQuery::new)?;
        query.buckets = flag(options, "buckets")?;
        query.external = flag(options, "external")?;
        let cluster = self.compute(&query);
        self.record(&parse_name(&format!("clusters/{name}/topology"), str::parse)?);
        if cluster.replicasets.is_empty() {
            return Err(invalid(format!("the cluster {name:?} has no replicasets")));
        }
        encode(&cluster)
    }
}

fn add_functions(environment: &mut Environment<'static>, reader: &Arc<Mutex<Reader>>, allow_empty: bool) {
    let mut add = |function: &'static str, read: fn(&mut Reader, &str, &Kwargs, bool) -> Result<Value, Error>| {
        let reader = reader.clone();
        environment.add_function(function, move |name: &str, options: Kwargs| {
            let value = read(&mut reader.lock(), name, &options, allow_empty)?;
            options.assert_all_used().map(|()| value)
        });
    };
    add("section", |reader, name, options, _| reader.section(name, options));
    add("sections", |reader, prefix, _, _| reader.sections(prefix));
    add("service", Reader::service);
    add("cluster", |reader, name, options, _| reader.cluster(name, options));
    let reader = reader.clone();
    environment.add_function("services", move || reader.lock().services());
    environment.add_function("env", env);

    // The text is left out of the error, which is published in acks: it may be a URL with a password.
    let address = |text: &str| {
        text.parse::<Address>()
            .map_err(|why| invalid(format!("it is not an address: {why}")))
    };
    environment.add_filter("host", move |text: &str| {
        address(text).map(|address| address.host().to_owned())
    });
    environment.add_filter("port", move |text: &str| address(text).map(|address| address.port()));
}

/// Returns the environment variable `name`. One that is not set is an error, unless there is a default.
fn env(name: &str, options: Kwargs) -> Result<Value, Error> {
    let default = default_of(&options)?;
    options.assert_all_used()?;
    match std::env::var(name) {
        Ok(text) => Ok(text.into()),
        Err(VarError::NotPresent) => {
            default.ok_or_else(|| invalid(format!("the variable {name:?} is not set; set it, or pass default=")))
        }
        Err(VarError::NotUnicode(_)) => Err(invalid(format!("the variable {name:?} is not UTF-8"))),
    }
}

impl Templates {
    pub(super) fn load(paths: &[PathBuf], allow_empty: bool) -> anyhow::Result<Self> {
        let mut environment = spelling::environment()?;
        let reader = Arc::default();
        add_functions(&mut environment, &reader, allow_empty);
        template_files::allow_includes(&mut environment, paths);
        let names: Vec<String> = paths.iter().map(|path| path.display().to_string()).collect();
        for (path, name) in paths.iter().zip(&names) {
            let source = template_files::read(path).with_context(|| name.clone())?;
            spelling::add_template(&mut environment, name, &source)
                .map_err(|error| describe_error(error, &Redaction::default()))?;
        }
        Ok(Self {
            environment,
            names,
            reader,
        })
    }

    /// Loads the files that `earlier` has included and that still exist, so that a fault in one shows before any render.
    pub(super) fn with_includes_of(self, earlier: &Self) -> anyhow::Result<Self> {
        for (name, _) in earlier.environment.templates() {
            match self.environment.get_template(name) {
                Err(error) if error.kind() != ErrorKind::TemplateNotFound => {
                    return Err(describe_error(error, &Redaction::default()));
                }
                _ => {}
            }
        }
        Ok(self)
    }

    pub(super) fn render(&self, view: Sections) -> Rendered {
        self.reader.lock().view = view;
        // Every template is rendered even if one fails, so that the sections of all are followed.
        let render = |name: &String| {
            let body = self.environment.get_template(name)?.render(());
            let has_secret = std::mem::take(&mut self.reader.lock().has_secret);
            Ok(Text {
                body: body?,
                has_secret,
            })
        };
        let texts: Vec<_> = self.names.iter().map(render).collect();
        let Reader { reads, view, .. } = std::mem::take(&mut *self.reader.lock());
        let reads = Reads {
            sections: view,
            ..reads
        };
        Rendered {
            texts: texts
                .into_iter()
                .collect::<Result<_, _>>()
                .map_err(|error| describe_error(error, &reads.redaction)),
            reads,
        }
    }
}

/// Formats an error with its place first, and without the library's dump of the variables, which may be secrets.
fn describe_error(error: Error, redaction: &Redaction) -> anyhow::Error {
    // The fault in an included file is the source of the error that the including one gets.
    let causes = std::iter::successors(Some(&error), |&it| {
        std::error::Error::source(it)?.downcast_ref::<Error>()
    });
    let error = causes.last().unwrap_or(&error);
    let what = error
        .detail()
        .map_or_else(|| error.kind().to_string(), |detail| redaction.apply(detail));
    anyhow!(
        "{}, line {}: {what}",
        error.name().unwrap_or("the template"),
        error.line().unwrap_or(1)
    )
}
