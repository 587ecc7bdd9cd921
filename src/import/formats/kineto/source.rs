//! A file's text, compressed or not, through a window that moves along it.

use std::io::{BufReader, ErrorKind, Read};
use std::path::Path;

use anyhow::{Result, bail, ensure};

use crate::import::compression::{self, Decompressed};
use crate::import::profile::json::{self, JsonCursor, Scan, ScanError};
use crate::text;
use crate::units::Bytes;

/// Of one event, or one top-level value other than the list of events.
const MAX_VALUE_BYTES: usize = 64 << 20;

pub struct JsonSource {
    reader: Box<dyn Read>,
    was_compressed: bool,
    buffer: Vec<u8>,
    /// What is unread in `buffer`.
    start: usize,
    end: usize,
    /// How many bytes of text came before `buffer`.
    before: u64,
    ended: bool,
    /// Whether the compressed stream ended before its checksum.
    pub is_cut: bool,
}

impl JsonSource {
    /// `window` is how much is read at a time.
    pub fn open(path: &Path, window: usize) -> Result<Self> {
        Ok(Self::new(compression::open_bounded(path)?, window))
    }

    pub fn new(Decompressed { reader, was_compressed }: Decompressed, window: usize) -> Self {
        // The decoder asks for 8 KiB at a time, and inflating is quicker in larger pieces.
        let reader = Box::new(text::decode(BufReader::with_capacity(window, reader)));
        let buffer = vec![0; window];
        Self { reader, was_compressed, buffer, start: 0, end: 0, before: 0, ended: false, is_cut: false }
    }

    pub fn unread(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    pub fn advance(&mut self, length: usize) {
        self.start += length;
    }

    /// Where reading stands, in words.
    pub fn place(&self) -> String {
        self.place_of(self.start)
    }

    /// How far the file has been read, in words.
    pub fn place_of_end(&self) -> String {
        self.place_of(self.end)
    }

    fn place_of(&self, index: usize) -> String {
        format!("byte {}{}", self.before + index as u64, if self.was_compressed { " of the unzipped text" } else { "" })
    }

    /// Moves to the next byte that is not white space.
    #[inline]
    pub fn peek(&mut self) -> Result<Option<u8>> {
        self.seek(|byte| !json::is_space(byte))
    }

    #[inline]
    pub fn seek(&mut self, is_wanted: impl Fn(u8) -> bool) -> Result<Option<u8>> {
        loop {
            if let Some(skipped) = self.unread().iter().position(|&byte| is_wanted(byte)) {
                self.start += skipped;
                return Ok(Some(self.buffer[self.start]));
            }
            self.start = self.end;
            if !self.extend()? {
                return Ok(None);
            }
        }
    }

    /// Runs `scan` on the unread text, again with more of it if that was too little, and moves on if it succeeds.
    #[inline]
    pub fn scan<T>(&mut self, mut scan: impl FnMut(&mut JsonCursor) -> Scan<T>) -> Result<Scan<T>> {
        loop {
            let mut cursor = JsonCursor::new(&self.buffer[self.start..self.end]);
            match scan(&mut cursor) {
                Ok(value) => {
                    self.start += cursor.position();
                    return Ok(Ok(value));
                }
                Err(ScanError::Unfinished) if self.extend()? => {}
                Err(ScanError::TooDeep) => bail!(
                    "the value at {} is nested more than {} deep, as none of the profiler's is; export it again",
                    self.place(),
                    json::MAX_DEPTH
                ),
                Err(stop) => return Ok(Err(stop)),
            }
        }
    }

    /// Adds to the unread text, and says whether there was any more.
    #[inline(never)]
    pub fn extend(&mut self) -> Result<bool> {
        self.buffer.copy_within(self.start..self.end, 0);
        self.before += self.start as u64;
        (self.start, self.end) = (0, self.end - self.start);
        if self.end == self.buffer.len() {
            ensure!(
                self.end < MAX_VALUE_BYTES,
                "the value at {} is longer than {}, as none of the profiler's is; export it again",
                self.place(),
                Bytes(MAX_VALUE_BYTES as u64)
            );
            self.buffer.resize((2 * self.end).min(MAX_VALUE_BYTES), 0);
        }
        let kept = self.end;
        while !self.ended && self.end < self.buffer.len() {
            match self.reader.read(&mut self.buffer[self.end..]) {
                Ok(0) => self.ended = true,
                Ok(length) => self.end += length,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => (self.ended, self.is_cut) = (true, true),
                Err(error) if error.kind() == ErrorKind::FileTooLarge => bail!(error),
                // What came before may be wrong too, and only the checksum could have told.
                Err(error) => bail!("it is damaged at or before {} ({error}); copy it again", self.place_of_end()),
            }
        }
        Ok(self.end > kept)
    }
}
