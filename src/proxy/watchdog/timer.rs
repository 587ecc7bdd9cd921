//! Counts what completes, and gives up when nothing has for too long.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::Duration;

use super::hang_dump::{HangContext, exit};
use super::phase::{self, Phase};
use crate::backend::process::{NO_PANIC, host_name, now};
use crate::backend::{CallSchedule, Probe, World, roll_call};
use crate::ids::{TiVec, ti_vec};
use crate::program::{Action, InstructionId};
use crate::proxy::console;
use crate::results::Job;
use crate::text::printable;
use crate::trace::native::{Activity, LastState};
use crate::units::Nanos;

/// The default timeout is this, and the time of the job's largest message at 10 MB/s.
const MIN_DEFAULT_TIMEOUT: Nanos = Nanos::seconds(120);
const NANOS_PER_BYTE: i64 = 100;
/// Added in the phases that are slow.
pub const SLACK: Nanos = Nanos::seconds(20);
/// How long saving and reading the last states may take, beyond the waiting for other ranks.
const DISK_TIME: Nanos = Nanos::seconds(20);
/// Ranks wait for each other's last states for one more timeout, within these bounds.
const GRACE: (Nanos, Nanos) = (Nanos::seconds(3), Nanos::seconds(30));
/// The threads wake at this share of the timeout, within these bounds.
const TICK_SHARE: f64 = 0.05;
const TICK: (Nanos, Nanos) = (Nanos::millis(10), Nanos::seconds(1));
/// A sleep that ends later than this was one in which the job was suspended, which does not count.
const MAX_OVERSLEEP: Nanos = Nanos::millis(250);

/// A rank looks for a roll call this often.
const ANSWER_PERIOD: Duration = Duration::from_millis(250);

/// Changes whenever something completes: the count of beats, and how many instructions were found ended since the last.
type Heartbeat = (u64, Option<usize>);

struct WatchdogState {
    position: u64,
    phase: Phase,
    timeout: Nanos,
    /// The longest that planned compute, anywhere in the job, can keep a rank waiting.
    compute: Nanos,
    last_barrier: Option<Nanos>,
    last_iteration: Nanos,
    /// Which instructions had ended, when asked at that count of beats.
    probed: Option<(u64, TiVec<InstructionId, bool>)>,
}

impl WatchdogState {
    /// A rank sees only its own instructions, so it may rightly be idle for most of an iteration.
    fn allowance(&self) -> Nanos {
        self.compute.max(self.last_iteration)
    }

    fn limit(&self) -> Nanos {
        self.timeout + self.allowance() + if self.phase.is_slow() { SLACK } else { Nanos::ZERO }
    }

    /// How much later than this rank another may give up.
    fn grace(&self) -> Nanos {
        self.allowance() + self.timeout.clamp(GRACE.0, GRACE.1)
    }

    fn ended(&self, at_beats: u64) -> Option<&TiVec<InstructionId, bool>> {
        self.probed.as_ref().filter(|(beats, _)| *beats == at_beats).map(|(_, ended)| ended)
    }
}

/// Takes the place of the hang dump. It is told for how long nothing has completed, and in which phase.
pub type OnHang = Box<dyn Fn(Nanos, Phase) + Send + Sync>;

pub struct Watchdog {
    given: Option<Nanos>,
    pub on_hang: OnceLock<OnHang>,
    state: Mutex<WatchdogState>,
    beats: AtomicU64,
    /// How many of this iteration's instructions were handed to the backend, and how many of those calls have returned.
    pub(super) issued: AtomicUsize,
    pub(super) accepted: AtomicUsize,
    pub(super) probe: Mutex<Option<Probe>>,
    context: OnceLock<HangContext>,
}

impl Watchdog {
    pub fn new(timeout: Option<Nanos>) -> Arc<Self> {
        let state = WatchdogState {
            position: 0,
            phase: Phase::StartUp,
            timeout: timeout.unwrap_or(MIN_DEFAULT_TIMEOUT),
            compute: Nanos::ZERO,
            last_barrier: None,
            last_iteration: Nanos::ZERO,
            probed: None,
        };
        let (beats, issued, accepted, probe, context, on_hang) = Default::default();
        Arc::new(Self { given: timeout, on_hang, state: state.into(), beats, issued, accepted, probe, context })
    }

    /// A timeout of zero never ends.
    pub fn start(self: &Arc<Self>) {
        let tick = self.state().timeout.scaled(TICK_SHARE).clamp(TICK.0, TICK.1);
        if self.given != Some(Nanos::ZERO) {
            self.spawn("watchdog", move |watchdog| watchdog.watch(tick));
            // A GPU's driver can block whoever asks it, so the thread that keeps the time never does.
            self.spawn("probe", move |watchdog| watchdog.probe_when_stalled(tick));
            self.spawn("roll call", |_| {
                loop {
                    std::thread::sleep(ANSWER_PERIOD);
                    roll_call::answer();
                }
            });
        }
    }

    fn spawn(self: &Arc<Self>, name: &str, work: impl FnOnce(&Arc<Self>) + Send + 'static) {
        let shared = Arc::clone(self);
        let thread = std::thread::Builder::new().name(name.into());
        thread.spawn(move || work(&shared)).expect("a process can start a few threads");
    }

    /// All ranks call this together, once there is a folder to leave their states in.
    pub fn arm(&self, world: &World, job: &Job, context: HangContext) {
        let sizes = context.schedule.program.comms().flat_map(|(.., comm)| comm.operations()).map(|op| op.bytes);
        let (bytes, mut largest) = (sizes.max().unwrap_or(0).try_into().unwrap_or(i64::MAX), [0; 2]);
        world.max(&[bytes, job.source.longest_compute(world.rank()).0], &mut largest);
        self.context.get_or_init(|| context);
        let mut state = self.state();
        state.timeout = self.given.unwrap_or(MIN_DEFAULT_TIMEOUT + Nanos(largest[0].saturating_mul(NANOS_PER_BYTE)));
        state.compute = job.injections.longest(Nanos(largest[1]));
    }

