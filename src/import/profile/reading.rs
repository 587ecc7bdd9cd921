//! Reads each file of a job by itself, on this process's cores and in any other processes that share the work.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rayon::prelude::*;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::progress;

/// What is kept of one file. It depends on no other, so any process can make it.
pub trait Reduced: Serialize + DeserializeOwned + Send {
    /// Tells another process what to read a file as.
    const FORMAT: &str;

    fn read(path: &Path) -> Result<Self>;

    fn encoded(path: &Path) -> Result<Vec<u8>> {
        Ok(postcard::to_stdvec(&Self::read(path)?)?)
    }
}

/// Processes that read files for this one.
pub trait OtherReaders {
    /// Sets them to work on some of `files`, and gives the places of the rest.
    fn hand_out(&self, format: &str, files: &[PathBuf]) -> Vec<usize>;

    /// The `Reduced::encoded` of one more process's files, by their places. It lacks those that could not be read there.
    fn collect(&self) -> Option<Vec<(usize, Vec<u8>)>>;
}

#[derive(Clone, Copy)]
pub struct Readers<'a>(pub Option<&'a dyn OtherReaders>);

impl Readers<'_> {
    pub const ALONE: Self = Self(None);

    /// In the order of `files`. An error is that of the first which has one.
    pub fn read_each<T: Reduced>(self, files: &[PathBuf]) -> Result<Vec<T>> {
        progress::counted_stage("Reading files", files.len() as u64);
        let outcomes = self.try_each(files).into_iter().zip(files);
        outcomes.map(|(outcome, file)| outcome.with_context(|| format!("cannot use {}", file.display()))).collect()
    }

    /// What another process could not read is read here, so that every error is this process's own.
    pub fn try_each<T: Reduced>(self, files: &[PathBuf]) -> Vec<Result<T>> {
        let read = |place: usize| (T::read(&files[place]), progress::advance(1)).0;
        let mut done = Vec::from_iter(files.iter().map(|_| None));
        if let Some(others) = self.0 {
            let own = others.hand_out(T::FORMAT, files);
            let mut all = Vec::from_par_iter(own.into_par_iter().map(|place| (place, read(place))));
            while let Some(share) = others.collect() {
                progress::advance(share.len() as u64);
                let decoded = |bytes: &[u8]| postcard::from_bytes(bytes).context(OTHER_BUILD);
                all.par_extend(share.into_par_iter().map(|(place, bytes)| (place, decoded(&bytes))));
            }
            all.into_iter().for_each(|(place, outcome)| done[place] = Some(outcome));
        }
        done.into_par_iter().enumerate().map(|(place, outcome)| outcome.unwrap_or_else(|| read(place))).collect()
    }
}

const OTHER_BUILD: &str = "the process that read it sent something else; start the same build on all hosts";
