//! The private folder that holds unpacked copies, and the way back from their paths to the user's.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Error, Result, anyhow};

use crate::cleanup::Temporary;
use crate::trace::{Chunks, EventSource, Events, Recording, Timeline, Warning};

/// Copy number N of `job.zip/node0/a.json` is `N/a.json`, so no path in an archive decides where it is written.
#[derive(Default)]
pub struct Scratch {
    /// Made for the first copy, and removed with all that it holds.
    root: Option<Temporary>,
    /// For each copy, the folder that the user knows it to be in.
    origins: Vec<PathBuf>,
}

impl Scratch {
    /// An empty file for a copy of what the user calls `name`.
    pub fn create(&mut self, name: &Path) -> Result<(File, PathBuf)> {
        let root = match &mut self.root {
            Some(root) => root,
            none => none.insert(Temporary::folder().context("cannot make a temporary folder; set TMPDIR")?),
        };
        let folder = root.path().join(self.origins.len().to_string());
        let path = folder.join(name.file_name().unwrap_or("unnamed".as_ref()));
        self.origins.push(name.parent().unwrap_or(name).to_owned());
        let file = fs::create_dir(folder).and_then(|()| File::create_new(&path));
        Ok((file.with_context(|| format!("cannot make a temporary copy of {}", name.display()))?, path))
    }

    pub fn copies(&self) -> usize {
        self.origins.len()
    }

    pub fn rename(&self, path: &mut PathBuf) {
        if let Some(name) = self.name_of(path) {
            *path = name;
        }
    }

    fn name_of(&self, path: &Path) -> Option<PathBuf> {
        let number = path.parent()?.strip_prefix(self.root.as_ref()?.path()).ok()?;
        Some(self.origins.get(number.to_str()?.parse::<usize>().ok()?)?.join(path.file_name()?))
    }

    fn renamed_text(&self, text: &str) -> String {
        let Some(root) = &self.root else { return text.to_owned() };
        let prefix = format!("{}/", root.path().display());
        let mut pieces = text.split(&prefix);
        let before = pieces.next().unwrap_or_default().to_owned();
        pieces.fold(before, |text, piece| text + &self.with_origin(piece).unwrap_or_else(|| piece.to_owned()))
    }

    /// `text` begins with a copy's number and a slash.
    fn with_origin(&self, text: &str) -> Option<String> {
        let (number, rest) = text.split_once('/')?;
        Some(format!("{}{rest}", self.origins.get(number.parse::<usize>().ok()?)?.join("").display()))
    }

    pub fn renamed_error(&self, error: Error) -> Error {
        let text = format!("{error:#}");
        let renamed = self.renamed_text(&text);
        if renamed == text { error } else { anyhow!(renamed) }
    }

    pub fn rename_warnings(&self, warnings: &mut [Warning]) {
        warnings.iter_mut().for_each(|warning| warning.message = self.renamed_text(&warning.message));
    }

    pub fn renamed_recording(&self, mut recording: Recording) -> Recording {
        self.rename_warnings(&mut recording.caveats.warnings);
        recording.tracks.iter_mut().for_each(|track| self.rename(&mut track.file));
        recording
    }

    /// It keeps the copies for as long as it has events in them.
    pub fn renamed_timeline(self: &Arc<Self>, mut timeline: Timeline) -> Timeline {
        self.rename_warnings(&mut timeline.warnings);
        for track in timeline.tracks.iter_mut() {
            let Some(name) = self.name_of(&track.file) else { continue };
            track.file = name;
            track.events = match std::mem::replace(&mut track.events, Events::Loaded(Vec::new())) {
                Events::Streamed(source) => Events::Streamed(Box::new(CopiedEvents { source, scratch: self.clone() })),
                loaded => loaded,
            };
        }
        timeline
    }
}

struct CopiedEvents {
    source: Box<dyn EventSource>,
    scratch: Arc<Scratch>,
}

impl EventSource for CopiedEvents {
    fn chunks(&self, most: usize) -> Chunks<'_> {
        Box::new(self.source.chunks(most).map(|chunk| chunk.map_err(|error| self.scratch.renamed_error(error))))
    }
}
