//! The files of one job, and what can be read from them. All that leaves here names the user's files, and never
//! their unpacked copies.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::captures;
use super::find::{self, Selection};
use super::format::{Importer, ProfileImporter};
use super::formats::{csv, native};
use super::kernels::{KernelList, waits};
use super::profile::{Readers, drop_silent_tracks};
use crate::progress;
use crate::text::path_list;
use crate::trace::labelled::LabelledFile;
use crate::trace::summary::Summary;
use crate::trace::{Caveats, Omission, Recording, RunInfo, Timeline, TrackOf, Warning};

pub struct Inputs {
    found: Selection,
    /// The user's.
    kernels: KernelList,
}

/// What a format gives.
pub enum Imported {
    /// A profile, whose collectives and clocks are still to be found.
    Unmatched(Recording),
    /// A trace that records its groups and clocks.
    Matched(Timeline),
}

impl Inputs {
    pub fn find(paths: &[PathBuf]) -> Result<Self> {
        Self::find_with_kernels(paths, None)
    }

    /// As `find`, with the user's list of kernels if there is one.
    pub fn find_with_kernels(paths: &[PathBuf], kernels: Option<&Path>) -> Result<Self> {
        let kernels = kernels.map(KernelList::read).transpose()?.unwrap_or_default();
        Ok(Self { kernels, found: find::select(paths)? })
    }

    pub fn read(&self, readers: Readers) -> Result<Imported> {
        progress::stage("Reading files");
        Ok(match self.found.format.importer {
            Importer::Unmatched(import) => Imported::Unmatched(
                self.found.scratch.renamed_recording(self.in_users_terms(self.recording(import, readers))?),
            ),
            Importer::Matched(import) => {
                Imported::Matched(self.found.scratch.renamed_timeline(self.in_users_terms(self.timeline(import))?))
            }
        })
    }

    /// A proxy's run is told without reading its timestamps. `of_recording` is given the paths on disk.
    pub fn run_info(&self, of_recording: impl FnOnce(Recording) -> Result<RunInfo>) -> Result<RunInfo> {
        let mut info = self.in_users_terms(match self.found.format.importer {
            Importer::Matched(_) if self.native_files().is_some() => native::run_info(&self.found.files)
                .map(|info| RunInfo { warnings: [info.warnings, self.skipped().warnings].concat(), ..info }),
            Importer::Matched(import) => self.timeline(import).and_then(|timeline| RunInfo::of(&timeline)),
            Importer::Unmatched(import) => self.recording(import, Readers::ALONE).and_then(of_recording),
        })?;
        self.rename_warnings(&mut info.warnings);
        Ok(info)
    }

    fn recording(&self, import: ProfileImporter, readers: Readers) -> Result<Recording> {
        let mut recording = captures::read_one(import, &self.found.files, readers)?;
        self.find_other_communication(&mut recording);
        if !recording.tracks.iter().any(TrackOf::communicates) {
            let mut omissions = recording.caveats.completeness.omissions();
            match omissions.find(|omission| matches!(omission, Omission::HiddenKernels(_))) {
                Some(hiding) => bail!("there is no communication to be seen: {}", hiding.warning()),
                None => bail!(self.no_communication()),
            }
        }
        recording.caveats.extend(missing_ranks(&recording));
        recording.caveats.append(self.skipped());
        Ok(recording)
    }

    /// That in kernels which the importer did not know.
    fn find_other_communication(&self, recording: &mut Recording) {
        let ranks_are_known = recording.tracks.iter().any(TrackOf::communicates);
        self.kernels.apply(recording);
        waits::find(recording, &self.kernels);
        if !ranks_are_known {
            drop_silent_tracks(recording);
        }
    }

    fn timeline(&self, import: fn(&[PathBuf]) -> Result<Timeline>) -> Result<Timeline> {
        let timeline = import(&self.found.files)?;
        let communicates = timeline.tracks.iter().any(TrackOf::communicates);
        ensure!(communicates || !timeline.hang_states.is_empty(), self.no_communication());
        let mut caveats = Caveats { completeness: timeline.completeness, warnings: timeline.warnings };
        caveats.append(self.skipped());
        // The traces stand without their summary, so a damaged one costs only what it would have added.
        if let Ok(Some(summary)) = self.summary() {
            let is_unsaid = |own: &&Warning| caveats.warnings.iter().all(|said| said.kind != own.kind);
            caveats.warnings.extend(Vec::from_iter(summary.timing_warnings().filter(is_unsaid).cloned()));
        }
        Ok(Timeline { completeness: caveats.completeness, warnings: caveats.warnings, ..timeline })
    }

    fn no_communication(&self) -> String {
        format!("{} holds no communication: {}", path_list(&self.found.files), self.found.format.how_to_capture)
    }

    /// The files on disk, if they are a proxy's traces.
    pub fn native_files(&self) -> Option<&[PathBuf]> {
        self.found.format.is(&native::TRACE).then_some(&self.found.files)
    }

    /// That of a proxy's run, if it was among the paths or in their folders.
    pub fn summary(&self) -> Result<Option<Summary>> {
        self.in_users_terms(self.found.summary.as_deref().map(Summary::read).transpose())
    }

    /// Whether there is more than a summary.
    pub fn has_events(&self) -> bool {
        !self.found.format.is(&native::SUMMARY)
    }

    /// `None` unless these are CSV reports.
    pub fn labelled(&self) -> Result<Option<Vec<LabelledFile>>> {
        let read = || self.found.files.iter().map(|file| self.labelled_file(file)).collect();
        self.in_users_terms(self.found.format.is(&csv::REPORT).then(read).transpose())
    }

    fn labelled_file(&self, path: &Path) -> Result<LabelledFile> {
        let mut file = csv::labelled::read(path).with_context(|| format!("cannot use {}", path.display()))?;
        self.found.scratch.rename(&mut file.path);
        Ok(file)
    }

    /// Of what else the folders and archives hold.
    pub fn skipped(&self) -> Caveats {
        self.found.skipped.clone()
    }

    /// Has warnings name the user's files.
    pub fn rename_warnings(&self, warnings: &mut [Warning]) {
        self.found.scratch.rename_warnings(warnings);
    }

    /// Has an error name the user's files.
    pub fn in_users_terms<T>(&self, outcome: Result<T>) -> Result<T> {
        outcome.map_err(|error| self.found.scratch.renamed_error(error))
    }
}

fn missing_ranks(Recording { job, tracks, communicators, .. }: &Recording) -> Option<Omission> {
    match (job.world_size, &tracks.raw[..]) {
        (Some(size), _) => Omission::missing_ranks(size, job.size_is_least, |rank| tracks.of_rank(rank).is_some()),
        // A lone rank communicates with somebody. Where communicators are recorded, matching says so.
        (None, [only]) if communicators.is_empty() => Some(Omission::MissingPartners(vec![only.rank])),
        (None, _) => None,
    }
}
