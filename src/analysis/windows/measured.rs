//! Circuits from matched collectives, for any layout.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Result, ensure};

use super::gaps;
use super::iterations::WholeIterations;
use super::labels::{self, RankBlocks};
use super::ports::Port;
use super::rails::{Rail, Rails, WindowMethod};
use super::topology::{GivenLayout, NodeId, Topology, uneven_nodes};
use super::window::{Circuit, CircuitLabel, add_bytes};
use crate::analysis::steps::Steps;
use crate::analysis::sweep::{Collective, MatchOutcome, MemberEvent, SweepTotals, each_outcome};
use crate::ids::{GroupId, TiVec, TrackId, ti_vec};
use crate::text::some_of;
use crate::trace::{Timeline, Warning, WarningKind};
use crate::units::{Nanos, Span};

const SINGLE_ITERATION: &str = "one iteration alone lacks the windows between iterations, so a switch would cost more \
    than it seems to. Use two or more";

pub fn rails(timeline: &Timeline, layout: GivenLayout, asked: Span) -> Result<Rails> {
    let mut finder = RailFinder::new(timeline, layout, asked)?;
    each_outcome(timeline, None, |outcome| finder.add(outcome))?;
    finder.finish(Steps::of(timeline)?)
}

/// Follows a sweep, which may be another analysis's.
pub(in crate::analysis) struct RailFinder<'a> {
    layout: GivenLayout,
    asked: Span,
    /// The part of that in which all traffic on rails can be matched.
    period: Span,
    blocks: Option<RankBlocks>,
    labels: TiVec<GroupId, Option<CircuitLabel>>,
    builder: CircuitBuilder<'a>,
    matched: SweepTotals,
    /// The first collective's last start, on the first track's clock.
    first: Option<Nanos>,
}

impl<'a> RailFinder<'a> {
    pub fn new(timeline: &'a Timeline, layout: GivenLayout, asked: Span) -> Result<Self> {
        let topology = Topology::new(timeline, layout.ranks_per_node)?;
        let period = gaps::matchable_part(timeline, asked)?;
        let blocks = RankBlocks::new(timeline, topology.nodes.len(), layout)?;
        let labels = labels::of_groups(timeline, &topology, blocks)?;
        let (builder, matched) = (CircuitBuilder::new(timeline, topology), SweepTotals::default());
        Ok(Self { layout, asked, period, blocks, labels, builder, matched, first: None })
    }

    pub fn add(&mut self, outcome: MatchOutcome<'_>) {
        let (true, MatchOutcome::Matched(collective)) = (self.matched.count(outcome, self.period), outcome) else {
            return;
        };
        self.first.get_or_insert(collective.latest.span.start + self.builder.timeline.origin);
        if let Some(label) = &self.labels[collective.group] {
            self.builder.add(collective, label);
        }
    }

    /// `steps` has at least those that lie in the period, wholly or in part.
    pub fn finish(self, steps: Steps) -> Result<Rails> {
        let Self { layout, asked, period, blocks, mut builder, matched, first, .. } = self;
        let (timeline, iterations) = (builder.timeline, WholeIterations::of(steps, period));
        let rails = builder.finish(first.unwrap_or_default(), iterations.as_ref());
        ensure_two_kinds(timeline, &rails, asked)?;

        let mut warnings = timeline.warnings.clone();
        warnings.extend(timeline.groups.iter().find_map(|group| blocks?.contradiction(group, layout)));
        warnings.extend(uneven_nodes(timeline, layout.ranks_per_node));
        if iterations.as_ref().is_some_and(|iterations| iterations.count() == 1) {
            warnings.push(WarningKind::SingleIteration.saying(SINGLE_ITERATION));
        }
        if let Some(unmatched) = matched.warning() {
            warnings.push(unmatched);
            warnings.extend(gaps::unequal_counts(timeline)?);
        }
        warnings.extend(no_sizes(timeline));
        let (clock_error, simulated) = (Some(timeline.tracks.clock_error()), timeline.job.simulated);
        let nodes = builder.topology.nodes;
        Ok(Rails { method: WindowMethod::Measured, nodes, rails, iterations, clock_error, simulated, warnings })
    }
}

fn ensure_two_kinds(timeline: &Timeline, rails: &[Rail], asked: Span) -> Result<()> {
    let kinds: BTreeSet<&str> = rails.iter().flat_map(|rail| &rail.circuits).map(|circuit| &*circuit.label).collect();
    let (files, within) =
        (timeline.tracks.files(), if asked == Span::ALWAYS { "" } else { " between --from and --to" });
    ensure!(!kinds.is_empty(), "no matched traffic in {files} crosses nodes{within}, so none is on a rail");
    ensure!(
        kinds.len() > 1,
        "only one kind of traffic ({}) crosses nodes in {files}{within}, so a rail is never reconfigured and there is \
         no window. Use a job with two, such as DP and PP",
        some_of(&kinds)
    );
    Ok(())
}

