//! Validates values against one JSON Schema. Only this folder names the `jsonschema` crate.

mod cache;
mod cost;
mod size;

use std::sync::{Arc, OnceLock};

use jsonschema::{Draft, PatternOptions, ValidationError, Validator, error::ValidationErrorKind};
use serde_json::{Number, Value};
use waypost_api::{FieldError, Json, Part};

use self::{cache::Slot, size::PATTERN_CACHE_BYTES};
use crate::{
    error::quoted,
    limits::{MAX_COMPILED_SCHEMA_BYTES, MAX_SCHEMA_ERRORS, MAX_SCHEMA_OBJECTS, MAX_SCHEMA_STACK_BYTES, NAME_BYTES},
};

/// The stack that one object of a schema takes while it validates one level of a value, with room to spare.
const FRAME_BYTES: usize = 2 << 10;
/// The longest message. It needs a limit because it quotes keys and parts of the schema.
const MAX_MESSAGE_BYTES: usize = 300;
/// The longest path of a fault.
const MAX_PATH_BYTES: usize = 2 * NAME_BYTES;
/// This much stack is there on any thread that validates.
const SPARE_STACK_BYTES: usize = 1 << 20;

/// A schema that is compiled when it is used, and stays so while the cache has room. Only a leader and a dry run use one.
pub(super) struct JsonSchema {
    source: Json,
    compiled: Slot<Result<Compiled, FieldError>>,
    is_too_large: OnceLock<bool>,
}

struct Compiled {
    validator: Validator,
    schema: Value,
    /// The most objects of the schema that can be on the stack for one level of a value.
    frames_per_level: usize,
}

/// A parsed value, with the sizes that bound the stack its validation takes.
struct Tree {
    value: Value,
    depth: usize,
    objects: usize,
}

impl JsonSchema {
    pub(super) fn new(source: Json) -> Self {
        Self {
            source,
            compiled: Slot::default(),
            is_too_large: OnceLock::new(),
        }
    }

    fn compiled(&self) -> Arc<Result<Compiled, FieldError>> {
        self.compiled.get_or_make(|| {
            let tree = tree(&self.source);
            let bytes = size::compiled_bytes(&tree.value, usize::MAX);
            (compile(tree), bytes)
        })
    }

    /// Returns why the schema may not be written, or nothing if it may. A stored one is not held to the limit on its size.
    pub(super) fn errors_as_new(&self) -> Vec<FieldError> {
        if self.is_too_large() {
            let message = format!(
                "a schema may take at most {MAX_COMPILED_SCHEMA_BYTES} bytes once it is compiled; split it by prefix, or replace counted repeats in its patterns, such as {{1,128}}, with maxLength"
            );
            return vec![FieldError::new("", message)];
        }
        Result::as_ref(&self.compiled()).err().cloned().into_iter().collect()
    }

    fn is_too_large(&self) -> bool {
        let measure = || size::compiled_bytes(&tree(&self.source).value, MAX_COMPILED_SCHEMA_BYTES);
        *self.is_too_large.get_or_init(|| measure() > MAX_COMPILED_SCHEMA_BYTES)
    }

    pub(super) fn errors_in(&self, value: &Json) -> Vec<FieldError> {
        let fault = |message: &str| vec![FieldError::new("", message)];
        let compiled = self.compiled();
        let Compiled {
            validator,
            schema,
            frames_per_level,
        } = match &*compiled {
            Ok(compiled) => compiled,
            Err(error) => return fault(&format!("the schema is not valid: {}", error.message)),
        };
        let Tree { value, depth, .. } = tree(value);
        let validate = || {
            if validator.is_valid(&value) {
                return Vec::new();
            }
            if !cost::is_affordable(schema, &value) {
                return fault("the value does not match, and finding where would take too long");
            }
            validator
                .iter_errors(&value)
                .flat_map(|error| field_errors(&error))
                .take(MAX_SCHEMA_ERRORS)
                .collect()
        };
        with_stack(frames_per_level * (depth + 1), validate).unwrap_or_else(|error| vec![error])
    }
}

