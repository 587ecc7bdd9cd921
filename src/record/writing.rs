//! The life of the process that writes one rank's trace.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};

use super::communicators::CommunicatorNames;
use super::hang::HangWatch;
use super::metering::HostMeters;
use super::process::{self, ProcessState};
use super::queue::{Message, RING_VARIABLE, Ring};
use super::rank::RankRecorder;
use super::requests::Requests;
use super::settings::RecordSettings;
use crate::backend::process::{host_name, now};
use crate::interrupt::outlive_size_limit;
use crate::proxy::{Launcher, clock_identity, console};
use crate::results::folder;
use crate::trace::native::{Header, RECORDED, Writer};
use crate::units::{Nanos, Rank};

/// The most that is lost if the writer is killed too.
const FLUSH_PERIOD: Nanos = Nanos::seconds(1);
/// Between looks at the ring and the program, unless the library wakes this process. Of a longer time, in which the job
/// was suspended, only twice this counts.
const WATCH_PERIOD: Nanos = Nanos::millis(250);

/// `launched` is the process that became the program, or a script that starts it.
pub fn write(settings: &RecordSettings, launched: u32) -> Result<()> {
    outlive_size_limit()?;
    // A program that has ended already has taken the ring with it.
    let ring = std::env::var_os(RING_VARIABLE).and_then(|path| Ring::open(path.as_ref()).ok());
    let Some((ring, start)) = ring.and_then(|ring| Some((ring, RunStart::wait_for(ring, launched)?))) else {
        if Launcher::is_first() {
            let program = settings.program.display();
            console::warn(&format!("nothing was recorded: {program} did not start MPI, or has it linked statically"));
        }
        return Ok(());
    };
    let (run, rank, pid) = (start.header.run.clone(), start.header.rank, ring.program().unwrap_or(launched));
    let written = RankWriting::begin(settings, start).and_then(|writing| writing.follow(ring, pid));
    let claim = written.err().and_then(|error| {
        // A full disk fails on every rank. Of a host's, the one that gets this name speaks, and keeps it to the end.
        let claim =
            SocketAddr::from_abstract_name(format!("skewbench {run}")).and_then(|at| UnixDatagram::bind_addr(&at));
        if !claim.as_ref().is_err_and(|why| why.kind() == std::io::ErrorKind::AddrInUse) {
            console::warn(&format!("rank {rank}, and perhaps others, goes on unrecorded: {error:#}"));
        }
        claim.ok()
    });
    ring.close();
    while claim.is_some() && process::state_of(pid) != ProcessState::Ended {
        std::thread::sleep(WATCH_PERIOD.to_duration());
    }
    Ok(())
}

/// What the library says when MPI has started.
#[derive(Default)]
struct RunStart {
    header: Header,
    began: Duration,
    first_pid: u32,
    world: u64,
    local_ranks: Vec<Rank>,
    /// What came with it, and follows it.
    rest: Vec<(u32, Message)>,
}

impl RunStart {
    /// `None` if the program ends first.
    fn wait_for(ring: &Ring, launched: u32) -> Option<Self> {
        let mut start = Self::default();
        loop {
            let has_ended = process::state_of(launched) == ProcessState::Ended;
            ring.take(|thread, message| start.add(thread, *message));
            if start.header.world_size > 0 {
                start.header.pid = ring.program();
                return Some(start);
            } else if has_ended {
                return None;
            }
            ring.sleep(WATCH_PERIOD.to_duration());
        }
    }

    fn add(&mut self, thread: u32, message: Message) {
        match message {
            _ if self.header.world_size > 0 => self.rest.push((thread, message)),
            Message::Member(rank) => self.local_ranks.push(Rank(rank)),
            Message::Run { unix_seconds, pid } => {
                (self.began, self.first_pid) = (Duration::from_secs(unix_seconds.unsigned_abs()), pid);
            }
            Message::Started { rank, size, local_cores, world, origin } => {
                self.world = world;
                self.header = Header {
                    run: format!("{:x}-{:x}-{origin:x}", self.began.as_secs(), self.first_pid),
                    rank: Rank(rank),
                    world_size: size,
                    host: host_name(),
                    clock: clock_identity(),
                    origin_ns: Nanos(origin),
                    mode: RECORDED.to_owned(),
                    backend: "mpi".to_owned(),
                    local_ranks: self.local_ranks.len() as u32,
                    local_cores,
                    ..Header::default()
                };
            }
            _ => {}
        }
    }

