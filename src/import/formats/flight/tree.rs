//! A dump's values, whether it was a pickle or JSON. A value that a pickle shares is held once.

use std::borrow::Cow;
use std::cell::Cell;
use std::fmt;

use anyhow::{Result, ensure};
use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};

use crate::ids::{TiVec, ids};

/// Reading may visit this many values for each byte of the file. Real dumps need under one; a pickle whose lists hold
/// each other many times over would need more than there is time for.
const MAX_VISITS_PER_BYTE: u64 = 16;

/// An entry with a deep stack has some hundreds. So many take half a GiB.
pub const MAX_VALUES: usize = 1 << 24;

pub fn too_many_values() -> String {
    format!("it holds over {MAX_VALUES} values")
}

ids! {
    /// In `DumpTree::values`.
    pub struct ValueId;
}

pub enum DumpValue<'a> {
    Null,
    Bool(bool),
    Integer(i64),
    Float(f64),
    Text(Cow<'a, str>),
    List(Vec<ValueId>),
    /// Keys and values in turn.
    Dict(Vec<ValueId>),
}

pub struct DumpTree<'a> {
    pub values: TiVec<ValueId, DumpValue<'a>>,
    visits_left: Cell<u64>,
}

/// Asking it for what it is not gives nothing.
#[derive(Clone, Copy)]
pub struct DumpNode<'t> {
    tree: &'t DumpTree<'t>,
    value: &'t DumpValue<'t>,
}

impl<'a> DumpTree<'a> {
    pub fn for_file(bytes: usize) -> Self {
        Self { values: TiVec::new(), visits_left: Cell::new(MAX_VISITS_PER_BYTE * bytes as u64) }
    }

    /// Gives the outermost value. `serde_json` limits the nesting.
    pub fn add_json(&mut self, text: &'a str) -> Result<ValueId> {
        let mut json = serde_json::Deserializer::from_str(text);
        let root = JsonValues(self).deserialize(&mut json)?;
        Ok(json.end().map(|()| root)?)
    }

    pub fn node(&self, id: ValueId) -> DumpNode<'_> {
        DumpNode { tree: self, value: &self.values[id] }
    }

    /// After this, all that was read is whole.
    pub fn check_visits(&self) -> Result<()> {
        ensure!(self.visits_left.get() > 0, "its values hold each other far more often than a dump's do");
        Ok(())
    }

    fn allows(&self, visits: usize) -> bool {
        self.visits_left.set(self.visits_left.get().saturating_sub(visits as u64));
        self.visits_left.get() > 0
    }
}

impl<'t> DumpNode<'t> {
    pub fn items(self) -> impl Iterator<Item = Self> {
        let ids = if let DumpValue::List(ids) = self.value { &ids[..] } else { &[] };
        ids.iter().take(if self.tree.allows(ids.len()) { ids.len() } else { 0 }).map(move |&id| self.tree.node(id))
    }

    pub fn fields(self) -> impl Iterator<Item = (&'t str, Self)> {
        let ids = if let DumpValue::Dict(ids) = self.value { &ids[..] } else { &[] };
        let pairs = ids.chunks_exact(2).take(if self.tree.allows(ids.len() / 2) { ids.len() } else { 0 });
        pairs.filter_map(move |pair| match &self.tree.values[pair[0]] {
            DumpValue::Text(key) => Some((&**key, self.tree.node(pair[1]))),
            _ => None,
        })
    }

    pub fn field(self, name: &str) -> Option<Self> {
        self.fields().find(|(key, _)| *key == name).map(|(_, value)| value)
    }

    pub fn text(self) -> Option<&'t str> {
        let DumpValue::Text(text) = self.value else { return None };
        self.tree.allows(text.len() / 8).then_some(text)
    }

    /// JSON dumps quote some, and a tool that rewrites one may give them a point.
    pub fn integer(self) -> Option<i64> {
        match *self.value {
            DumpValue::Integer(value) => Some(value),
            DumpValue::Float(value) => (value.fract() == 0.0).then_some(value as i64),
            _ => self.text()?.parse().ok(),
        }
    }

    pub fn float(self) -> Option<f64> {
        if let &DumpValue::Float(value) = self.value { Some(value) } else { self.integer().map(|value| value as f64) }
    }

    pub fn is_true(self) -> bool {
        matches!(self.value, DumpValue::Bool(true))
    }
}

struct JsonValues<'t, 'a>(&'t mut DumpTree<'a>);

impl<'a> JsonValues<'_, 'a> {
    fn add<E: Error>(self, value: DumpValue<'a>) -> Result<ValueId, E> {
        if self.0.values.len() == MAX_VALUES {
            return Err(E::custom(too_many_values()));
        }
        Ok(self.0.values.push_and_get_key(value))
    }
}

impl<'a> DeserializeSeed<'a> for JsonValues<'_, 'a> {
    type Value = ValueId;

    fn deserialize<D: Deserializer<'a>>(self, json: D) -> Result<ValueId, D::Error> {
        json.deserialize_any(self)
    }
}

impl<'a> Visitor<'a> for JsonValues<'_, 'a> {
    type Value = ValueId;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("JSON")
    }

    fn visit_unit<E: Error>(self) -> Result<ValueId, E> {
        self.add(DumpValue::Null)
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<ValueId, E> {
        self.add(DumpValue::Bool(value))
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<ValueId, E> {
        self.add(DumpValue::Integer(value))
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<ValueId, E> {
        self.add(value.try_into().map_or(DumpValue::Null, DumpValue::Integer))
    }

    fn visit_f64<E: Error>(self, value: f64) -> Result<ValueId, E> {
        self.add(DumpValue::Float(value))
    }

    fn visit_borrowed_str<E: Error>(self, text: &'a str) -> Result<ValueId, E> {
        self.add(DumpValue::Text(text.into()))
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<ValueId, E> {
        self.add(DumpValue::Text(text.to_owned().into()))
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut list: A) -> Result<ValueId, A::Error> {
        let items =
            std::iter::from_fn(|| list.next_element_seed(JsonValues(self.0)).transpose()).collect::<Result<_, _>>()?;
        self.add(DumpValue::List(items))
    }

    fn visit_map<A: MapAccess<'a>>(self, mut object: A) -> Result<ValueId, A::Error> {
        let mut items = Vec::new();
        while let Some(key) = object.next_key_seed(JsonValues(self.0))? {
            items.extend([key, object.next_value_seed(JsonValues(self.0))?]);
        }
        self.add(DumpValue::Dict(items))
    }
}
