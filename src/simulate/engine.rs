//! Works out when each instruction of an iteration starts and ends.
//!
//! A `Program` finishes when run serially and blocking, so ranks are visited in just that way. The
//! times follow from the streams and waits alone. The order of visits does not depend on the times,
//! so one seed gives an instruction the same noise whatever faults are injected.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use rayon::prelude::*;

use super::model::{NetworkNoise, TransferTime};
use super::template::{CommunicatorSlot, ProgramTemplate, RankProgram, TemplateAction, TemplateComm};
use crate::ids::{TiVec, ids};
use crate::numbering::Numbering;
use crate::program::{Injections, InstructionId};
use crate::units::{Nanos, Rank, Span};

ids! {
    /// In `Engine::ranks`. It differs from the rank where only some are simulated.
    struct SimulatedRankId;
    /// In `Engine::sync_points`.
    struct SyncPointId;
}

struct SimulatedRank {
    rank: Rank,
    template: Arc<ProgramTemplate>,
    sync_points: TiVec<CommunicatorSlot, SyncPointId>,
    /// Of the instructions reached so far. While the rank waits for others, the last has no end yet.
    spans: TiVec<InstructionId, Span>,
}

/// A communicator, and the operation that its members are arriving at.
struct OpenSyncPoint {
    members: Vec<SimulatedRankId>,
    transfer_time: TransferTime,
    arrived: usize,
    latest_start: Nanos,
    most_bytes: u64,
}

pub struct Engine {
    ranks: TiVec<SimulatedRankId, SimulatedRank>,
    sync_points: TiVec<SyncPointId, OpenSyncPoint>,
    noise: NetworkNoise,
    random: fastrand::Rng,
    shortest: Vec<Nanos>,
}

impl Engine {
    /// `programs` are in order of rank, from rank 0. Ranks that have none are not waited for.
    pub fn new(
        programs: Vec<RankProgram>,
        among: impl Fn(&[Rank]) -> TransferTime,
        noise: NetworkNoise,
        seed: u64,
    ) -> Self {
        let (mut ids, mut ranks) = (Numbering::default(), TiVec::with_capacity(programs.len()));
        let mut members = TiVec::<SyncPointId, Vec<SimulatedRankId>>::new();
        for RankProgram { rank, template, communicators } in programs {
            let sync_points: TiVec<_, SyncPointId> = communicators.into_iter().map(|key| ids.number(key)).collect();
            members.resize(ids.keys.len(), Vec::new());
            sync_points.iter().for_each(|&at| members[at].push(ranks.next_key()));
            ranks.push(SimulatedRank { rank, spans: TiVec::with_capacity(template.len()), template, sync_points });
        }
        let mut sync_points = TiVec::with_capacity(members.len());
        for members in members {
            let transfer_time = among(&Vec::from_iter(members.iter().map(|&member| ranks[member].rank)));
            sync_points.push(OpenSyncPoint {
                members,
                transfer_time,
                arrived: 0,
                latest_start: Nanos::MIN,
                most_bytes: 0,
            });
        }
        Self { ranks, sync_points, noise, random: fastrand::Rng::with_seed(seed), shortest: Vec::new() }
    }

    /// Runs measured iteration `number`, which all ranks start at `begin`. Returns when the last ends it.
    pub fn iterate(&mut self, begin: Nanos, number: u64, injections: &Injections) -> Result<Nanos> {
        let ranks = self.ranks.len() as u32;
        self.shortest.clear();
        self.ranks.iter_mut().for_each(|simulated| simulated.spans.clear());
        let mut runnable: Vec<SimulatedRankId> = self.ranks.keys().rev().collect();
        while let Some(index) = runnable.pop() {
            let SimulatedRank { rank, template, sync_points, spans } = &mut self.ranks[index];
            let mut gathered = None;
            for instruction in &template[spans.len()..] {
                let start = instruction.waits_for.iter().map(|&earlier| spans[earlier].end).fold(begin, Nanos::max);
                match instruction.action {
                    TemplateAction::Compute { planned, is_first } => {
                        let noisy = planned + planned.scaled(self.noise.compute * self.random.f64());
                        let length = injections.compute_time(*rank, ranks, noisy, Some(number), is_first);
                        spans.push(Span { start, end: start + length });
                    }
                    TemplateAction::Communicate(comm) => {
                        spans.push(Span { start, end: start });
                        let at = sync_points[comm.slot];
                        gathered = self.sync_points[at].arrive(start, comm.bytes).then_some((at, comm));
                        break;
                    }
                }
            }
            if let Some((at, comm)) = gathered {
                self.transfer(at, comm);
                runnable.extend(&self.sync_points[at].members);
            }
        }
        if let Some(stuck) = self.sync_points.iter().find(|point| point.arrived > 0) {
            let rank = self.ranks[stuck.members[0]].rank;
            bail!("a group of rank {rank} would wait for ever; please report this fault in skewbench, with the flags");
        }
        let end = self.ranks.iter().flat_map(|simulated| &simulated.spans).map(|span| span.end).fold(begin, Nanos::max);
        ensure!(end < Nanos::MAX, "the run would last for centuries; inject less, or use a faster network");
        Ok(end)
    }

