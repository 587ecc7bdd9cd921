//! Each node's own windows on a rail. An optical switch sets one port without disturbing the others.

use std::sync::Arc;

use super::iterations::WholeIterations;
use super::topology::NodeId;
use super::window::{Circuit, CircuitLabel, Window, add_bytes};
use crate::units::{Nanos, Rank};

/// One node's link to one rail.
pub struct Port {
    pub node: NodeId,
    pub rail: u32,
    pub rank: Rank,
    /// In order of time. The last has no size, since the record may end within the traffic after it.
    pub windows: Vec<Window>,
    /// The label and nodes of its latest traffic.
    latest: Option<(CircuitLabel, Arc<[NodeId]>)>,
    busy_until: Nanos,
    /// Since it was set.
    bytes: Option<u64>,
}

impl Port {
    pub(super) fn new(node: NodeId, rail: u32, rank: Rank) -> Self {
        Self { node, rail, rank, windows: Vec::new(), latest: None, busy_until: Nanos::MIN, bytes: Some(0) }
    }

    /// Traffic comes in order of start. `bytes` is this port's part in it.
    pub(super) fn carry(&mut self, traffic: &Circuit, bytes: Option<u64>) {
        let before = self.latest.replace((Arc::clone(&traffic.label), Arc::clone(&traffic.nodes)));
        // Two parallelisms among the very same nodes, as `dp` and `expert_dp` can be, need one setting.
        if let Some((label, _)) = before.filter(|(label, nodes)| *label != traffic.label && *nodes != traffic.nodes) {
            let moved = self.bytes.replace(0);
            if let Some(last) = self.windows.last_mut() {
                last.bytes = moved;
            }
            self.windows.push(Window::until(traffic, &label, self.busy_until, None));
        }
        self.busy_until = self.busy_until.max(traffic.span.end);
        self.bytes = add_bytes(self.bytes, bytes);
    }

    /// A real job has no pause between its iterations, so no switch could use it.
    pub(super) fn leave_out_pauses(&mut self, iterations: &WholeIterations) {
        for window in &mut self.windows {
            window.pause = iterations.paused_in(window.span);
            window.duration = window.span.length().since(window.pause);
        }
    }
}
