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
use self::location::LocationEvents;
use crate::import::format::{Importer, InputFormat};
use crate::trace::Omission;
use crate::trace::exported::READS_BACK;
use crate::units::Rank;

pub static ARCHIVE: InputFormat = InputFormat {
    noun: "an OTF2 archive",
    listed_as: "an OTF2 archive",
    recognise: |_, head| head.starts_with(ANCHOR_MARK),
    importer: Importer::Unmatched(|files| archive::with_open(files, program::recording)),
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

/// `locations` has those of each of `ranks`.
fn cut_short(ranks: &[Rank], locations: &[Vec<LocationEvents>]) -> Option<Omission> {
    let cut = ranks.iter().zip(locations).filter(|(_, own)| own.iter().any(|one| !one.is_whole));
    let (ranks, why) =
        (Vec::from_iter(cut.map(|(&rank, _)| rank)), "a file of events is missing, cut short or damaged".to_owned());
    (!ranks.is_empty()).then_some(Omission::EndsEarly { ranks, why })
}
