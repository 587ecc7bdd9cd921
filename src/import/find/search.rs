//! Looks through the files, folders and archives that a user names.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rayon::prelude::*;

use super::content::{ArchiveKind, Content};
use super::unpack::{InputFile, Unpacker};
use crate::import::format::InputFormat;
use crate::import::formats::{any_format, native, nsys, otf2};
use crate::trace::network::NETWORK_FILE;
use crate::trace::summary::{HANG_FILE, HINTS_FILE, Summary};

/// A larger file is not read just to see whether it is a summary under another name.
const MAX_RENAMED_SUMMARY_BYTES: u64 = 16 << 20;
/// Archives within archives: a zip of each node's tar is two deep.
const MAX_ARCHIVE_DEPTH: usize = 3;
const COMPRESSION_ENDINGS: [&str; 3] = ["gz", "zst", "zstd"];

pub struct FoundInput {
    pub file: InputFile,
    pub format: &'static InputFormat,
}

/// What was passed over, by the user's names.
#[derive(Default)]
pub struct SkippedFiles {
    pub empty: Vec<PathBuf>,
    pub unreadable: Vec<PathBuf>,
    pub archives: Vec<PathBuf>,
    pub others: Vec<PathBuf>,
}

#[derive(Default)]
pub struct Search {
    pub unpacker: Unpacker,
    pub skipped: SkippedFiles,
}

/// The files of one folder or archive, by what they hold.
#[derive(Default)]
struct FolderListing {
    inputs: Vec<FoundInput>,
    compressed: Vec<FoundInput>,
    archives: Vec<(InputFile, ArchiveKind)>,
    others: Vec<InputFile>,
}

impl Search {
    /// The inputs at `path`; never none.
    pub fn inputs_at(&mut self, path: &Path) -> Result<Vec<FoundInput>> {
        let unreadable = || format!("cannot read {}", path.display());
        let metadata = fs::metadata(path).with_context(unreadable)?;
        if metadata.is_dir() {
            return self.in_folder(path);
        }
        ensure!(metadata.is_file(), "{} is not a plain file; save it to one first", path.display());
        let file = InputFile::plain(path.to_owned());
        let found = match Content::of(path).with_context(unreadable)? {
            Content::Input(format) => vec![FoundInput { file, format }],
            Content::Compressed(format) => vec![FoundInput { file: self.unpacker.decompress(&file)?, format }],
            Content::Archive(archive) => self.in_archive(&file, archive, 1)?,
            Content::Empty => bail!("{} is empty; copy or export it again", path.display()),
            Content::Unreadable => bail!("{} is cut short or damaged near its start; copy it again", path.display()),
            Content::Other if is_summary(path, metadata.len()) => vec![FoundInput { file, format: &native::SUMMARY }],
            Content::Other => bail!("{} is not {}, nor a zip or tar of them", path.display(), any_format()),
        };
        ensure!(!found.is_empty(), "no file in {} is {}", path.display(), any_format());
        Ok(found)
    }

    fn in_folder(&mut self, folder: &Path) -> Result<Vec<FoundInput>> {
        let paths = fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let paths: Vec<PathBuf> = paths.with_context(|| format!("cannot read {}", folder.display()))?;
        let found = self.among(paths.iter().cloned().map(InputFile::plain).collect(), 0)?;
        if found.is_empty() {
            bail!("no file in {} is {}{}", folder.display(), any_format(), inner_folders(folder, &paths));
        }
        Ok(found)
    }

    fn in_archive(&mut self, file: &InputFile, archive: ArchiveKind, depth: usize) -> Result<Vec<FoundInput>> {
        let members = self.unpacker.members(file, archive)?;
        self.skipped.others.extend(members.left_out);
        self.among(members.files, depth)
    }

    /// `files` are of one folder, or of one archive that lies within `depth` - 1 others.
    fn among(&mut self, files: Vec<InputFile>, depth: usize) -> Result<Vec<FoundInput>> {
        let mut listing = self.list(files)?;
        listing.drop_needless_compressed();
        for FoundInput { file, format } in std::mem::take(&mut listing.compressed) {
            listing.inputs.push(FoundInput { file: self.unpacker.decompress(&file)?, format });
        }
        listing.drop_other_databases();
        for anchor in listing.inputs.iter().filter(|found| found.format.noun == otf2::ARCHIVE.noun) {
            listing.others.retain(|file| !otf2::is_part_of(&file.name, &anchor.file.name));
        }
        // Beside loose inputs, an archive is their copy, an older run or a checkpoint.
        let mut unpacked = Vec::new();
        for (file, archive) in std::mem::take(&mut listing.archives) {
            if listing.inputs.is_empty() && depth < MAX_ARCHIVE_DEPTH {
                unpacked.extend(self.in_archive(&file, archive, depth + 1)?);
            } else {
                self.skipped.archives.push(file.name);
            }
        }
        if unpacked.is_empty() {
            listing.take_files_of_run();
        }
        self.skipped.others.extend(listing.others.into_iter().map(|file| file.name).filter(|name| !is_clutter(name)));
        listing.inputs.extend(unpacked);
        listing.inputs.sort_by(|a, b| a.file.name.cmp(&b.file.name));
        Ok(listing.inputs)
    }

