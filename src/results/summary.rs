//! The figures of summary.json, gathered an iteration at a time.
//!
//! They cover rank 0's operations, which are numbered in issue order and called slots. A member that
//! arrives early spends part of an operation waiting, so a slot's time is the shortest of its members'. A send
//! may end before its data has left, so a message's lasts until its receiver has it.

use std::collections::{BTreeMap, VecDeque};

use super::sequence::sender_and_receiver;
use crate::program::{InstructionId, Program, ProgramStreamId, RankGroup};
use crate::stats::both_medians;
use crate::trace::Warning;
use crate::trace::summary::{CollectiveTotals, Summary};
use crate::units::{Nanos, Rank};

/// Operations that all who take part in them issue in the same order.
type SeriesKey = (RankGroup, ProgramStreamId, Option<[Rank; 2]>);

fn series(program: &Program, rank: Rank) -> impl Iterator<Item = (InstructionId, SeriesKey)> {
    program.comms().flat_map(move |(id, stream, comm)| {
        let group = program.groups[comm.group];
        comm.operations().map(move |op| (id, (group, stream, sender_and_receiver(op.kind, rank, op.peer))))
    })
}

/// For each slot of `root` that is a message, its sender.
pub fn senders_in_slots(root: &Program) -> Vec<Option<Rank>> {
    series(root, Rank::ROOT).map(|(_, (.., pair))| pair.map(|[sender, _]| sender)).collect()
}

/// For each slot of `root`, the instruction of `rank`'s program that takes part in it, if one does.
pub fn instructions_in_slots(root: &Program, program: &Program, rank: Rank) -> Vec<Option<InstructionId>> {
    let mut own: BTreeMap<SeriesKey, VecDeque<InstructionId>> = BTreeMap::new();
    for (id, series) in series(program, rank) {
        own.entry(series).or_default().push_back(id);
    }
    series(root, Rank::ROOT).map(|(_, series)| own.get_mut(&series)?.pop_front()).collect()
}

pub struct SummaryBuilder {
    summary: Summary,
    /// Each slot's place in `summary.collectives`, and its size.
    slots: Vec<(usize, u64)>,
    /// For each of `summary.collectives`, the bytes of those operations whose time is known.
    timed_bytes: Vec<f64>,
    latest: VecDeque<Nanos>,
    kept: usize,
}

impl SummaryBuilder {
    /// `root` is rank 0's program. Only the latest `kept` iteration times are remembered.
    pub fn new(mut summary: Summary, root: &Program, kept: usize) -> Self {
        let (rows, mut slots) = (&mut summary.collectives, Vec::new());
        for (_, _, comm) in root.comms() {
            let group = root.groups[comm.group];
            for op in comm.operations() {
                let row = CollectiveTotals {
                    op: op.kind,
                    group: group.label.name.to_owned(),
                    group_size: group.size,
                    count: 0,
                    bytes: 0,
                    transfer_ns: Nanos::ZERO,
                    algbw_gb_s: None,
                    busbw_gb_s: None,
                };
                let index = rows.iter().position(|known| *known == row).unwrap_or(rows.len());
                rows.extend((index == rows.len()).then_some(row));
                slots.push((index, op.bytes));
            }
        }
        Self { timed_bytes: vec![0.0; summary.collectives.len()], summary, slots, latest: VecDeque::new(), kept }
    }

    /// For iterations in which rank 0 has the same operations with other sizes.
    pub fn resize(&mut self, root: &Program) {
        let operations = root.comms().flat_map(|(.., comm)| comm.operations());
        self.slots.iter_mut().zip(operations).for_each(|((_, bytes), op)| *bytes = op.bytes);
    }

    /// Adds an iteration: the slowest rank's time, and each slot's where that is known.
    pub fn add(&mut self, slowest: Nanos, times: impl IntoIterator<Item: Into<Option<Nanos>>>) {
        if self.latest.len() == self.kept {
            self.latest.pop_front();
        }
        self.latest.push_back(slowest);
        self.summary.iterations += 1;
        for (&(row, bytes), time) in self.slots.iter().zip(times) {
            let time = time.into().inspect(|_| self.timed_bytes[row] += bytes as f64);
            let row = &mut self.summary.collectives[row];
            row.count += 1;
            row.bytes = row.bytes.saturating_add(bytes);
            row.transfer_ns += time.unwrap_or_default();
        }
    }

