//! Finds the inputs among files and folders, and tells their format from their content.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::{csv, kineto, nsys};
use crate::trace::native;
use crate::trace::summary::{HANG_FILE, HINTS_FILE, Summary};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Native,
    Kineto,
    NsysExport,
    NsysReport,
    NsysCsv,
    /// Of a proxy's run.
    Summary,
}

const KNOWN: &str = "a skewbench trace, a PyTorch trace, an nsys SQLite export or a cuda_gpu_trace CSV";
/// A larger file is not read just to see whether it is a summary under another name.
const LARGEST_RENAMED_SUMMARY: u64 = 16 << 20;

impl Format {
    /// `None` for what holds no events.
    pub fn of(path: &Path) -> Result<Option<Self>> {
        let mut head = Vec::new();
        File::open(path)?.take(64).read_to_end(&mut head)?;
        let signatures: [(&[u8], Self); 3] = [
            (native::MAGIC, Self::Native),
            (nsys::EXPORT_MAGIC, Self::NsysExport),
            (nsys::REPORT_MAGIC, Self::NsysReport),
        ];
        if let Some((_, format)) = signatures.into_iter().find(|(magic, _)| head.starts_with(magic)) {
            return Ok(Some(format));
        }
        if kineto::is_trace(path) {
            return Ok(Some(Self::Kineto));
        }
        Ok(csv::is_report(path)?.then_some(Self::NsysCsv))
    }

    fn noun(self) -> &'static str {
        match self {
            Self::Native => "a skewbench trace",
            Self::Kineto => "a PyTorch trace",
            Self::NsysExport | Self::NsysReport => "an nsys profile",
            Self::NsysCsv => "a cuda_gpu_trace CSV",
            Self::Summary => "a run's summary",
        }
    }

    pub fn how_to_capture(self) -> &'static str {
        match self {
            Self::Native => "the run had one rank, or ended before its first iteration. Run it on 2 ranks or more",
            Self::Summary => "give the run's traces. A run with --no-trace writes none",
            Self::Kineto => {
                "there is no NCCL kernel. Capture a job of 2 GPUs or more while it trains, with \
                 `torch.profiler.profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA])` on every rank"
            }
            Self::NsysExport | Self::NsysReport | Self::NsysCsv => {
                "there is no NCCL kernel. Capture a job of 2 GPUs or more while it trains, with \
                 `nsys profile --trace=cuda,nvtx` (and `--cuda-graph-trace=node` if it uses CUDA graphs; \
                 for a job that uses MPI alone, `--trace=mpi` and the SQLite export)"
            }
        }
    }
}

/// Files that one importer reads.
pub struct Inputs {
    pub(super) format: Format,
    pub(super) files: Vec<PathBuf>,
    pub(super) summary: Option<PathBuf>,
    pub(super) empty: Vec<PathBuf>,
    /// What else the folders hold.
    pub(super) others: Vec<PathBuf>,
}

