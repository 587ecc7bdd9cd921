//! Interned strings.

use crate::ids::NameId;
use crate::numbering::Numbering;

#[derive(Default)]
pub struct Names(Numbering<NameId, String>);

impl Names {
    pub fn intern(&mut self, text: &str) -> NameId {
        self.0.number_borrowed(text)
    }

    pub fn get(&self, id: NameId) -> &str {
        &self.0.keys[id]
    }
}
