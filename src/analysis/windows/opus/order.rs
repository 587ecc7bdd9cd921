//! Whether the four nodes are in the order that the method takes for granted.
//!
//! Partners' kernels end together, so the difference between their ends stays the same whatever their clocks read.

use super::{NODES, Node, Parallelism};
use crate::trace::Warning;
use crate::units::Nanos;

/// Fewer could keep step by chance.
const FEWEST_KERNELS: usize = 6;
/// Another pairing must keep step this many times better,
const CLEARLY: f64 = 5.0;
/// and the given one must be out of step by more than true partners often are.
const JITTER: Nanos = Nanos::micros(10);

pub fn doubt(nodes: &[Node], rail: u32) -> Option<Warning> {
    // Two replicas of a stage may well send in step, so that is no sign of their being pipeline partners.
    let checks = [(Parallelism::Dp, 1, &[2, 3][..]), (Parallelism::Pp, 2, &[3])];
    checks.into_iter().find_map(|(kind, expected, others)| {
        let ends = |node: &Node| {
            let of_kind = node.kernels(rail).iter().filter(|kernel| kernel.parallelism == kind);
            Vec::from_iter(of_kind.map(|kernel| kernel.span.end))
        };
        let ends = Vec::from_iter(nodes.iter().map(ends));
        let with_first_and = |partner: usize| {
            let rest = Vec::from_iter((1..NODES).filter(|&node| node != partner));
            Some(out_of_step(&ends[0], &ends[partner])?.max(out_of_step(&ends[rest[0]], &ends[rest[1]])?))
        };
        let given = with_first_and(expected)?;
        let (best, partner) = others.iter().filter_map(|&other| Some((with_first_and(other)?, other))).min()?;
        let [node, partner, expected] = [0, partner, expected].map(|node| nodes[node].name.clone());
        (given > JITTER.max(best.scaled(CLEARLY))).then(|| Warning::NodeOrder {
            traffic: kind.name(),
            node,
            partner,
            expected,
        })
    })
}

/// By how much the difference between two nodes' ends changes from one kernel to the next, on average.
fn out_of_step(a: &[Nanos], b: &[Nanos]) -> Option<Nanos> {
    let differences = Vec::from_iter(a.iter().zip(b).map(|(&a, &b)| a - b));
    let total: Nanos = differences.windows(2).map(|pair| (pair[1] - pair[0]).abs()).sum();
    (differences.len() >= FEWEST_KERNELS).then(|| total.scaled(1.0 / (differences.len() - 1) as f64))
}
