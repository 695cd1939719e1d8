//! Parses the first version of HCL, in which Consul's files are written, into JSON.
//!
//! The libraries for HCL read its second version. That refuses much that Consul takes, such as quoted keys in a block, or two
//! fields on one line.

use anyhow::{Context, anyhow, bail, ensure};
use serde_json::{Map, Value, map::Entry};

const MAX_DEPTH: usize = 32;

/// Returns the file's fields. A block or a list that is given several times becomes one list.
pub(super) fn parse(text: &str) -> anyhow::Result<Map<String, Value>> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let mut parser = Parser { rest: &text };
    parser.fields(0).map_err(|error| {
        let line = text[..text.len() - parser.rest.len()].matches('\n').count() + 1;
        anyhow!("line {line}: {error}")
    })
}

struct Parser<'a> {
    rest: &'a str,
}

impl<'a> Parser<'a> {
    fn take(&mut self, bytes: usize) -> &'a str {
        let taken;
        (taken, self.rest) = self.rest.split_at(bytes);
        taken
    }

    fn take_line(&mut self) -> &'a str {
        self.take(self.rest.find('\n').map_or(self.rest.len(), |end| end + 1))
    }

    /// Passes over white space and comments.
    fn skip(&mut self) -> anyhow::Result<()> {
        loop {
            self.rest = self.rest.trim_start();
            if self.rest.starts_with('#') || self.rest.starts_with("//") {
                self.take_line();
            } else if let Some(comment) = self.rest.strip_prefix("/*") {
                self.rest = comment.split_once("*/").context("a comment has no end")?.1;
            } else {
                return Ok(());
            }
        }
    }

    /// Takes `token` if it comes next, and returns whether it did.
    fn eat(&mut self, token: &str) -> anyhow::Result<bool> {
        self.skip()?;
        let after = self.rest.strip_prefix(token);
        self.rest = after.unwrap_or(self.rest);
        Ok(after.is_some())
    }

    /// Takes a name, a number, `true` or `false`. It is empty if none comes next.
    fn word(&mut self) -> &'a str {
        let end = self.rest.find(|it: char| !it.is_alphanumeric() && !"_-+.".contains(it));
        self.take(end.unwrap_or(self.rest.len()))
    }

    /// Takes the fields of the file, at depth 0, or of a block up to its closing brace.
    fn fields(&mut self, depth: usize) -> anyhow::Result<Map<String, Value>> {
        let mut fields = Map::new();
        loop {
            self.skip()?;
            if self.rest.is_empty() {
                ensure!(depth == 0, "a closing brace is missing");
                return Ok(fields);
            }
            if depth > 0 && self.eat("}")? {
                return Ok(fields);
            }
            let (key, value) = self.field(depth)?;
            add(&mut fields, key, value)?;
            self.eat(",")?;
        }
    }

    /// Takes `key = value`, or a block. `a "b" { }` is short for `a { b { } }`.
    fn field(&mut self, depth: usize) -> anyhow::Result<(String, Value)> {
        let key = if self.rest.starts_with('"') {
            self.quoted()?
        } else {
            Some(self.word())
                .filter(|it| !it.is_empty())
                .context("expected the name of a field")?
                .into()
        };
        if self.eat("=")? || self.rest.starts_with('{') {
            return Ok((key, self.value(depth)?));
        }
        let is_label = self.rest.starts_with(|it: char| it == '"' || it.is_alphabetic());
        if is_label && depth < MAX_DEPTH {
            let (label, block) = self.field(depth + 1)?;
            if block.is_object() {
                return Ok((key, Map::from_iter([(label, block)]).into()));
            }
        }
        bail!("expected = or a block after {key:?}")
    }

    fn value(&mut self, depth: usize) -> anyhow::Result<Value> {
        ensure!(depth < MAX_DEPTH, "the depth of nesting is over {MAX_DEPTH}");
        if self.eat("{")? {
            self.fields(depth + 1).map(Value::from)
        } else if self.eat("[")? {
            self.list(depth + 1).map(Value::from)
        } else if self.eat("<<")? {
            self.heredoc().map(Value::from)
        } else if self.rest.starts_with('"') {
            self.quoted().map(Value::from)
        } else {
            serde_json::from_str(self.word()).context("expected a value; a text needs quotes")
        }
    }

    fn list(&mut self, depth: usize) -> anyhow::Result<Vec<Value>> {
        let mut items = Vec::new();
        while !self.eat("]")? {
            items.push(self.value(depth)?);
            ensure!(
                self.eat(",")? || self.rest.starts_with(']'),
                "expected a comma or a closing bracket"
            );
        }
        Ok(items)
    }

    /// Takes a text in quotes, whose escapes are those of JSON.
    fn quoted(&mut self) -> anyhow::Result<String> {
        let mut is_escaped = false;
        let end = self.rest[1..].find(|it| {
            let is_end = it == '"' && !is_escaped;
            is_escaped = it == '\\' && !is_escaped;
            is_end
        });
        let wrong = "a text has a wrong escape, or no closing quote on its line";
        let literal = &self.rest[..end.context(wrong)? + 2];
        let text = serde_json::from_str(&literal.replace('\t', "\\t")).context(wrong)?;
        self.take(literal.len());
        Ok(text)
    }

    /// Takes the lines up to the one that repeats the marker. After `<<-` they lose that line's indentation.
    fn heredoc(&mut self) -> anyhow::Result<String> {
        let opening = self.take_line().trim();
        let marker = opening.trim_start_matches('-');
        let mut lines: Vec<&str> = Vec::new();
        loop {
            ensure!(!self.rest.is_empty(), "the line {marker:?} that ends a text is missing");
            let line = self.take_line().trim_end_matches('\n');
            if let Some(indent) = line.trim_end().strip_suffix(marker).filter(|it| it.trim().is_empty()) {
                let indent = if marker == opening { "" } else { indent };
                let lines = lines
                    .iter()
                    .flat_map(|it| [it.strip_prefix(indent).unwrap_or(it), "\n"]);
                return Ok(lines.collect());
            }
            lines.push(line);
        }
    }
}

