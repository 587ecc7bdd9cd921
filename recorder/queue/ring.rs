//! A queue in a file that two processes map: the program's threads add to it, and the writer takes from it. What is in
//! it outlives the program.

use std::cell::UnsafeCell;
use std::ffi::{c_int, c_long, c_void};
use std::fs::File;
use std::io::{Error, Result};
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::{Duration, Instant};

use super::message::Message;

/// 12 MiB, or about 80,000 calls.
const SLOTS: u64 = 1 << 18;
/// The writer is woken after so many, which leaves it the rest of the ring to get a core in.
const SLOTS_BETWEEN_WAKES: u64 = SLOTS / 8;
/// A writer that takes nothing for so long is dead, or its disk is, and the program goes on without it.
const MAX_WAIT: Duration = Duration::from_secs(10);
const WAIT_STEP: Duration = Duration::from_micros(200);

unsafe extern "C" {
    fn syscall(number: c_long, ...) -> c_long;
    fn mmap(at: *mut c_void, length: usize, protection: c_int, flags: c_int, file: c_int, offset: i64) -> *mut c_void;
}
const READ_AND_WRITE: c_int = 0x3;
/// `MAP_SHARED`, and `MAP_POPULATE` so that no recorded call takes a page fault.
const SHARED_AND_POPULATED: c_int = 0x8001;

const SYS_FUTEX: c_long = if cfg!(target_arch = "x86_64") {
    202
} else if cfg!(target_arch = "powerpc64") {
    221
} else {
    // That of Linux's generic table, which Arm and RISC-V use.
    98
};
const FUTEX_WAIT: c_long = 0;
const FUTEX_WAKE: c_long = 1;

/// On a cache line of its own.
#[repr(C, align(128))]
struct Count(AtomicU64);

/// All zeros is an empty one.
#[repr(C)]
pub struct Ring {
    added: Count,
    taken: Count,
    is_locked: AtomicBool,
    is_serial: AtomicBool,
    is_closed: AtomicBool,
    /// 1 if the writer has been woken since it last slept.
    is_woken: AtomicU32,
    program: AtomicU32,
    /// How long the program is to rest after `MPI_Init` and before `MPI_Finalize`.
    pub rest_ms: AtomicU32,
    /// It changes while the program tests for requests that are not complete.
    pub polls: AtomicU32,
    /// Each with the number of its thread.
    slots: [UnsafeCell<(u32, MaybeUninit<Message>)>; SLOTS as usize],
}

// SAFETY: a slot is written by one thread at a time and only while it is free, and read only between `added` and
// `taken`.
unsafe impl Sync for Ring {}

impl Ring {
    pub const BYTES: u64 = size_of::<Self>() as u64;

