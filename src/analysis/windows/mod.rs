//! How long each rail is idle between one parallelism's traffic and the next. docs/windows.md gives the methods.

mod labels;
pub mod measured;
pub mod opus;
mod places;

use std::collections::BTreeMap;

use crate::stats::quantile_of;
use crate::trace::Warning;
use crate::units::{MIB, Nanos, Span};

/// What the user says of a job, where its trace does not.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    /// The degrees label groups. Tensor-parallel ranks are neighbours, and stages farthest apart.
    pub tp: Option<u32>,
    pub pp: Option<u32>,
    pub ranks_per_node: Option<u32>,
}

impl Layout {
    pub fn says_anything(self) -> bool {
        self.tp.or(self.pp).or(self.ranks_per_node).is_some()
    }
}

/// Traffic that needs one setting of a rail's switch.
#[derive(Clone, Debug)]
pub struct Circuit {
    /// In lower case.
    pub label: String,
    pub span: Span,
    pub nodes: Vec<usize>,
    /// Summed over its members on the rail.
    pub bytes: Option<u64>,
}

#[derive(Clone, Debug)]
pub struct Window {
    /// Such as `dp-pp`.
    pub kind: String,
    pub span: Span,
    /// The next circuit began before the last had ended. The span is then empty.
    pub is_negative: bool,
    pub bytes_after: Option<u64>,
}

pub struct Rail {
    pub number: u32,
    /// What was added to each node's times.
    pub offsets: Vec<Nanos>,
    /// In order of end.
    pub circuits: Vec<Circuit>,
    pub windows: Vec<Window>,
}

pub struct Rails {
    pub method: &'static str,
    /// Each node's host or file.
    pub nodes: Vec<String>,
    pub rails: Vec<Rail>,
    /// How wrong a window can be through the clocks, where the method tells.
    pub clock_error: Option<Nanos>,
    pub simulated: bool,
    pub warnings: Vec<Warning>,
}

/// What a switch of some speed would do to a rail.
pub struct Reconfiguration {
    pub hidden_share: f64,
    pub added: Nanos,
}

impl Rail {
    fn new(number: u32, offsets: Vec<Nanos>, mut circuits: Vec<Circuit>) -> Self {
        circuits.sort_by_key(|circuit| circuit.span.end);
        let between = |(before, after): (&Circuit, &Circuit)| Window {
            kind: format!("{}-{}", before.label, after.label),
            span: Span { start: before.span.end.min(after.span.start), end: after.span.start },
            is_negative: after.span.start < before.span.end,
            bytes_after: after.bytes,
        };
        let changes =
            circuits.iter().zip(circuits.iter().skip(1)).filter(|(before, after)| before.label != after.label);
        Self { number, offsets, windows: changes.map(between).collect(), circuits }
    }

    fn lengths(&self) -> impl Iterator<Item = Nanos> {
        self.windows.iter().map(|window| window.span.length())
    }

    pub fn quantile(&self, q: f64) -> Option<Nanos> {
        quantile_of(self.lengths(), q)
    }

    pub fn negative(&self) -> usize {
        self.windows.iter().filter(|window| window.is_negative).count()
    }

    /// The windows' lengths, by the size in whole MiB of the traffic after them.
    pub fn by_size(&self) -> BTreeMap<Option<u64>, Vec<Nanos>> {
        let mut lengths: BTreeMap<_, Vec<Nanos>> = BTreeMap::new();
        for window in &self.windows {
            let size = window.bytes_after.map(|bytes| (bytes as f64 / MIB as f64).round_ties_even() as u64);
            lengths.entry(size).or_default().push(window.span.length());
        }
        lengths
    }

    /// `None` if there is nothing to switch.
    pub fn reconfigured_in(&self, time: Nanos) -> Option<Reconfiguration> {
        (!self.windows.is_empty()).then(|| Reconfiguration {
            hidden_share: self.lengths().filter(|&length| length >= time).count() as f64 / self.windows.len() as f64,
            added: self.lengths().map(|length| time.since(length)).sum(),
        })
    }
}

fn sum(a: Option<u64>, b: Option<u64>) -> Option<u64> {
    Some(a?.saturating_add(b?))
}
