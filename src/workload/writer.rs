//! Writes a `Program` in terms of the model's arithmetic rather than of time.

use std::collections::VecDeque;

use super::cost::Pass;
use super::spec::Workload;
use super::streams;
use crate::program::{Comm, InstructionId, IssuePoint, Program, ProgramStreamId};
use crate::units::Nanos;

/// Sums of the same FLOPs in another order differ by less than this share of the model's.
const ROUNDING: f64 = 1e-12;

/// What happens to a bucket in the midst of a pass.
#[derive(Clone)]
pub enum BucketEvent {
    /// Its gradients are ready.
    Reduce(Comm),
    /// Its parameters are needed. That waits for the oldest gather, and may start another.
    Need { next: Option<Comm> },
}

/// Each with the FLOPs of the pass that precede it, in that order.
pub type BucketEvents = VecDeque<(f64, BucketEvent)>;

/// Compute with no communication within it becomes one instruction. All FLOPs are those of a token's forward pass.
pub struct PassWriter {
    program: Program,
    /// The time of one FLOP, forward and backward, over this rank's share of a microbatch.
    nanos_per_flop: [f64; 2],
    /// All compute so far, and how much of it is in instructions. Rounding the totals keeps the sum exact.
    total: f64,
    issued: Nanos,
    has_unissued: bool,
    events: BucketEvents,
    /// Since the events were set.
    passed: f64,
    rounding: f64,
    /// Those of buckets that have yet to be needed, oldest first.
    gathers: VecDeque<InstructionId>,
}

impl PassWriter {
    /// `flops` is the whole model's.
    pub fn new(job: &Workload, flops: f64) -> Self {
        let shares = f64::from(job.mesh.tp * job.mesh.cp) * job.passes() as f64;
        Self {
            program: Program::new(streams::NAMES),
            nanos_per_flop: [job.times.forward, job.times.backward].map(|time| time.as_f64() / flops / shares),
            total: 0.0,
            issued: Nanos::ZERO,
            has_unissued: false,
            events: BucketEvents::new(),
            passed: 0.0,
            rounding: ROUNDING * flops,
            gathers: VecDeque::new(),
        }
    }

    /// For the pass that begins here.
    pub fn set_events(&mut self, events: BucketEvents) {
        (self.events, self.passed) = (events, 0.0);
    }

    /// Of a bucket, which a `BucketEvent::Need` waits for.
    pub fn start_gather(&mut self, comm: Comm) {
        let launched = self.launch(streams::REDUCE, comm);
        self.gathers.extend(launched);
    }

    /// Writes what is computed a second time, which brings no bucket nearer.
    pub fn again(&mut self, write: impl FnOnce(&mut Self)) {
        let (events, passed) = (std::mem::take(&mut self.events), self.passed);
        write(self);
        (self.events, self.passed) = (events, passed);
    }

    /// `pass` through weight matrices. Half of a backward pass gives their inputs' gradient, and half their own.
    pub fn compute(&mut self, pass: Pass, flops: f64) {
        self.compute_with_load(pass, flops, 1.0);
    }

    /// The same, for `load` times the usual tokens.
    pub fn compute_with_load(&mut self, pass: Pass, flops: f64, load: f64) {
        let share = if matches!(pass, Pass::Inputs | Pass::Weights) { load / 2.0 } else { load };
        self.advance(flops, share, self.nanos_per_flop(pass));
    }

    /// `pass` through attention's scores, which have no weights.
    pub fn scores(&mut self, pass: Pass, flops: f64) {
        self.advance(flops, if pass == Pass::Weights { 0.0 } else { 1.0 }, self.nanos_per_flop(pass));
    }

    /// A pass through `flops` whose time is known.
    pub fn spend(&mut self, flops: f64, time: Nanos) {
        self.advance(flops, 1.0, time.as_f64() / flops);
    }

    fn nanos_per_flop(&self, pass: Pass) -> f64 {
        self.nanos_per_flop[usize::from(pass != Pass::Forward)]
    }

    fn advance(&mut self, flops: f64, share: f64, nanos_per_flop: f64) {
        self.passed = if self.events.is_empty() { 0.0 } else { self.passed };
        let end = self.passed + flops;
        loop {
            let next = self.events.front().map(|(at, _)| *at).filter(|&at| at <= end + self.rounding);
            let reached = next.map_or(end, |at| at.clamp(self.passed, end));
            self.total += (reached - self.passed) * share * nanos_per_flop;
            self.has_unissued |= reached - self.passed > self.rounding && share > 0.0;
            self.passed = reached;
            match next.and_then(|_| self.events.pop_front()) {
                Some((_, BucketEvent::Reduce(comm))) => {
                    self.has_unissued = true;
                    self.program().launch(streams::REDUCE, comm);
                }
                Some((_, BucketEvent::Need { next })) => {
                    let oldest = self.gathers.pop_front();
                    self.wait(oldest);
                    next.into_iter().for_each(|comm| self.start_gather(comm));
                }
                None => return,
            }
        }
    }

    /// Ends the current compute instruction.
    pub fn program(&mut self) -> &mut Program {
        if std::mem::take(&mut self.has_unissued) {
            let length = Nanos::from_f64(self.total).since(self.issued);
            self.issued += length;
            self.program.compute(length);
        }
        &mut self.program
    }

    pub fn blocking(&mut self, stream: ProgramStreamId, comm: Comm) {
        if comm.group.size > 1 {
            self.program().blocking(stream, comm);
        }
    }

    pub fn launch(&mut self, stream: ProgramStreamId, comm: Comm) -> Option<InstructionId> {
        (comm.group.size > 1).then(|| self.program().launch(stream, comm))?
    }

    pub fn wait(&mut self, launched: impl IntoIterator<Item = InstructionId>) {
        launched.into_iter().for_each(|id| self.program().wait(Some(id)));
    }

    pub fn mark(&mut self) -> IssuePoint {
        self.program().mark()
    }

    pub fn finish(mut self) -> Program {
        self.program();
        self.program
    }
}