    /// For figures that are found elsewhere.
    pub fn summary_mut(&mut self) -> &mut Summary {
        &mut self.summary
    }

    /// Says whether the summary did not have it yet.
    pub fn warn(&mut self, warning: &Warning) -> bool {
        let is_new = !self.summary.warnings.contains(warning);
        self.summary.warnings.extend(is_new.then(|| warning.clone()));
        is_new
    }

    pub fn summary(&self, complete: bool) -> Summary {
        let mut summary = Summary { complete, iteration_ns: self.latest.clone().into(), ..self.summary.clone() };
        // Halfway between the two, which is what a script finds from `iteration_ns`.
        let medians = both_medians(summary.iteration_ns.iter().copied());
        summary.median_iteration_ns = medians.map(|(lower, higher)| Nanos(lower.0.midpoint(higher.0)));
        summary.exposed_ns = summary.median_iteration_ns.map(|median| median.since(summary.without_communication()));
        for (row, &timed) in summary.collectives.iter_mut().zip(&self.timed_bytes).filter(|(_, timed)| **timed > 0.0) {
            row.transfer_ns = row.transfer_ns.scaled(row.bytes as f64 / timed);
        }
        summary.collectives.retain(|row| row.count > 0);
        for row in &mut summary.collectives {
            row.algbw_gb_s = (row.transfer_ns > Nanos::ZERO).then(|| row.bytes as f64 / row.transfer_ns.as_f64());
            row.busbw_gb_s = row.algbw_gb_s.map(|algbw| algbw * row.op.bus_factor(row.group_size));
        }
        summary
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::program::Traffic;
    use crate::program::examples::launched;
    use crate::results;
    use crate::units::Dtype;

    fn program(traffic: impl IntoIterator<Item = Traffic>) -> Program {
        launched(4, Dtype::F32, traffic)
    }

    #[test]
    fn a_gigabyte_all_reduced_on_4_ranks_in_a_second() {
        let blank = Summary { compute_ns: Nanos::seconds(2), ..Summary::default() };
        let mut builder = SummaryBuilder::new(blank, &program([Traffic::AllReduce(250_000_000)]), 2);
        assert_eq!((builder.summary(false).exposed_ns, builder.summary(false).collectives), (None, vec![]));
        for seconds in [9, 3, 4] {
            builder.add(Nanos::seconds(seconds), [Nanos::seconds(1)]);
        }
        let summary = builder.summary(true);
        assert_eq!((summary.iterations, &summary.iteration_ns[..]), (3, &[3, 4].map(Nanos::seconds)[..]));
        assert_eq!(summary.exposed_ns, Some(Nanos::millis(1500)));
        assert_eq!((summary.collectives[0].algbw_gb_s, summary.collectives[0].busbw_gb_s), (Some(1.0), Some(1.5)));
        let text = results::text(&summary).split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(text.contains("algbw GB/s busbw GB/s all_reduce all 4 1 953.7 MiB 1.000s 1.000 1.500"), "{text}");
        assert_eq!(serde_json::from_str::<Summary>(&serde_json::to_string(&summary).unwrap()).unwrap(), summary);
    }

    #[test]
    fn a_slow_links_bandwidth_is_not_shown_as_zero() {
        let mut builder = SummaryBuilder::new(Summary::default(), &program([Traffic::AllReduce(100_000)]), 2);
        builder.add(Nanos::seconds(1), [Nanos::seconds(1)]);
        let text = results::text(&builder.summary(true));
        assert_eq!(Vec::from_iter(text.split_whitespace().rev().take(2)), ["0.0006000", "0.0004000"], "{text}");
    }

    #[test]
    fn sends_meet_their_receives_and_bystanders_have_no_slot() {
        let exchange = |peer, send, recv| Traffic::Exchange { peer: Rank(peer), send, recv };
        let root = program([exchange(1, 8, 0), exchange(1, 8, 8), Traffic::AllReduce(8)]);
        let next = program([exchange(0, 0, 8), exchange(2, 8, 0), exchange(0, 8, 8), Traffic::AllReduce(8)]);
        let last = program([exchange(1, 0, 8), Traffic::AllReduce(8)]);
        assert_eq!(instructions_in_slots(&root, &next, Rank(1)), [0, 2, 2, 3].map(InstructionId).map(Some));
        assert_eq!(instructions_in_slots(&root, &last, Rank(2)), [None, None, None, Some(InstructionId(1))]);
    }
}
