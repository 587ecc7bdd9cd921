//! Which of a rank's streams carry its work.

use rustc_hash::FxHashMap;

use super::Track;
use crate::units::{Nanos, OpKind};

/// The least busy streams, up to this share of a rank's compute together, run beside its work whether it waits or not.
const MAX_SIDE_SHARE: f64 = 1.0 / 3.0;

impl Track {
    /// For each op, whether it is compute on a side stream. Empty for a rank that computes on one.
    pub fn side_ops(&self) -> Vec<bool> {
        let compute = self.ops.iter().filter(|op| op.kind == OpKind::Compute && op.planned.is_none());
        let mut streams: FxHashMap<u32, Nanos> = compute.map(|op| (op.stream, Nanos::ZERO)).collect();
        if streams.len() < 2 {
            return Vec::new();
        }
        let mut of_ops = vec![Nanos::ZERO; self.ops.len()];
        self.events.loaded().iter().for_each(|event| of_ops[event.op as usize] += event.span.length());
        for (op, time) in self.ops.iter().zip(of_ops).filter(|(op, _)| op.kind == OpKind::Compute) {
            *streams.entry(op.stream).or_default() += time;
        }
        let mut side: Vec<(Nanos, u32)> = streams.into_iter().map(|(stream, time)| (time, stream)).collect();
        side.sort_unstable();
        let mut left = side.iter().map(|&(time, _)| time).sum::<Nanos>().scaled(MAX_SIDE_SHARE);
        side.retain(|&(time, _)| {
            left -= time;
            left >= Nanos::ZERO
        });
        self.ops
            .iter()
            .map(|op| op.kind == OpKind::Compute && side.iter().any(|&(_, stream)| stream == op.stream))
            .collect()
    }
}
