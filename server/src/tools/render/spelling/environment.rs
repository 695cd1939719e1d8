//! Sets minijinja up so that values keep their spelling.

use minijinja::{AutoEscape, Environment, Error, State, UndefinedBehavior, syntax::SyntaxConfig};

use super::{filters, operands, values};

/// Makes an environment, whose templates must pass through [`prepare`].
pub(in crate::tools::render) fn environment() -> Result<Environment<'static>, Error> {
    let mut environment = Environment::new();
    // A misspelt field must not become a gap in the file.
    environment.set_undefined_behavior(UndefinedBehavior::SemiStrict);
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_syntax(SyntaxConfig::builder().keep_trailing_newline(true).build()?);
    environment.set_formatter(|out, _: &mut State<'_, '_>, value| Ok(out.write_str(&values::text(value))?));
    filters::add_to(&mut environment);
    Ok(environment)
}

/// Adds a template, once it is [prepared](prepare).
pub(in crate::tools::render) fn add_template(
    environment: &mut Environment<'static>,
    name: &str,
    source: &str,
) -> Result<(), Error> {
    environment.add_template_owned(name.to_owned(), prepare(name, source)?)
}

/// Returns `source` with a filter on each operand of its operators.
pub(in crate::tools::render) fn prepare(name: &str, source: &str) -> Result<String, Error> {
    // The library reports syntax errors in what the user wrote, so the rewrite only meets valid templates.
    Environment::empty().template_from_named_str(name, source)?;
    Ok(operands::rewrite(source))
}
