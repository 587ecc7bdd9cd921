//! This rank's clock, and how far it is ahead of rank 0's.

use std::ffi::c_int;

use crate::mpi::{Mpi, Word, out, query, real};
use crate::queue::Message;

const ROUND_TRIPS: usize = 40;

unsafe extern "C" {
    fn clock_gettime(clock: c_int, time: *mut [i64; 2]) -> c_int;
}
const CLOCK_MONOTONIC: c_int = 1;

#[inline]
pub fn now() -> i64 {
    let mut time = [0; 2];
    // SAFETY: a `timespec` is two such numbers.
    unsafe { clock_gettime(CLOCK_MONOTONIC, &mut time) };
    time[0] * 1_000_000_000 + time[1]
}

/// As the proxies do it, along a binomial tree.
///
/// # Safety
/// All members of the valid `communicator` call this together.
pub unsafe fn measure(mpi: &Mpi, communicator: Word) -> Message {
    // SAFETY: the communicator is valid.
    let (rank, size) = unsafe { (query!("PMPI_Comm_rank", communicator), query!("PMPI_Comm_size", communicator)) };
    // SAFETY: the buffer has these 16 bytes.
    let send =
        |to, mut pair: [i64; 2]| unsafe { real!("PMPI_Send", out(&mut pair), 16, mpi.byte, to, 0, communicator) };
    let receive = |from| {
        let mut pair = [0i64; 2];
        // SAFETY: likewise.
        unsafe { real!("PMPI_Recv", out(&mut pair), 16, mpi.byte, from, 0, communicator, mpi.no_status) };
        pair
    };
    let ask = |parent| {
        let sent = now();
        send(parent, [0; 2]);
        let [time, error] = receive(parent);
        let half = (now() - sent + 1) / 2;
        (half + error, sent + half, sent + half - time)
    };
    let level = rank.checked_ilog2();
    let quickest = level.and_then(|level| (0..ROUND_TRIPS).map(|_| ask(rank - (1 << level))).min());
    let (error, at, ahead) = quickest.unwrap_or((0, now(), 0));
    let children = (level.map_or(0, |level| level + 1)..u32::BITS).map(|level| rank + (1 << level));
    for child in children.take_while(|&child| child < size).flat_map(|child| [child; ROUND_TRIPS]) {
        receive(child);
        send(child, [now() - ahead, error]);
    }
    Message::Clock { at, ahead, error }
}