    /// The same on all ranks.
    fn default_folder(&self) -> PathBuf {
        let name =
            format!("{}-{}", folder::default_name(RECORDED, SystemTime::UNIX_EPOCH + self.began), self.first_pid);
        if self.header.rank == Rank::ROOT {
            console::notice(&format!("Recording to {name}"));
        }
        name.into()
    }
}

struct RankWriting {
    rank: RankRecorder,
    meters: Option<HostMeters>,
    watch: Option<HangWatch>,
}

impl RankWriting {
    fn begin(settings: &RecordSettings, start: RunStart) -> Result<Self> {
        let out = settings.out.clone().unwrap_or_else(|| start.default_folder());
        let program = Path::new(&settings.program).file_name().unwrap_or_default();
        let header = Header { model: program.display().to_string(), ..start.header };
        folder::create(&out)?;
        let trace = Writer::for_calls(&folder::trace_path(&out, header.rank, header.world_size), &header)?;
        let communicators = CommunicatorNames::of_world(start.world, header.world_size);
        let mut rank = RankRecorder::new(trace, Requests::new(header.rank, communicators, settings.timeout.is_some()));
        start.rest.into_iter().try_for_each(|(thread, message)| rank.add(thread as usize, &message))?;
        let reads_meters = settings.energy && start.local_ranks.first() == Some(&header.rank);
        let meters = reads_meters.then(|| HostMeters::start(&header, &start.local_ranks));
        let watch = settings.timeout.map(|timeout| HangWatch::new(timeout, out, header.world_size));
        Ok(Self { rank, meters, watch })
    }

    /// Until the program has finished, or died, or is given up.
    fn follow(mut self, ring: &Ring, pid: u32) -> Result<()> {
        let (mut flushed, mut watched, mut polls) = (now(), now(), ring.polls.load(Relaxed));
        let mut state = ProcessState::Running;
        loop {
            let mut added = Ok(());
            if self.watch.as_ref().is_some_and(HangWatch::is_given_up) {
                process::kill(pid);
                return Ok(());
            }
            let has_moved = ring.take(|thread, message| {
                if added.is_ok() {
                    added = self.rank.add(thread as usize, message);
                }
            });
            added?;
            // The library closes the ring if this process was too slow.
            if self.rank.is_finished || state == ProcessState::Ended || ring.is_closed() {
                return self.end();
            }
            let time = now();
            if has_moved {
                watched = time;
                self.watch.as_mut().map_or(Ok(()), |watch| watch.moved(&mut self.rank))?;
            } else {
                let more = (time - std::mem::replace(&mut watched, time)).min(WATCH_PERIOD + WATCH_PERIOD);
                let is_polling = std::mem::replace(&mut polls, ring.polls.load(Relaxed)) != polls;
                state = self.stood_still(more, is_polling, (state, process::state_of(pid)))?;
            }
            if time - flushed >= FLUSH_PERIOD && !self.has_state() {
                flushed = time;
                self.flush()?;
            }
            ring.sleep(WATCH_PERIOD.to_duration());
        }
    }

    fn stood_still(
        &mut self,
        more: Nanos,
        is_polling: bool,
        states: (ProcessState, ProcessState),
    ) -> Result<ProcessState> {
        match (&mut self.watch, states) {
            (None, _) | (_, (_, ProcessState::Ended)) => {}
            (Some(watch), (ProcessState::Stopped, ProcessState::Running)) => watch.moved(&mut self.rank)?,
            (Some(watch), (_, state)) => {
                watch.stood_still(&mut self.rank, more, is_polling, state == ProcessState::Stopped)?;
            }
        }
        Ok(states.1)
    }

    fn has_state(&self) -> bool {
        self.watch.as_ref().is_some_and(HangWatch::has_written)
    }

    fn flush(&mut self) -> Result<()> {
        let has_rested = self.rank.is_finished;
        self.meters.as_mut().map_or(Ok(()), |meters| meters.write(&mut self.rank.trace, has_rested))?;
        self.rank.flush()
    }

    fn end(mut self) -> Result<()> {
        if let Some(watch) = &mut self.watch {
            watch.stop_looking();
            if self.rank.is_finished {
                watch.moved(&mut self.rank)?;
            }
        }
        // The state of a rank that was killed where it hung stays last.
        if self.has_state() {
            return Ok(());
        }
        self.flush()?;
        self.rank.trace.finish(self.rank.is_finished)?;
        self.rank.trace.sync().context("the trace may not be whole")
    }
}
