//! Bytes on their way to one reader.

use bytes::{Bytes, BytesMut};
use waypost_api::{Json, Section};

/// Below this, copying is cheaper than one more part in a vectored write.
const SHARE_FROM_BYTES: usize = 2048;

/// Output that copies small pieces together, and shares large ones with every other reader.
#[derive(Default)]
pub(crate) struct Chunks {
    parts: Vec<Bytes>,
    /// The small pieces that follow `parts`.
    tail: BytesMut,
    /// The length of `parts` and `tail` together.
    len: usize,
}

/// Lends a value's own text to [`Bytes`].
struct Text(Json);

impl AsRef<[u8]> for Text {
    fn as_ref(&self) -> &[u8] {
        self.0.as_str().as_bytes()
    }
}

impl Chunks {
    /// Makes room for this many bytes of small pieces.
    pub(crate) fn with_capacity(bytes: usize) -> Self {
        Self {
            tail: BytesMut::with_capacity(bytes),
            ..Self::default()
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn text(&mut self, text: &str) {
        self.copy(text.as_bytes());
    }

    pub(crate) fn json(&mut self, value: &impl serde::Serialize) {
        serde_json::to_writer(self, value).expect("wire types serialize, and memory takes any write");
    }

    /// Appends a section as JSON, and shares its value if that is large. The bytes are those that serde would write.
    pub(crate) fn section(&mut self, section: &Section) {
        self.section_with(section, || Bytes::from_owner(Text(section.value.clone())));
    }

    /// Does what [`Self::section`] does, with the bytes of a large value from `share_value`.
    pub(crate) fn section_with(&mut self, section: &Section, share_value: impl FnOnce() -> Bytes) {
        self.text(r#"{"name":"#);
        self.json(&section.name);
        self.text(r#","version":"#);
        self.json(&section.version);
        self.text(r#","value":"#);
        if section.value.as_str().len() < SHARE_FROM_BYTES {
            self.text(section.value.as_str());
        } else {
            let value = share_value();
            self.share(&value, &value);
        }
        if let Some(lease) = &section.lease {
            self.text(r#","lease":"#);
            self.json(lease);
        }
        if let Some(term) = section.term {
            self.text(r#","term":"#);
            self.json(&term);
        }
        if let Some(key) = &section.consul {
            self.text(r#","consul":"#);
            self.json(key);
        }
        self.text("}");
    }

    /// Appends `piece`, which lies within `whole`.
    pub(crate) fn share(&mut self, whole: &Bytes, piece: &[u8]) {
        if piece.len() < SHARE_FROM_BYTES {
            return self.copy(piece);
        }
        self.seal();
        self.len += piece.len();
        self.parts.push(whole.slice_ref(piece));
    }

    fn copy(&mut self, piece: &[u8]) {
        self.len += piece.len();
        self.tail.extend_from_slice(piece);
    }

    fn seal(&mut self) {
        if !self.tail.is_empty() {
            self.parts.push(std::mem::take(&mut self.tail).freeze());
        }
    }

    /// Whether there are so few bytes that none are shared.
    pub(crate) fn is_small(&self) -> bool {
        self.len < SHARE_FROM_BYTES
    }

    pub(crate) fn pieces(&self) -> impl Iterator<Item = &[u8]> {
        self.parts.iter().map(|part| &part[..]).chain([&self.tail[..]])
    }

    pub(crate) fn into_parts(mut self) -> Vec<Bytes> {
        self.seal();
        self.parts
    }
}

impl std::io::Write for Chunks {
    fn write(&mut self, piece: &[u8]) -> std::io::Result<usize> {
        self.copy(piece);
        Ok(piece.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_section_is_written_as_serde_writes_it() {
        for length in [1, SHARE_FROM_BYTES] {
            for (lease, term) in [
                (None, None),
                (Some("a\"".into()), None),
                (None, Some(7)),
                (Some("a".into()), Some(7)),
            ] {
                let mut section = Section::new("a/\"b".parse().unwrap(), 3, Json::string(&"x".repeat(length)));
                section.lease = lease;
                section.term = term;
                section.consul = term.map(|_| Box::default());
                let mut out = Chunks::default();
                out.section(&section);
                assert_eq!(out.into_parts().concat(), serde_json::to_vec(&section).unwrap());
            }
        }
    }
}
