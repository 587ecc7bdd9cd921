//! The framing: a preamble, then typed and checksummed blocks.

use std::borrow::Cow;
use std::cell::RefCell;

use anyhow::{Context, Result, bail, ensure};
use integer_encoding::VarInt;
use serde::de::DeserializeOwned;

pub const MAGIC: &[u8; 8] = b"SKEWTRC\n";
pub const VERSION: u32 = 2;
pub const PREAMBLE_BYTES: u64 = 12;
pub const CHECKSUM_BYTES: usize = 4;
/// No block, stored or unpacked, is larger.
pub const MAX_BLOCK_BYTES: usize = 256 << 20;

pub mod kind {
    pub const HEADER: u8 = 1;
    pub const SEQUENCE: u8 = 2;
    pub const TIMES: u8 = 3;
    pub const CLOCK: u8 = 4;
    pub const END: u8 = 5;
    pub const GPU: u8 = 6;
    pub const HANG: u8 = 7;
    pub const ENERGY: u8 = 8;
    pub const STRUCTURE: u8 = 9;
    pub const CALLS: u8 = 10;
}

const STORED: u8 = 0;
const ZSTD: u8 = 1;

thread_local! {
    /// Making one takes as long as unpacking a small block.
    static DECOMPRESSOR: RefCell<zstd::bulk::Decompressor<'static>> = RefCell::default();
}

pub fn frame(kind: u8, body: &[u8]) -> Vec<u8> {
    let mut block = vec![kind];
    put(&mut block, body.len() as u64);
    block.extend_from_slice(body);
    let checksum = crc32fast::hash(&block);
    block.extend_from_slice(&checksum.to_le_bytes());
    block
}

/// The kind and body of a whole block, if its checksum holds.
pub fn unframe(block: &[u8]) -> Option<(u8, &[u8])> {
    let (covered, checksum) = block.split_last_chunk::<CHECKSUM_BYTES>()?;
    let (&kind, mut body) = covered.split_first()?;
    let length: u64 = take(&mut body).ok()?;
    (length == body.len() as u64 && crc32fast::hash(covered) == u32::from_le_bytes(*checksum)).then_some((kind, body))
}

/// Appends `data`, compressed unless that would make it longer.
pub fn pack(body: &mut Vec<u8>, data: &[u8]) {
    let (codec, bytes) = match zstd::bulk::compress(data, 1) {
        Ok(compressed) if compressed.len() < data.len() => (ZSTD, Cow::Owned(compressed)),
        _ => (STORED, Cow::Borrowed(data)),
    };
    body.push(codec);
    body.extend_from_slice(&bytes);
}

pub fn unpack(packed: &[u8]) -> Result<Vec<u8>> {
    match packed {
        [STORED, data @ ..] => Ok(data.to_vec()),
        [ZSTD, data @ ..] => {
            let size = zstd::zstd_safe::get_frame_content_size(data).ok().flatten().context("it states no size")?;
            ensure!(size <= MAX_BLOCK_BYTES as u64, "it unpacks to {size} bytes, over the limit of {MAX_BLOCK_BYTES}");
            let mut unpacked = Vec::with_capacity(size as usize);
            DECOMPRESSOR.with_borrow_mut(|context| context.decompress_to_buffer(data, &mut unpacked))?;
            Ok(unpacked)
        }
        _ => bail!("its compression is unknown"),
    }
}

/// Appends a LEB128 integer, zigzagged if its type is signed.
pub fn put<N: VarInt>(out: &mut Vec<u8>, value: N) {
    let mut bytes = [0; 10];
    let length = value.encode_var(&mut bytes);
    out.extend_from_slice(&bytes[..length]);
}

pub fn take<N: VarInt>(bytes: &mut &[u8]) -> Result<N> {
    let (value, length) = N::decode_var(bytes).context("a number is cut short")?;
    *bytes = &bytes[length..];
    Ok(value)
}

pub fn from_json<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    Ok(serde_json::from_slice(&unpack(body)?)?)
}
