//! One call by the program, from when our function is entered until it returns.

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use crate::counter::{CycleCounter, Reading};
use crate::mpi::{Mpi, SUCCESS, Word};
use crate::queue::{Batch, FunctionName, Message, Operation, Ring};

/// A program that tests again within so many nanoseconds has done no work meanwhile: it is waiting.
const MAX_POLL_GAP: i64 = 1_000;

pub struct Recorder {
    pub mpi: Mpi,
    pub ring: &'static Ring,
    /// A duplicate of the world, for our own messages.
    pub communicator: Word,
    pub counter: CycleCounter,
}

/// Set once MPI has started.
pub static RECORDER: OnceLock<Recorder> = OnceLock::new();

struct ThreadState {
    number: Cell<Option<u32>>,
    /// What MPI calls of itself is not the program's doing.
    is_in_call: Cell<bool>,
    /// The start and the end of the latest tests that followed each other at once, and found nothing.
    polled: Cell<(i64, i64)>,
    reading: Reading,
}

thread_local! {
    static THREAD: ThreadState = const {
        let (number, is_in_call) = (Cell::new(None), Cell::new(false));
        ThreadState { number, is_in_call, polled: Cell::new((0, 0)), reading: Cell::new((0, 0)) }
    };
}

/// The return address, mixed with the depth of the stack, which tells callers apart behind a wrapper or a Fortran
/// binding. It must be inlined into the function that the program called.
#[inline(always)]
pub fn site() -> u32 {
    let (frame, caller): (u64, u64);
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the library is compiled with frame pointers, so the return address is the frame's second word.
    unsafe {
        std::arch::asm!("mov {}, rbp", "mov {}, [rbp + 8]", out(reg) frame, out(reg) caller);
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: likewise.
    unsafe {
        std::arch::asm!("mov {}, x29", "ldr {}, [x29, #8]", out(reg) frame, out(reg) caller);
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    {
        let local = 0u8;
        (frame, caller) = (std::hint::black_box(&raw const local) as u64, 0);
    }
    (caller as u32) ^ (frame as u32).rotate_left(16)
}

pub struct Call {
    pub mpi: &'static Mpi,
    ring: &'static Ring,
    counter: CycleCounter,
    thread: u32,
    function: &'static FunctionName,
    site: u32,
}

/// When the real function ran, and what it returned.
#[derive(Clone, Copy)]
pub struct Returned {
    pub code: c_int,
    start: i64,
    end: i64,
}

impl Call {
    /// `None` if it is not to be recorded.
    #[inline(always)]
    pub fn begin(function: &'static FunctionName, site: u32) -> Option<Self> {
        Self::begin_even_if_closed(function, site).filter(|call| !call.ring.is_closed())
    }

    #[inline(always)]
    pub fn begin_even_if_closed(function: &'static FunctionName, site: u32) -> Option<Self> {
        static THREADS: AtomicU32 = AtomicU32::new(0);
        let Recorder { mpi, ring, counter, .. } = RECORDER.get()?;
        THREAD.with(|state| {
            let thread = state.number.get().unwrap_or_else(|| THREADS.fetch_add(1, Relaxed));
            state.number.set(Some(thread));
            let is_outermost = !state.is_in_call.replace(true);
            is_outermost.then(|| Self { mpi, ring, counter: *counter, thread, function, site })
        })
    }

    /// Tells of the call before it is made, since it may never return.
    #[inline(always)]
    pub fn run(&self, known: impl FnOnce(&mut Batch<'_>), real: impl FnOnce() -> c_int) -> Returned {
        THREAD.with(|state| state.polled.take());
        self.enter(known);
        self.timed(real)
    }

    #[inline(always)]
    fn enter(&self, more: impl FnOnce(&mut Batch<'_>)) {
        self.ring.add(
            self.thread,
            #[inline(always)]
            |batch| {
                batch.push(Message::Enter { function: *self.function, site: self.site });
                more(batch);
            },
        );
    }

    #[inline(always)]
    fn timed(&self, real: impl FnOnce() -> c_int) -> Returned {
        THREAD.with(|state| {
            let start = self.counter.now(&state.reading);
            let code = real();
            Returned { code, start, end: self.counter.now(&state.reading) }
        })
    }

    /// `learnt` is asked only if the call succeeded.
    #[inline(always)]
    pub fn leave(&self, Returned { code, start, end }: Returned, learnt: impl FnOnce(&mut Batch<'_>)) -> c_int {
        self.ring.add(
            self.thread,
            #[inline(always)]
            |batch| {
                if code == SUCCESS {
                    learnt(batch)
                } else {
                    batch.push(Message::Failed)
                }
                batch.push(Message::Leave { start, end });
            },
        );
        code
    }

    /// For a call of which nothing is learnt afterwards.
    #[inline(always)]
    pub fn plain(&self, known: impl IntoIterator<Item = Message>, real: impl FnOnce() -> c_int) -> c_int {
        self.leave(self.run(|batch| batch.extend(known), real), |_| ())
    }

    /// For one that begins and completes an operation.
    #[inline(always)]
    pub fn blocking(&self, operation: Operation, real: impl FnOnce() -> c_int) -> c_int {
        self.leave(self.run(|batch| batch.push(Message::Begins(operation)), real), |_| ())
    }

    /// A test, which is recorded only if it `found` something, and then from when the program began to spin on it.
    #[inline(always)]
    pub fn poll<I: Iterator<Item = Message>>(&self, real: impl FnOnce() -> c_int, found: impl FnOnce() -> I) -> c_int {
        let returned = self.timed(real);
        let (first, last) = THREAD.with(|state| state.polled.take());
        let start = if returned.start - last <= MAX_POLL_GAP { first } else { returned.start };
        let mut found = (returned.code == SUCCESS).then(found).into_iter().flatten().peekable();
        if found.peek().is_some() {
            self.enter(|batch| batch.extend(found.chain([Message::Leave { start, end: returned.end }])));
        } else {
            THREAD.with(|state| state.polled.set((start, returned.end)));
            self.ring.polls.store(returned.end as u32, Relaxed);
        }
        returned.code
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        THREAD.with(|state| state.is_in_call.set(false));
    }
}