/// Runs `work` with a stack for `frames` objects of a schema. It fails if that is over the limit, or not to be had.
fn with_stack<T: Send>(frames: usize, work: impl FnOnce() -> T + Send) -> Result<T, FieldError> {
    let bytes = (frames + 256) * FRAME_BYTES;
    if bytes <= SPARE_STACK_BYTES {
        return Ok(work());
    }
    let too_deep = || FieldError::new("", "the schema has too many $refs for a value that is nested so deeply");
    if bytes > MAX_SCHEMA_STACK_BYTES {
        return Err(too_deep());
    }
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(bytes).spawn_scoped(scope, work);
        thread.ok().and_then(|thread| thread.join().ok()).ok_or_else(too_deep)
    })
}

fn compile(Tree { value, objects, .. }: Tree) -> Result<Compiled, FieldError> {
    if objects > MAX_SCHEMA_OBJECTS {
        return Err(FieldError::new(
            "",
            format!("a schema has at most {MAX_SCHEMA_OBJECTS} objects; split it by prefix"),
        ));
    }
    if let Some(target) = metaschema_reference(&value) {
        return Err(FieldError::new(
            "",
            format!("the $ref {} leaves the document; copy what it needs in", quoted(target)),
        ));
    }
    // A pattern that backtracks could take for ever.
    let patterns = PatternOptions::regex().dfa_size_limit(PATTERN_CACHE_BYTES);
    let build = || {
        let built = jsonschema::options()
            .offline()
            .with_pattern_options(patterns)
            .build(&value);
        built.map_err(|error| field_error(&error))
    };
    Ok(Compiled {
        validator: with_stack(objects, build)??,
        frames_per_level: size::links(&value) + 1,
        schema: value,
    })
}

/// Finds a `$ref` to a metaschema. The library has those built in, so it would not report one as unresolved.
fn metaschema_reference(schema: &Value) -> Option<&str> {
    let own = schema["$ref"]
        .as_str()
        .filter(|target| target.contains("//json-schema.org/"));
    own.or_else(|| {
        Draft::default()
            .detect(schema)
            .subresources_of(schema)
            .find_map(metaschema_reference)
    })
}

/// Reports a fault of a value. Each key that the schema does not allow is a fault at that key, and not at its object.
fn field_errors(error: &ValidationError<'_>) -> Vec<FieldError> {
    let ValidationErrorKind::AdditionalProperties { unexpected } = error.kind() else {
        return vec![field_error(error)];
    };
    let at_key = |key: &String| {
        let path = error.instance_path().join(key.as_str());
        bounded_error(path.as_str(), "additional properties are not allowed")
    };
    unexpected.iter().take(MAX_SCHEMA_ERRORS).map(at_key).collect()
}

/// Reports the path and the rule. It never quotes the value, which may be a password, because errors end up in logs.
fn field_error(error: &ValidationError<'_>) -> FieldError {
    let message = error.masked_with("the value").to_string();
    bounded_error(error.instance_path().as_str(), &message)
}

fn bounded_error(path: &str, message: &str) -> FieldError {
    FieldError::new(
        &path[..path.floor_char_boundary(MAX_PATH_BYTES)],
        &message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)],
    )
}

/// Parses a stored value. serde_json's own parser would refuse `1e400`, and gives one private key a special meaning.
fn tree(json: &Json) -> Tree {
    let mut objects = 0;
    let (value, depth) = json.fold(|part: Part<'_, (Value, usize)>| match part {
        Part::Null => (Value::Null, 0),
        Part::Boolean(boolean) => (boolean.into(), 0),
        Part::Number(text) => (number(text).into(), 0),
        Part::Text(text) => (text.into(), 0),
        Part::Array(items) => {
            let depth = items.iter().map(|(_, depth)| *depth).max().unwrap_or(0) + 1;
            (items.into_iter().map(|(item, _)| item).collect(), depth)
        }
        Part::Object(members) => {
            objects += 1;
            let depth = members.iter().map(|(_, (_, depth))| *depth).max().unwrap_or(0) + 1;
            (
                members.into_iter().map(|(key, (value, _))| (key, value)).collect(),
                depth,
            )
        }
    });
    Tree { value, depth, objects }
}

/// Returns the nearest number that 64 bits can hold.
fn number(text: &str) -> Option<Number> {
    text.parse()
        .ok()
        .or_else(|| Number::from_f64(text.parse::<f64>().ok()?.clamp(f64::MIN, f64::MAX)))
}
