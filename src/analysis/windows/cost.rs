//! What a switch of some speed would hide and add. These are sums over windows: nothing is replayed.

use super::{Port, Rails, Sample, Window};
use crate::units::Nanos;

pub struct Cost {
    pub hidden_share: f64,
    pub added: Nanos,
}

/// At the node and rail to which the switch adds most.
pub struct NodeCost {
    /// Of all nodes' windows.
    pub hidden_share: f64,
    pub rail: u32,
    pub node: usize,
    /// Over all of its windows.
    pub added: Nanos,
    pub per_iteration: Option<IterationCost>,
}

/// Means over `Iterations::typical`.
pub struct IterationCost {
    pub added: Nanos,
    pub length: Nanos,
}

impl IterationCost {
    pub fn share(&self) -> Option<f64> {
        (self.length > Nanos::ZERO).then(|| self.added.as_f64() / self.length.as_f64())
    }
}

fn added<'a>(windows: impl IntoIterator<Item = &'a Window>, switch: Nanos) -> Nanos {
    windows.into_iter().map(|window| switch.since(window.duration)).sum()
}

impl Sample<'_> {
    /// `None` if there is nothing to switch.
    pub fn cost(&self, switch: Nanos) -> Option<Cost> {
        (self.count() > 0).then(|| Cost {
            hidden_share: self.durations().filter(|&duration| duration >= switch).count() as f64 / self.count() as f64,
            added: added(self.0.iter().copied(), switch),
        })
    }
}

impl Rails {
    /// `None` if no node has anything to switch.
    pub fn node_cost(&self, switch: Nanos) -> Option<NodeCost> {
        let hidden_share = self.node_windows()?.cost(switch)?.hidden_share;
        let typical = self.iterations.as_ref().and_then(|iterations| iterations.typical());
        let at = |rail: u32, port: &Port| {
            let per_iteration = typical.as_ref().map(|(numbers, length)| {
                let is_counted = |window: &&Window| window.iteration.is_some_and(|number| numbers.contains(&number));
                let total = added(port.windows.iter().filter(is_counted), switch);
                IterationCost { added: Nanos::from_f64(total.as_f64() / numbers.len() as f64), length: *length }
            });
            NodeCost { hidden_share, rail, node: port.node, added: added(&port.windows, switch), per_iteration }
        };
        let costs = self.rails.iter().flat_map(|rail| rail.ports.iter().map(|port| at(rail.number, port)));
        // Of equals, the first.
        costs.rev().max_by_key(|cost| (cost.per_iteration.as_ref().map(|each| each.added), cost.added))
    }
}
