//! Masks passwords, tokens and private keys in a diff, because diffs end up in CI logs.

use waypost_api::{Name, Standard};

const MASK: &str = "***";

/// The endings of the names of secrets, in lower case and without punctuation. Only the end of a name counts, so that
/// reviewers still see `token_ttl` and `password_file`.
const SECRET_ENDINGS: &[&str] = &[
    "accesskey",
    "apikey",
    "authorization",
    "credential",
    "credentials",
    "encryptionkey",
    "masterauth",
    "passphrase",
    "passwd",
    "password",
    "passwords",
    "privatekey",
    "pwd",
    "requirepass",
    "secret",
    "secretkey",
    "secrets",
    "signingkey",
    "token",
];

fn is_secret_name(word: &str) -> bool {
    let letters: String = word
        .chars()
        .filter(char::is_ascii_alphabetic)
        .collect::<String>()
        .to_ascii_lowercase();
    SECRET_ENDINGS.iter().any(|ending| letters.ends_with(ending))
}

/// Whether a value that is assigned to `key` is a secret. `pass` counts only here, because outside an assignment it is
/// likelier to be nginx's `proxy_pass`.
pub(crate) fn is_secret_key(key: &str) -> bool {
    let last_word = key.rsplit(['_', '-', '.']).next().unwrap_or(key);
    last_word.eq_ignore_ascii_case("pass") || is_secret_name(key)
}

/// Whether all of the section `name` is a secret, as anything under `secrets/` is. No standard section is one, because a
/// service may well be called `token`.
pub(crate) fn is_secret_section(name: &Name) -> bool {
    Standard::of(name.as_str()).is_none() && name.as_str().split(['/', '.']).any(is_secret_name)
}

/// Masks the secrets in the `lines` that show the section `name`, and removes their line breaks.
pub(super) fn mask<'a>(name: &Name, lines: impl Iterator<Item = &'a str>) -> Vec<String> {
    let lines = lines.map(|line| line.strip_suffix('\n').unwrap_or(line));
    // A schema names secret fields without holding them.
    if matches!(Standard::of(name.as_str()), Some(Standard::Schema { .. })) {
        return lines.map(String::from).collect();
    }
    if is_secret_section(name) {
        return lines.map(|_| MASK.into()).collect();
    }
    let mut state = State::Plain;
    lines.map(|line| state.mask(line)).collect()
}

/// What the previous lines say about whether the next line is part of a secret.
enum State {
    Plain,
    /// The lines that are indented by more than this belong to a secret key.
    Nested(usize),
    /// The last line of a secret ended in a backslash, as in a `.properties` file.
    Continued,
    /// The last line gave a secret's name as a value, as in a Kubernetes `env` list. Its value comes next.
    Named,
    /// The next line is inside the PEM block of a private key.
    PrivateKey,
}

impl State {
    fn mask(&mut self, line: &str) -> String {
        let indent = line.len() - line.trim_start().len();
        let is_continued = line.trim_end().ends_with('\\');
        let masked = format!("{}{MASK}", &line[..indent]);
        match *self {
            Self::Nested(outer) if indent > outer || line.trim().is_empty() => return masked,
            Self::Continued => {
                if !is_continued {
                    *self = Self::Plain;
                }
                return masked;
            }
            Self::Named if line.trim_start().trim_start_matches('"').starts_with("value") => {
                *self = Self::Nested(indent);
                return masked;
            }
            Self::PrivateKey => {
                if line.contains("-----END") {
                    *self = Self::Plain;
                }
                return masked;
            }
            _ => *self = Self::Plain,
        }
        if line.contains("PRIVATE KEY-----") {
            if !line.contains("-----END") {
                *self = Self::PrivateKey;
            }
            return masked;
        }
        match find_secret_value(line) {
            Some(at) => {
                *self = if is_continued {
                    Self::Continued
                } else {
                    Self::Nested(indent)
                };
                format!("{}{MASK}", mask_logins(&line[..at]))
            }
            None => {
                if line.split_once(':').is_some_and(|(_, value)| is_secret_name(value)) {
                    *self = Self::Named;
                }
                mask_logins(line)
            }
        }
    }
}

