//! Works out when each instruction of an iteration starts and ends.
//!
//! Every stream runs ahead until it needs an end that is not known. Only transfers that may meet others on a link have to
//! be taken in time order, and `Contention` does that. Noise is a function of the instruction, and not of the order of
//! visits, so one seed gives an instruction the same noise whatever faults are injected.

use std::hash::BuildHasher;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use rayon::prelude::*;
use rustc_hash::FxBuildHasher;

use super::accuracy::TransferTotals;
use super::contention::{Contention, RouteId};
use super::cost::TransferCost;
use super::network::{Network, NetworkNoise};
use super::route::Route;
use super::template::{
    CommunicatorKey, CommunicatorSlot, ProgramTemplate, RankProgram, TemplateAction, TemplateComm, TemplateInstruction,
};
use crate::ids::{TiSlice, TiVec, ids, par_map, ti_vec};
use crate::numbering::Numbering;
use crate::program::{Injections, InstructionId};
use crate::units::{Nanos, OpKind, Rank, Span};

/// The end of an instruction, until it is known.
const UNKNOWN: Nanos = Nanos::MIN;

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
    spans: TiVec<InstructionId, Span>,
    streams: Vec<StreamPosition>,
}

struct StreamPosition {
    next: Option<InstructionId>,
    /// The latest that `next` was found to wait for.
    blocked_by: Option<InstructionId>,
}

/// A rank's part in an operation.
type RankInstruction = (SimulatedRankId, InstructionId);

/// A communicator, the operation that its members are arriving at, and the one under way.
struct OpenSyncPoint<'a> {
    members: usize,
    kind: OpKind,
    pair: Option<[Rank; 2]>,
    cost: TransferCost<'a>,
    route: RouteId,
    /// Of an exchange that may go in turns: those from each of the pair to the other.
    one_way: Option<[RouteId; 2]>,
    arrived: Vec<RankInstruction>,
    gathering: Gathering,
    moving: Vec<RankInstruction>,
    /// What is left of the operation under way, last first, and the latency that follows it.
    legs: Vec<Leg>,
    latency: Nanos,
}

/// What those that have arrived at an operation have brought.
struct Gathering {
    latest_start: Nanos,
    most_bytes: u64,
    is_recorded: bool,
}

impl Gathering {
    const EMPTY: Self = Self { latest_start: Nanos::MIN, most_bytes: 0, is_recorded: false };
}

/// A part of an operation's data.
#[derive(Clone, Copy)]
struct Leg {
    route: RouteId,
    alone_ns: f64,
    /// A sender that is done after it, since the rest fits in its buffers.
    frees: Option<RankInstruction>,
}

#[derive(Clone, Copy, Hash)]
enum NoiseKind {
    Length,
    End,
}

pub struct Engine<'a> {
    ranks: TiVec<SimulatedRankId, SimulatedRank>,
    sync_points: TiVec<SyncPointId, OpenSyncPoint<'a>>,
    contention: Contention,
    route_users: TiVec<RouteId, SyncPointId>,
    runnable: Vec<SimulatedRankId>,
    /// Those at which all members have arrived.
    gathered: Vec<SyncPointId>,
    injections: &'a Injections,
    noise: IterationNoise,
    /// For rank 0's instructions.
    shortest: TiVec<InstructionId, Nanos>,
    totals: TransferTotals,
}

#[derive(Clone, Copy)]
struct IterationNoise {
    most: NetworkNoise,
    seed: u64,
    iteration: u64,
}

impl OpenSyncPoint<'_> {
    /// Whether all are here now.
    fn arrive(&mut self, arrival: RankInstruction, start: Nanos, comm: &TemplateComm) -> bool {
        let Gathering { latest_start, most_bytes, is_recorded } = &mut self.gathering;
        (*latest_start, *most_bytes) = (start.max(*latest_start), comm.bytes.max(*most_bytes));
        *is_recorded = comm.recorded_transfer.is_some();
        self.arrived.push(arrival);
        self.arrived.len() == self.members
    }
}

impl IterationNoise {
    fn end_spread(&self, arrival: RankInstruction) -> Nanos {
        Nanos::from_f64(self.draw(self.most.end_spread_us * 1e3, arrival, NoiseKind::End))
    }

