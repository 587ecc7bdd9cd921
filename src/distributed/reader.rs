//! The part of a process that only reads.

use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::link::{FIRST, MpiLink};
use crate::backend::process::host_name;
use crate::import;

/// What the first process asks of another.
#[derive(Serialize, Deserialize)]
pub enum ReadingRequest {
    Read {
        format: String,
        files: Vec<SeenFile>,
    },
    /// The answer is, for each of those files, why it could not be read, or else `None` and then its bytes.
    Deliver,
    Stop,
}

/// A file as the first process sees it. Another host may have none by that name, or a different one.
#[derive(PartialEq, Eq, Serialize, Deserialize)]
pub struct SeenFile {
    path: OsString,
    pub bytes: u64,
    modified: (i64, i64),
}

impl SeenFile {
    pub fn at(path: &Path) -> std::io::Result<Self> {
        let found = path.metadata()?;
        Ok(Self { path: path.into(), bytes: found.len(), modified: (found.mtime(), found.mtime_nsec()) })
    }

    fn reduce(&self, format: &str) -> Result<Vec<u8>> {
        let path = Path::new(&self.path);
        let reduce = || {
            ensure!(Self::at(path)? == *self, "it has another size or time there");
            import::reduce(format, path)
        };
        reduce().with_context(|| format!("{} could not read {}", host_name(), path.display()))
    }
}

pub fn serve(link: &MpiLink) {
    let mut reduced: Vec<Result<Vec<u8>>> = Vec::new();
    loop {
        link.wait_for(FIRST);
        match link.receive(FIRST) {
            ReadingRequest::Read { format, files } => {
                reduced = files.par_iter().map(|one| one.reduce(&format)).collect()
            }
            ReadingRequest::Deliver => reduced.drain(..).for_each(|outcome| {
                link.send(FIRST, &outcome.as_ref().err().map(|error| format!("{error:#}")));
                outcome.iter().for_each(|bytes| link.send_bytes(FIRST, bytes));
            }),
            ReadingRequest::Stop => return,
        }
    }
}