    fn list(&mut self, mut files: Vec<InputFile>) -> Result<FolderListing> {
        files.par_sort_by(|a, b| a.name.cmp(&b.name));
        let content = |file: &InputFile| if file.path.is_file() { Content::of(&file.path) } else { Ok(Content::Other) };
        let contents: Vec<_> = files.par_iter().map(content).collect();
        let mut listing = FolderListing::default();
        for (file, content) in files.into_iter().zip(contents) {
            match content.with_context(|| format!("cannot read {}", file.name.display()))? {
                Content::Input(format) => listing.inputs.push(FoundInput { file, format }),
                Content::Compressed(format) => listing.compressed.push(FoundInput { file, format }),
                Content::Archive(archive) => listing.archives.push((file, archive)),
                Content::Empty if !file.name.ends_with(Summary::FILE) => self.skipped.empty.push(file.name),
                Content::Unreadable => self.skipped.unreadable.push(file.name),
                Content::Empty | Content::Other => listing.others.push(file),
            }
        }
        Ok(listing)
    }
}

impl FolderListing {
    /// Those of another kind than the plain inputs, or whose plain copy is here.
    fn drop_needless_compressed(&mut self) {
        let noun = self.inputs.first().map(|first| first.format.noun);
        let foreign = self.compressed.extract_if(.., |found| noun.is_some_and(|noun| noun != found.format.noun));
        self.others.extend(foreign.map(|found| found.file));
        let plain: Vec<PathBuf> = self.inputs.iter().map(|found| found.file.name.clone()).collect();
        let has_plain_copy =
            |name: &Path| is_named_compressed(name) && plain.binary_search(&without_compression(name)).is_ok();
        self.compressed.retain(|found| !has_plain_copy(&found.file.name));
    }

    fn drop_other_databases(&mut self) {
        let is_other = |found: &FoundInput| found.format.is(&nsys::EXPORT) && nsys::is_other_database(&found.file.path);
        let (others, inputs): (Vec<_>, _) = std::mem::take(&mut self.inputs).into_par_iter().partition(is_other);
        self.others.extend(others.into_iter().map(|found| found.file));
        self.inputs = inputs;
    }

    /// What a run writes beside its traces is no surprise.
    fn take_files_of_run(&mut self) {
        if self.inputs.iter().all(|found| found.format.is(&native::TRACE)) {
            self.others
                .retain(|file| ![HANG_FILE, HINTS_FILE, NETWORK_FILE].iter().any(|name| file.name.ends_with(name)));
            let summaries = self.others.extract_if(.., |file| file.name.ends_with(Summary::FILE));
            self.inputs.extend(summaries.map(|file| FoundInput { file, format: &native::SUMMARY }));
        }
    }
}

fn is_named_compressed(name: &Path) -> bool {
    name.extension().is_some_and(|ending| COMPRESSION_ENDINGS.iter().any(|known| ending == *known))
}

/// `a.sqlite` for `a.sqlite.gz`.
pub fn without_compression(name: &Path) -> PathBuf {
    if is_named_compressed(name) { name.with_extension("") } else { name.to_owned() }
}

fn is_summary(path: &Path, length: u64) -> bool {
    path.ends_with(Summary::FILE) || (length <= MAX_RENAMED_SUMMARY_BYTES && Summary::is_one(path))
}

/// What macOS adds to folders and archives.
fn is_clutter(name: &Path) -> bool {
    let last = name.file_name().unwrap_or_default();
    last.as_encoded_bytes().starts_with(b"._") || last == ".DS_Store" || name.iter().any(|part| part == "__MACOSX")
}

/// A hint for a folder that holds no input.
fn inner_folders(folder: &Path, paths: &[PathBuf]) -> String {
    let inner: Vec<&PathBuf> = paths.iter().filter(|path| path.is_dir() && !is_clutter(path)).collect();
    let Some(first) = inner.iter().min() else { return String::new() };
    let or_all = format!(", or {} if they are of one job", folder.join("*/").display());
    let or_all = if inner.len() > 1 { &or_all } else { "" };
    format!("; folders within it are not searched, so try {}{or_all}", first.display())
}
