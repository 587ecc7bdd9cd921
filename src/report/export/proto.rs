//! Protobuf's wire format.

use crate::trace::native::put_varint;

#[derive(Default)]
pub struct Proto(pub Vec<u8>);

impl Proto {
    fn varint(&mut self, value: u64) {
        put_varint(&mut self.0, value);
    }

    pub fn number(&mut self, field: u64, value: u64) -> &mut Self {
        self.varint(field << 3);
        self.varint(value);
        self
    }

    pub fn fixed64(&mut self, field: u64, value: u64) {
        self.varint(field << 3 | 1);
        self.0.extend_from_slice(&value.to_le_bytes());
    }

    pub fn bytes(&mut self, field: u64, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.varint(field << 3 | 2);
        self.varint(bytes.as_ref().len() as u64);
        self.0.extend_from_slice(bytes.as_ref());
        self
    }

    pub fn nested(&mut self, field: u64, fill: impl FnOnce(&mut Self) -> &mut Self) -> &mut Self {
        self.varint(field << 3 | 2);
        self.delimited(fill)
    }

    /// A message after its length.
    pub fn delimited(&mut self, fill: impl FnOnce(&mut Self) -> &mut Self) -> &mut Self {
        let body = self.0.len();
        fill(self);
        let end = self.0.len();
        // The length is known only now, and belongs before the body.
        self.varint((end - body) as u64);
        let length = self.0.len() - end;
        self.0[body..].rotate_right(length);
        self
    }
}