fn no_sizes(timeline: &Timeline) -> Option<Warning> {
    let file = timeline.tracks.iter().find(|track| track.ops.iter().all(|op| op.bytes.is_none()))?.file.display();
    Some(WarningKind::NoSizes.saying(format!(
        "{file} records no message sizes (a CSV would in a `Size(bytes)` column), so circuits have none"
    )))
}

struct CircuitBuilder<'a> {
    timeline: &'a Timeline,
    topology: Topology,
    rails: BTreeMap<u32, Vec<Circuit>>,
    ports: TiVec<TrackId, Port>,
    /// The group and the place on its rail of the last circuit that a track was in, if that can go on.
    open: TiVec<TrackId, Option<(GroupId, usize)>>,
}

impl<'a> CircuitBuilder<'a> {
    fn new(timeline: &'a Timeline, topology: Topology) -> Self {
        let port = |id: TrackId| Port::new(topology.node_of[id], topology.rail_of[id], timeline.tracks[id].rank);
        let (ports, open) = (timeline.tracks.keys().map(port).collect(), ti_vec![None; timeline.tracks.len()]);
        Self { timeline, topology, rails: BTreeMap::new(), ports, open }
    }

    fn add(&mut self, collective: &Collective<'_>, label: &CircuitLabel) {
        let rail_of = |member: &&MemberEvent| self.topology.rail_of[member.track];
        let size = |member: &&MemberEvent| member.op(self.timeline).bytes;
        let mut members = Vec::from_iter(collective.members);
        members.sort_by_key(rail_of);
        let start = collective.latest.span.start;
        let goes_on = !collective.is_pair(self.timeline) || &**label != "pp";
        for members in members.chunk_by(|a, b| rail_of(a) == rail_of(b)) {
            let traffic = Circuit {
                label: Arc::clone(label),
                span: Span { start, end: members.iter().map(|member| member.span.end).fold(start, Nanos::max) },
                nodes: Arc::clone(&self.topology.group_nodes[collective.group]),
                bytes: members.iter().map(size).fold(Some(0), add_bytes),
                iteration: collective.step(self.timeline).map(|number| number as u32),
            };
            members.iter().for_each(|member| self.ports[member.track].carry(&traffic, size(member)));

            // Traffic extends a circuit that was the last of all its members.
            let open = self.open[members[0].track].filter(|&(group, place)| {
                group == collective.group && members.iter().all(|one| self.open[one.track] == Some((group, place)))
            });
            let circuits = self.rails.entry(rail_of(&members[0])).or_default();
            let place = open.map_or(circuits.len(), |(_, place)| place);
            if let Some(circuit) = circuits.get_mut(place) {
                circuit.span.end = circuit.span.end.max(traffic.span.end);
                circuit.bytes = add_bytes(circuit.bytes, traffic.bytes);
            } else {
                circuits.push(traffic);
            }
            members.iter().for_each(|member| self.open[member.track] = goes_on.then_some((collective.group, place)));
        }
    }

    /// The rails' offsets are those at the time `at` of the first track's clock.
    fn finish(&mut self, at: Nanos, iterations: Option<&WholeIterations>) -> Vec<Rail> {
        if let Some(iterations) = iterations {
            self.ports.iter_mut().for_each(|port| port.leave_out_pauses(iterations));
        }
        let mut rails = Vec::new();
        for (number, circuits) in std::mem::take(&mut self.rails) {
            let ports = self.ports.raw.extract_if(.., |port| port.rail == number).collect();
            rails.push(Rail { ports, ..Rail::new(number, self.offsets(number, at), circuits, iterations) });
        }
        rails
    }

    /// Each node's is that of its rank on `rail`, or else of its first rank.
    fn offsets(&self, rail: u32, at: Nanos) -> TiVec<NodeId, Nanos> {
        let mut offsets: TiVec<NodeId, Option<Nanos>> = ti_vec![None; self.topology.nodes.len()];
        for (id, track) in self.timeline.tracks.iter_enumerated() {
            let offset = &mut offsets[self.topology.node_of[id]];
            if self.topology.rail_of[id] == rail || offset.is_none() {
                *offset = Some(Nanos::ZERO - track.clock.ahead_at_aligned(at));
            }
        }
        offsets.into_iter().flatten().collect()
    }
}
