//! What a communication library makes of a network's links, as far as that was measured.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::units::OpKind;

/// Efficiency rises smoothly with size, but falls at once where a library changes its algorithm, and libraries do that
/// at powers of two. So a fall to less than this share of the figure before is taken to happen at the larger size.
const STEP_SHARE: f64 = 0.67;
/// Trees and reductions in the switches can beat a ring, but a figure above these is a percentage or a wrong unit.
const EFFICIENCIES: [f64; 2] = [1e-6, 20.0];

const COLLECTIVES: [OpKind; 4] = [OpKind::AllReduce, OpKind::AllGather, OpKind::ReduceScatter, OpKind::AllToAll];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct LibraryProfile {
    /// A backend's.
    pub name: String,
    /// Whether `netcheck` measured both this and the links of the same file.
    pub by_netcheck: bool,
    /// A send ends when no more than this is left to go.
    pub send_buffer_bytes: u64,
    /// Whether the two directions of an exchange go one after the other, where the later rank has been in the library
    /// since the earlier one began. Its answer to that one's request then goes out first, and the answer to its own
    /// request waits behind the data.
    pub exchanges_in_turns: bool,
    /// Another network file, whose library this is too. Like `nccl_tests`, it is used up when the file is read.
    #[serde(skip_serializing)]
    pub from: Option<PathBuf>,
    #[serde(skip_serializing)]
    pub nccl_tests: Vec<PathBuf>,
    /// The job's library, where that is another one and nothing of the above applies.
    #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
    pub replaced_by: Option<String>,
    pub efficiency: Vec<EfficiencyCurve>,
}

/// Libraries choose their algorithm by the number of ranks, and what an algorithm costs depends on what it crosses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NetworkShape {
    pub ranks: u32,
    pub hosts: u32,
    pub switches: u32,
}

/// Of one collective, in groups of one shape.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EfficiencyCurve {
    pub op: OpKind,
    pub ranks: u32,
    pub hosts: u32,
    #[serde(default = "one_switch")]
    pub switches: u32,
    /// The whole array on one rank, ascending.
    pub bytes: Vec<u64>,
    /// For each size, the time that the links alone would give over the time that was measured.
    pub values: Vec<f64>,
}

fn one_switch() -> u32 {
    1
}

/// The backends of one MPI have its algorithms, and RCCL has NCCL's.
fn family(library: &str) -> String {
    match library.to_lowercase().as_str() {
        "rccl" => "nccl".to_owned(),
        other => other.split('_').next().unwrap_or_default().to_owned(),
    }
}

impl LibraryProfile {
    pub(super) fn kept_for(self, library: &str) -> Self {
        if family(&self.name) == family(library) {
            return self;
        }
        Self { name: self.name, replaced_by: Some(library.to_owned()), ..Self::default() }
    }

    /// That of the nearest shape. What was measured within a host says nothing of traffic between hosts, or the reverse.
    pub(super) fn curve(&self, op: OpKind, shape: NetworkShape) -> Option<&EfficiencyCurve> {
        let distance = |curve: &EfficiencyCurve| {
            let counts = [(curve.ranks, shape.ranks), (curve.hosts, shape.hosts), (curve.switches, shape.switches)];
            counts.into_iter().map(|(a, b)| (f64::from(a) / f64::from(b)).ln().abs()).sum::<f64>()
        };
        let like = self.efficiency.iter().filter(|curve| curve.op == op && (curve.hosts > 1) == (shape.hosts > 1));
        like.min_by(|a, b| distance(a).total_cmp(&distance(b)))
    }

    pub(super) fn check(&self) -> Result<()> {
        let is_named = !self.name.is_empty() || self.from.is_some() || !self.nccl_tests.is_empty();
        ensure!(is_named, "[library] needs the `name` of the backend that it was measured with, such as \"nccl\"");
        let [least, most] = EFFICIENCIES;
        for (place, curve) in self.efficiency.iter().enumerate() {
            let EfficiencyCurve { op, ranks, hosts, switches, bytes, values } = curve;
            let is_repeated = self.efficiency[..place].iter().any(|other| other.is_like(curve));
            for (holds, remedy) in [
                (COLLECTIVES.contains(op), "an `op` of all_reduce, all_gather, reduce_scatter or all_to_all"),
                (
                    *ranks > 1 && [1, *switches, *hosts, *ranks].is_sorted(),
                    "ranks ≥ hosts ≥ switches ≥ 1, and ranks ≥ 2",
                ),
                (bytes.first() > Some(&0) && bytes.is_sorted_by(|a, b| a < b), "`bytes` that rise, from 1 or more"),
                (bytes.len() == values.len(), "as many `values` as `bytes`"),
                (
                    values.iter().all(|value| (least..=most).contains(value)),
                    &format!("`values` from {least} to {most}"),
                ),
                (!is_repeated, "to be given only once for these hosts and switches"),
            ] {
                ensure!(holds, "the efficiency of {} on {ranks} ranks needs {remedy}", op.name());
            }
        }
        Ok(())
    }
}