/// Finds where the value of the first secret key in `line` starts. It knows `key = x`, `"key": x`, `<key>x`,
/// `name="key" value="x"`, and `key x` at the start of a line.
fn find_secret_value(line: &str) -> Option<usize> {
    let is_word_part = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
    let indent = line.len() - line.trim_start().len();
    let mut end = 0;
    while let Some(offset) = line[end..].find(is_word_part) {
        let start = end + offset;
        end = line[start..]
            .find(|c| !is_word_part(c))
            .map_or(line.len(), |length| start + length);
        let word = &line[start..end];
        let rest = line[end..].trim_start_matches(['"', '\'', '\\']).trim_start();
        let assigned = rest
            .strip_prefix(['=', ':', '>'])
            .or_else(|| rest.strip_prefix("value="));
        match assigned {
            Some(value) if is_secret_key(word) => return Some(line.len() - value.trim_start().len()),
            None if start == indent && !rest.is_empty() && is_secret_name(word) => {
                return Some(line.len() - rest.len());
            }
            _ => {}
        }
    }
    None
}

/// Masks what stands between `://` and `@` in each URL, and the login in a MySQL DSN such as `app:x@tcp(db)`.
fn mask_logins(text: &str) -> String {
    if let Some(at) = text.find("@tcp(").or_else(|| text.find("@unix(")) {
        let start = text[..at].rfind([' ', '"', '\'', '=']).map_or(0, |before| before + 1);
        return format!("{}{MASK}@{}", mask_urls(&text[..start]), mask_urls(&text[at + 1..]));
    }
    mask_urls(text)
}

fn mask_urls(text: &str) -> String {
    let mut parts = text.split("://");
    let mut masked = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        masked.push_str("://");
        let url = part.split([' ', '"', '\'']).next().unwrap_or(part);
        // After `host/` or `host:port/` an `@` is in the path, but a careless password may hold a slash.
        let is_host = |text: &str| text.split_once(':').is_none_or(|(_, port)| port.parse::<u16>().is_ok());
        let authority = url.split('/').next().unwrap_or(url);
        let login = if authority.contains('@') || is_host(authority) {
            authority
        } else {
            url
        };
        match login.rfind('@') {
            Some(at) => masked.extend([MASK, &part[at..]]),
            None => masked.push_str(part),
        }
    }
    masked
}

#[cfg(test)]
mod tests {
    use super::*;

    fn masked(name: &str, text: &str) -> String {
        mask(&name.parse().unwrap(), text.split_inclusive('\n')).join("\n")
    }

    #[test]
    fn secrets_are_masked_in_each_syntax() {
        for (text, expected) in [
            (r#"  "dbPassword": "x","#, r#"  "dbPassword": ***"#),
            (
                "spring.datasource.password = x\nport=1",
                "spring.datasource.password = ***\nport=1",
            ),
            ("export DB_PASS=x", "export DB_PASS=***"),
            ("requirepass x", "requirepass ***"),
            ("<a><password>x</password></a>", "<a><password>***"),
            (
                r#"<property name="password" value="x"/>"#,
                r#"<property name="password" value=***"#,
            ),
            (
                "url: postgres://app:x@y@db/é?a=1 redis://h",
                "url: postgres://***@db/é?a=1 redis://h",
            ),
            (
                "amqp://app:x/y@mq oci://hub:5000/app@sha256",
                "amqp://***@mq oci://hub:5000/app@sha256",
            ),
            ("url=jdbc:pg://h?password=x", "url=jdbc:pg://h?password=***"),
            (
                "\"secrets\": {\n  \"a\": \"x\"\n},\n\"b\": 1",
                "\"secrets\": ***\n  ***\n},\n\"b\": 1",
            ),
            (
                "\"name\": \"DB_PASSWORD\",\n\"value\": \"x\"\n}",
                "\"name\": \"DB_PASSWORD\",\n***\n}",
            ),
            ("\"dsn\": \"app:x@tcp(db)/shop\"", "\"dsn\": \"***@tcp(db)/shop\""),
            ("token=x\\\nx\nb=1", "token=***\n***\nb=1"),
            (
                "-----BEGIN PRIVATE KEY-----\nx\n-----END PRIVATE KEY-----\nb",
                "***\n***\n***\nb",
            ),
        ] {
            assert_eq!(masked("app", text), expected);
        }
        assert_eq!(masked("db/password", "\"x\""), "***");
        assert_eq!(masked("app/secrets.env", "A=x"), "***");
    }

    #[test]
    fn other_lines_stay() {
        let text = "token_ttl: 5\nmax_tokens = 9\nproxy_pass http://web;\nbypass: true\n# ask for a password first";
        assert_eq!(masked("app", text), text);
        assert_eq!(masked("schemas/app", "\"password\": {"), "\"password\": {");
    }
}