    /// The file must have begun as `BYTES` zeros, and be used for nothing else. It stays mapped.
    pub fn open(path: &Path) -> Result<&'static Self> {
        let file = File::options().read(true).write(true).open(path)?;
        if file.metadata()?.len() != Self::BYTES {
            return Err(Error::other("it has another size than the ring of this skewbench"));
        }
        let (anywhere, length) = (std::ptr::null_mut(), size_of::<Self>());
        // SAFETY: a new mapping at an address of the kernel's choice overlaps nothing.
        let start = unsafe { mmap(anywhere, length, READ_AND_WRITE, SHARED_AND_POPULATED, file.as_raw_fd(), 0) };
        if start.addr() == usize::MAX {
            return Err(Error::last_os_error());
        }
        // SAFETY: it is aligned to a page, long enough and never unmapped, and only this type's methods change it.
        Ok(unsafe { &*start.cast() })
    }

    /// False if another process has it.
    pub fn claim(&self) -> bool {
        self.program.compare_exchange(0, std::process::id(), Relaxed, Relaxed).is_ok()
    }

    /// The process that has claimed it.
    pub fn program(&self) -> Option<u32> {
        Some(self.program.load(Relaxed)).filter(|&pid| pid != 0)
    }

    /// Nothing more will be taken.
    pub fn close(&self) {
        self.is_closed.store(true, Relaxed);
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed.load(Relaxed)
    }

    /// What `fill` adds is not mixed with other threads' messages.
    #[inline(always)]
    pub fn add(&self, thread: u32, fill: impl FnOnce(&mut Batch<'_>)) {
        while !self.is_serial.load(Relaxed) && self.is_locked.swap(true, Acquire) {
            std::thread::yield_now();
        }
        let before = self.added.0.load(Relaxed);
        let mut batch = Batch { ring: self, thread, added: before };
        fill(&mut batch);
        self.added.0.store(batch.added, Release);
        self.is_locked.store(false, Release);
        if batch.added / SLOTS_BETWEEN_WAKES != before / SLOTS_BETWEEN_WAKES {
            self.wake();
        }
    }

    /// Spares `add` its lock, which has to wait until all earlier stores have reached the cache.
    ///
    /// # Safety
    /// From now on, no two threads add at the same time.
    pub unsafe fn promise_serial(&self) {
        self.is_serial.store(true, Relaxed);
    }

    #[cold]
    fn makes_room(&self, added: u64) -> bool {
        self.added.0.store(added, Release);
        self.wait_for(|| added - self.taken.0.load(Acquire) < SLOTS);
        !self.is_closed()
    }

    /// Has the writer take what is there, without waiting for its time.
    #[cold]
    pub fn wake(&self) {
        self.is_woken.store(1, Release);
        // SAFETY: the word stays mapped, and the kernel only wakes those who wait on it.
        unsafe { syscall(SYS_FUTEX, self.is_woken.as_ptr(), FUTEX_WAKE, 1 as c_long) };
    }

    /// Until `wake`, and for `most` at most.
    pub fn sleep(&self, most: Duration) {
        let timeout = [most.as_secs().cast_signed(), most.subsec_nanos().into()];
        // SAFETY: the kernel only reads the word and the timeout, and a `timespec` is two such numbers.
        unsafe { syscall(SYS_FUTEX, self.is_woken.as_ptr(), FUTEX_WAIT, 0 as c_long, timeout.as_ptr()) };
        self.is_woken.swap(0, Acquire);
    }

    /// Or until it is closed. A writer that does not get there in time is given up.
    pub fn wait_for(&self, is_done: impl Fn() -> bool) {
        self.wake();
        let mut waited = Duration::ZERO;
        while !is_done() && !self.is_closed() {
            let began = Instant::now();
            std::thread::sleep(WAIT_STEP);
            // The time in which the job was suspended does not count.
            waited += began.elapsed().min(MAX_WAIT / 10);
            if waited > MAX_WAIT {
                self.close();
                warn("the process that writes the trace does not answer, so the trace ends here");
            }
        }
    }

    /// Hands out what is there, in order, and says whether there was anything. Only one thread may take.
    #[inline]
    pub fn take(&self, mut visit: impl FnMut(u32, &Message)) -> bool {
        let (taken, added) = (self.taken.0.load(Relaxed), self.added.0.load(Acquire));
        for number in taken..added {
            // SAFETY: it was written before `added` passed it, and is not written again until `taken` has.
            unsafe {
                let (thread, message) = &*self.slots[(number % SLOTS) as usize].get();
                visit(*thread, message.assume_init_ref());
            }
        }
        self.taken.0.store(added, Release);
        added > taken
    }
}

pub struct Batch<'a> {
    ring: &'a Ring,
    thread: u32,
    added: u64,
}

impl Batch<'_> {
    /// Waits for room. Once the ring is closed, a message that finds none is dropped.
    ///
    /// Inlined, it builds the message in its slot. Copying one there costs more than all else in a call.
    #[inline(always)]
    pub fn push(&mut self, message: Message) {
        if self.added - self.ring.taken.0.load(Acquire) < SLOTS || self.ring.makes_room(self.added) {
            // SAFETY: the writer is done with this slot, and no other thread is adding.
            let slot = unsafe { &mut *self.ring.slots[(self.added % SLOTS) as usize].get() };
            slot.0 = self.thread;
            slot.1.write(message);
            self.added += 1;
        }
    }

    #[inline(always)]
    pub fn extend(&mut self, messages: impl IntoIterator<Item = Message>) {
        messages.into_iter().for_each(|message| self.push(message));
    }
}

/// Unlike `eprintln`, it does not panic where standard error is closed.
pub fn warn(what: &str) {
    let _ =
        std::io::Write::write_all(&mut std::io::stderr(), format!("warning: skewbench record: {what}\n").as_bytes());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_of_several_threads_arrive_once_and_in_order_though_the_ring_fills() {
        let path = std::env::temp_dir().join(format!("ring-{}", std::process::id()));
        File::create_new(&path).unwrap().set_len(Ring::BYTES).unwrap();
        let (ours, theirs) = (Ring::open(&path).unwrap(), Ring::open(&path).unwrap());
        std::fs::remove_file(path).unwrap();
        for thread in 0..2 {
            std::thread::spawn(move || theirs.add(thread, |batch| batch.extend((0..SLOTS + 5).map(Message::Awaits))));
        }
        let mut next = [0; 2];
        while next != [SLOTS + 5; 2] {
            ours.take(|thread, message| {
                assert_eq!(*message, Message::Awaits(next[thread as usize]));
                next[thread as usize] += 1;
            });
        }
        ours.close();
        theirs.add(0, |batch| batch.extend((0..2 * SLOTS).map(Message::Awaits)));
        let mut kept = 0;
        ours.take(|_, _| kept += 1);
        assert_eq!(kept, SLOTS);
    }
}
