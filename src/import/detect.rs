//! Settles which of the files that were found are read, and by which importer.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};

use super::formats::{Format, NATIVE, NSYS_CSV, NSYS_EXPORT, NSYS_REPORT, SUMMARY};
use super::kernel_list::KernelList;
use super::scratch::Scratch;
use super::search::{Found, Search, Skipped, without_compression};
use crate::trace::Warning;
use crate::trace::summary::Summary;

/// Files that one importer reads.
pub struct Inputs {
    pub(super) format: &'static Format,
    /// Some may be copies in `scratch`.
    pub(super) files: Vec<PathBuf>,
    pub(super) summary: Option<PathBuf>,
    /// Of what else the folders and archives hold.
    pub(super) skipped: Vec<Warning>,
    pub(super) scratch: Arc<Scratch>,
    /// The user's.
    pub(super) kernels: KernelList,
}

impl Inputs {
    pub fn find(paths: &[PathBuf]) -> Result<Self> {
        let (mut search, mut found) = (Search::default(), Vec::new());
        for path in paths {
            found.extend(search.inputs_at(path)?);
        }
        put_in_order(&mut found);
        drop_repeated_paths(&mut found);
        drop_compressed_twins(&mut found);
        drop_unpacked_twins(&mut found);
        drop_exported_reports(&mut found);
        drop_reports_of_profiles(&mut found);
        let summary = take_summary(&mut found);
        let first = first_of_one_kind(&found)?;
        Ok(Self {
            format: first.format,
            skipped: warnings(search.skipped, &first.file.name),
            files: found.into_iter().map(|found| found.file.path).collect(),
            summary,
            scratch: Arc::new(search.unpacker.scratch),
            kernels: KernelList::default(),
        })
    }
}

/// A folder and a shell's pattern give node10 before node2. Any other order is the user's own.
fn put_in_order(found: &mut [Found]) {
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

fn drop_repeated_paths(found: &mut Vec<Found>) {
    let mut seen = HashSet::new();
    found.retain(|Found { file, .. }| seen.insert(fs::canonicalize(&file.path).unwrap_or_else(|_| file.path.clone())));
}

/// `a.json.gz` beside `a.json`.
fn drop_compressed_twins(found: &mut Vec<Found>) {
    let names: HashSet<PathBuf> = found.iter().map(|found| found.file.name.clone()).collect();
    let is_twin = |name: &PathBuf, plain: PathBuf| plain != *name && names.contains(&plain);
    found.retain(|Found { file, .. }| !is_twin(&file.name, without_compression(&file.name)));
}

/// Files from archives that have the name and the bytes of a loose file, or of one that was unpacked before.
fn drop_unpacked_twins(found: &mut Vec<Found>) {
    let key = |path: &Path| (path.file_name().map(ToOwned::to_owned), path.metadata().map(|file| file.len()).ok());
    let mut kept: HashMap<_, Vec<PathBuf>> = HashMap::new();
    for Found { file, .. } in found.iter().filter(|found| !found.file.is_copy()) {
        kept.entry(key(&file.path)).or_default().push(file.path.clone());
    }
    found.retain(|Found { file, .. }| {
        !file.is_copy() || add_if_new(kept.entry(key(&file.path)).or_default(), &file.path)
    });
}

fn add_if_new(kept: &mut Vec<PathBuf>, path: &Path) -> bool {
    let is_new = !kept.iter().any(|other| have_same_bytes(path, other).unwrap_or(false));
    kept.extend(is_new.then(|| path.to_owned()));
    is_new
}

fn have_same_bytes(a: &Path, b: &Path) -> io::Result<bool> {
    let (mut a, mut b) = (BufReader::new(File::open(a)?), BufReader::new(File::open(b)?));
    loop {
        let (ours, theirs) = (a.fill_buf()?, b.fill_buf()?);
        let length = ours.len().min(theirs.len());
        if length == 0 || ours[..length] != theirs[..length] {
            return Ok(ours == theirs);
        }
        a.consume(length);
        b.consume(length);
    }
}

/// `job` for `job.sqlite.gz`.
fn stem(found: &Found) -> PathBuf {
    without_compression(&found.file.name).with_extension("")
}

fn drop_exported_reports(found: &mut Vec<Found>) {
    let exported: HashSet<PathBuf> = found.iter().filter(|found| found.format.is(&NSYS_EXPORT)).map(stem).collect();
    found.retain(|found| !found.format.is(&NSYS_REPORT) || !exported.contains(&stem(found)));
}

/// `nsys stats` leaves its CSV beside the profile, which holds more.
fn drop_reports_of_profiles(found: &mut Vec<Found>) {
    let profiles = found.iter().filter(|found| found.format.noun == NSYS_EXPORT.noun);
    let stems: Vec<String> = profiles.map(|found| format!("{}_", stem(found).display())).collect();
    let is_made_from = |name: &Path| stems.iter().any(|stem| name.to_string_lossy().starts_with(stem));
    found.retain(|found| !found.format.is(&NSYS_CSV) || !is_made_from(&found.file.name));
}

/// The first summary. One stays among the inputs only if its run's traces are not there.
fn take_summary(found: &mut Vec<Found>) -> Option<PathBuf> {
    let summary = found.iter().find(|found| found.format.is(&SUMMARY)).map(|found| found.file.path.clone());
    let traces = found.iter().filter(|found| found.format.is(&NATIVE));
    let runs: HashSet<PathBuf> = traces.map(|found| found.file.name.with_file_name(Summary::FILE)).collect();
    found.retain(|found| !found.format.is(&SUMMARY) || !runs.contains(&found.file.name));
    summary
}

fn first_of_one_kind(found: &[Found]) -> Result<&Found> {
    let first = found.first().context("no input was given")?;
    if let Some(other) = found.iter().find(|other| other.format.noun != first.format.noun) {
        let [first, other] =
            [first, other].map(|found| format!("{} is {}", found.file.name.display(), found.format.noun));
        bail!("{first} but {other}; give the files of one kind");
    }
    Ok(first)
}

/// An empty or unreadable file that is named like `input` was an input too.
fn warnings(Skipped { mut empty, mut unreadable, archives, mut others }: Skipped, input: &Path) -> Vec<Warning> {
    let is_foreign = |name: &mut PathBuf| name.extension().is_none_or(|ending| input.extension() != Some(ending));
    others.extend(empty.extract_if(.., is_foreign).chain(unreadable.extract_if(.., is_foreign)));
    others.sort();
    let warn = |files: Vec<PathBuf>, warning: fn(Vec<PathBuf>) -> Warning| (!files.is_empty()).then(|| warning(files));
    let warnings = [
        warn(empty, Warning::EmptyFiles),
        warn(unreadable, Warning::Unreadable),
        warn(others, Warning::SkippedFiles),
        warn(archives, Warning::UnopenedArchives),
    ];
    warnings.into_iter().flatten().collect()
}
