//! Every output is written in a hidden folder, and takes the place of an earlier file only when it is whole.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::cleanup::{self, Temporary};

/// As many as Linux follows.
const MAX_LINKS: usize = 40;
/// Where a name stands for a file that is already open, as /dev/stdout does.
const OPEN_FILES: [&str; 2] = ["/proc", "/dev/fd"];

/// One file. The caller adds its name to an error.
pub fn write_file(path: &Path, write: impl FnOnce(&mut BufWriter<File>) -> Result<()>) -> Result<()> {
    let name = path.file_name().context("it is no file's name")?;
    write_files(folder_of(path), &[name.to_owned()], |drafts| {
        let mut out = BufWriter::new(File::create_new(&drafts[0])?);
        write(&mut out)?;
        // A network file system may report a full quota only here.
        Ok(out.into_inner().map_err(io::IntoInnerError::into_error)?.sync_all()?)
    })
}

/// Files of `folder` that belong together, of which the last makes the result look whole. `write` is given a path for
/// each, all in one folder. A link stays, and what it points to is replaced. A pipe or a device is sent the bytes.
pub fn write_files<T>(folder: &Path, names: &[OsString], write: impl FnOnce(&[PathBuf]) -> Result<T>) -> Result<T> {
    let targets = names.iter().map(|name| OutputTarget::at(&folder.join(name))).collect::<Result<Vec<_>>>()?;
    let home = match &targets[..] {
        [OutputTarget::Stream(_)] => std::env::temp_dir(),
        [OutputTarget::Stored(only)] => folder_of(only).to_owned(),
        _ => folder.to_owned(),
    };
    let hidden = hidden_in(&home)?;
    let drafts = Vec::from_iter(names.iter().map(|name| hidden.path().join(name)));
    let result = write(&drafts)?;

    let (mut moves, mut elsewhere) = (Vec::new(), Vec::new());
    for (mut draft, target) in drafts.into_iter().zip(targets) {
        match target {
            OutputTarget::Stream(path) => send(&draft, &path).with_context(|| unwritable(&path))?,
            OutputTarget::Stored(path) => {
                // A link may lead to another file system.
                if folder_of(&path) != home {
                    elsewhere.push(hidden_in(folder_of(&path))?);
                    let copy = elsewhere[elsewhere.len() - 1].path().join("copy");
                    fs::copy(&draft, &copy).with_context(|| unwritable(&path))?;
                    draft = copy;
                }
                keep_access(&path, &draft).with_context(|| unwritable(&path))?;
                moves.push((draft, path));
            }
        }
    }
    cleanup::uninterrupted(|| move_into_place(&moves))?;
    Ok(result)
}

/// Whether `path` is a pipe, a device or an open file, which holds no earlier output.
pub fn is_stream(path: &Path) -> bool {
    matches!(OutputTarget::at(path), Ok(OutputTarget::Stream(_)))
}

pub fn folder_of(file: &Path) -> &Path {
    file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

enum OutputTarget {
    /// With links followed. It need not exist.
    Stored(PathBuf),
    Stream(PathBuf),
}

impl OutputTarget {
    fn at(given: &Path) -> Result<Self> {
        let mut path = given.to_owned();
        for _ in 0..MAX_LINKS {
            let Ok(found) = path.symlink_metadata() else { return Ok(Self::Stored(path)) };
            let folder = folder_of(&path).canonicalize().with_context(|| unwritable(given))?;
            if OPEN_FILES.iter().any(|open| folder.starts_with(open)) {
                return Ok(Self::Stream(path));
            } else if found.is_symlink() {
                path = folder.join(path.read_link().with_context(|| unwritable(given))?);
            } else if found.is_file() {
                // A move would replace a file that is protected from writing.
                File::options().write(true).open(&path).with_context(|| unwritable(given))?;
                return Ok(Self::Stored(path));
            } else {
                return Ok(if found.is_dir() { Self::Stored(path) } else { Self::Stream(path) });
            }
        }
        anyhow::bail!("{} is a link that leads in a circle; remove it", given.display())
    }
}

fn unwritable(path: &Path) -> String {
    format!("cannot replace {}", path.display())
}

fn hidden_in(folder: &Path) -> Result<Temporary> {
    Temporary::hidden_in(folder).with_context(|| format!("cannot write in {}", folder.display()))
}

/// A reader that stops early, as `head` does, is no failure.
fn send(draft: &Path, stream: &Path) -> io::Result<()> {
    match io::copy(&mut File::open(draft)?, &mut File::options().append(true).open(stream)?) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error),
        _ => Ok(()),
    }
}

fn keep_access(earlier: &Path, draft: &Path) -> io::Result<()> {
    let Ok(earlier) = earlier.metadata() else { return Ok(()) };
    if earlier.is_dir() != draft.is_dir() {
        return if earlier.is_dir() { Err(ErrorKind::IsADirectory.into()) } else { Ok(()) };
    }
    // Only a member may give a file to a group, and only root to another user.
    let _ = std::os::unix::fs::chown(draft, None, Some(earlier.gid()));
    let _ = std::os::unix::fs::chown(draft, Some(earlier.uid()), None);
    if draft.metadata()?.mode() == earlier.mode() { Ok(()) } else { fs::set_permissions(draft, earlier.permissions()) }
}

/// Each pair is a draft and its place. One file alone is replaced in one step. Of several, the earlier ones go first,
/// the last before the others, so that old and new never mix. If a step fails, those before it are undone.
fn move_into_place(moves: &[(PathBuf, PathBuf)]) -> Result<()> {
    let earlier = moves.iter().enumerate().rev().filter(|(_, (_, place))| moves.len() > 1 && place.exists());
    let aside = |index, draft: &Path| draft.with_file_name(format!(".replaced-{index}"));
    let aside = Vec::from_iter(earlier.map(|(index, (draft, place))| (place, aside(index, draft))));
    let away = aside.iter().map(|(place, aside)| (*place, aside, *place));
    let steps = Vec::from_iter(away.chain(moves.iter().map(|(draft, place)| (draft, place, place))));
    for (done, (from, to, place)) in steps.iter().enumerate() {
        if let Err(error) = fs::rename(from, to) {
            steps[..done].iter().rev().for_each(|(from, to, _)| drop(fs::rename(to, from)));
            return Err(error).with_context(|| unwritable(place));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_move_that_fails_puts_the_earlier_files_back() {
        let folder = tempfile::tempdir().unwrap();
        let names = ["a", "b"].map(OsString::from);
        names.iter().for_each(|name| fs::write(folder.path().join(name), "old").unwrap());
        let hidden = hidden_in(folder.path()).unwrap();
        let moves = names.clone().map(|name| (hidden.path().join(&name), folder.path().join(name)));
        fs::write(&moves[0].0, "new").unwrap();
        assert!(move_into_place(&moves).is_err());
        drop(hidden);
        assert_eq!(names.map(|name| fs::read_to_string(folder.path().join(name)).unwrap()), ["old", "old"]);
        assert_eq!(folder.path().read_dir().unwrap().count(), 2);
    }
}