impl EfficiencyCurve {
    pub fn shape(&self) -> NetworkShape {
        NetworkShape { ranks: self.ranks, hosts: self.hosts, switches: self.switches }
    }

    pub(super) fn is_like(&self, other: &Self) -> bool {
        (self.op, self.shape()) == (other.op, other.shape())
    }

    /// With values that a file may have. A measured one leaves them only where a busy machine spoilt a latency.
    pub fn clamped(mut self) -> Self {
        self.values.iter_mut().for_each(|value| *value = value.clamp(EFFICIENCIES[0], EFFICIENCIES[1]));
        self
    }

    /// Beyond either end it is that of the end.
    pub(super) fn at(&self, bytes: f64) -> f64 {
        let above = self.bytes.partition_point(|&size| size as f64 <= bytes);
        let below = above.saturating_sub(1);
        let (low, Some(&high)) = (self.values[below], self.values.get(above)) else { return self.values[below] };
        if above == 0 || high < STEP_SHARE * low {
            return low;
        }
        let [from, to] = [below, above].map(|at| self.bytes[at] as f64);
        low + (high - low) * (bytes / from).ln() / (to / from).ln()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn curve(ranks: u32, hosts: u32, switches: u32) -> EfficiencyCurve {
        let (bytes, values) = (vec![100, 400, 800], vec![0.5, 0.9, 0.3]);
        EfficiencyCurve { op: OpKind::AllReduce, ranks, hosts, switches, bytes, values }
    }

    #[test]
    fn efficiency_rises_smoothly_and_falls_at_once() {
        let at = |bytes| (curve(2, 2, 1).at(bytes) * 1e6).round() / 1e6;
        assert_eq!([1.0, 100.0, 200.0, 400.0, 799.0, 800.0, 1e9].map(at), [0.5, 0.5, 0.7, 0.9, 0.9, 0.3, 0.3]);
    }

    #[test]
    fn a_group_takes_the_nearest_shape_on_its_own_side_of_the_hosts_wall() {
        let efficiency = vec![curve(2, 2, 1), curve(2, 2, 2), curve(16, 16, 4)];
        let library = LibraryProfile { efficiency, ..LibraryProfile::default() };
        let found = |op, [ranks, hosts, switches]: [u32; 3]| {
            library.curve(op, NetworkShape { ranks, hosts, switches }).map(|curve| (curve.ranks, curve.switches))
        };
        let nearest = [[2, 2, 2], [3, 3, 1], [64, 8, 1], [2, 1, 1]].map(|shape| found(OpKind::AllReduce, shape));
        assert_eq!(nearest, [Some((2, 2)), Some((2, 1)), Some((16, 4)), None]);
        assert_eq!(found(OpKind::AllGather, [2, 2, 1]), None);
    }

    #[test]
    fn only_a_library_of_the_same_family_keeps_what_was_measured() {
        let keeps = |(name, user): (&str, &str)| {
            let (name, efficiency) = (name.to_owned(), vec![curve(2, 2, 1)]);
            let used = LibraryProfile { name, efficiency, send_buffer_bytes: 9, ..Default::default() }.kept_for(user);
            (used.efficiency.len(), used.send_buffer_bytes, used.replaced_by.is_none())
        };
        assert_eq!([("mpi_cpu", "mpi"), ("mpi_gpu_hip", "mpi_cpu"), ("rccl", "NCCL")].map(keeps), [(1, 9, true); 3]);
        assert_eq!([("mpi_cpu", "gloo"), ("nccl", "oneccl"), ("", "mpi")].map(keeps), [(0, 0, false); 3]);
    }
}