    /// Uniform from 0 to `most`.
    fn draw(&self, most: f64, arrival: RankInstruction, kind: NoiseKind) -> f64 {
        if most == 0.0 {
            return 0.0;
        }
        let key = FxBuildHasher.hash_one((self.seed, self.iteration, arrival, kind));
        most * fastrand::Rng::with_seed(key).f64()
    }
}

/// Each communicator's sync point, all routes, and whose each route is.
fn connect<'a>(
    keys: &TiSlice<SyncPointId, CommunicatorKey>,
    members: &TiSlice<SyncPointId, Vec<Rank>>,
    network: &'a Network,
    injections: &Injections,
) -> (TiVec<SyncPointId, OpenSyncPoint<'a>>, Vec<Route>, TiVec<RouteId, SyncPointId>) {
    let route = |kind, ranks: &[Rank]| Route::new(network, injections, kind, ranks);
    let own_routes =
        par_map(keys, |at, &(.., pair, kind)| route(kind, pair.as_ref().map_or(&members[at], |pair| pair)));
    let (mut sync_points, mut routes, mut users) = (TiVec::new(), Vec::new(), TiVec::new());
    for (at, own) in own_routes.into_iter_enumerated() {
        let ((.., pair, kind), cost) = (keys[at], TransferCost::new(network, keys[at].3, &members[at], &own));
        let mut add = |route| {
            routes.push(route);
            users.push_and_get_key(at)
        };
        let one_way = pair.filter(|_| cost.may_go_in_turns);
        sync_points.push(OpenSyncPoint {
            members: members[at].len(),
            kind,
            pair,
            cost,
            route: add(own),
            one_way: one_way.map(|[a, b]| [[a, b], [b, a]].map(|ends| add(route(OpKind::Send, &ends)))),
            arrived: Vec::new(),
            gathering: Gathering::EMPTY,
            moving: Vec::new(),
            legs: Vec::new(),
            latency: Nanos::ZERO,
        });
    }
    (sync_points, routes, users)
}

impl<'a> Engine<'a> {
    /// `programs` are in order of rank, from rank 0. Ranks that have none are not waited for. With no seed there is no noise.
    pub fn new(
        programs: Vec<RankProgram>,
        network: &'a Network,
        injections: &'a Injections,
        seed: Option<u64>,
    ) -> Self {
        let (mut ids, mut ranks) = (Numbering::<SyncPointId, CommunicatorKey>::default(), TiVec::new());
        let mut members = TiVec::<SyncPointId, Vec<Rank>>::new();
        for RankProgram { rank, template, communicators } in programs {
            let sync_points: TiVec<_, SyncPointId> = communicators.into_iter().map(|key| ids.number(key)).collect();
            members.resize(ids.keys.len(), Vec::new());
            sync_points.iter().for_each(|&at| members[at].push(rank));
            ranks.push(SimulatedRank { rank, spans: TiVec::new(), streams: Vec::new(), template, sync_points });
        }
        let (sync_points, routes, route_users) = connect(&ids.keys, &members, network, injections);
        // A group does one operation at a time on a stream, whatever its kind.
        let mut turns = Numbering::<usize, _>::default();
        let turns = route_users
            .iter()
            .map(|&at| &ids.keys[at])
            .map(|(group, stream, pair, _)| turns.number((group, stream, pair)));
        let contention = Contention::new(turns.zip(&routes));
        let most = if seed.is_some() { network.noise } else { NetworkNoise::default() };
        Self {
            shortest: ti_vec![Nanos::ZERO; ranks.first().map_or(0, |root| root.template.instructions.len())],
            ranks,
            sync_points,
            contention,
            route_users,
            runnable: Vec::new(),
            gathered: Vec::new(),
            injections,
            noise: IterationNoise { most, seed: seed.unwrap_or(0), iteration: 0 },
            totals: TransferTotals::default(),
        }
    }

