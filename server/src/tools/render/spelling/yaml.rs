//! The filter `toyaml`.

use minijinja::{Error, Value};
use waypost_api::{Json, Part};

use super::json::to_json;

/// The words that some version of YAML reads as a boolean or as null.
const KEYWORDS: [&str; 9] = ["true", "false", "yes", "no", "on", "off", "y", "n", "null"];

/// Part of a document.
enum Node {
    /// A scalar or an empty collection, which stands on the line of its key.
    Inline(String),
    Block(Vec<String>),
}

impl Node {
    fn lines(self) -> Vec<String> {
        match self {
            Self::Inline(text) => vec![text],
            Self::Block(lines) => lines,
        }
    }
}

/// Encodes `value` as YAML in block style, with no line break at its end. Numbers keep their digits.
pub(super) fn toyaml(value: &Value) -> Result<String, Error> {
    Ok(to_json(value)?.fold(node).lines().join("\n"))
}

/// Writes a string, and quotes it unless every reader of YAML would take it as this string.
fn string(text: &str) -> String {
    let is_plain = text.starts_with(|it: char| it.is_ascii_alphabetic())
        && text.chars().all(|it| it.is_ascii_alphanumeric() || "_-./".contains(it))
        && !KEYWORDS.iter().any(|word| word.eq_ignore_ascii_case(text));
    if is_plain {
        return text.into();
    }
    // JSON lets these stand as they are. YAML forbids them, or takes them as line breaks.
    let escape = |it: char| match it {
        '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}' => {
            format!("\\u{:04x}", it as u32)
        }
        _ => it.into(),
    };
    Json::string(text).as_str().chars().map(escape).collect()
}

fn node(part: Part<'_, Node>) -> Node {
    let mut lines = Vec::new();
    match part {
        Part::Null => return Node::Inline("null".into()),
        Part::Boolean(boolean) => return Node::Inline(boolean.to_string()),
        Part::Number(text) => return Node::Inline(text.into()),
        Part::Text(text) => return Node::Inline(string(&text)),
        Part::Array(items) if items.is_empty() => return Node::Inline("[]".into()),
        Part::Object(fields) if fields.is_empty() => return Node::Inline("{}".into()),
        Part::Array(items) => {
            for item in items {
                let marks = std::iter::once("- ").chain(std::iter::repeat("  "));
                lines.extend(marks.zip(item.lines()).map(|(mark, line)| format!("{mark}{line}")));
            }
        }
        Part::Object(fields) => {
            for (key, value) in fields {
                match value {
                    Node::Inline(text) => lines.push(format!("{}: {text}", string(&key))),
                    Node::Block(block) => {
                        lines.push(format!("{}:", string(&key)));
                        lines.extend(block.iter().map(|line| format!("  {line}")));
                    }
                }
            }
        }
    }
    Node::Block(lines)
}
