//! The program's own MPI: its functions, its constants, and the layout of its handles and statuses.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::queue::{Peer, Status};

/// Any argument. Of an `int`, only the lower half counts.
pub type Word = usize;

pub const SUCCESS: c_int = 0;

unsafe extern "C" {
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
    fn dlopen(name: *const c_char, flags: c_int) -> *mut c_void;
}
const RTLD_DEFAULT: isize = 0;
const RTLD_NEXT: isize = -1;
const RTLD_LAZY_AND_NOLOAD: c_int = 0x5;
/// An interpreter loads MPI for one module alone, and then only the library's name leads to it.
const LIBRARIES: [&CStr; 4] = [c"libmpi.so.40", c"libmpi.so.12", c"libmpich.so.12", c"libmpi_cray.so.12"];

fn address(scope: isize, name: &CStr) -> Option<Word> {
    // SAFETY: the name ends in a zero, and with these flags nothing is loaded.
    let loaded = LIBRARIES.iter().map(|library| unsafe { dlopen(library.as_ptr(), RTLD_LAZY_AND_NOLOAD) });
    let libraries = std::iter::once(scope as *mut c_void).chain(loaded.filter(|library| !library.is_null()));
    // SAFETY: each is a handle from `dlopen`, or one of the two that `dlsym` defines.
    libraries.map(|library| unsafe { dlsym(library, name.as_ptr()) } as Word).find(|&found| found != 0)
}

/// The definition of a function that ours hides.
pub struct Real {
    name: &'static str,
    address: AtomicUsize,
}

impl Real {
    /// `name` ends in a zero.
    pub const fn new(name: &'static str) -> Self {
        Self { name, address: AtomicUsize::new(0) }
    }

    #[inline]
    pub fn address(&self) -> Word {
        match self.address.load(Relaxed) {
            0 => self.find(),
            known => known,
        }
    }

    #[cold]
    fn find(&self) -> Word {
        let name = CStr::from_bytes_with_nul(self.name.as_bytes()).unwrap_or_default();
        let Some(found) = address(RTLD_NEXT, name) else {
            crate::queue::warn(&format!("the program calls {name:?}, which none of its libraries has"));
            // As the loader does for a missing symbol.
            std::process::exit(127)
        };
        self.address.store(found, Relaxed);
        found
    }
}

/// `real!("MPI_X", ARGUMENTS...)` calls that function with one word for each. It needs an `unsafe` block.
macro_rules! real {
    (@word $argument:expr) => { $crate::mpi::Word };
    ($name:expr $(, $argument:expr)*) => {{
        static REAL: $crate::mpi::Real = $crate::mpi::Real::new(concat!($name, "\0"));
        type Function = unsafe extern "C-unwind" fn($(real!(@word $argument)),*) -> std::ffi::c_int;
        std::mem::transmute::<$crate::mpi::Word, Function>(REAL.address())($($argument),*)
    }};
}
pub(super) use real;

/// An argument through which MPI writes.
pub fn out<T: ?Sized>(place: &mut T) -> Word {
    std::ptr::from_mut(place).cast::<u8>() as Word
}

/// Room for a status of either MPI.
pub type StatusBuffer = [u64; 3];

pub struct Mpi {
    /// Otherwise it is MPICH, or shares that one's binary interface.
    is_open_mpi: bool,
    pub world: Word,
    pub byte: Word,
    pub no_info: Word,
    pub no_communicator: Word,
    pub no_request: Word,
    /// `MPI_COMM_TYPE_SHARED`.
    pub same_host: Word,
    /// `MPI_STATUS_IGNORE`, and the same for several.
    pub no_status: Word,
    any_source: c_int,
    status_bytes: usize,
}

const MPICH: Mpi = Mpi {
    is_open_mpi: false,
    world: 0x4400_0000,
    byte: 0x4c00_010d,
    no_info: 0x1c00_0000,
    no_communicator: 0x0400_0000,
    no_request: 0x2c00_0000,
    same_host: 1,
    no_status: 1,
    any_source: -2,
    status_bytes: 20,
};

impl Mpi {
    pub fn detect() -> Option<Self> {
        // MPICH's mpi.h makes this function a part of its binary interface.
        Self::open_mpi().or_else(|| address(RTLD_DEFAULT, c"MPIR_Dup_fn").map(|_| MPICH))
    }

    /// Its handles are the addresses of objects. The program may hold the copy that counts, so it is searched first.
    fn open_mpi() -> Option<Self> {
        let object = |name| address(RTLD_DEFAULT, name);
        Some(Self {
            is_open_mpi: true,
            world: object(c"ompi_mpi_comm_world")?,
            byte: object(c"ompi_mpi_byte")?,
            no_info: object(c"ompi_mpi_info_null")?,
            no_communicator: object(c"ompi_mpi_comm_null")?,
            no_request: object(c"ompi_request_null")?,
            same_host: 0,
            no_status: 0,
            any_source: -1,
            status_bytes: 24,
        })
    }

    /// One that was passed by value.
    pub fn handle(&self, argument: Word) -> u64 {
        if self.is_open_mpi { argument as u64 } else { u64::from(argument as u32) }
    }

    /// # Safety
    /// `array` holds more than `index` handles.
    pub unsafe fn handle_at(&self, array: Word, index: usize) -> u64 {
        // SAFETY: by the caller's promise, with the type that this MPI's handles have.
        unsafe { if self.is_open_mpi { element::<u64>(array, index) } else { element::<u32>(array, index).into() } }
    }

    pub fn peer(&self, argument: Word) -> Peer {
        match argument as c_int {
            rank @ 0.. => Peer::Member(rank.unsigned_abs()),
            any if any == self.any_source => Peer::Any,
            _ => Peer::Nobody,
        }
    }

    /// # Safety
    /// `array` holds more than `index` statuses.
    #[inline(always)]
    pub unsafe fn status_at(&self, array: Word, index: usize) -> Status {
        let at = array + index * self.status_bytes;
        // SAFETY: a status of either MPI begins with five integers.
        let fields: [c_int; 5] = unsafe { element(at, 0) };
        if self.is_open_mpi {
            let [source, tag, _, cancelled, _] = fields;
            // SAFETY: this one's size follows the first four.
            return Status { source, tag, cancelled: cancelled != 0, bytes: unsafe { element(at, 2) } };
        }
        let [low, high_and_cancelled, source, tag, _] = fields;
        let bytes = i64::from(high_and_cancelled >> 1) << 32 | i64::from(low.cast_unsigned());
        Status { source, tag, cancelled: high_and_cancelled & 1 != 0, bytes }
    }
}

/// # Safety
/// `array` is the address of more than `index` values of this type.
pub unsafe fn element<T>(array: Word, index: usize) -> T {
    // SAFETY: by the caller's promise.
    unsafe { (array as *const T).add(index).read_unaligned() }
}

/// An argument that counts something. MPI refuses a negative one.
pub fn count(argument: Word) -> usize {
    (argument as c_int).try_into().unwrap_or(0)
}

/// What a function such as `MPI_Comm_size` says of a valid handle.
macro_rules! query {
    ($name:literal, $handle:expr) => {{
        let mut answer: std::ffi::c_int = 0;
        real!($name, $handle, $crate::mpi::out(&mut answer));
        $crate::mpi::count(answer as $crate::mpi::Word)
    }};
}
pub(super) use query;
