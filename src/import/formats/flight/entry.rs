//! One entry of a dump.

use super::tree::DumpNode;
use crate::import::profile::torch::{TorchOperation, element_bytes};
use crate::trace::flight::{EntryState, FlightCall};
use crate::units::{Nanos, OpKind};

/// A stack is cut to its innermost frames.
const MAX_FRAMES: usize = 32;

/// What many entries have in common.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct CallFields<'t> {
    pub name: &'t str,
    /// Of all inputs, and of all outputs.
    elements: [u64; 2],
    dtype: Option<&'t str>,
}

#[derive(Clone, Copy, Default)]
pub struct EntryFields<'t> {
    pub call: CallFields<'t>,
    /// The group's name and its description.
    pub group: [&'t str; 2],
    /// The rank's own number for that group.
    pub group_id: Option<i64>,
    collective_number: Option<i64>,
    message_number: Option<i64>,
    is_completed: bool,
    is_retired: bool,
    pub timeout: Option<Nanos>,
    duration: Option<Nanos>,
    /// When a watchdog saw that it had started, and that it had ended.
    seen: [Option<Nanos>; 2],
    frames: Option<DumpNode<'t>>,
}

fn elements(shapes: DumpNode<'_>) -> u64 {
    let size = |size: DumpNode<'_>| size.integer().unwrap_or(0).unsigned_abs();
    shapes.items().map(|shape| shape.items().map(size).fold(1, u64::saturating_mul)).fold(0, u64::saturating_add)
}

impl<'t> EntryFields<'t> {
    pub fn of(entry: DumpNode<'t>) -> Self {
        let mut found = Self::default();
        // JSON has 0 for a time that is missing.
        let time = |value: DumpNode<'_>| value.integer().filter(|&time| time > 0).map(Nanos);
        let millis = |value: DumpNode<'_>| value.float().filter(|&ms| ms > 0.0).map(|ms| Nanos::from_f64(ms * 1e6));
        for (key, value) in entry.fields() {
            match key {
                "profiling_name" => found.call.name = value.text().unwrap_or_default(),
                "input_sizes" => found.call.elements[0] = elements(value),
                "output_sizes" => found.call.elements[1] = elements(value),
                "input_dtypes" => found.call.dtype = value.items().next().and_then(DumpNode::text),
                "process_group" => found
                    .group
                    .iter_mut()
                    .zip(value.items())
                    .for_each(|(own, text)| *own = text.text().unwrap_or_default()),
                "pg_id" => found.group_id = value.integer(),
                // The first releases had one count.
                "collective_seq_id" | "seq_id" => found.collective_number = value.integer(),
                "p2p_seq_id" => found.message_number = value.integer(),
                "state" => found.is_completed = value.text() == Some("completed"),
                "retired" => found.is_retired = value.is_true(),
                "timeout_ms" => found.timeout = millis(value),
                "duration_ms" => found.duration = millis(value),
                "time_discovered_started_ns" => found.seen[0] = time(value),
                "time_discovered_completed_ns" => found.seen[1] = time(value),
                "frames" => found.frames = Some(value),
                _ => {}
            }
        }
        found
    }

    /// `None` where it lacks what every entry has.
    pub fn number(&self, kind: OpKind) -> Option<u64> {
        let number = self.message_number.filter(|_| kind.is_point_to_point()).or(self.collective_number);
        number.filter(|_| !self.call.name.is_empty())?.try_into().ok()
    }

    pub fn state(&self) -> EntryState {
        match (self.is_completed, self.is_retired) {
            (true, _) => EntryState::Completed,
            (false, false) => EntryState::Unfinished,
            (false, true) if self.call.is_gloo() => EntryState::Retired,
            (false, true) => EntryState::TimedOut,
        }
    }

    /// How long it ran, and a time by which it had ended.
    pub fn timing(&self) -> Option<(Nanos, Nanos)> {
        let ended = self.seen[1].filter(|_| self.is_completed)?;
        Some((self.duration.or_else(|| Some(ended.since(self.seen[0]?)))?, ended))
    }

    pub fn stack(&self) -> Vec<String> {
        let frame = |frame: DumpNode<'_>| {
            let [name, file] = ["name", "filename"].map(|key| frame.field(key).and_then(DumpNode::text).unwrap_or("?"));
            format!("{name} ({file}:{})", frame.field("line").and_then(DumpNode::integer).unwrap_or(0))
        };
        self.frames.into_iter().flat_map(DumpNode::items).take(MAX_FRAMES).map(frame).collect()
    }
}

impl CallFields<'_> {
    pub fn is_gloo(&self) -> bool {
        self.name.starts_with("gloo:")
    }

    /// `None` for the entry that only closes a batch. Also gives its bytes.
    pub fn call(&self) -> Option<(FlightCall, Option<u64>)> {
        let operation = self.name.split_once(':').map_or(self.name, |(_, operation)| operation);
        let TorchOperation { kind, has_one_size, .. } = TorchOperation::of(operation.as_bytes());
        let elements = has_one_size.then(|| self.elements[0].max(self.elements[1]));
        // Both `send 3->2` and `recv 3<-2` end in the peer.
        let peer =
            operation.rsplit(['>', '-']).next().filter(|_| kind.is_point_to_point()).and_then(|peer| peer.parse().ok());
        let dtype = self.dtype.filter(|_| has_one_size || kind == OpKind::AllToAll);
        let bytes = elements
            .zip(dtype.and_then(|dtype| element_bytes(dtype.as_bytes())))
            .and_then(|(n, each)| n.checked_mul(each));
        let call = FlightCall { name: self.name.to_owned(), kind, elements, dtype: dtype.map(str::to_owned), peer };
        (operation != "coalesced").then_some((call, bytes))
    }
}
