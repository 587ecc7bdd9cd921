//! Checks every value that every call of an iteration returns.
//!
//! Ranks send small whole numbers, whose sums are exact in every type and in any order. They depend
//! on the sender, the receiver and the position, and repeat with a prime period, so that data from
//! the wrong rank or the wrong place does not pass.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;

use super::buffers::{encode, write_repeated};
use crate::backend::{Arena, Backend, CallSchedule, LibraryCall, Piece, Transfer};
use crate::program::{InstructionId, RankGroup};
use crate::units::{GroupRank, Rank, Span};

const PERIOD: u32 = 4093;
/// At most this many members add to one element, each at most `MAX_TERM`: bf16 counts to 256.
const MAX_TERMS: u32 = 32;
const MAX_TERM: u32 = 8;

/// The values of one segment of a buffer. `to` is `None` where all members get the same.
#[derive(Clone, Copy)]
enum ValuePattern {
    Moved { from: Rank, to: Option<Rank> },
    Term { from: Rank, to: Option<Rank> },
    Sum { to: Option<Rank> },
}

impl ValuePattern {
    fn value(self, group: RankGroup, index: u32) -> u32 {
        let seed = |from: Rank, to: u64| u64::from(from.0) << 38 ^ to << 12 ^ u64::from(index);
        let receiver = |to: Option<Rank>| to.map_or(0, |to| u64::from(to.0) + 1);
        let draw = |from, to, most: u32| fastrand::Rng::with_seed(seed(from, receiver(to))).u32(1..=most);
        // In a large group, members take turns to add.
        let turns = group.size.div_ceil(MAX_TERMS);
        match self {
            Self::Moved { from, to } => draw(from, to, MAX_TERMS * MAX_TERM),
            Self::Term { from, to } if group.position(from).0 % turns == index % turns => draw(from, to, MAX_TERM),
            Self::Term { .. } => 0,
            Self::Sum { to } => {
                let adders = ((index % turns)..group.size).step_by(turns as usize);
                adders.map(|at| draw(group.member(GroupRank(at)), to, MAX_TERM)).sum()
            }
        }
    }

    /// Whole periods, or fewer bytes if `wanted` is fewer.
    fn block(self, transfer: &Transfer, wanted: usize) -> Vec<u8> {
        let indices = (0..PERIOD).take(wanted / transfer.dtype.bytes() as usize);
        let period = encode(indices.map(|index| self.value(transfer.group, index) as f32), transfer.dtype);
        period.repeat(wanted.div_ceil(period.len()).min(64))
    }
}

/// Patterns end to end, each with its number of elements.
type Segments = Vec<(ValuePattern, i32)>;

/// What `rank` sends in `call`, and what it must receive.
fn segments(call: &LibraryCall, group: RankGroup, rank: Rank) -> (Segments, Segments) {
    let moved = |from, to| ValuePattern::Moved { from, to: Some(to) };
    let to_each = |counts: &[i32]| group.ranks().zip(counts).map(|(to, &count)| (moved(rank, to), count)).collect();
    let from_each =
        |counts: &[i32]| group.ranks().zip(counts).map(|(from, &count)| (moved(from, rank), count)).collect();
    match *call {
        LibraryCall::AllReduce(count) => {
            (vec![(ValuePattern::Term { from: rank, to: None }, count)], vec![(ValuePattern::Sum { to: None }, count)])
        }
        LibraryCall::AllGather(share) => {
            let of = |from| (ValuePattern::Moved { from, to: None }, share);
            (vec![of(rank)], group.ranks().map(of).collect())
        }
        LibraryCall::ReduceScatter(share) => (
            group.ranks().map(|to| (ValuePattern::Term { from: rank, to: Some(to) }, share)).collect(),
            vec![(ValuePattern::Sum { to: Some(rank) }, share)],
        ),
        LibraryCall::AllToAll(share) => {
            let shares = vec![share; group.size as usize];
            (to_each(&shares), from_each(&shares))
        }
        LibraryCall::UnevenAllToAll { ref send, ref recv } => (to_each(send.counts()), from_each(recv.counts())),
        LibraryCall::Exchange { peer, send, recv } => {
            let peer = group.member(peer);
            (vec![(moved(rank, peer), send)], vec![(moved(peer, rank), recv)])
        }
    }
}

