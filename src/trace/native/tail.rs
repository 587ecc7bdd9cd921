//! The last block of a trace, read without those before it. One rank can so look at thousands of files in seconds.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::Result;
use integer_encoding::VarInt;

use super::block::{CHECKSUM_BYTES, MAX_BLOCK_BYTES, kind, unframe};
use super::last_state::{LastState, RankHangState, hang_block, read_hang};
use super::reader::{EndBlock, TraceFile};

/// For a trace that no `Writer` holds.
pub fn append_state(path: &Path, state: Option<&LastState>) -> Result<()> {
    let mut file = File::options().append(true).open(path)?;
    file.write_all(&hang_block(state)?)?;
    Ok(file.sync_data()?)
}

fn last_bytes(file: &File, count: usize) -> Option<Vec<u8>> {
    let start = file.metadata().ok()?.len().checked_sub(count as u64)?;
    let mut bytes = vec![0; count];
    file.read_exact_at(&mut bytes, start).ok().map(|()| bytes)
}

fn last_state(path: &Path) -> Option<LastState> {
    let file = File::open(path).ok()?;
    let length = u32::from_le_bytes(*last_bytes(&file, 4 + CHECKSUM_BYTES)?.first_chunk()?) as usize;
    let block = last_bytes(&file, 1 + length.required_space() + length.min(MAX_BLOCK_BYTES) + CHECKSUM_BYTES)?;
    let (kind::HANG, body) = unframe(&block)? else { return None };
    read_hang(body).ok()?
}

/// `None` if the file cannot be read.
pub fn hang_state(path: &Path) -> Option<RankHangState> {
    let header = TraceFile::header(path).ok()??;
    let state = last_state(path).filter(|state| state.check(header.rank, header.world_size).is_ok());
    Some(RankHangState { rank: header.rank, host: header.host, state })
}

/// The number of iterations in a trace that ends as complete.
pub fn complete_with(path: &Path) -> Option<u64> {
    EndBlock::of_file(path).ok()?.filter(|end| end.complete).map(|end| end.iterations)
}
