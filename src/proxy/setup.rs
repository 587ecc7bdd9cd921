//! The stages before the first iteration. All ranks go through each together.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, anyhow};

use super::agreement::{Stopped, agree, first_warnings, or_abort, same_settings};
use super::energy::Meters;
use super::machine::{self, HostMachine};
use super::recorder::RunRecorder;
use super::settings::ProxySettings;
use super::watchdog::{HangContext, Phase, Watchdog, WatchedBackend};
use super::{console, environment, heading, memory};
use crate::backend::process::now;
use crate::backend::{Backend, CallSchedule, Library, Matrices, World};
use crate::executor::{clock_sync, fill_send_arena, verify};
use crate::program::Program;
use crate::results::summary::SummaryBuilder;
use crate::results::{Job, folder};
use crate::simulate;
use crate::text::{counted, printable};
use crate::trace::native::{GpuRecord, Header};
use crate::trace::summary::Summary;
use crate::trace::{Warning, WarningKind};
use crate::units::{Dtype, Nanos, Rank};

/// How many iteration times a run without end remembers.
const KEPT_IN_LOOP: usize = 1 << 16;

/// What a rank has from the start.
#[derive(Clone, Copy)]
pub struct Proxy<'a> {
    pub world: &'a World,
    pub job: &'a Job,
    pub settings: &'a ProxySettings,
    pub watchdog: &'a Arc<Watchdog>,
}

/// What it has once it is known that the job can run here.
pub struct Prepared {
    pub schedule: Arc<CallSchedule>,
    /// Those of the second iteration and the next, where they differ. `schedule` has room for them.
    pub later: Vec<CallSchedule>,
    pub library: Box<dyn Library>,
    pub gpu: Option<GpuRecord>,
    pub machine: HostMachine,
}