    /// Once it is known that compute takes `factor` times as long as was planned.
    pub fn scale_compute(&self, factor: f64) {
        let mut state = self.state();
        state.compute = state.compute.scaled(factor.max(1.0));
    }

    fn state(&self) -> MutexGuard<'_, WatchdogState> {
        self.state.lock().expect(NO_PANIC)
    }

    pub(super) fn beat(&self) {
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

    /// Ranks verify different instructions, so this stays within the phase.
    pub fn verifying(&self, id: InstructionId) {
        self.state().phase = Phase::Verifying(Some(id));
        self.beat();
    }

    fn heartbeat(&self) -> Heartbeat {
        let beats = self.beats.load(Ordering::Acquire);
        (beats, self.state().ended(beats).map(|ended| ended.iter().filter(|&&ended| ended).count()))
    }

    fn watch(self: &Arc<Self>, tick: Nanos) {
        let (mut last, mut quiet) = (self.heartbeat(), Nanos::ZERO);
        loop {
            let before = now();
            std::thread::sleep(tick.to_duration());
            let (heartbeat, slept) = (self.heartbeat(), (now() - before).min(tick + MAX_OVERSLEEP));
            quiet = if std::mem::replace(&mut last, heartbeat) == heartbeat { quiet + slept } else { Nanos::ZERO };
            if quiet >= self.state().limit() {
                self.give_up(heartbeat, quiet);
                quiet = Nanos::ZERO;
            }
        }
    }

    /// Ends the process, unless something completes on this rank while it waits for the others.
    fn give_up(self: &Arc<Self>, heartbeat: Heartbeat, quiet: Nanos) {
        let phase = self.state().phase;
        self.on_hang.get().inspect(|on_hang| on_hang(quiet, phase));
        let mut why = "Check that all ranks were started and can reach each other, or raise --timeout";
        if let Some(context) = self.context.get() {
            let (state, (alive, ended)) = (self.last_state(context, quiet), channel::<()>());
            let grace = self.state().grace();
            // The disk may be what hangs, so this thread does not touch it.
            self.spawn("hang dump", move |watchdog| {
                let context = watchdog.context.get().expect("it was set before");
                context.dump(&state, grace, || watchdog.heartbeat() != heartbeat);
                drop(alive);
            });
            if ended.recv_timeout(((grace + roll_call::PATIENCE).scaled(2.0) + DISK_TIME).to_duration())
                != Err(RecvTimeoutError::Timeout)
            {
                return;
            }
            why = "The ranks' last states could not be gathered; try `skewbench analyze` on the run's folder";
        }
        let who = self.context.get().map_or("a rank".to_owned(), |context| format!("rank {}", context.header.rank));
        let host = host_name();
        console::notice(&printable(&format!(
            "error: the job hung: {who} on {host} completed nothing for {quiet} in {phase}. {why}"
        )));
        exit()
    }

    /// Asks the backend which instructions have ended, but only while the host has been in one call for a whole tick.
    fn probe_when_stalled(&self, tick: Nanos) {
        let mut last = 0;
        loop {
            std::thread::sleep(tick.to_duration());
            let (beats, state) = (self.beats.load(Ordering::Acquire), self.state());
            let is_waiting = std::mem::replace(&mut last, beats) == beats && matches!(state.phase, Phase::Iteration(_));
            let Some(context) = self.context.get().filter(|_| is_waiting) else { continue };
            let CallSchedule { program, dispatch_order, .. } = &*context.schedule;
            let mut ended = state.ended(beats).cloned().unwrap_or_else(|| ti_vec![false; program.instructions.len()]);
            drop(state);
            let mut is_held = program.per_stream(|| false);
            if let Some(probe) = &*self.probe.lock().expect(NO_PANIC) {
                for &id in dispatch_order.iter().take(self.accepted.load(Ordering::Acquire)) {
                    let instruction = &program.instructions[id];
                    let is_held = &mut is_held[instruction.stream];
                    ended[id] = ended[id] || (!*is_held && probe(id, matches!(instruction.action, Action::Compute(_))));
                    *is_held |= !ended[id];
                }
            }
            self.state().probed = Some((beats, ended));
        }
    }

    fn last_state(&self, context: &HangContext, quiet_ns: Nanos) -> LastState {
        let CallSchedule { program, dispatch_order, .. } = &*context.schedule;
        let (state, rank) = (self.state(), context.header.rank);
        let (activity, series) = match (state.phase, state.ended(self.beats.load(Ordering::Acquire))) {
            (Phase::Iteration(_), Some(ended)) => {
                let mut issued: TiVec<InstructionId, _> = ti_vec![false; ended.len()];
                dispatch_order.iter().take(self.issued.load(Ordering::Acquire)).for_each(|&id| issued[id] = true);
                phase::activity_in(program, rank, |id| issued[id], |id| ended[id])
            }
            (Phase::Iteration(_), None) => (Activity::Unknown, Vec::new()),
            (Phase::Verifying(Some(at)), _) => phase::activity_in(program, rank, |id| id == at, |id| id < at),
            (Phase::Verifying(None) | Phase::Writing, _) => (Activity::Alone, Vec::new()),
            _ => (Activity::Meeting, Vec::new()),
        };
        LastState {
            quiet_ns,
            position: state.position,
            phase: state.phase.to_string(),
            activity,
            series,
            unheard: Vec::new(),
        }
    }
}
