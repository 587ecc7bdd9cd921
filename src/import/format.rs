//! What each format says of itself.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::profile::Readers;
use crate::trace::{Recording, Timeline};

pub struct InputFormat {
    /// What a file of it is. Formats that share this have one importer, and may be given together.
    pub noun: &'static str,
    /// Its name where all formats are listed.
    pub listed_as: &'static str,
    /// Is given a file, which may be compressed, and the first of its bytes after decompression.
    pub recognise: fn(&Path, &[u8]) -> bool,
    pub importer: Importer,
    /// Whether the importer decompresses as it goes. Others are given an unpacked copy.
    pub reads_compressed: bool,
    /// What to do about files that hold no communication.
    pub how_to_capture: &'static str,
}

/// Reads the files of one job.
#[derive(Clone, Copy)]
pub enum Importer {
    Unmatched(ProfileImporter),
    /// For a format that records groups and clocks.
    Matched(fn(&[PathBuf]) -> Result<Timeline>),
}

pub type ProfileImporter = fn(&[PathBuf], Readers) -> Result<Recording>;

impl InputFormat {
    pub fn is(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}