impl Proxy<'_> {
    /// Refuses settings that differ between ranks, and what the library or the memory cannot take. Notes in `summary`
    /// what the job runs on.
    pub fn prepare(self, summary: &mut Summary) -> Result<Prepared, Stopped> {
        let Self { world, job, settings, .. } = self;
        let backend = settings.backend;
        agree(world, same_settings(world, summary))?;
        let (program, machine) = (job.program(world.rank()), HostMachine::survey(world));
        let serial = self.why_serial(&program, &machine);
        let schedule_of = |program: Program| {
            CallSchedule::new(if serial.is_none() { program } else { program.serial() }, settings.buffer_bytes)
        };
        let mut schedule = agree(world, schedule_of(program))?;
        let later =
            (1..job.source.period()).map(|iteration| schedule_of(job.program_in(world.rank(), iteration.into())));
        let later: Vec<CallSchedule> = agree(world, later.collect())?;
        later.iter().for_each(|other| schedule.make_room_for(other));
        let mut library = agree(world, backend.load(world, &settings.devices))?;
        if settings.multiplies {
            let layer =
                agree(world, job.source.layer_products().context("this job has no matrices; leave out --compute"))?;
            let dtype = if backend.is_on_gpu() { layer.dtype } else { Dtype::F32 };
            schedule.matrices = Some(Matrices::new(&layer.products, dtype, settings.buffer_bytes));
            summary.versions.blas = Some(agree(world, library.load_blas())?);
        }
        agree(world, library.check(&schedule))?;
        let gpu = library.gpu();
        agree(world, memory::check(world, backend.host_bytes(&schedule)))?;

        let hosts = machine.gather(world);
        summary.warnings.extend((world.size() == 1).then(one_rank));
        summary.warnings.extend(machine::crowding(&hosts));
        summary.warnings.extend(serial);
        summary.warnings.extend(schedule.warning.clone());
        summary.warnings.extend(first_warnings(world, library.warnings(&machine.name, &schedule)));
        summary.hosts = hosts.into_iter().map(|host| host.name).collect();
        summary.backend = backend.name().to_owned();
        summary.versions.library = Some(library.version());
        summary.versions.mpi = Some(World::library());
        summary.versions.driver = gpu.as_ref().and_then(|gpu| gpu.driver.clone());
        summary.ranks = world.gather(&machine.place_of(world.rank(), gpu.as_ref()));
        summary.environment = environment::recorded();
        Ok(Prepared { schedule: Arc::new(schedule), later, library, gpu, machine })
    }

    /// Why nothing overlaps, if that is so. All ranks call this together.
    fn why_serial(self, program: &Program, machine: &HostMachine) -> Option<Warning> {
        let Self { world, settings, .. } = self;
        let (backend, threads) =
            (settings.backend, 1 + program.streams.iter().filter(|one| one.overlaps).count() as u32);
        let lacks_cores = threads > 1 && (machine.own_cores < threads || machine.cores < threads * machine.ranks);
        let reasons = [
            (settings.no_overlap, "communication does not overlap compute, as --no-overlap asked"),
            (
                backend.is_serial(),
                "this backend's library does not promise to work from several threads, so communication does not \
                 overlap compute and iterations are too long. Compare them only with runs that have --no-overlap",
            ),
            (
                backend.needs_threads() && !world.allows_threads(),
                "this MPI did not grant MPI_THREAD_MULTIPLE, so communication does not overlap compute and iterations \
                 are too long. Use an MPI built with thread support",
            ),
            (
                settings.multiplies && !backend.is_on_gpu() && lacks_cores,
                "communication does not overlap compute, since MPI spins while it waits and would take the core from \
                 the products. For overlap, give each rank a core for compute and one for each stream beside it",
            ),
        ];
        let (_, why) = reasons.into_iter().find(|&(holds, _)| world.any(holds))?;
        Some(WarningKind::NoOverlap.saying(why))
    }

    /// Makes the run's folder and prints its heading. From here on, a hang or a signal leaves a record.
    pub fn start_recording(
        self,
        prepared: &Prepared,
        meters: Option<&Meters>,
        mut summary: Summary,
    ) -> Result<Arc<RunRecorder>, Stopped> {
        let (Self { world, job, settings, watchdog }, Prepared { schedule, gpu, machine, .. }) = (self, prepared);
        summary.warnings.extend(meters.iter().flat_map(|meters| meters.warnings(world)));
        summary.bubble_ns =
            agree(world, if world.is_root() { simulate::bubble(&job.source) } else { Ok(Nanos::ZERO) })?;
        summary.run = world.broadcast(Rank::ROOT, &summary.run);

        let (out, header) = (self.claim_folder(&summary)?, self.trace_header(&summary, prepared));
        let open =
            || folder::create(&out).and_then(|()| folder::open_trace(&out, &header, gpu.as_ref(), &schedule.program));
        let trace = agree(world, (!settings.no_trace).then(open).transpose())?;
        if world.is_root() {
            heading::print(world, job, settings, &summary, machine, gpu.as_ref(), &out);
            meters.iter().for_each(|meters| console::result(&printable(&meters.describe())));
        }
        let kept = if settings.endless { KEPT_IN_LOOP } else { usize::MAX };
        let summary = world.is_root().then(|| SummaryBuilder::new(summary, &schedule.program, kept));
        let recorder = agree(world, RunRecorder::start(out, trace, summary, settings.endless.then(|| world.size())))?;
        watchdog.arm(world, job, HangContext { schedule: schedule.clone(), header, recorder: recorder.clone() });
        Ok(recorder)
    }

    /// Every host looks for itself, since hosts need not share a file system.
    fn claim_folder(self, summary: &Summary) -> Result<PathBuf, Stopped> {
        let Self { world, settings, .. } = self;
        let out = match &settings.out {
            Some(out) => out.clone(),
            None => {
                let created = if world.is_root() { folder::create_default(&summary.mode) } else { Ok(PathBuf::new()) };
                world.broadcast(Rank::ROOT, &agree(world, created)?)
            }
        };
        let looks = world.is_root() || (world.local_rank() == 0 && !settings.no_trace);
        agree(world, if looks { folder::check_unused(&out) } else { Ok(()) })?;
        agree(world, if world.is_root() { folder::claim(&out, summary) } else { Ok(()) })?;
        Ok(out)
    }

    fn trace_header(self, summary: &Summary, Prepared { gpu, machine, .. }: &Prepared) -> Header {
        let (rank, per_node) = (self.world.rank(), self.settings.ranks_per_node);
        Header {
            host: machine::recorded_host(rank, &machine.name, per_node),
            pid: Some(std::process::id()),
            device: per_node.map(|each| rank.0 % each).or(gpu.as_ref().map(|gpu| gpu.device)),
            // Each GPU has a clock of its own, however well it is tied to the host's.
            clock: machine::clock_identity().filter(|_| gpu.is_none()),
            origin_ns: self.world.broadcast(Rank::ROOT, &now()),
            local_ranks: machine.ranks,
            local_cores: machine.cores,
            ..summary.header(rank)
        }
    }

    /// A backend that is ready for the first iteration. Without a `recorder`, it is opened again and has warned before.
    pub fn connect(
        self,
        Prepared { schedule, later, library, machine, .. }: &Prepared,
        recorder: Option<&RunRecorder>,
    ) -> Result<WatchedBackend, Stopped> {
        let Self { world, watchdog, .. } = self;
        watchdog.enter(Phase::Connecting);
        let backend = agree(world, library.open(world, schedule, !machine.is_crowded()))?;
        if let Some(recorder) = recorder {
            first_warnings(world, vec![backend.warning(&machine.name)]).iter().for_each(|one| recorder.warn(one));
        }
        let mut backend = WatchedBackend::new(backend, watchdog);
        or_abort(world, backend.connect(world));
        if self.settings.verify {
            [&**schedule].into_iter().chain(later).try_for_each(|one| self.check_values(&mut backend, one))?;
        }
        watchdog.enter(Phase::Preparing);
        agree(world, fill_send_arena(&mut backend, schedule, world.rank()))?;
        Ok(backend)
    }

    /// Says how far this rank's clock is ahead of rank 0's, and notes that in its trace.
    pub fn sync_clocks(self, backend: &mut dyn Backend, recorder: &RunRecorder) -> Nanos {
        self.watchdog.enter(Phase::Clocks);
        let mut sample = clock_sync::measure(self.world);
        sample.error += backend.clock_error();
        recorder.trace(|trace| {
            trace.clock(sample);
            Ok(())
        });
        sample.ahead
    }

    fn check_values(self, backend: &mut dyn Backend, schedule: &CallSchedule) -> Result<(), Stopped> {
        let Self { world, watchdog, .. } = self;
        watchdog.enter(Phase::Verifying(None));
        let wrong =
            or_abort(world, verify::wrong_instructions(backend, schedule, world.rank(), |id| watchdog.verifying(id)));
        watchdog.enter(Phase::Preparing);
        let failure = |first| anyhow!("--verify failed: {first}. Suspect the library, the network or the memory");
        agree(world, wrong.first().map(failure).map_or(Ok(()), Err))?;
        if world.is_root() {
            let operations = counted(schedule.program.comms().count(), "operation");
            console::result(&format!("Verified:   {operations}, with the right values on every rank"));
        }
        Ok(())
    }
}

fn one_rank() -> Warning {
    WarningKind::OneRank
        .saying("this job has one rank, so nothing is sent. Start it with a launcher, such as `mpirun -n 8`")
}