    /// Runs measured iteration `number`, which all ranks start at `begin`. Returns when the last ends it.
    pub fn iterate(&mut self, begin: Nanos, number: u64) -> Result<Nanos> {
        (self.noise.iteration, self.totals) = (number, TransferTotals::default());
        for SimulatedRank { template, spans, streams, .. } in &mut self.ranks {
            spans.clear();
            spans.resize(template.instructions.len(), Span { start: begin, end: UNKNOWN });
            streams.clear();
            streams.extend(
                template.first_on_streams.iter().map(|&first| StreamPosition { next: Some(first), blocked_by: None }),
            );
        }
        self.runnable.extend(self.ranks.keys().rev());
        loop {
            if let Some(at) = self.gathered.pop() {
                self.begin_transfer(at);
            } else if let Some(index) = self.runnable.pop() {
                while self.advance(index, begin) {}
            } else if let Some((route, time)) = self.contention.next_end() {
                self.end_leg(self.route_users[route], time);
            } else {
                break;
            }
        }
        if let Some(&(stuck, _)) = self.sync_points.iter().find_map(|point| point.arrived.first()) {
            let rank = self.ranks[stuck].rank;
            bail!("a group of rank {rank} would wait for ever; please report this fault in skewbench, with the flags");
        }
        let end = self.ranks.iter().flat_map(|simulated| &simulated.spans).map(|span| span.end).fold(begin, Nanos::max);
        ensure!(end < Nanos::MAX, "the run would last for centuries; inject less, or use a faster network");
        Ok(end)
    }

