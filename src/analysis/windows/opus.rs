//! The method of the Opus study of photonic rails, as its authors' scripts compute it: four nodes,
//! of which the first two are one pipeline stage. Its weaknesses are kept, so that figures compare.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};

use super::places::Places;
use super::{Circuit, Rail, Rails, sum};
use crate::text::some_of;
use crate::trace::{Timeline, Warning};
use crate::units::{Nanos, OpKind, Span};

const NODES: usize = 4;
const ARGUMENTS: &str = "(ncclDevKernelArgsStorage<(unsigned long)4096>)";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Parallelism {
    Dp,
    Pp,
}

impl Parallelism {
    pub fn named(name: &str) -> Option<Self> {
        [Self::Dp, Self::Pp].into_iter().find(|kind| kind.name().eq_ignore_ascii_case(name))
    }

    fn name(self) -> &'static str {
        if self == Self::Dp { "DP" } else { "PP" }
    }

    /// The whole name of the kernel that nodes are aligned on.
    pub fn anchor(self) -> String {
        format!("ncclDevKernel_{}{ARGUMENTS}", if self == Self::Dp { "AllGather_RING_LL" } else { "SendRecv" })
    }
}

#[derive(Clone, Copy)]
pub struct Kernel {
    pub parallelism: Parallelism,
    pub span: Span,
    pub bytes: Option<u64>,
    pub may_anchor: bool,
}

pub struct Node {
    pub name: String,
    pub file: PathBuf,
    /// By rail, in the order of the file.
    pub rails: BTreeMap<u32, Vec<Kernel>>,
}

/// What the study's labelling would keep of any other input, on the clocks as recorded.
pub fn nodes_of(timeline: &Timeline, ranks_per_node: Option<u32>) -> Result<Vec<Node>> {
    let places = Places::new(timeline, ranks_per_node)?;
    let crosses: Vec<bool> = timeline.group_tracks().iter().map(|tracks| places.nodes_of(tracks).len() > 1).collect();
    let mut nodes: Vec<Node> = places
        .nodes
        .iter()
        .map(|name| Node { name: name.clone(), file: PathBuf::new(), rails: BTreeMap::new() })
        .collect();
    for (track, place) in timeline.tracks.iter().zip(&places.tracks).rev() {
        nodes[place.node].file.clone_from(&track.file);
        let kernels = nodes[place.node].rails.entry(place.rail).or_default();
        track.events.for_each(|event| {
            let op = &track.ops[event.op as usize];
            let on_rail = op.channel.is_some_and(|channel| crosses[timeline.group_of(channel)]);
            let parallelism = match op.kind {
                OpKind::AllGather | OpKind::ReduceScatter if on_rail => Parallelism::Dp,
                kind if kind.is_point_to_point() => Parallelism::Pp,
                _ => return,
            };
            let span = Span { start: event.span.start - timeline.origin, end: event.span.end - timeline.origin };
            kernels.push(Kernel { parallelism, span, bytes: op.bytes, may_anchor: op.kind != OpKind::ReduceScatter });
        })?;
    }
    Ok(nodes)
}

pub fn rails(nodes: &[Node], simulated: bool, warnings: Vec<Warning>) -> Result<Rails> {
    ensure!(
        nodes.len() == NODES,
        "--method opus needs {NODES} nodes, and there are {} ({}); --method measured takes any number",
        nodes.len(),
        some_of(nodes.iter().map(|node| &node.name))
    );
    let numbers: BTreeSet<u32> = nodes.iter().flat_map(|node| node.rails.keys().copied()).collect();
    ensure!(!numbers.is_empty(), "{} has no DP or PP kernel; check its labels", nodes[0].file.display());
    let rails = numbers.into_iter().map(|number| rail(nodes, number)).collect::<Result<_>>()?;
    Ok(Rails {
        method: "opus",
        nodes: nodes.iter().map(|node| node.name.clone()).collect(),
        rails,
        clock_error: None,
        simulated,
        warnings,
    })
}

fn rail(nodes: &[Node], number: u32) -> Result<Rail> {
    let kernels = |node: usize| nodes[node].rails.get(&number).map_or(&[][..], Vec::as_slice);
    let file = |node: usize| nodes[node].file.display();
    let anchor = |node: usize, kind: Parallelism| {
        let mut of_kind = kernels(node).iter().filter(|kernel| kernel.parallelism == kind).peekable();
        ensure!(
            of_kind.peek().is_some(),
            "{} has no {} traffic on rail {number}, so there is no anchor; the method needs both kinds, DP as all-gathers and reduce-scatters",
            file(node),
            kind.name()
        );
        let found = of_kind.find(|kernel| kernel.may_anchor).map(|kernel| kernel.span.end);
        found.with_context(|| {
            format!(
                "{} has no anchor to align on: no {} row is named {}. Try --method measured",
                file(node),
                kind.name(),
                kind.anchor()
            )
        })
    };
    let mut offsets = vec![Nanos::ZERO; NODES];
    for (node, base, kind) in [(1, 0, Parallelism::Dp), (2, 0, Parallelism::Pp), (3, 1, Parallelism::Pp)] {
        offsets[node] = anchor(base, kind)? + offsets[base] - anchor(node, kind)?;
    }

    let mut circuits = Vec::new();
    for (kind, members) in
        [(Parallelism::Pp, &[0, 1, 2, 3][..]), (Parallelism::Dp, &[0, 1]), (Parallelism::Dp, &[2, 3])]
    {
        let rows: Vec<Vec<Kernel>> = members.iter().map(|&node| merged(kernels(node), kind, offsets[node])).collect();
        let (what, first) =
            (if kind == Parallelism::Dp { "runs of DP kernels" } else { "PP kernels" }, file(members[0]));
        for (own, &node) in rows.iter().zip(members) {
            let (count, expected) = (own.len(), rows[0].len());
            ensure!(
                count == expected,
                "unequal counts: {} has {count} {what} and {first} has {expected}. Cut the captures to the same iterations, or use --method measured",
                file(node)
            );
            if let Some(index) = (0..count).find(|&index| own[index].bytes != rows[0][index].bytes) {
                bail!(
                    "unequal sizes: number {index} of the {what} differs between {} and {first}. Check the sizes, or use --method measured",
                    file(node)
                );
            }
        }
        circuits.extend((0..rows[0].len()).map(|index| {
            let latest = |of: fn(&Kernel) -> Nanos| rows.iter().map(|own| of(&own[index])).max().unwrap_or_default();
            Circuit {
                label: kind.name().to_lowercase(),
                span: Span { start: latest(|kernel| kernel.span.start), end: latest(|kernel| kernel.span.end) },
                nodes: members.to_vec(),
                bytes: rows.iter().map(|own| own[index].bytes).fold(Some(0), sum),
            }
        }));
    }
    Ok(Rail::new(number, offsets, circuits))
}

/// The rows of one kind, shifted. A run of DP kernels is one row, as long as their lengths together.
fn merged(kernels: &[Kernel], kind: Parallelism, offset: Nanos) -> Vec<Kernel> {
    let runs = kernels.chunk_by(|a, b| (a.parallelism, b.parallelism) == (Parallelism::Dp, Parallelism::Dp));
    let row = |run: &[Kernel]| {
        let start = run[0].span.start + offset;
        let span = Span { start, end: start + run.iter().map(|kernel| kernel.span.length()).sum() };
        Kernel { span, bytes: run.iter().map(|kernel| kernel.bytes).fold(Some(0), sum), ..run[0] }
    };
    runs.filter(|run| run[0].parallelism == kind).map(row).collect()
}
