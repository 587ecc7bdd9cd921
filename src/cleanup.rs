//! Files and folders that must not outlast the command, however it ends.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

type Removal = Box<dyn FnOnce() + Send>;

/// In the order in which they were made.
static PENDING: Mutex<BTreeMap<u64, Removal>> = Mutex::new(BTreeMap::new());

fn pending() -> MutexGuard<'static, BTreeMap<u64, Removal>> {
    PENDING.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Removes all, for a process that is about to end. Until the result is dropped, a thread that would make, move or
/// remove one waits, and so never tells of the errors that this causes it.
pub fn remove_all() -> impl Sized {
    let mut pending = pending();
    std::mem::take(&mut *pending).into_values().rev().for_each(|remove| remove());
    pending
}

/// `remove_all` comes before `act` or after it. `act` must not make or drop a `Temporary`.
pub fn uninterrupted<T>(act: impl FnOnce() -> T) -> T {
    let _pending = pending();
    act()
}

/// A path that is removed when this is dropped, or by `remove_all`.
pub struct Temporary {
    path: PathBuf,
    key: u64,
}

impl Temporary {
    pub fn new<E>(make: impl FnOnce() -> Result<PathBuf, E>, remove: fn(&Path) -> io::Result<()>) -> Result<Self, E> {
        let mut pending = pending();
        let (path, key) = (make()?, pending.last_key_value().map_or(0, |(last, _)| last + 1));
        let own = path.clone();
        pending.insert(key, Box::new(move || drop(remove(&own))));
        Ok(Self { path, key })
    }

    /// A private folder in the system's place for them.
    pub fn folder() -> io::Result<Self> {
        Self::named_folder(&std::env::temp_dir(), "skewbench-", "")
    }

    /// A private folder from which files can be moved into `folder` in one step.
    pub fn hidden_in(folder: &Path) -> io::Result<Self> {
        Self::named_folder(folder, ".skewbench-", ".partial")
    }

    fn named_folder(within: &Path, prefix: &str, suffix: &str) -> io::Result<Self> {
        let mut builder = tempfile::Builder::new();
        builder.prefix(prefix).suffix(suffix).permissions(Permissions::from_mode(0o700));
        Self::new(|| Ok(builder.tempdir_in(within)?.keep()), remove_folder)
    }

    /// Makes `folder` if need be. One that is made here stays only if something is left in it.
    pub fn unless_filled(folder: &Path) -> io::Result<Option<Self>> {
        let make = || fs::create_dir_all(folder).map(|()| folder.to_owned());
        (!folder.is_dir()).then(|| Self::new(make, |folder| fs::remove_dir(folder))).transpose()
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        let mut pending = pending();
        pending.remove(&self.key).into_iter().for_each(|remove| remove());
    }
}

/// It loses its name first, so that threads which are still at work can add nothing to it.
fn remove_folder(folder: &Path) -> io::Result<()> {
    let renamed = folder.with_extension("removed");
    fs::remove_dir_all(fs::rename(folder, &renamed).map_or(folder, |()| &renamed))
}