    /// Ends an operation that all members have reached.
    fn transfer(&mut self, at: SyncPointId, comm: TemplateComm) {
        let point = &mut self.sync_points[at];
        let time = (point.transfer_time)(comm.kind, point.most_bytes);
        let start = point.latest_start;
        let end = start + time + time.scaled(self.noise.transfer * self.random.f64());
        (point.arrived, point.latest_start, point.most_bytes) = (0, Nanos::MIN, 0);
        let mut shortest = Nanos::MAX;
        for &member in &point.members {
            let SimulatedRank { template, spans, .. } = &mut self.ranks[member];
            let action = template[spans.len() - 1].action;
            let span = spans.last_mut().expect("it has arrived");
            span.end = match action {
                TemplateAction::Communicate(TemplateComm { recorded_transfer: Some(own), .. }) => start + own,
                _ => end + Nanos::from_f64(self.noise.end_spread_us * 1e3 * self.random.f64()),
            };
            shortest = shortest.min(span.length());
        }
        if point.members[0] == SimulatedRankId(0) {
            self.shortest.extend(std::iter::repeat_n(shortest, comm.operations.into()));
        }
    }

    /// The instructions of each rank, in the latest iteration.
    pub fn spans(&self) -> impl IndexedParallelIterator<Item = &[Span]> {
        self.ranks.raw.par_iter().map(|simulated| &simulated.spans.raw[..])
    }

    /// For each of rank 0's operations in the latest iteration, the least time that a member spent in it.
    pub fn shortest(&self) -> &[Nanos] {
        &self.shortest
    }
}

impl OpenSyncPoint {
    /// Whether all are here now.
    fn arrive(&mut self, start: Nanos, bytes: u64) -> bool {
        self.latest_start = self.latest_start.max(start);
        self.most_bytes = self.most_bytes.max(bytes);
        self.arrived += 1;
        self.arrived == self.members.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::program::examples::{STREAM, group};
    use crate::program::{Comm, Program, ProgramStreamId, Splits, Traffic};
    use crate::simulate::template::Pool;
    use crate::units::{Dtype, OpKind};

    /// Two ranks on a link with a byte a nanosecond and a microsecond's latency, which an all-reduce pays twice.
    fn engine(write: impl Fn(&mut Program, u32, &dyn Fn(Traffic) -> Comm)) -> Engine {
        let programs = [0, 1].map(|rank| {
            let mut program = Program::new(&["A", "B"]);
            write(&mut program, rank, &|traffic| Comm { group: group(2), dtype: Dtype::F32, traffic });
            RankProgram::new(Rank(rank), &program, &Pool::new())
        });
        let time = |kind, bytes| Nanos::micros(if kind == OpKind::AllReduce { 2 } else { 1 }) + Nanos(bytes as i64);
        Engine::new(programs.into(), |_| Box::new(time), NetworkNoise::default(), 0)
    }

    fn micros(mut engine: Engine) -> Vec<(i64, i64)> {
        engine.iterate(Nanos::ZERO, 0, &Injections::default()).unwrap();
        engine.ranks.raw[0].spans.iter().map(|span| (span.start.0 / 1000, span.end.0 / 1000)).collect()
    }

    #[test]
    fn launched_instructions_overlap_compute_and_queue_on_their_stream() {
        let engine = engine(|program, rank, comm| {
            program.compute(Nanos::micros(10 + 5 * i64::from(rank)));
            program.launch(STREAM, comm(Traffic::AllReduce(1000)));
            let second = program.launch(STREAM, comm(Traffic::AllGather(1000)));
            program.compute(Nanos::micros(3));
            program.wait(second);
            program.compute(Nanos::micros(1));
        });
        assert_eq!(micros(engine), [(0, 10), (10, 21), (21, 24), (10, 13), (24, 25)]);
    }

    #[test]
    fn a_send_waits_for_its_receive_and_an_all_to_all_for_its_busiest_link() {
        let engine = engine(|program, rank, comm| {
            let own = u64::from(rank);
            program.compute(Nanos::micros(20 * i64::from(rank)));
            let exchange = Traffic::Exchange { peer: Rank(1 - rank), send: 500 * (1 - own), recv: 500 * own };
            program.blocking(STREAM, comm(exchange));
            let [send, recv] = [[[9000, 250], [9000, 1000]], [[1000, 0], [250, 0]]][rank as usize].map(Vec::from);
            let splits = Arc::new(Splits { send, recv, bound: 10_000 });
            program.blocking(ProgramStreamId(2), comm(Traffic::UnevenAllToAll(splits)));
        });
        assert_eq!(micros(engine), [(0, 0), (0, 23), (23, 28)]);
    }

    #[test]
    fn a_deadlock_is_an_error() {
        let mut engine = engine(|program, rank, comm| {
            (0..=rank).for_each(|_| program.blocking(STREAM, comm(Traffic::AllReduce(1))));
        });
        assert!(engine.iterate(Nanos::ZERO, 0, &Injections::default()).is_err());
    }
}
