//! Ends a job in which nothing completes, and has it say who waits for whom. Its threads call no MPI.

mod last_words;
mod phase;
mod watched;

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

pub use self::last_words::Scene;
pub use self::phase::Phase;
pub use self::watched::Watched;
use crate::backend::process::{NO_PANIC, now};
use crate::backend::{Plan, Probe, World};
use crate::cli::workload::Job;
use crate::trace::native::{Activity, LastState};
use crate::units::Nanos;
use crate::workload::{Action, StepId, Stream};

/// The default timeout is this, and the time of the job's largest message at 10 MB/s.
const LEAST_DEFAULT: Nanos = Nanos::seconds(120);
const NANOS_PER_BYTE: i64 = 100;
/// Added in the phases that are slow.
const SLACK: Nanos = Nanos::seconds(20);

/// Changes whenever something completes: the count of beats, and how many steps were found ended since the last.
type Pulse = (u64, Option<usize>);

struct State {
    position: u64,
    phase: Phase,
    timeout: Nanos,
    /// The longest that planned compute, anywhere in the job, can keep a rank waiting.
    compute: Nanos,
    last_barrier: Option<Nanos>,
    last_iteration: Nanos,
    /// Which steps had ended, when asked at that count of beats.
    sighting: Option<(u64, Vec<bool>)>,
}

impl State {
    /// A rank sees only its own steps, so it may rightly be idle for most of an iteration.
    fn allowance(&self) -> Nanos {
        self.compute.max(self.last_iteration)
    }

    fn limit(&self) -> Nanos {
        self.timeout + self.allowance() + if self.phase.is_slow() { SLACK } else { Nanos::ZERO }
    }

    /// How much later than this rank another may give up.
    fn grace(&self) -> Nanos {
        self.allowance() + self.timeout.clamp(Nanos::seconds(3), Nanos::seconds(30))
    }

    fn ended(&self, at_beats: u64) -> Option<&[bool]> {
        self.sighting.as_ref().filter(|(beats, _)| *beats == at_beats).map(|(_, ended)| &ended[..])
    }
}

pub struct Watchdog {
    given: Option<Nanos>,
    state: Mutex<State>,
    beats: AtomicU64,
    /// How many of this iteration's steps were handed to the backend, and how many of those calls have returned.
    issued: AtomicUsize,
    accepted: AtomicUsize,
    probe: Mutex<Option<Probe>>,
    scene: OnceLock<Scene>,
}

impl Watchdog {
    pub fn new(timeout: Option<Nanos>) -> Arc<Self> {
        let state = State {
            position: 0,
            phase: Phase::StartUp,
            timeout: timeout.unwrap_or(LEAST_DEFAULT),
            compute: Nanos::ZERO,
            last_barrier: None,
            last_iteration: Nanos::ZERO,
            sighting: None,
        };
        let (beats, issued, accepted, probe, scene) = Default::default();
        Arc::new(Self { given: timeout, state: state.into(), beats, issued, accepted, probe, scene })
    }

    /// A timeout of zero never ends.
    pub fn start(self: &Arc<Self>) {
        let tick = self.state().timeout.scaled(0.05).clamp(Nanos::millis(10), Nanos::seconds(1));
        if self.given != Some(Nanos::ZERO) {
            self.spawn("watchdog", move |watchdog| watchdog.watch(tick));
            // A GPU's driver can block whoever asks it, so the thread that keeps the time never does.
            self.spawn("probe", move |watchdog| watchdog.look(tick));
        }
    }

    fn spawn(self: &Arc<Self>, name: &str, work: impl FnOnce(&Arc<Self>) + Send + 'static) {
        let shared = Arc::clone(self);
        let thread = std::thread::Builder::new().name(name.into());
        thread.spawn(move || work(&shared)).expect("a process can start a few threads");
    }

    /// All ranks call this together, once there is a folder to leave their states in.
    pub fn arm(&self, world: &World, job: &Job, plan: &Plan, scene: Scene) {
        let sizes = plan.program.comms().flat_map(|(.., comm)| comm.operations()).map(|op| op.bytes);
        let mut largest = [0];
        world.max(&[sizes.max().unwrap_or(0).try_into().unwrap_or(i64::MAX)], &mut largest);
        let times = job.workload.times;
        let planned = (times.forward + times.backward).scaled(job.workload.imbalance.max(1.0));
        self.scene.get_or_init(|| scene);
        let mut state = self.state();
        state.timeout = self.given.unwrap_or(LEAST_DEFAULT + Nanos(largest[0].saturating_mul(NANOS_PER_BYTE)));
        state.compute = job.injections.longest(planned);
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect(NO_PANIC)
    }

