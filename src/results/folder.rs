//! A run's folder. An earlier run is never overwritten.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, bail};

use super::sequence::sequence_of;
use crate::cleanup::Temporary;
use crate::program::Program;
use crate::trace::native::{GpuRecord, Header, Writer};
use crate::trace::summary::Summary;
use crate::units::Rank;

fn unusable(folder: &Path) -> String {
    format!("cannot write to {} (choose another --out)", folder.display())
}

/// `skewbench-MODE-TIME`.
pub fn default_name(mode: &str, began: SystemTime) -> String {
    format!("skewbench-{mode}-{}", humantime::format_rfc3339_seconds(began).to_string().replace(['-', ':'], ""))
}

/// Creates a folder of the default name here, numbered if another run began in the same second.
pub fn create_default(mode: &str) -> Result<PathBuf> {
    let stem = default_name(mode, SystemTime::now());
    let (mut folder, mut number) = (PathBuf::from(&stem), 1);
    loop {
        match std::fs::create_dir(&folder) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => number += 1,
            created => return created.with_context(|| unusable(&folder)).map(|()| folder),
        }
        folder = format!("{stem}-{number}").into();
    }
}

pub fn check_unused(folder: &Path) -> Result<()> {
    match std::fs::read_dir(folder).map(|mut entries| entries.next()) {
        Ok(Some(_)) => bail!("{} is not empty, and no run is ever overwritten; choose another --out", folder.display()),
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error).with_context(|| unusable(folder)),
        _ => Ok(()),
    }
}

pub fn create(folder: &Path) -> Result<()> {
    std::fs::create_dir_all(folder).with_context(|| unusable(folder))
}

/// Writes the first summary. Of two runs that start in the same folder at once, one fails here.
pub fn claim(folder: &Path, summary: &Summary) -> Result<()> {
    create(folder)?;
    create_summary(folder)?;
    summary.save(folder)
}

/// As `claim`, for a run that is of no use unless it is whole. The summary is empty, and goes if it stays so.
pub fn reserve(folder: &Path) -> Result<impl Sized> {
    let made = Temporary::unless_filled(folder).with_context(|| unusable(folder))?;
    let remove_if_empty = |file: &Path| if file.metadata()?.len() == 0 { std::fs::remove_file(file) } else { Ok(()) };
    Ok((Temporary::new(|| create_summary(folder), remove_if_empty)?, made))
}

fn create_summary(folder: &Path) -> Result<PathBuf> {
    let path = folder.join(Summary::FILE);
    std::fs::File::create_new(&path).with_context(|| unusable(folder)).map(|_| path)
}

/// Ranks are padded to one width, so that a listing shows them in order.
pub fn trace_path(folder: &Path, rank: Rank, world_size: u32) -> PathBuf {
    let width = (world_size - 1).to_string().len();
    folder.join(format!("rank-{:0width$}.trace", rank.0))
}

/// A rank's trace, on disk up to its first iteration. `folder` exists.
pub fn open_trace(folder: &Path, header: &Header, gpu: Option<&GpuRecord>, program: &Program) -> Result<Writer> {
    let sequence = sequence_of(program);
    let mut writer = Writer::create(&trace_path(folder, header.rank, header.world_size), header, sequence.version())?;
    gpu.map_or(Ok(()), |gpu| writer.gpu(gpu))?;
    writer.define(&sequence)?;
    writer.flush()?;
    Ok(writer)
}
