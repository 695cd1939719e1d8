//! Tokens: who may read and write what.

use std::{fmt, time::SystemTime};

use serde::{Deserialize, Serialize};

use crate::Prefix;

/// A token's name and its grants.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Token {
    /// Its name, which history shows as the author, and which its leases belong to.
    pub name: String,
    /// Whether it may do everything, which includes tokens, members and backups.
    pub admin: bool,
    /// The prefixes that it may read. `""` is everything.
    #[cfg_attr(feature = "openapi", schema(value_type = Vec<String>))]
    pub read: Vec<Prefix>,
    /// The prefixes that it may write, and so also read.
    #[cfg_attr(feature = "openapi", schema(value_type = Vec<String>))]
    pub write: Vec<Prefix>,
    /// Whether it is kept out of backups. A restore does not count it as one of the group's own tokens.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub no_backup: bool,
    /// How much it may hold.
    #[serde(default, skip_serializing_if = "TokenLimits::is_empty")]
    pub limits: TokenLimits,
    /// When it was made, if the group recorded that.
    #[serde(default, skip_serializing_if = "Option::is_none", with = "crate::rfc3339::optional")]
    #[cfg_attr(feature = "openapi", schema(value_type = Option<String>, format = DateTime))]
    pub created_at: Option<SystemTime>,
    /// When it stops working, if it does.
    #[serde(default, skip_serializing_if = "Option::is_none", with = "crate::rfc3339::optional")]
    #[cfg_attr(feature = "openapi", schema(value_type = Option<String>, format = DateTime))]
    pub expires_at: Option<SystemTime>,
    /// The number of the group's last commit when its grants were last edited, if they ever were.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grants_edited_after: Option<u64>,
}

/// How much a token may hold. Where it has no limit, it may hold up to four times as much as it leaves free.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct TokenLimits {
    /// The most of the quota in the sections and fences that it wrote last.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub quota_bytes: Option<u64>,
    /// The most leases.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub leases: Option<u64>,
    /// The most connections to each server, and the most requests at once on its HTTP/2 connections there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub connections: Option<u64>,
}

impl TokenLimits {
    /// Whether no limit is set.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl Token {
    /// A token with no grants.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            admin: false,
            read: Vec::new(),
            write: Vec::new(),
            no_backup: false,
            limits: TokenLimits::default(),
            created_at: None,
            expires_at: None,
            grants_edited_after: None,
        }
    }

    /// Whether `name` is 1 to 64 ASCII letters and digits, with `-`, `_` and `.` after the first.
    #[doc(hidden)]
    pub fn is_name(name: &str) -> bool {
        name.len() <= 64
            && name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    }
}

/// Every token, without the secrets.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct TokenList {
    /// The tokens, sorted by name.
    pub tokens: Vec<Token>,
}

impl TokenList {
    /// A list of `tokens`.
    #[doc(hidden)]
    pub fn new(tokens: Vec<Token>) -> Self {
        Self { tokens }
    }
}

/// What a restore did with the tokens in its backup.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct RestoredTokens {
    /// The tokens that now work with the secret that they had at the backup.
    pub restored: Vec<String>,
    /// The other tokens. A group that has tokens of its own takes none from a backup.
    pub left_out: Vec<String>,
}

/// A token's new secret. The group keeps only its hash, and `Debug` leaves it out.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct TokenSecret {
    /// The token's name.
    pub name: String,
    /// What to send as `Authorization: Bearer`.
    pub secret: String,
}

impl TokenSecret {
    /// The secret of the token `name`.
    #[doc(hidden)]
    pub fn new(name: String, secret: String) -> Self {
        Self { name, secret }
    }
}

impl fmt::Debug for TokenSecret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TokenSecret")
            .field("name", &self.name)
            .finish_non_exhaustive()
    }
}

/// Returns the secrets in the text of a file, which has one on each line. White space, blank lines,
/// `#` comments and a byte-order mark are skipped.
///
/// Returns `None` if the file is unusable: it has no secret, or one that could not travel in a
/// header.
#[doc(hidden)]
pub fn secret_lines(text: &str) -> Option<Vec<&str>> {
    let lines: Vec<&str> = text
        .trim_start_matches('\u{feff}')
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
        .collect();
    let is_printable = |line: &&str| line.bytes().all(|byte| (b' '..=b'~').contains(&byte));
    if !lines.is_empty() && lines.iter().all(is_printable) {
        Some(lines)
    } else {
        None
    }
}
