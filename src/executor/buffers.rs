//! Writes to a backend's buffers between iterations.

use std::ops::Range;

use anyhow::Result;
use half::{bf16, f16};

use crate::backend::{Arena, Backend, CallSchedule};
use crate::units::{Dtype, Rank};

/// Memory that was never written is all one page of zeros, which is read faster than real data.
pub fn fill_send_arena(backend: &mut dyn Backend, schedule: &CallSchedule, rank: Rank) -> Result<()> {
    // In every element type these bits are small, normal, finite and not zero.
    let mut random = fastrand::Rng::with_seed(rank.0.into());
    let block: Vec<u8> = (0..1 << 17).flat_map(|_| random.u16(0x2c00..=0x33ff).to_ne_bytes()).collect();
    write_repeated(backend, Arena::Send, 0..schedule.send_bytes, &block)
}

/// As elements of `dtype`. A byte keeps the lowest bits of its value.
pub fn encode(values: impl Iterator<Item = f32>, dtype: Dtype) -> Vec<u8> {
    match dtype {
        Dtype::F32 => values.flat_map(f32::to_ne_bytes).collect(),
        Dtype::F16 => values.flat_map(|value| f16::from_f32(value).to_ne_bytes()).collect(),
        Dtype::Bf16 => values.flat_map(|value| bf16::from_f32(value).to_ne_bytes()).collect(),
        Dtype::I64 => values.flat_map(|value| (value as i64).to_ne_bytes()).collect(),
        Dtype::U8 => values.map(|value| value as u32 as u8).collect(),
    }
}

pub fn write_repeated(backend: &mut dyn Backend, arena: Arena, range: Range<usize>, block: &[u8]) -> Result<()> {
    let end = range.end;
    range.step_by(block.len()).try_for_each(|at| backend.write(arena, at, &block[..block.len().min(end - at)]))
}