/// Each segment's bytes in the arena, and the block that repeats through them.
fn blocks(segments: Segments, transfer: &Transfer, mut at: usize) -> impl Iterator<Item = (Range<usize>, Vec<u8>)> {
    segments.into_iter().filter(|&(_, count)| count > 0).map(move |(pattern, count)| {
        let length = count as usize * transfer.dtype.bytes() as usize;
        at += length;
        (at - length..at, pattern.block(transfer, length))
    })
}

/// Runs one piece, and returns the index of its first wrong element.
fn check_piece(backend: &mut dyn Backend, transfer: &Transfer, piece: &Piece, rank: Rank) -> Result<Option<usize>> {
    let (sent, expected) = segments(&piece.call, transfer.group, rank);
    for (range, block) in blocks(sent, transfer, piece.send.start) {
        write_repeated(backend, Arena::Send, range, &block)?;
    }
    // An earlier piece may have left the right values there.
    write_repeated(backend, Arena::Receive(transfer.stream), piece.recv.clone(), &vec![0xff; 1 << 18])?;
    backend.begin()?;
    backend.communicate(InstructionId(0), &Arc::new(Transfer { pieces: vec![piece.clone()], ..*transfer }))?;
    backend.finish([Span::default()][..].as_mut())?;
    for (range, block) in blocks(expected, transfer, piece.recv.start) {
        let mut found = vec![0; block.len()];
        for at in range.clone().step_by(block.len()) {
            let found = &mut found[..block.len().min(range.end - at)];
            backend.read(Arena::Receive(transfer.stream), at, found)?;
            if !block.starts_with(found) {
                let right = found.iter().zip(&block).take_while(|(found, expected)| found == expected).count();
                return Ok(Some((at + right - piece.recv.start) / transfer.dtype.bytes() as usize));
            }
        }
    }
    Ok(None)
}

/// Describes each instruction that returned a wrong value. It goes on after one, since other ranks do.
/// The send arena is overwritten. `reach` is told of each instruction before it is run.
pub fn wrong_instructions(
    backend: &mut dyn Backend,
    schedule: &CallSchedule,
    rank: Rank,
    reach: impl Fn(InstructionId),
) -> Result<Vec<String>> {
    let mut wrong = Vec::new();
    for ((id, _, comm), transfer) in schedule.program.comms().zip(schedule.transfers.iter().flatten()) {
        reach(id);
        let mut first = None;
        for (number, piece) in transfer.pieces.iter().enumerate() {
            first = first.or(check_piece(backend, transfer, piece, rank)?.map(|element| (number, element)));
        }
        if let Some(((piece, element), op)) = first.zip(comm.operations().last()) {
            let (kind, dtype, group) = (op.kind.name(), comm.dtype, transfer.group.label.name);
            let step = id.0;
            wrong.push(format!(
                "step {step}, {kind} of {dtype} in the {group} group, returned a wrong value at element {element} of \
                 piece {piece}"
            ));
        }
    }
    Ok(wrong)
}

#[cfg(test)]
mod tests {
    use half::bf16;

    use super::*;
    use crate::program::examples;

    #[test]
    fn sums_stay_exact_in_bf16_in_groups_of_any_size() {
        for size in [2, 32, 33, 1000] {
            let group = examples::group(size);
            for index in 0..PERIOD {
                let terms = group.ranks().map(|from| ValuePattern::Term { from, to: None }.value(group, index));
                let sum = terms.fold(bf16::ZERO, |sum, term| sum + bf16::from_f32(term as f32));
                assert_eq!(sum.to_f32(), ValuePattern::Sum { to: None }.value(group, index) as f32);
            }
        }
    }
}
