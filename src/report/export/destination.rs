//! Where an export goes.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::cleanup::Temporary;
use crate::progress;
use crate::whole::{self, folder_of};

pub struct Destination {
    /// It is made if need be.
    pub(super) folder: PathBuf,
    /// The last is the one that makes the result look whole.
    pub(super) names: Vec<OsString>,
}

impl Destination {
    pub(super) fn file(out: &Path) -> Result<Self> {
        let name = out.file_name().filter(|_| !is_folder(out)).with_context(|| {
            format!("{} is a folder, and this export is one file; give -o a file's name", out.display())
        })?;
        Ok(Self { folder: folder_of(out).to_owned(), names: vec![name.to_owned()] })
    }

    #[cfg(feature = "otf2")]
    pub(super) fn otf2_archive(out: &Path) -> Self {
        let names_anchor = !is_folder(out) && out.extension().is_some_and(|extension| extension == "otf2");
        let (folder, stem) = match out.file_stem().filter(|_| names_anchor) {
            Some(stem) => (folder_of(out).to_owned(), stem),
            None => (out.to_owned(), "traces".as_ref()),
        };
        Self { folder, names: ["", ".def", ".otf2"].map(|ending| OsString::from_iter([stem, ending.as_ref()])).into() }
    }

    pub fn targets(&self) -> impl Iterator<Item = PathBuf> {
        self.names.iter().map(|name| self.folder.join(name))
    }

    /// `write` is given a hidden path for each name.
    pub(super) fn fill<T>(&self, write: impl FnOnce(&[PathBuf]) -> Result<T>) -> Result<T> {
        let unmade = || format!("cannot create the folder {}", self.folder.display());
        let _made = Temporary::unless_filled(&self.folder).with_context(unmade)?;
        for path in self.targets() {
            ensure!(is_replaceable(&path), "{} is in the way, and is no plain file; give another -o", path.display());
        }
        progress::stage("Writing");
        whole::write_files(&self.folder, &self.names, write)
    }
}

pub fn is_folder(path: &Path) -> bool {
    path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/")
}

/// Anything but a folder, unless that holds only an OTF2 archive's parts.
fn is_replaceable(path: &Path) -> bool {
    !path.is_dir() || fs::read_dir(path).is_ok_and(|mut entries| entries.all(|entry| entry.is_ok_and(is_otf2_part)))
}

fn is_otf2_part(entry: fs::DirEntry) -> bool {
    let name = entry.file_name().to_string_lossy().into_owned();
    matches!(name.split_once('.'), Some((location, "evt" | "def")) if location.parse::<u64>().is_ok())
}