    /// Takes each of a rank's streams as far as it can go. Says whether that may have let an earlier one go further.
    fn advance(&mut self, index: SimulatedRankId, begin: Nanos) -> bool {
        let (ranks, mut goes_on) = (self.ranks.len() as u32, false);
        let SimulatedRank { rank, template, sync_points, spans, streams } = &mut self.ranks[index];
        'streams: for (place, stream) in streams.iter_mut().enumerate() {
            if stream.blocked_by.is_some_and(|by| spans[by].end == UNKNOWN) {
                continue;
            }
            while let Some(id) = stream.next {
                let (instruction, mut start) = (&template.instructions[id], begin);
                for &earlier in &instruction.waits_for {
                    if spans[earlier].end == UNKNOWN {
                        stream.blocked_by = Some(earlier);
                        continue 'streams;
                    }
                    start = start.max(spans[earlier].end);
                }
                (spans[id].start, stream.next) = (start, instruction.next_on_stream);
                match &instruction.action {
                    &TemplateAction::Compute { planned, is_first } => {
                        let noise = self.noise.draw(self.noise.most.compute, (index, id), NoiseKind::Length);
                        let (noisy, number) = (planned + planned.scaled(noise), Some(self.noise.iteration));
                        spans[id].end = start + self.injections.compute_time(*rank, ranks, noisy, number, is_first);
                        goes_on |= place > 0;
                    }
                    TemplateAction::Communicate(comm) => {
                        let at = sync_points[comm.slot];
                        if self.sync_points[at].arrive((index, id), start, comm) {
                            self.gathered.push(at);
                        }
                        stream.blocked_by = Some(id);
                        continue 'streams;
                    }
                }
            }
        }
        goes_on
    }

    /// Of an operation that all members have reached.
    fn begin_transfer(&mut self, at: SyncPointId) {
        let point = &mut self.sync_points[at];
        let Gathering { latest_start: began, most_bytes: bytes, is_recorded } =
            std::mem::replace(&mut point.gathering, Gathering::EMPTY);
        std::mem::swap(&mut point.arrived, &mut point.moving);
        if is_recorded {
            self.totals.has_recorded = true;
            return self.end_transfer(at, |engine, (index, id)| {
                match engine.ranks[index].template.instructions[id].action {
                    TemplateAction::Communicate(comm) => began + comm.recorded_transfer.unwrap_or_default(),
                    TemplateAction::Compute { .. } => began,
                }
            });
        }
        let first = point.moving.iter().copied().fold(point.moving[0], Ord::min);
        let time = point.cost.time(bytes);
        self.totals.add(&time);
        let noisy = 1.0 + self.noise.draw(self.noise.most.transfer, first, NoiseKind::Length);
        point.latency = Nanos::from_f64(time.latency_ns * noisy);
        let legs = self.legs(at, time.data_ns * noisy, time.buffered_ns * noisy);
        self.sync_points[at].legs.extend(legs.into_iter().flatten().rev());
        self.begin_leg(at, began);
    }

    fn legs(&self, at: SyncPointId, data_ns: f64, buffered_ns: f64) -> [Option<Leg>; 3] {
        let point = &self.sync_points[at];
        let whole = |route| Some(Leg { route, alone_ns: data_ns, frees: None });
        let unbuffered = |route, sender| Some(Leg { route, alone_ns: data_ns - buffered_ns, frees: Some(sender) });
        let buffered = |route| Some(Leg { route, alone_ns: buffered_ns, frees: None });
        let (Some([first, _]), &[a, b]) = (point.pair, &point.moving[..]) else {
            return [whole(point.route), None, None];
        };
        let both = if self.ranks[a.0].rank == first { [a, b] } else { [b, a] };
        let waiting = (0..2).find(|&side| point.one_way.is_some() && self.is_heard_of(both[side], both[1 - side]));
        match point.one_way.zip(waiting) {
            Some((routes, side)) => {
                [whole(routes[side]), unbuffered(routes[1 - side], both[1 - side]), buffered(routes[1 - side])]
            }
            None if point.kind == OpKind::Send && buffered_ns > 0.0 => {
                [unbuffered(point.route, both[0]), buffered(point.route), None]
            }
            None => [whole(point.route), None, None],
        }
    }

    /// Whether one rank began so early that the other was still in the operation before.
    fn is_heard_of(&self, (early, early_id): RankInstruction, (late, late_id): RankInstruction) -> bool {
        let (began, SimulatedRank { template, spans, .. }) =
            (self.ranks[early].spans[early_id].start, &self.ranks[late]);
        let is_comm = |one: &TemplateInstruction| matches!(one.action, TemplateAction::Communicate(_));
        let before = template.instructions[..late_id].iter().rposition(is_comm).map(|at| spans.raw[at].end);
        began < spans[late_id].start && before.is_some_and(|end| end == UNKNOWN || end > began)
    }

    /// The next one, or else the operation's end.
    fn begin_leg(&mut self, at: SyncPointId, from: Nanos) {
        let OpenSyncPoint { ref legs, latency, .. } = self.sync_points[at];
        let Some(leg) = legs.last() else {
            return self.end_transfer(at, |engine, arrival| from + latency + engine.noise.end_spread(arrival));
        };
        if let Some(end) = self.contention.begin(leg.route, from, leg.alone_ns) {
            self.end_leg(at, end);
        }
    }

    fn end_leg(&mut self, at: SyncPointId, time: Nanos) {
        if let Some(sender @ (index, id)) = self.sync_points[at].legs.pop().and_then(|leg| leg.frees) {
            self.ranks[index].spans[id].end = time + self.noise.end_spread(sender);
            self.runnable.push(index);
        }
        self.begin_leg(at, time);
    }

    /// In `shortest`, a sender that has left counts as staying to the end, since its message lasts that long.
    fn end_transfer(&mut self, at: SyncPointId, end_of: impl Fn(&Self, RankInstruction) -> Nanos) {
        let (mut moving, mut shortest, mut of_root) =
            (std::mem::take(&mut self.sync_points[at].moving), Nanos::MAX, None);
        for arrival @ (index, id) in moving.drain(..) {
            let end = end_of(self, arrival);
            let span = &mut self.ranks[index].spans[id];
            if span.end == UNKNOWN {
                span.end = end;
                self.runnable.push(index);
            }
            shortest = shortest.min(end - span.start);
            of_root = of_root.or((index == SimulatedRankId(0)).then_some(id));
        }
        of_root.into_iter().for_each(|id| self.shortest[id] = shortest);
        self.sync_points[at].moving = moving;
    }

    /// The instructions of each rank, in the latest iteration.
    pub fn spans(&self) -> impl IndexedParallelIterator<Item = &[Span]> {
        self.ranks.raw.par_iter().map(|simulated| &simulated.spans.raw[..])
    }

    /// For each of rank 0's operations in the latest iteration, the least time that a member spent in it.
    pub fn shortest(&self) -> impl Iterator<Item = Nanos> {
        let instructions = self.ranks.raw[0].template.instructions.iter().zip(&self.shortest);
        instructions.flat_map(|(instruction, &shortest)| match instruction.action {
            TemplateAction::Communicate(comm) => std::iter::repeat_n(shortest, comm.operations.into()),
            TemplateAction::Compute { .. } => std::iter::repeat_n(shortest, 0),
        })
    }

    /// Of the latest iteration.
    pub fn totals(&self) -> TransferTotals {
        self.totals
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::program::examples::{STREAM, group};
    use crate::program::{Comm, Program, ProgramStreamId, Splits, Traffic};
    use crate::simulate::library::LibraryProfile;
    use crate::simulate::network::Link;
    use crate::simulate::template::Pool;
    use crate::units::Dtype;

    type Author<'a> = &'a dyn Fn(&mut Program, u32, &dyn Fn(Traffic) -> Comm);

    /// Two hosts on a link with a byte a nanosecond and a microsecond's latency, which an all-reduce pays twice.
    fn network() -> Network {
        let link = Link { latency_us: 1.0, bandwidth_gb_s: 1.0 };
        Network::of_links(1, link, link)
    }

    fn spans(network: &Network, faults: &Injections, write: Author<'_>) -> Result<Vec<Vec<Span>>> {
        let programs = [0, 1].map(|rank| {
            let mut program = Program::new(&["A", "B"]);
            write(&mut program, rank, &|traffic| Comm { group: group(2), dtype: Dtype::F32, traffic });
            RankProgram::new(Rank(rank), &program, &Pool::new())
        });
        let mut engine = Engine::new(programs.into(), network, faults, Some(1));
        engine.iterate(Nanos::ZERO, 0)?;
        Ok(engine.spans().map(Vec::from).collect())
    }

    fn micros_on(network: &Network, rank: usize, write: Author<'_>) -> Vec<(i64, i64)> {
        let spans = spans(network, &Injections::default(), write).unwrap();
        spans[rank].iter().map(|span| (span.start.0 / 1000, span.end.0 / 1000)).collect()
    }

    fn micros(write: Author<'_>) -> Vec<(i64, i64)> {
        micros_on(&network(), 0, write)
    }

    fn message(from: u32, rank: u32, elements: u64) -> Traffic {
        let [send, recv] = [rank == from, rank != from].map(|does| elements * u64::from(does));
        Traffic::Exchange { peer: Rank(1 - rank), send, recv }
    }

    #[test]
    fn launched_instructions_overlap_compute_and_queue_on_their_stream() {
        let found = micros(&|program, rank, comm| {
            program.compute(Nanos::micros(10 + 5 * i64::from(rank)));
            program.launch(STREAM, comm(Traffic::AllReduce(1000)));
            let second = program.launch(STREAM, comm(Traffic::AllGather(1000)));
            program.compute(Nanos::micros(3));
            program.wait(second);
            program.compute(Nanos::micros(1));
        });
        assert_eq!(found, [(0, 10), (10, 21), (21, 24), (10, 13), (24, 25)]);
    }

    #[test]
    fn a_send_waits_for_its_receive_and_an_all_to_all_for_its_busiest_link() {
        let found = micros(&|program, rank, comm| {
            program.compute(Nanos::micros(20 * i64::from(rank)));
            program.blocking(STREAM, comm(message(0, rank, 500)));
            let [send, recv] = [[[9000, 250], [9000, 1000]], [[1000, 0], [250, 0]]][rank as usize].map(Vec::from);
            let splits = Arc::new(Splits { send, recv, bound: 10_000 });
            program.blocking(ProgramStreamId(2), comm(Traffic::UnevenAllToAll(splits)));
        });
        assert_eq!(found, [(0, 0), (0, 23), (23, 28)]);
    }

    #[test]
    fn streams_share_a_link_in_one_direction_and_not_in_two() {
        let with_second_from = |from| {
            micros(&|program, rank, comm| {
                program.launch(STREAM, comm(message(0, rank, 5000)));
                program.compute(Nanos::micros(10));
                program.launch(ProgramStreamId(2), comm(message(from, rank, 1000)));
            })
        };
        assert_eq!(with_second_from(0), [(0, 25), (0, 10), (10, 19)]);
        assert_eq!(with_second_from(1), [(0, 21), (0, 10), (10, 15)]);
    }

    #[test]
    fn a_sender_leaves_what_fits_in_the_buffers_and_that_still_takes_its_link() {
        let library = Some(LibraryProfile { send_buffer_bytes: 12_000, ..LibraryProfile::default() });
        let network = Network { library, ..network() };
        let write: Author<'_> = &|program, rank, comm| {
            program.launch(STREAM, comm(message(0, rank, 5000)));
            program.launch(STREAM, comm(message(0, rank, 1000)));
            program.compute(Nanos::micros(10));
            program.launch(ProgramStreamId(2), comm(Traffic::AllReduce(500)));
        };
        assert_eq!(micros_on(&network, 0, write), [(0, 8), (8, 23), (0, 10), (10, 16)]);
        assert_eq!(micros_on(&network, 1, write), [(0, 23), (23, 28), (0, 10), (10, 16)]);
    }

    #[test]
    fn an_exchange_goes_in_turns_only_if_the_later_rank_has_heard_of_it() {
        let library = LibraryProfile { send_buffer_bytes: 1 << 20, exchanges_in_turns: true, ..Default::default() };
        let network = Network { library: Some(library), ..network() };
        // Rank 1 receives until 21, and begins the exchange at 31.
        let exchanges = |pause| {
            [0, 1].map(|side| {
                let spans = micros_on(&network, side, &|program, rank, comm| {
                    program.blocking(STREAM, comm(message(0, rank, 5000)));
                    program.compute(Nanos::micros(if rank == 0 { pause } else { 10 }));
                    program.blocking(STREAM, comm(Traffic::Exchange { peer: Rank(1 - rank), send: 5000, recv: 5000 }));
                });
                spans[2]
            })
        };
        assert_eq!([20, 22].map(exchanges), [[(20, 72), (31, 51)], [(22, 52), (31, 52)]]);
    }

    #[test]
    fn a_recorded_transfer_takes_each_members_own_time_and_no_link() {
        let write: Author<'_> = &|program, rank, comm| {
            program.launch(STREAM, comm(Traffic::AllReduce(5000)));
            program.compute(Nanos::micros(3 * i64::from(rank)));
            let recorded = program.launch(ProgramStreamId(2), comm(Traffic::AllReduce(5000))).unwrap();
            program.instructions[recorded].recorded_transfer = Some(Nanos::micros(5 + i64::from(rank)));
        };
        assert_eq!(micros(write), [(0, 22), (0, 0), (0, 8)]);
        assert_eq!(micros_on(&network(), 1, write)[2], (3, 9));
    }

    #[test]
    fn a_fault_that_changes_the_order_of_events_changes_no_noise() {
        let network = Network { noise: NetworkNoise { compute: 0.5, ..NetworkNoise::default() }, ..network() };
        let computes = |faults: &[&str]| {
            let faults = Injections(faults.iter().map(|fault| fault.parse().unwrap()).collect());
            let spans = spans(&network, &faults, &|program, rank, comm| {
                for stream in [1, 2, 1, 2] {
                    program.compute(Nanos::micros(10));
                    program.launch(ProgramStreamId(stream), comm(message(0, rank, 4000)));
                }
            });
            Vec::from_iter(spans.unwrap()[1].iter().step_by(2).map(|span| span.length()))
        };
        let healthy = computes(&[]);
        assert_eq!(healthy, computes(&["rank=0,slow=9", "host=0,bandwidth=0.5"]));
        assert!(healthy.windows(2).all(|pair| pair[0] != pair[1]), "{healthy:?}");
    }

    #[test]
    fn a_deadlock_is_an_error() {
        let write: Author<'_> =
            &|program, rank, comm| (0..=rank).for_each(|_| program.blocking(STREAM, comm(Traffic::AllReduce(1))));
        assert!(spans(&network(), &Injections::default(), write).is_err());
    }
}
