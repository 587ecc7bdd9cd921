//! What the ranks do together when MPI starts and ends. A rank whose trace has failed still takes part.

use std::ffi::c_int;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use crate::call::{Call, RECORDER, Recorder};
use crate::clock::{self, now};
use crate::counter::CycleCounter;
use crate::mpi::{Mpi, SUCCESS, Word, out, query, real};
use crate::queue::{FunctionName, Message, RING_VARIABLE, Ring, warn};

const THREAD_MULTIPLE: c_int = 3;

/// A bit for each core.
type CoreSet = [u64; 16];

unsafe extern "C" {
    fn sched_getaffinity(pid: c_int, bytes: usize, cores: *mut CoreSet) -> c_int;
}

pub fn init(real: impl FnOnce() -> c_int) -> c_int {
    static HAS_BEGUN: AtomicBool = AtomicBool::new(false);
    let (is_outermost, code) = (!HAS_BEGUN.swap(true, Relaxed), real());
    if is_outermost && code == SUCCESS {
        attach().unwrap_or_else(|why| warn(&format!("this program is not recorded: {why}")));
    }
    code
}

fn attach() -> Result<(), String> {
    let mpi = Mpi::detect().ok_or("its MPI has the binary interface of neither Open MPI nor MPICH")?;
    let path = std::env::var_os(RING_VARIABLE).ok_or(format!("{RING_VARIABLE} was removed from its environment"))?;
    let ring = Ring::open(path.as_ref()).map_err(|error| format!("cannot open {}: {error}", path.display()))?;
    if !ring.claim() {
        return Err("an earlier one was. Give each MPI program a `skewbench record` of its own".to_owned());
    }
    let mut communicator: Word = 0;
    // SAFETY: MPI has started, and every rank does the same. A handle fits a word.
    unsafe {
        real!("PMPI_Comm_dup", mpi.world, out(&mut communicator));
        let messages = introduction(&mpi, communicator);
        // At any lower level, the program sees to it that one thread at a time is in MPI.
        let mut level: c_int = 0;
        real!("PMPI_Query_thread", out(&mut level));
        if level != THREAD_MULTIPLE {
            ring.promise_serial();
        }
        let clock = clock::measure(&mpi, communicator);
        ring.add(0, |batch| batch.extend(messages.into_iter().chain([clock])));
    }
    ring.wake();
    rest(ring);
    RECORDER.get_or_init(|| Recorder { mpi, ring, communicator, counter: CycleCounter::calibrate() });
    // The program's own time counts from the end of this call.
    Call::begin(&const { FunctionName::new("Init") }, 0).map(|call| call.plain(None, || SUCCESS));
    Ok(())
}

/// # Safety
/// All members of the valid `communicator` call this together.
unsafe fn introduction(mpi: &Mpi, communicator: Word) -> Vec<Message> {
    let unix_seconds = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs().cast_signed());
    let (mut run, mut host, mut own) =
        ([unix_seconds, std::process::id().into(), now()], 0, (0u64, CoreSet::default()));
    let bytes = size_of_val(&own);
    // SAFETY: each buffer has the size that is given with it, and `host` is valid from its split until it is freed.
    let (size, all) = unsafe {
        real!("PMPI_Bcast", out(&mut run), size_of_val(&run), mpi.byte, 0, communicator);
        own.0 = query!("PMPI_Comm_rank", communicator) as u64;
        sched_getaffinity(0, size_of::<CoreSet>(), &mut own.1);
        real!("PMPI_Comm_split_type", communicator, mpi.same_host, 0, mpi.no_info, out::<Word>(&mut host));
        let mut all = vec![own; query!("PMPI_Comm_size", host)];
        real!("PMPI_Allgather", out(&mut own), bytes, mpi.byte, out(&mut all[..]), bytes, mpi.byte, host);
        real!("PMPI_Comm_free", out(&mut host));
        (query!("PMPI_Comm_size", communicator) as u32, all)
    };
    let used = (0..own.1.len()).map(|word| all.iter().fold(0, |used, (_, cores)| used | cores[word]));
    let (local_cores, world) = (used.map(u64::count_ones).sum(), mpi.handle(mpi.world));
    let started = Message::Started { rank: own.0 as u32, size, local_cores, world, origin: run[2] };
    let members = all.iter().map(|&(rank, _)| Message::Member(rank as u32));
    members.chain([Message::Run { unix_seconds: run[0], pid: run[1] as u32 }, started]).collect()
}

fn rest(ring: &Ring) {
    std::thread::sleep(Duration::from_millis(ring.rest_ms.load(Relaxed).into()));
}

pub fn finalize(real: impl FnOnce() -> c_int) -> c_int {
    let call = Call::begin_even_if_closed(&const { FunctionName::new("Finalize") }, 0);
    let Some((call, Recorder { mpi, ring, communicator, .. })) = call.zip(RECORDER.get()) else { return real() };
    // SAFETY: MPI has not ended, and every rank comes here.
    call.plain([Message::Finalizes], || unsafe { real!("PMPI_Barrier", *communicator) });
    rest(ring);
    // SAFETY: likewise.
    let clock = unsafe { clock::measure(mpi, *communicator) };
    ring.add(0, |batch| batch.extend([clock, Message::Finished]));
    let code = real();
    // The launcher may return as soon as the program has, and the trace must be whole by then.
    ring.wait_for(|| false);
    code
}
