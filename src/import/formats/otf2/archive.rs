//! An archive whose definitions have been read, and its ranks' locations.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::definitions::{Anchor, GlobalDefinitions};
use super::location::LocationEvents;
use crate::sets::distinct;
use crate::trace::Omission;
use crate::units::Rank;

pub const NOUN: &str = "an OTF2 archive";

pub struct OpenArchive<'a> {
    pub path: &'a Path,
    pub anchor: Anchor,
    pub all: GlobalDefinitions,
}

/// What `read` makes of the one archive in `files`.
pub fn with_open<T>(files: &[PathBuf], read: impl FnOnce(&OpenArchive<'_>) -> Result<T>) -> Result<T> {
    let [path] = files else {
        bail!("{} and {} are two OTF2 archives; give one", files[0].display(), files[1].display())
    };
    let open = || {
        let anchor = Anchor::read(path)?;
        let archive = OpenArchive { path, all: GlobalDefinitions::read(path, &anchor)?, anchor };
        ensure!(!archive.all.world.is_empty(), "it defines no MPI ranks; record an MPI program");
        let processes = distinct(archive.processes()).len();
        ensure!(processes == archive.all.world.len(), "its MPI ranks are not each a process; copy it again");
        read(&archive)
    };
    open().with_context(|| format!("cannot use {}", path.display()))
}

impl OpenArchive<'_> {
    /// In order of rank.
    pub fn processes(&self) -> impl Iterator<Item = u64> {
        self.all.world.iter().filter_map(|first| Some(self.all.locations.get(first)?[1]))
    }

    /// Those of each rank. `keeps_work` is as for `LocationEvents::read`.
    pub fn locations(&self, keeps_work: bool) -> Result<Vec<Vec<LocationEvents>>> {
        let mut of_processes = FxHashMap::<u64, Vec<u64>>::default();
        self.all
            .locations
            .iter()
            .for_each(|(&location, &[_, process])| of_processes.entry(process).or_default().push(location));
        let read = |&location: &u64| LocationEvents::read(&self.anchor, &self.all, location, keeps_work);
        Vec::from_iter(self.processes())
            .par_iter()
            .map(|process| of_processes[process].iter().map(read).collect())
            .collect()
    }
}

/// `locations` has those of each of `ranks`.
pub fn cut_short(ranks: &[Rank], locations: &[Vec<LocationEvents>]) -> Option<Omission> {
    let cut = ranks.iter().zip(locations).filter(|(_, own)| own.iter().any(|one| !one.is_whole));
    let (ranks, why) =
        (Vec::from_iter(cut.map(|(&rank, _)| rank)), "a file of events is missing, cut short or damaged".to_owned());
    (!ranks.is_empty()).then_some(Omission::EndsEarly { ranks, why })
}
