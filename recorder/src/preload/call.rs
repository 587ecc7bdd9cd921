//! One call by the program, from when our function is entered until it returns.

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use super::clock::now;
use super::mpi::{Mpi, SUCCESS, Word};
use crate::message::{FunctionName, Message};
use crate::ring::Ring;

/// A program that tests again within so many nanoseconds has done no work meanwhile: it is waiting.
const MAX_POLL_GAP: i64 = 1_000;

pub struct Recorder {
    pub mpi: Mpi,
    pub ring: &'static Ring,
    /// A duplicate of the world, for our own messages.
    pub communicator: Word,
}

/// Set once MPI has started.
pub static RECORDER: OnceLock<Recorder> = OnceLock::new();

struct ThreadState {
    number: Cell<Option<u32>>,
    /// What MPI calls of itself is not the program's doing.
    is_in_call: Cell<bool>,
    /// The start and the end of the latest tests that followed each other at once, and found nothing.
    polled: Cell<(i64, i64)>,
}

thread_local! {
    static THREAD: ThreadState =
        const { ThreadState { number: Cell::new(None), is_in_call: Cell::new(false), polled: Cell::new((0, 0)) } };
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
    thread: u32,
    entry: Message,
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
    #[inline]
    pub fn begin(function: FunctionName, site: u32) -> Option<Self> {
        Self::begin_even_if_closed(function, site).filter(|call| !call.ring.is_closed())
    }

    #[inline]
    pub fn begin_even_if_closed(function: FunctionName, site: u32) -> Option<Self> {
        static THREADS: AtomicU32 = AtomicU32::new(0);
        let Recorder { mpi, ring, .. } = RECORDER.get()?;
        THREAD.with(|state| {
            let thread = state.number.get().unwrap_or_else(|| THREADS.fetch_add(1, Relaxed));
            state.number.set(Some(thread));
            let is_outermost = !state.is_in_call.replace(true);
            is_outermost.then(|| Self { mpi, ring, thread, entry: Message::Enter { function, site } })
        })
    }

    #[inline]
    pub fn tell(&self, messages: impl IntoIterator<Item = Message>) {
        self.ring.add(self.thread, messages);
    }

    /// Tells of the call before it is made, since it may never return.
    #[inline]
    pub fn run(&self, known: impl IntoIterator<Item = Message>, real: impl FnOnce() -> c_int) -> Returned {
        THREAD.with(|state| state.polled.take());
        self.tell([self.entry].into_iter().chain(known));
        timed(real)
    }

    /// `learnt` is asked only if the call succeeded.
    #[inline]
    pub fn leave<I: IntoIterator<Item = Message>>(&self, returned: Returned, learnt: impl FnOnce() -> I) -> c_int {
        let Returned { code, start, end } = returned;
        match code {
            SUCCESS => self.tell(learnt().into_iter().chain([Message::Leave { start, end }])),
            _ => self.tell([Message::Failed, Message::Leave { start, end }]),
        }
        code
    }

    /// For a call of which nothing is learnt afterwards.
    #[inline]
    pub fn plain(&self, known: impl IntoIterator<Item = Message>, real: impl FnOnce() -> c_int) -> c_int {
        self.leave(self.run(known, real), || None)
    }

    /// A test, which is recorded only if it `found` something, and then from when the program began to spin on it.
    #[inline]
    pub fn poll<I: Iterator<Item = Message>>(&self, real: impl FnOnce() -> c_int, found: impl FnOnce() -> I) -> c_int {
        let returned = timed(real);
        let (first, last) = THREAD.with(|state| state.polled.take());
        let start = if returned.start - last <= MAX_POLL_GAP { first } else { returned.start };
        let mut found = (returned.code == SUCCESS).then(found).into_iter().flatten().peekable();
        if found.peek().is_some() {
            self.tell([self.entry].into_iter().chain(found).chain([Message::Leave { start, end: returned.end }]));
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

#[inline]
fn timed(real: impl FnOnce() -> c_int) -> Returned {
    let start = now();
    let code = real();
    Returned { code, start, end: now() }
}
