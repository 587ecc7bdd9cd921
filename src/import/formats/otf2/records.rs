//! OTF2's files as records. libotf2 trusts what it reads, so a damaged archive could crash it; this trusts nothing.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::import::profile::limits::check_size;

/// A chunk's header, and the mark of little-endian numbers.
const CHUNK_START: [u8; 2] = [3, 0x42];
/// With the numbers of its first and last records.
const CHUNK_HEADER_BYTES: usize = 18;
const END_OF_CHUNK: u8 = 0;
const END_OF_FILE: [u8; 2] = [1, 2];
pub const TIMESTAMP: u8 = 5;
/// The events that are one number, and have no length before them.
const BARE_EVENTS: [u8; 10] = [12, 13, 16, 17, 20, 21, 24, 28, 29, 30];

/// A record's fields. `None` means that it has no more, as in an earlier version.
#[derive(Clone, Copy)]
pub struct RecordFields<'a>(pub &'a [u8]);

impl<'a> RecordFields<'a> {
    pub fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    fn bytes(&mut self, count: usize) -> Option<u64> {
        Some(self.0.split_off(..count)?.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte)))
    }

    pub fn full(&mut self) -> Option<u64> {
        self.bytes(8)
    }

    /// Its count of bytes, and then those. `u64::MAX` is undefined.
    pub fn number(&mut self) -> Option<u64> {
        match self.byte()? {
            u8::MAX => Some(u64::MAX),
            count @ ..=8 => self.bytes(count.into()),
            _ => None,
        }
    }

    pub fn numbers<const N: usize>(&mut self) -> Option<[u64; N]> {
        let mut numbers = [0; N];
        numbers.iter_mut().try_for_each(|number| self.number().map(|found| *number = found))?;
        Some(numbers)
    }

    pub fn text(&mut self) -> Option<String> {
        let text = self.0.split_off(..=memchr::memchr(0, self.0)?)?;
        Some(String::from_utf8_lossy(&text[..text.len() - 1]).into_owned())
    }

    fn record(&mut self, kind: u8, is_event: bool) -> Option<Self> {
        let mut ahead = *self;
        let length = match kind {
            TIMESTAMP if is_event => 8,
            _ if is_event && BARE_EVENTS.contains(&kind) => ahead.number().map(|_| self.0.len() - ahead.0.len())?,
            _ => self
                .byte()
                .and_then(|short| if short == u8::MAX { self.full()?.try_into().ok() } else { Some(short.into()) })?,
        };
        self.0.split_off(..length).map(Self)
    }
}

/// Hands out each record with its kind, until `visit` finds one damaged. Says whether the file was whole.
pub fn each_record(
    path: &Path,
    chunk_bytes: usize,
    is_event: bool,
    mut visit: impl FnMut(u8, RecordFields<'_>) -> Option<()>,
) -> Result<bool> {
    let read = || {
        ensure!(path.metadata()?.is_file(), "it is not a plain file");
        check_size(path).and_then(|()| Ok(std::fs::read(path)?))
    };
    let bytes = read().with_context(|| format!("cannot read {}", path.display()))?;
    let mut read_chunk = |chunk: &[u8]| {
        let mut rest = RecordFields(chunk.get(CHUNK_HEADER_BYTES..).filter(|_| chunk.starts_with(&CHUNK_START))?);
        loop {
            match rest.byte()? {
                END_OF_CHUNK => return Some(false),
                kind if END_OF_FILE.contains(&kind) => return Some(true),
                kind => visit(kind, rest.record(kind, is_event)?)?,
            }
        }
    };
    Ok(bytes.chunks(chunk_bytes).map(&mut read_chunk).find(|is_last| *is_last != Some(false)) == Some(Some(true)))
}
