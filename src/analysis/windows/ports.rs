//! Each node's own windows on a rail. An optical switch sets one port without disturbing the others.

use std::sync::Arc;

use super::{Circuit, Iterations, Label, Window, sum};
use crate::units::{Nanos, Rank};

/// One node's link to one rail.
pub struct Port {
    pub node: usize,
    pub rank: Rank,
    /// In order of time. The last has no size, since the record may end within the traffic after it.
    pub windows: Vec<Window>,
    /// What it is set for.
    label: Option<Label>,
    busy_until: Nanos,
    /// Since it was set.
    bytes: Option<u64>,
}

impl Port {
    pub(super) fn new(node: usize, rank: Rank) -> Self {
        Self { node, rank, windows: Vec::new(), label: None, busy_until: Nanos::MIN, bytes: Some(0) }
    }

    /// Traffic comes in order of start. `bytes` is this port's part in it.
    pub(super) fn carry(&mut self, traffic: &Circuit, bytes: Option<u64>, iterations: Option<&Iterations>) {
        let label = self.label.get_or_insert_with(|| Arc::clone(&traffic.label));
        if *label != traffic.label {
            let moved = self.bytes.replace(0);
            if let Some(last) = self.windows.last_mut() {
                last.bytes = moved;
            }
            let window = Window::until(traffic, label, self.busy_until, iterations);
            self.windows.push(Window { duration: window.duration.since(window.pause), ..window });
            *label = Arc::clone(&traffic.label);
        }
        self.busy_until = self.busy_until.max(traffic.span.end);
        self.bytes = sum(self.bytes, bytes);
    }
}
