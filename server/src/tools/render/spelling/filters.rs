//! Wraps the library's filters and tests, so that each gets a value's text or its number as it needs.

use std::sync::Arc;

use minijinja::{
    Environment, Error, Value,
    value::{Kwargs, Rest, ValueKind, ValueOrKwargs},
};

use super::{
    data, json,
    operands::Use,
    ordering::{self, Builtin},
    values::{as_string, comparable, defined_text, printable, unspelled_number},
    yaml,
};

/// The filters that make text, each with the number of its leading arguments that are text.
const TEXT_FILTERS: [(&str, usize); 13] = [
    ("capitalize", 1),
    ("e", 1),
    ("escape", 1),
    ("indent", 1),
    ("lines", 1),
    ("lower", 1),
    ("replace", 3),
    ("safe", 1),
    ("split", 1),
    ("string", 1),
    ("title", 1),
    ("trim", 1),
    ("upper", 1),
];
const NUMBER_FILTERS: [&str; 5] = ["abs", "float", "int", "round", "sum"];
const TEXT_TESTS: [&str; 2] = ["startingwith", "endingwith"];
const NUMBER_TESTS: &str = "odd even divisibleby number integer int float sameas in \
    eq equalto == ne != lt lessthan < le <= gt greaterthan > ge >=";

pub(super) fn add_to(environment: &mut Environment<'static>) {
    let builtins = Arc::new(environment.clone());
    for (name, texts) in TEXT_FILTERS {
        wrap_filter(environment, &builtins, name, move |builtin, args| {
            let convert = |(index, arg)| if index < texts { as_string(arg) } else { comparable(arg) };
            builtin(&args.iter().enumerate().map(convert).collect::<Vec<_>>())
        });
    }
    for name in NUMBER_FILTERS {
        wrap_filter(environment, &builtins, name, |builtin, args| {
            builtin(&each(args, comparable))
        });
    }
    for name in ["batch", "slice"] {
        wrap_filter(environment, &builtins, name, |builtin, args| {
            let convert = |(index, arg)| if index == 1 { comparable(arg) } else { Value::clone(arg) };
            builtin(&args.iter().enumerate().map(convert).collect::<Vec<_>>())
        });
    }
    for (name, filter) in ordering::FILTERS {
        wrap_filter(environment, &builtins, name, filter);
    }
    wrap_filter(environment, &builtins, "pprint", |builtin, args| {
        builtin(&each(args, printable))
    });
    wrap_filter(environment, &builtins, "format", format);
    environment.add_filter("join", join);
    environment.add_filter("tojson", json::tojson);
    environment.add_filter("toyaml", yaml::toyaml);
    environment.add_filter("merge", data::merge);
    environment.add_filter("b64encode", data::b64encode);
    environment.add_filter("b64decode", data::b64decode);

    for name in TEXT_TESTS {
        wrap_test(environment, &builtins, name, as_string);
    }
    for name in NUMBER_TESTS.split_whitespace() {
        wrap_test(environment, &builtins, name, comparable);
    }
    environment.add_function("range", move |args: Rest<Value>| {
        let mut state = builtins.empty_state();
        state
            .lookup("range")
            .unwrap_or_default()
            .call(&mut state, &each(&args, comparable))
    });

    environment.add_filter(Use::Text.filter(), as_string);
    environment.add_filter(Use::Comparison.filter(), comparable);
    // Lists are left alone, since `+` and `*` pass their items on.
    environment.add_filter(Use::Number.filter(), |value: Value| {
        unspelled_number(&value).unwrap_or(value)
    });
    // Only a map's keys are searched, so converting it would waste a walk of all its values.
    environment.add_filter(Use::Container.filter(), |value: Value| match value.kind() {
        ValueKind::Map => value,
        _ => comparable(&value),
    });
}

fn each(args: &[Value], convert: fn(&Value) -> Value) -> Vec<Value> {
    args.iter().map(convert).collect()
}

fn wrap_filter(
    environment: &mut Environment<'static>,
    builtins: &Arc<Environment<'static>>,
    name: &'static str,
    filter: impl Fn(Builtin<'_>, &[Value]) -> Result<Value, Error> + Send + Sync + 'static,
) {
    let builtins = builtins.clone();
    environment.add_filter(name, move |args: Rest<ValueOrKwargs>| {
        filter(
            &|args| builtins.empty_state().apply_filter(name, args),
            &args.into_values(),
        )
    });
}

fn wrap_test(
    environment: &mut Environment<'static>,
    builtins: &Arc<Environment<'static>>,
    name: &'static str,
    convert: fn(&Value) -> Value,
) {
    let builtins = builtins.clone();
    environment.add_test(name, move |args: Rest<Value>| {
        builtins.empty_state().perform_test(name, &each(&args, convert))
    });
}

/// Joins the texts of `items`. It replaces the library's own `join`, which turns a misspelt field into a gap.
fn join(items: &Value, joiner: Option<&str>, options: Kwargs) -> Result<String, Error> {
    let attribute = options.get::<Option<&str>>("attribute")?;
    options.assert_all_used()?;
    let mut texts = Vec::new();
    for item in items.try_iter()? {
        texts.push(match attribute {
            Some(name) => defined_text(&item.get_attr(name)?)?,
            None => defined_text(&item)?,
        });
    }
    Ok(texts.join(joiner.unwrap_or_default()))
}

/// Gives `%s` a value's text, and conversions such as `%d` and `%.2f` its number.
///
/// One name may be used both ways, so `%(name)s` is turned into `%s` with an argument of its own.
fn format(builtin: Builtin<'_>, args: &[Value]) -> Result<Value, Error> {
    let Some(mut rest) = args.first().and_then(Value::as_str) else {
        return builtin(args);
    };
    let mut pattern = String::new();
    let mut converted = Vec::new();
    let mut positional = args[1..].iter();
    while let Some((before, mut spec)) = rest.split_once('%') {
        let mut key = None;
        if let Some((name, after)) = spec.strip_prefix('(').and_then(|spec| spec.split_once(')')) {
            key = Some(name);
            spec = after;
        }
        // The library says what is wrong with a pattern, or with the number of arguments.
        let is_conversion = |letter: char| letter == '%' || (letter.is_ascii_alphabetic() && !"hlL".contains(letter));
        let Some(end) = spec.find(is_conversion) else {
            return builtin(args);
        };
        (spec, rest) = spec.split_at(end + 1);
        pattern.extend([before, "%", spec]);
        if spec.ends_with('%') {
            continue;
        }
        let arg = match key {
            Some(key) => args.get(1).and_then(|mapping| mapping.get_attr(key).ok()),
            None => positional.next().cloned(),
        };
        let Some(arg) = arg else { return builtin(args) };
        converted.push(if spec.ends_with('s') {
            as_string(&arg)
        } else {
            comparable(&arg)
        });
        if key.is_some() {
            positional = [].iter();
        }
    }
    pattern.push_str(rest);
    let args: Vec<Value> = [pattern.into()]
        .into_iter()
        .chain(converted)
        .chain(positional.cloned())
        .collect();
    builtin(&args)
}
