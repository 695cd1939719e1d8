//! Bytes on their way to one reader.

use bytes::{Bytes, BytesMut};
use waypost_api::{Json, Section};

/// Below this, copying is cheaper than one more part in a vectored write.
const SHARE_FROM_BYTES: usize = 2048;

/// Output that copies small pieces together, and shares large ones with every other reader.
#[derive(Default)]
pub(crate) struct Chunks {
    parts: Vec<Bytes>,
    tail: BytesMut,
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
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn text(&mut self, text: &str) {
        self.copy(text.as_bytes());
    }

    pub(crate) fn json(&mut self, value: &impl serde::Serialize) {
        serde_json::to_writer(self, value).expect("wire types serialize, and memory takes any write");
    }

    /// The same as [`Self::json`], without a copy of a large value.
    pub(crate) fn section(&mut self, section: &Section) {
        if section.value.as_str().len() < SHARE_FROM_BYTES {
            return self.json(section);
        }
        let mut hollow = section.clone();
        let value = Bytes::from_owner(Text(std::mem::replace(&mut hollow.value, Json::string(""))));
        let hollow = serde_json::to_string(&hollow).expect("wire types serialize");
        // Inside a string, the quotes would be escaped.
        let (before, after) = hollow.split_once(r#""value":"""#).expect("a section has a value");
        self.text(before);
        self.text(r#""value":"#);
        self.share(&value, &value);
        self.text(after);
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

    /// All of it, if that is cheap to copy.
    pub(crate) fn as_small(&self) -> Option<&[u8]> {
        (self.len < SHARE_FROM_BYTES).then_some(&self.tail)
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
