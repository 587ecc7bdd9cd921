//! OTF2 archives of MPI programs, as Score-P, EZTrace and our own export write them.

mod archive;
mod definitions;
mod exported;
mod location;
mod operations;
mod program;
mod records;

use std::path::Path;

use memchr::memmem;

use self::definitions::{ANCHOR_MARK, Anchor};
use crate::import::format::{Importer, InputFormat};
use crate::trace::exported::READS_BACK;

pub static ARCHIVE: InputFormat = InputFormat {
    noun: archive::NOUN,
    listed_as: archive::NOUN,
    recognise: |_, head| head.starts_with(ANCHOR_MARK),
    importer: Importer::Unmatched(|files, _| archive::with_open(files, program::recording)),
    reads_compressed: false,
    how_to_capture: "it has no MPI message or collective. Record a program of 2 ranks or more with MPI's calls on",
};

pub static EXPORT: InputFormat = InputFormat {
    recognise: |path, head| (ARCHIVE.recognise)(path, head) && memmem::find(head, READS_BACK.as_bytes()).is_some(),
    importer: Importer::Matched(|files| archive::with_open(files, exported::timeline)),
    ..ARCHIVE
};

/// Whether `path` is the anchor file of an export, of any release.
pub fn is_our_otf2(path: &Path) -> bool {
    Anchor::read(path).is_ok_and(|anchor| anchor.creator.starts_with("skewbench "))
}

/// Whether `path` is the definitions or the folder of the archive whose anchor file is `anchor`.
pub fn is_part_of(path: &Path, anchor: &Path) -> bool {
    ["", "def", "marker"].iter().any(|extension| path == anchor.with_extension(extension))
}
