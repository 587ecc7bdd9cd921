//! How long rails, and each node's port on them, are idle between one parallelism's traffic and the next.
//! docs/windows.md gives the methods.

mod cost;
mod gaps;
mod iterations;
mod labels;
pub mod measured;
pub mod opus;
mod places;
mod ports;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

pub use self::cost::{Cost, NodeCost};
pub use self::iterations::Iterations;
pub use self::ports::Port;
use crate::stats::quantile;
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

/// A parallelism's name, in lower case.
pub type Label = Arc<str>;

/// Traffic that needs one setting of a rail's switch.
#[derive(Clone, Debug)]
pub struct Circuit {
    pub label: Label,
    pub span: Span,
    /// Ascending.
    pub nodes: Arc<[usize]>,
    /// Summed over its members on the rail.
    pub bytes: Option<u64>,
    /// The one in which it starts.
    iteration: Option<u32>,
}

/// A window's type, shown as `dp-pp`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Change(Label, Label);

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.0, self.1)
    }
}

#[derive(Clone, Debug)]
pub struct Window {
    pub change: Change,
    pub span: Span,
    /// The span's length; for a node's window, less the pause.
    pub duration: Nanos,
    /// How long before the earlier traffic's end the later began. If it did, the span is empty.
    pub overlap: Nanos,
    /// How much of the span is a proxy's pause between iterations.
    pub pause: Nanos,
    /// That of the later traffic.
    pub iteration: Option<u32>,
    /// A rail's window has the next circuit's size. A node's has what its rank moves until its next window.
    pub bytes: Option<u64>,
    /// The two circuits have no node in common.
    pub is_disjoint: bool,
}

impl Window {
    /// From the end of some traffic to the start of `next`.
    fn until(next: &Circuit, label: &Label, end: Nanos, iterations: Option<&Iterations>) -> Self {
        let span = Span { start: end.min(next.span.start), end: next.span.start };
        Self {
            change: Change(Arc::clone(label), Arc::clone(&next.label)),
            span,
            duration: span.length(),
            overlap: end.since(next.span.start),
            pause: iterations.map_or(Nanos::ZERO, |iterations| iterations.paused_in(span)),
            iteration: next.iteration,
            bytes: None,
            is_disjoint: false,
        }
    }

    pub fn is_negative(&self) -> bool {
        self.overlap > Nanos::ZERO
    }
}

/// Some windows, of any rails or nodes.
#[derive(Default)]
pub struct Sample<'a>(pub Vec<&'a Window>);

impl<'a> Sample<'a> {
    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn negative(&self) -> usize {
        self.0.iter().filter(|window| window.is_negative()).count()
    }

    pub fn disjoint(&self) -> usize {
        self.0.iter().filter(|window| window.is_disjoint).count()
    }

    pub fn durations(&self) -> impl Iterator<Item = Nanos> {
        self.0.iter().map(|window| window.duration)
    }

    pub fn quantiles<const N: usize>(&self, shares: [f64; N]) -> [Option<Nanos>; N] {
        let mut durations = Vec::from_iter(self.durations());
        shares.map(|q| quantile(&mut durations, q))
    }

    pub fn by_change(&self) -> BTreeMap<&'a Change, Self> {
        self.by(|window| &window.change)
    }

    /// By the size, in whole MiB, of the traffic after them.
    pub fn by_size(&self) -> BTreeMap<Option<u64>, Self> {
        self.by(|window| window.bytes.map(|bytes| (bytes as f64 / MIB as f64).round_ties_even() as u64))
    }

    fn by<K: Ord>(&self, key: impl Fn(&'a Window) -> K) -> BTreeMap<K, Self> {
        let mut parts: BTreeMap<K, Self> = BTreeMap::new();
        self.0.iter().for_each(|&window| parts.entry(key(window)).or_default().0.push(window));
        parts
    }
}

pub struct Rail {
    pub number: u32,
    /// What was added to each node's times.
    pub offsets: Vec<Nanos>,
    /// In order of end.
    pub circuits: Vec<Circuit>,
    /// Between neighbours in that order, whichever nodes they are of.
    pub windows: Vec<Window>,
    /// In order of rank. Only the measured method has any.
    pub ports: Vec<Port>,
}

impl Rail {
    fn new(number: u32, offsets: Vec<Nanos>, mut circuits: Vec<Circuit>, iterations: Option<&Iterations>) -> Self {
        circuits.sort_by_key(|circuit| circuit.span.end);
        let between = |(before, after): (&Circuit, &Circuit)| {
            let mut nodes = [&before.nodes, &after.nodes];
            nodes.sort_by_key(|nodes| nodes.len());
            Window {
                bytes: after.bytes,
                is_disjoint: nodes[0].iter().all(|node| nodes[1].binary_search(node).is_err()),
                ..Window::until(after, &before.label, before.span.end, iterations)
            }
        };
        let changes =
            circuits.iter().zip(circuits.iter().skip(1)).filter(|(before, after)| before.label != after.label);
        Self { number, offsets, windows: changes.map(between).collect(), circuits, ports: Vec::new() }
    }

    pub fn sample(&self) -> Sample<'_> {
        Sample(self.windows.iter().collect())
    }

    pub fn node_windows(&self) -> impl Iterator<Item = (&Port, &Window)> {
        self.ports.iter().flat_map(|port| port.windows.iter().map(move |window| (port, window)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Method {
    /// From matched collectives, for any layout
    Measured,
    /// As the Opus study did, for four nodes: the first stage's two, then their pipeline partners
    Opus,
}

impl Method {
    pub fn name(self) -> &'static str {
        match self {
            Self::Measured => "measured",
            Self::Opus => "opus",
        }
    }
}

pub struct Rails {
    pub method: Method,
    /// Each node's host or file.
    pub nodes: Vec<String>,
    pub rails: Vec<Rail>,
    /// Only the measured method tells them.
    pub iterations: Option<Iterations>,
    /// How wrong a window can be through the clocks, where the method tells.
    pub clock_error: Option<Nanos>,
    pub simulated: bool,
    pub warnings: Vec<Warning>,
}

impl Rails {
    pub fn rail_windows(&self) -> Sample<'_> {
        Sample(self.rails.iter().flat_map(|rail| &rail.windows).collect())
    }

    /// `None` if the method does not find them.
    pub fn node_windows(&self) -> Option<Sample<'_>> {
        let windows = self.rails.iter().flat_map(Rail::node_windows).map(|(_, window)| window);
        (self.method == Method::Measured).then(|| Sample(windows.collect()))
    }

    pub fn warnings_besides<'a>(&'a self, known: &'a [Warning]) -> impl Iterator<Item = &'a Warning> {
        self.warnings.iter().filter(|warning| !known.contains(warning))
    }
}

fn sum(a: Option<u64>, b: Option<u64>) -> Option<u64> {
    Some(a?.saturating_add(b?))
}