fn add(fields: &mut Map<String, Value>, key: String, value: Value) -> anyhow::Result<()> {
    let mut present = match fields.entry(key) {
        Entry::Occupied(present) => present,
        Entry::Vacant(place) => {
            place.insert(value);
            return Ok(());
        }
    };
    let items = |value| match value {
        Value::Array(items) => Some(items),
        Value::Object(_) => Some(vec![value]),
        _ => None,
    };
    let both = items(present.get_mut().take()).zip(items(value));
    let (mut all, more) = both.with_context(|| format!("the field {:?} is given twice", present.key()))?;
    all.extend(more);
    present.insert(all.into());
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const FILE: &str = r#"
        # One
        ports { http = 1, dns = -1 grpc = 1.5 } // two
        dns_config { service_ttl { "*" = "5s" } }
        /* three */ "service" = { name = "a\"\\${b}é", tags = ["x", "y",], on = true }
        service "b" {
          notes = <<-END
            ask
          # ops
          END
        }
        checks = [{ ttl = "1s" }]
        checks = [{}]
    "#;

    #[test]
    fn it_reads_what_consul_reads_however_its_lines_end() {
        let expected = json!({
            "ports": {"http": 1, "dns": -1, "grpc": 1.5},
            "dns_config": {"service_ttl": {"*": "5s"}},
            "service": [{"name": "a\"\\${b}é", "tags": ["x", "y"], "on": true}, {"b": {"notes": "  ask\n# ops\n"}}],
            "checks": [{"ttl": "1s"}, {}],
        });
        for text in [
            FILE,
            &FILE.replace('\n', "\r\n"),
            &FILE.replace('\n', "\r"),
            &FILE.replace("END", "END "),
        ] {
            assert_eq!(Value::from(parse(text).unwrap()), expected);
        }
    }

    #[test]
    fn a_fault_is_named_with_its_line() {
        for (text, expected) in [
            ("a = 1\nb = web", "line 2: expected a value"),
            ("a = 1\na = 2", "line 2: the field \"a\" is given twice"),
            ("a {\nb = \"c\n}", "line 2: a text has"),
            ("a = [1 2]", "line 1: expected a comma"),
            ("a: 1", "line 1: expected = or a block"),
            ("a b = 1", "line 1: expected = or a block"),
            ("a {}\n}", "line 2: expected the name"),
            ("a = <<END\nb", "line 2: the line \"END\""),
            (&"a ".repeat(100_000), "line 1: expected = or a block"),
        ] {
            let error = parse(text).unwrap_err().to_string();
            assert!(error.starts_with(expected), "{error}");
        }
    }

    #[test]
    fn a_damaged_file_is_read_or_refused_with_a_line() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let mut letters = Vec::from_iter(FILE.chars());
            for _ in 0..3 {
                let (from, to) = (rng.usize(..letters.len()), rng.usize(..letters.len()));
                letters.swap(from, to);
            }
            letters.truncate(rng.usize(..letters.len() * 2));
            let error = parse(&String::from_iter(letters)).err();
            assert!(error.is_none_or(|error| error.to_string().starts_with("line ")));
        }
    }
}
