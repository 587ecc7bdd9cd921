//! Turns the files that a user names into one `Timeline`. Every command begins with `Inputs::find`.

mod csv;
mod decimal;
mod detect;
mod hosts;
mod kernel_name;
mod kineto;
mod limits;
mod native;
mod nsys;
mod order;
mod profile;
mod steps;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use self::detect::Format;
pub use self::detect::Inputs;
use self::native::energy::EnergyRun;
use crate::text::some_of;
use crate::trace::labelled::LabelledFile;
use crate::trace::summary::Summary;
use crate::trace::{Outline, Timeline, Warning};

/// Whether `path` is a trace or a profile.
pub fn is_input(path: &Path) -> bool {
    matches!(Format::of(path), Ok(Some(_)))
}

impl Inputs {
    pub fn timeline(&self) -> Result<Timeline> {
        let files = || some_of(self.files.iter().map(|file| file.display()));
        let mut timeline = match self.format {
            Format::Native => native::load(&self.files)?,
            Format::Kineto => kineto::load(&self.files)?,
            Format::NsysExport | Format::NsysReport => nsys::load(&self.files)?,
            Format::NsysCsv => csv::load(&self.files)?,
            Format::Summary => bail!("{} holds no events: {}", files(), self.format.how_to_capture()),
        };
        let communicates = timeline.tracks.iter().flat_map(|track| &track.ops).any(|op| op.kind.is_communication());
        if !communicates && timeline.witnesses.is_empty() {
            bail!("{} holds no communication: {}", files(), self.format.how_to_capture());
        }
        let missing = timeline.world_size.and_then(|size| {
            Warning::missing_ranks(size, timeline.size_is_least, |rank| timeline.track_of(rank).is_some())
        });
        timeline.warnings.extend(missing.into_iter().chain(self.skipped()));
        // The traces stand without their summary, so a damaged one costs only what it would have added.
        if let Ok(Some(summary)) = self.summary() {
            let is_new = |doubt: &Warning| timeline.warnings.iter().all(|known| known.kind() != doubt.kind());
            let doubts: Vec<Warning> = summary.doubts().filter(is_new).collect();
            timeline.warnings.extend(doubts);
        }
        Ok(timeline)
    }

    /// A proxy's run is outlined without reading its timestamps. A profile has no other structure, and is read whole.
    pub fn outline(&self) -> Result<Outline> {
        if self.format != Format::Native {
            return Ok(Outline::of(&self.timeline()?));
        }
        let mut outline = native::outline(&self.files)?;
        outline.warnings.extend(self.skipped());
        Ok(outline)
    }

    /// `None` unless these are of a proxy's run with `--energy`.
    pub fn energy(&self) -> Result<Option<EnergyRun>> {
        let mut run = if self.format == Format::Native { EnergyRun::open(&self.files)? } else { None };
        run.iter_mut().for_each(|run| run.warnings.extend(self.skipped()));
        Ok(run)
    }

    /// That of a proxy's run, if it was among the paths or in their folders.
    pub fn summary(&self) -> Result<Option<Summary>> {
        self.summary.as_deref().map(Summary::read).transpose()
    }

    /// Whether there is more than a summary.
    pub fn has_events(&self) -> bool {
        self.format != Format::Summary
    }

    /// `None` unless these are CSV reports.
    pub fn labelled(&self) -> Result<Option<Vec<LabelledFile>>> {
        let read = |file: &PathBuf| csv::labelled::read(file).with_context(|| format!("cannot use {}", file.display()));
        (self.format == Format::NsysCsv).then(|| self.files.iter().map(read).collect()).transpose()
    }

    pub fn skipped(&self) -> impl Iterator<Item = Warning> + use<> {
        let empty = (!self.empty.is_empty()).then(|| Warning::EmptyFiles(self.empty.clone()));
        empty.into_iter().chain((!self.others.is_empty()).then(|| Warning::SkippedFiles(self.others.clone())))
    }
}