impl Inputs {
    pub fn find(paths: &[PathBuf]) -> Result<Self> {
        let (mut found, mut others) = (Vec::new(), Vec::new());
        for path in paths {
            let unreadable = || format!("cannot read {}", path.display());
            let metadata = fs::metadata(path).with_context(unreadable)?;
            if metadata.is_dir() {
                found.extend(in_folder(path, &mut others)?);
                continue;
            }
            ensure!(metadata.is_file(), "{} is not a plain file; save it to one first", path.display());
            ensure!(metadata.len() > 0, "{} is empty; copy or export it again", path.display());
            let is_summary = || {
                path.ends_with(Summary::FILE) || (metadata.len() <= LARGEST_RENAMED_SUMMARY && Summary::is_one(path))
            };
            let format = Format::of(path).with_context(unreadable)?.or_else(|| is_summary().then_some(Format::Summary));
            found.push((path.clone(), format.with_context(|| format!("{} is not {KNOWN}", path.display()))?));
        }
        // A folder and a shell's pattern give node10 before node2. Any other order is the user's own.
        if found.is_sorted_by_key(|(path, _)| path) {
            found.sort_by_cached_key(|(path, _)| natural_key(path));
        }
        let mut seen = HashSet::new();
        found.retain(|(path, _)| seen.insert(fs::canonicalize(path).unwrap_or_else(|_| path.clone())));

        let exports = found.iter().filter(|(_, format)| *format == Format::NsysExport);
        let exported: HashSet<PathBuf> = exports.map(|(path, _)| path.with_extension("")).collect();
        found.retain(|(path, format)| *format != Format::NsysReport || !exported.contains(&path.with_extension("")));

        // `nsys stats` leaves its CSV beside the profile, which holds more.
        let profiles = found.iter().filter(|(_, format)| matches!(format, Format::NsysExport | Format::NsysReport));
        let stems: Vec<String> = profiles.map(|(path, _)| format!("{}_", path.with_extension("").display())).collect();
        let is_made_from = |path: &Path| stems.iter().any(|stem| path.to_string_lossy().starts_with(stem));
        found.retain(|(path, format)| *format != Format::NsysCsv || !is_made_from(path));

        let summary = found.iter().find(|(_, format)| *format == Format::Summary).map(|(path, _)| path.clone());
        let traces = found.iter().filter(|(_, format)| *format == Format::Native);
        let runs: HashSet<PathBuf> = traces.map(|(path, _)| path.with_file_name(Summary::FILE)).collect();
        found.retain(|(path, format)| *format != Format::Summary || !runs.contains(path));

        let (first, format) = found.first().cloned().context("no input was given")?;
        if let Some((path, other)) = found.iter().find(|(_, other)| other.noun() != format.noun()) {
            bail!(
                "{} is {} but {} is {}; give the files of one kind",
                first.display(),
                format.noun(),
                path.display(),
                other.noun()
            );
        }
        // An empty file that is named like the inputs was one.
        let is_lost = |path: &mut PathBuf| {
            path.metadata().is_ok_and(|file| file.is_file() && file.len() == 0)
                && path.extension().is_some_and(|ending| first.extension() == Some(ending))
        };
        let empty = others.extract_if(.., is_lost).collect();
        Ok(Self { format, files: found.into_iter().map(|(path, _)| path).collect(), summary, empty, others })
    }
}

/// Puts node2 before node10.
fn natural_key(path: &Path) -> Vec<u8> {
    let runs = path.as_os_str().as_encoded_bytes().chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit());
    let padding = |run: &[u8]| if run[0].is_ascii_digit() { 20usize.saturating_sub(run.len()) } else { 0 };
    runs.flat_map(|run| std::iter::repeat_n(&b'0', padding(run)).chain(run)).copied().collect()
}

fn in_folder(folder: &Path, skipped: &mut Vec<PathBuf>) -> Result<Vec<(PathBuf, Format)>> {
    let entries = fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut entries: Vec<PathBuf> = entries.with_context(|| format!("cannot read {}", folder.display()))?;
    entries.sort();
    let (mut found, mut others) = (Vec::new(), Vec::new());
    for path in entries {
        let format = if path.is_file() { Format::of(&path) } else { Ok(None) };
        match format.with_context(|| format!("cannot read {}", path.display()))? {
            Some(Format::NsysExport) if nsys::is_other_database(&path) => others.push(path),
            Some(format) => found.push((path, format)),
            None => others.push(path),
        }
    }
    // What a run writes beside its traces is no surprise.
    if found.iter().all(|(_, format)| *format == Format::Native) {
        others.retain(|path| !path.ends_with(HANG_FILE) && !path.ends_with(HINTS_FILE));
        found.extend(others.extract_if(.., |path| path.ends_with(Summary::FILE)).map(|path| (path, Format::Summary)));
    }
    if found.is_empty() {
        let inner: Vec<&PathBuf> = others.iter().filter(|path| path.is_dir()).collect();
        let hint = inner.first().map(|first| {
            let (first, all) = (first.display(), folder.join("*/"));
            let or_all =
                if inner.len() > 1 { format!(", or {} if they are of one job", all.display()) } else { String::new() };
            format!("; folders within it are not searched, so try {first}{or_all}")
        });
        bail!("no file in {} is {KNOWN}{}", folder.display(), hint.unwrap_or_default());
    }
    skipped.extend(others);
    Ok(found)
}
