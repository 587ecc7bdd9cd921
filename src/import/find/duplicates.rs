//! Drops files that record what another of the inputs does.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::search::{FoundInput, without_compression};
use crate::import::formats::{csv, nsys};

pub fn drop_all(found: &mut Vec<FoundInput>) {
    drop_repeated_paths(found);
    drop_compressed_copies(found);
    drop_unpacked_copies(found);
    drop_exported_reports(found);
    drop_reports_of_profiles(found);
}

fn drop_repeated_paths(found: &mut Vec<FoundInput>) {
    let real =
        |FoundInput { file, .. }: &FoundInput| fs::canonicalize(&file.path).unwrap_or_else(|_| file.path.clone());
    let (mut seen, mut paths) = (HashSet::new(), found.par_iter().map(real).collect::<Vec<_>>().into_iter());
    found.retain(|_| seen.insert(paths.next().map(PathBuf::into_os_string)));
}

/// `a.json.gz` beside `a.json`.
fn drop_compressed_copies(found: &mut Vec<FoundInput>) {
    let names: HashSet<PathBuf> = found.iter().map(|found| found.file.name.clone()).collect();
    let is_copy = |name: &PathBuf, plain: PathBuf| plain != *name && names.contains(&plain);
    found.retain(|FoundInput { file, .. }| !is_copy(&file.name, without_compression(&file.name)));
}

/// Files from archives that have the name and the bytes of a loose file, or of one that was unpacked before.
fn drop_unpacked_copies(found: &mut Vec<FoundInput>) {
    if !found.iter().any(|found| found.file.is_copy()) {
        return;
    }
    let key = |path: &Path| (path.file_name().map(ToOwned::to_owned), path.metadata().map(|file| file.len()).ok());
    let mut kept: HashMap<_, Vec<PathBuf>> = HashMap::new();
    for FoundInput { file, .. } in found.iter().filter(|found| !found.file.is_copy()) {
        kept.entry(key(&file.path)).or_default().push(file.path.clone());
    }
    found.retain(|FoundInput { file, .. }| {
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
fn stem(found: &FoundInput) -> PathBuf {
    without_compression(&found.file.name).with_extension("")
}

fn drop_exported_reports(found: &mut Vec<FoundInput>) {
    let exported: HashSet<PathBuf> = found.iter().filter(|found| found.format.is(&nsys::EXPORT)).map(stem).collect();
    found.retain(|found| !found.format.is(&nsys::REPORT) || !exported.contains(&stem(found)));
}

/// `nsys stats` leaves its CSV beside the profile, which holds more.
fn drop_reports_of_profiles(found: &mut Vec<FoundInput>) {
    let profiles = found.iter().filter(|found| found.format.noun == nsys::EXPORT.noun);
    let stems: Vec<String> = profiles.map(|found| format!("{}_", stem(found).display())).collect();
    let is_made_from = |name: &Path| stems.iter().any(|stem| name.to_string_lossy().starts_with(stem));
    found.retain(|found| !found.format.is(&csv::REPORT) || !is_made_from(&found.file.name));
}
