//! Runs calls that are chosen as the run goes on, and records each round of them as an iteration of the trace.

use crate::backend::process::now;
use crate::backend::{Backend, CallSchedule};
use crate::executor::{Compute, run_iteration, verify};
use crate::program::{Comm, GroupLabel, Program, ProgramStreamId, RankGroup, Traffic};
use crate::proxy::agreement::or_abort;
use crate::proxy::recorder::RunRecorder;
use crate::proxy::setup::Proxy;
use crate::proxy::watchdog::Phase;
use crate::results::sequence::sequence_of;
use crate::units::{Dtype, Nanos, OpKind, Rank, Span};

/// The bytes of each that is sent.
pub const ELEMENT: u64 = size_of::<f32>() as u64;
/// In one program.
pub const MAX_CALLS: usize = 50;
/// One call may end before its data has left, and the next then waits for that.
pub const MIN_CALLS: usize = 2;
const STREAM: ProgramStreamId = ProgramStreamId(1);

/// `size` ranks, `stride` apart.
pub fn group_through(rank: Rank, stride: u32, size: u32) -> RankGroup {
    RankGroup::through(rank, GroupLabel { order: 0, name: "world" }, stride, size)
}

pub fn collective(op: OpKind, bytes: u64) -> Traffic {
    match op {
        OpKind::AllGather => Traffic::AllGather(bytes / ELEMENT),
        OpKind::ReduceScatter => Traffic::ReduceScatter(bytes / ELEMENT),
        OpKind::AllToAll => Traffic::AllToAll(bytes / ELEMENT),
        _ => Traffic::AllReduce(bytes / ELEMENT),
    }
}

/// It is never run. A backend that is opened for it has the buffers, the events and the connection for any other.
pub fn largest_round(group: RankGroup, bytes: u64) -> Program {
    program_of(group, vec![collective(OpKind::AllReduce, bytes); MAX_CALLS])
}

fn program_of(group: RankGroup, calls: impl IntoIterator<Item = Traffic>) -> Program {
    let mut program = Program::new(&["Network"]);
    calls.into_iter().for_each(|traffic| program.blocking(STREAM, Comm { group, dtype: Dtype::F32, traffic }));
    program
}

pub struct Transfers<'a> {
    pub proxy: Proxy<'a>,
    pub backend: &'a mut dyn Backend,
    pub recorder: &'a RunRecorder,
    /// That for which the backend was opened.
    pub group: RankGroup,
    pub rounds: u64,
}

impl Transfers<'_> {
    fn schedule(&self, calls: &[Traffic]) -> CallSchedule {
        let Proxy { world, settings, .. } = self.proxy;
        or_abort(world, CallSchedule::new(program_of(self.group, calls.iter().cloned()), settings.buffer_bytes))
    }

    /// One after another.
    pub fn run(&mut self, calls: &[Traffic]) -> Vec<Span> {
        let (schedule, mut spans) = (self.schedule(calls), vec![Span::default(); calls.len()]);
        let ran = run_iteration(self.backend, &schedule, &mut Compute::Delay, |time, _| time, spans[..].as_mut());
        or_abort(self.proxy.world, ran);
        spans
    }

    /// Whether this rank gets the right values.
    pub fn verify(&mut self, call: Traffic) -> bool {
        let (world, schedule) = (self.proxy.world, self.schedule(&[call]));
        or_abort(world, verify::wrong_instructions(self.backend, &schedule, world.rank(), |_| ())).is_empty()
    }

    /// All ranks call this together, and then `end_round` if it is to be in the trace. Says when it began.
    pub fn begin_round(&mut self) -> Nanos {
        self.proxy.watchdog.enter(Phase::Barrier(Some(self.rounds)));
        self.proxy.world.barrier();
        self.proxy.watchdog.enter(Phase::Iteration(Some(self.rounds)));
        now()
    }

    /// An iteration cannot be empty, so each ends in compute of no length.
    pub fn end_round(&mut self, began: Nanos, calls: Vec<Traffic>, spans: &[Span]) {
        self.proxy.watchdog.enter(Phase::Exchange(Some(self.rounds)));
        let (mut program, end) = (program_of(self.group, calls), spans.last().map_or(began, |last| last.end));
        program.compute(Nanos::ZERO);
        self.recorder.trace(|trace| {
            trace.define(&sequence_of(&program))?;
            trace.iteration(began, &[spans, &[Span { start: end, end }]].concat())
        });
        self.rounds += 1;
    }
}
