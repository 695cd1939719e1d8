//! Keeps the secrets that a render has read out of its errors, which go to the log and into acks.

use base64::{Engine, prelude::BASE64_STANDARD};
use waypost_api::{Part, Section};

use crate::tools::edits::{is_secret_key, is_secret_section};

/// A shorter piece of a secret is masked only where it is a whole word, since it would match parts of ordinary ones.
const MIN_INNER_BYTES: usize = 4;

/// The sections that a render has read.
#[derive(Clone, Default)]
pub(super) struct Redaction(pub(super) Vec<Section>);

/// The texts of the strings and numbers in a value.
#[derive(Default)]
struct Leaves {
    secret: Vec<String>,
    other: Vec<String>,
}

impl Leaves {
    fn of(part: Part<'_, Self>) -> Self {
        let mut leaves = Self::default();
        match part {
            Part::Null | Part::Boolean(_) => {}
            Part::Number(text) => leaves.other.push(text.into()),
            Part::Text(text) if text.contains("PRIVATE KEY-----") => leaves.secret.push(text.into()),
            Part::Text(text) => leaves.other.push(text.into()),
            Part::Array(items) => items.into_iter().for_each(|item| leaves.add(item, false)),
            Part::Object(members) => members
                .into_iter()
                .for_each(|(key, it)| leaves.add(it, is_secret_key(&key))),
        }
        leaves
    }

    fn add(&mut self, more: Self, is_secret: bool) {
        self.secret.extend(more.secret);
        if is_secret { &mut self.secret } else { &mut self.other }.extend(more.other);
    }
}

impl Redaction {
    /// Masks each secret in `text`, whole or in base64, and each of its words, because a parser quotes just the word at fault.
    pub(super) fn apply(&self, text: &str) -> String {
        let mut leaves = Leaves::default();
        for section in &self.0 {
            leaves.add(section.value.fold(Leaves::of), is_secret_section(&section.name));
        }
        let mut is_masked = vec![false; text.len()];
        for secret in &leaves.secret {
            let encoded = BASE64_STANDARD.encode(secret);
            let words = secret.split(|c: char| !c.is_alphanumeric());
            for piece in words.chain([&**secret, &*encoded]).filter(|piece| !piece.is_empty()) {
                for (start, _) in text.match_indices(piece) {
                    let end = start + piece.len();
                    let is_inner = text[..start].ends_with(char::is_alphanumeric)
                        || text[end..].starts_with(char::is_alphanumeric);
                    if piece.len() >= MIN_INNER_BYTES || !is_inner {
                        is_masked[start..end].fill(true);
                    }
                }
            }
        }
        let mut masked = String::new();
        for (at, character) in text.char_indices() {
            if !is_masked[at] {
                masked.push(character);
            } else if at == 0 || !is_masked[at - 1] {
                masked.push_str("***");
            }
        }
        masked
    }
}
