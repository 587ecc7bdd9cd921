//! Settles which of the files that were found are read, and by which importer.

mod content;
mod duplicates;
mod scratch;
mod search;
mod unpack;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};

use self::content::Content;
use self::scratch::Scratch;
use self::search::{FoundInput, Search, SkippedFiles};
use super::format::InputFormat;
use super::formats::native;
use crate::progress;
use crate::text::path_list;
use crate::trace::summary::Summary;
use crate::trace::{Caveats, Omission, WarningKind};

/// Files that one importer reads.
pub struct Selection {
    pub format: &'static InputFormat,
    /// Some may be copies in `scratch`.
    pub files: Vec<PathBuf>,
    pub summary: Option<PathBuf>,
    /// Of what else the folders and archives hold.
    pub skipped: Caveats,
    pub scratch: Arc<Scratch>,
}

pub fn select(paths: &[PathBuf]) -> Result<Selection> {
    progress::stage("Finding and unpacking files");
    let (mut search, mut found) = (Search::default(), Vec::new());
    for path in paths {
        found.extend(search.inputs_at(path)?);
    }
    put_in_order(&mut found);
    duplicates::drop_all(&mut found);
    let summary = take_summary(&mut found);
    let first = first_of_one_kind(&found)?;
    Ok(Selection {
        format: first.format,
        skipped: caveats_of(search.skipped, &first.file.name),
        files: found.into_iter().map(|found| found.file.path).collect(),
        summary,
        scratch: Arc::new(search.unpacker.scratch),
    })
}

/// Whether `path` is a trace, a profile or an archive.
pub fn is_input(path: &Path) -> bool {
    Content::of(path).is_ok_and(Content::is_wanted)
}

/// A folder and a shell's pattern give node10 before node2. Any other order is the user's own.
fn put_in_order(found: &mut [FoundInput]) {
    if found.is_sorted_by_key(|found| &found.file.name) {
        found.sort_by_cached_key(|found| natural_key(&found.file.name));
    }
}

/// Puts node2 before node10.
fn natural_key(path: &Path) -> Vec<u8> {
    let runs = path.as_os_str().as_encoded_bytes().chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit());
    let padding = |run: &[u8]| if run[0].is_ascii_digit() { 20usize.saturating_sub(run.len()) } else { 0 };
    runs.flat_map(|run| std::iter::repeat_n(&b'0', padding(run)).chain(run)).copied().collect()
}

/// The first summary. One stays among the inputs only if its run's traces are not there.
fn take_summary(found: &mut Vec<FoundInput>) -> Option<PathBuf> {
    let summary = found.iter().find(|found| found.format.is(&native::SUMMARY)).map(|found| found.file.path.clone());
    let traces = found.iter().filter(|found| found.format.is(&native::TRACE));
    let runs: HashSet<PathBuf> = traces.map(|found| found.file.name.with_file_name(Summary::FILE)).collect();
    found.retain(|found| !found.format.is(&native::SUMMARY) || !runs.contains(&found.file.name));
    summary
}

fn first_of_one_kind(found: &[FoundInput]) -> Result<&FoundInput> {
    let first = found.first().context("no input was given")?;
    if let Some(other) = found.iter().find(|other| other.format.noun != first.format.noun) {
        let [first, other] =
            [first, other].map(|found| format!("{} is {}", found.file.name.display(), found.format.noun));
        bail!("{first} but {other}; give the files of one kind");
    }
    Ok(first)
}

/// An empty or unreadable file that is named like `input` was an input too.
fn caveats_of(SkippedFiles { mut empty, mut unreadable, archives, mut others }: SkippedFiles, input: &Path) -> Caveats {
    let is_foreign = |name: &mut PathBuf| name.extension().is_none_or(|ending| input.extension() != Some(ending));
    others.extend(empty.extract_if(.., is_foreign).chain(unreadable.extract_if(.., is_foreign)));
    others.sort();
    let mut caveats = Caveats::default();
    caveats.extend((!empty.is_empty()).then_some(Omission::EmptyFiles(empty)));
    caveats.extend((!unreadable.is_empty()).then_some(Omission::UnreadableFiles(unreadable)));
    let unopened = "an archive beside other inputs is not opened. Name it to have it read";
    for (files, why) in [(others, "not a trace or profile"), (archives, unopened)] {
        if !files.is_empty() {
            caveats.warnings.push(WarningKind::SkippedFiles.saying(format!("skipped {}: {why}", path_list(&files))));
        }
    }
    caveats
}