    fn beat(&self) {
        self.beats.fetch_add(1, Ordering::Release);
    }

    pub fn enter(&self, phase: Phase) {
        let mut state = self.state();
        (state.position, state.phase) = (state.position + 1, phase);
        if let Phase::Barrier(_) = phase {
            let time = now();
            state.last_iteration = time - state.last_barrier.replace(time).unwrap_or(time);
        }
        self.issued.store(0, Ordering::Release);
        self.accepted.store(0, Ordering::Release);
        self.beat();
    }

    /// Ranks verify different steps, so this stays within the phase.
    pub fn verifying(&self, step: StepId) {
        self.state().phase = Phase::Verifying(Some(step));
        self.beat();
    }

    fn pulse(&self) -> Pulse {
        let beats = self.beats.load(Ordering::Acquire);
        (beats, self.state().ended(beats).map(|ended| ended.iter().filter(|&&ended| ended).count()))
    }

    fn watch(self: &Arc<Self>, tick: Nanos) {
        let (mut last, mut quiet) = (self.pulse(), Nanos::ZERO);
        loop {
            let before = now();
            std::thread::sleep(tick.to_duration());
            // Time in which the job was suspended does not count.
            let (pulse, slept) = (self.pulse(), (now() - before).min(tick + Nanos::millis(250)));
            quiet = if std::mem::replace(&mut last, pulse) == pulse { quiet + slept } else { Nanos::ZERO };
            if quiet >= self.state().limit() {
                last_words::give_up(self, pulse, quiet);
                quiet = Nanos::ZERO;
            }
        }
    }

    /// Asks the backend which steps have ended, but only while the host has been in one call for a whole tick.
    fn look(&self, tick: Nanos) {
        let mut last = 0;
        loop {
            std::thread::sleep(tick.to_duration());
            let (beats, state) = (self.beats.load(Ordering::Acquire), self.state());
            let is_waiting = std::mem::replace(&mut last, beats) == beats && matches!(state.phase, Phase::Steps(_));
            let Some(scene) = self.scene.get().filter(|_| is_waiting) else { continue };
            let mut ended = state.ended(beats).map_or_else(|| vec![false; scene.program.steps.len()], Vec::from);
            drop(state);
            let mut is_held = [false; Stream::COUNT];
            if let Some(probe) = &*self.probe.lock().expect(NO_PANIC) {
                for &id in scene.dispatch_order.iter().take(self.accepted.load(Ordering::Acquire)) {
                    let step = &scene.program.steps[id];
                    let is_held = &mut is_held[step.stream as usize];
                    ended[id] = ended[id] || (!*is_held && probe(id, matches!(step.action, Action::Compute(_))));
                    *is_held |= !ended[id];
                }
            }
            self.state().sighting = Some((beats, ended));
        }
    }

    fn last_state(&self, scene: &Scene, quiet_ns: Nanos) -> LastState {
        let (state, program, rank) = (self.state(), &scene.program, scene.header.rank);
        let (activity, series) = match (state.phase, state.ended(self.beats.load(Ordering::Acquire))) {
            (Phase::Steps(_), Some(ended)) => {
                let mut issued = vec![false; ended.len()];
                scene.dispatch_order.iter().take(self.issued.load(Ordering::Acquire)).for_each(|&id| issued[id] = true);
                phase::among_steps(program, rank, |id| issued[id], |id| ended[id])
            }
            (Phase::Steps(_), None) => (Activity::Unknown, Vec::new()),
            (Phase::Verifying(Some(step)), _) => phase::among_steps(program, rank, |id| id == step, |id| id < step),
            (Phase::Verifying(None) | Phase::Writing, _) => (Activity::Alone, Vec::new()),
            _ => (Activity::Meeting, Vec::new()),
        };
        LastState { quiet_ns, position: state.position, phase: state.phase.to_string(), activity, series }
    }
}
