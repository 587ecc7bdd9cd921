//! Copies the files out of archives and compressed files, within limits.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{BufReader, Read, Write};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Error, Result, anyhow, ensure};
use zip::ZipArchive;
use zip::result::ZipError;

use super::content::{ArchiveKind, Content};
use super::scratch::Scratch;
use crate::import::compression;
use crate::trace::summary::Summary;
use crate::units::{Bytes, MIB};

/// Copies of one command. The largest jobs have fewer ranks.
const MAX_FILES: usize = 1 << 18;
/// So many bytes of a member show whether it is an input. The rest of a checkpoint is not written.
const PROBE_BYTES: u64 = 17 * MIB;
const TAR_BLOCK_BYTES: u64 = 512;
const BUFFER_BYTES: usize = 256 << 10;

/// A file, or a copy of one.
#[derive(Clone)]
pub struct InputFile {
    /// As the user knows it: `job.zip/rank0.json`.
    pub name: PathBuf,
    pub path: PathBuf,
}

impl InputFile {
    pub fn plain(path: PathBuf) -> Self {
        Self { name: path.clone(), path }
    }

    pub fn is_copy(&self) -> bool {
        self.name != self.path
    }
}

#[derive(Default)]
pub struct ArchiveMembers {
    pub files: Vec<InputFile>,
    /// Links and devices, which are never made or followed.
    pub left_out: Vec<PathBuf>,
}

#[derive(Default)]
pub struct Unpacker {
    pub scratch: Scratch,
    /// Of the user's files that were opened.
    packed_bytes: u64,
    unpacked_bytes: u64,
}

impl Unpacker {
    pub fn decompress(&mut self, file: &InputFile) -> Result<InputFile> {
        self.unpack(file, |unpacker, file| unpacker.copy(&file.name, compression::open(&file.path)?.reader))
    }

    pub fn members(&mut self, file: &InputFile, archive: ArchiveKind) -> Result<ArchiveMembers> {
        match archive {
            ArchiveKind::Zip => self.unpack(file, Self::zip_members),
            ArchiveKind::Tar => self.unpack(file, Self::tar_members),
        }
    }

    fn unpack<T>(&mut self, file: &InputFile, how: fn(&mut Self, &InputFile) -> Result<T>) -> Result<T> {
        let context = || format!("cannot unpack {}", file.name.display());
        // What is packed twice gets no second allowance.
        if !file.is_copy() {
            self.packed_bytes += fs::metadata(&file.path).with_context(context)?.len();
        }
        how(self, file).with_context(context)
    }

    fn allowed_bytes(&self) -> u64 {
        compression::allowed_bytes(self.packed_bytes)
    }

    fn too_large(&self) -> Error {
        anyhow!("it grows to over {}; unpack it yourself, and give the profiles in it", Bytes(self.allowed_bytes()))
    }

    fn zip_members(&mut self, file: &InputFile) -> Result<ArchiveMembers> {
        let mut archive = ZipArchive::new(BufReader::new(File::open(&file.path)?)).map_err(zip_error)?;
        let mut members = ArchiveMembers::default();
        for index in 0..archive.len() {
            let member = archive.by_index(index).map_err(zip_error)?;
            // Some Windows programs part folders by backslashes.
            let inner = member.name().map_err(zip_error)?.replace('\\', "/");
            let name = member_name(file, Path::new(&inner));
            if member.is_symlink() {
                members.left_out.push(name);
            } else if !member.is_dir() {
                members.files.push(self.copy(&name, member)?);
            }
        }
        Ok(members)
    }

    fn tar_members(&mut self, file: &InputFile) -> Result<ArchiveMembers> {
        let allowed = self.allowed_bytes();
        let mut archive = tar::Archive::new(compression::open(&file.path)?.reader.take(allowed));
        let walked = self.walk_tar(file, &mut archive);
        let length = allowed - archive.into_inner().limit();
        ensure!(length < allowed, self.too_large());
        let (members, end_of_members) = walked?;
        ensure!(length >= end_of_members + TAR_BLOCK_BYTES, damaged("its end is missing"));
        Ok(members)
    }

    /// Also says at which byte the last member ends.
    fn walk_tar(&mut self, file: &InputFile, archive: &mut tar::Archive<impl Read>) -> Result<(ArchiveMembers, u64)> {
        // This reads on to the checksum of a compressed tar, and through tars that were joined.
        archive.set_ignore_zeros(true);
        let (mut members, mut end) = (ArchiveMembers::default(), 0);
        for member in archive.entries().map_err(damaged)? {
            let member = member.map_err(damaged)?;
            let (name, kind) = (member_name(file, &member.path().map_err(damaged)?), member.header().entry_type());
            end = member.raw_file_position().saturating_add(member.header().entry_size().map_err(damaged)?);
            if kind.is_file() || kind.is_gnu_sparse() {
                members.files.push(self.copy(&name, member)?);
            } else if !kind.is_dir() && !kind.is_pax_global_extensions() {
                members.left_out.push(name);
            }
        }
        Ok((members, end))
    }

    fn copy(&mut self, name: &Path, mut from: impl Read) -> Result<InputFile> {
        ensure!(
            self.scratch.copies() < MAX_FILES,
            "it holds over {MAX_FILES} files; unpack it yourself, and give the profiles in it"
        );
        let (mut file, path) = self.scratch.create(name)?;
        let is_longer = self.write(from.by_ref().take(PROBE_BYTES), &mut file)? == PROBE_BYTES;
        if is_longer && (name.ends_with(Summary::FILE) || Content::of(&path)?.is_wanted()) {
            self.write(from, &mut file)?;
        }
        Ok(InputFile { name: name.to_owned(), path })
    }

    /// Unlike `io::copy`, this tells a damaged archive from a full disk.
    fn write(&mut self, mut from: impl Read, to: &mut File) -> Result<u64> {
        let (mut buffer, before) = (vec![0; BUFFER_BYTES], self.unpacked_bytes);
        while let length @ 1.. = from.read(&mut buffer).map_err(damaged)? {
            self.unpacked_bytes += length as u64;
            ensure!(self.unpacked_bytes <= self.allowed_bytes(), self.too_large());
            to.write_all(&buffer[..length])
                .context("cannot write a temporary copy; set TMPDIR to a folder with room")?;
        }
        Ok(self.unpacked_bytes - before)
    }
}

fn member_name(archive: &InputFile, inner: &Path) -> PathBuf {
    let parts = inner.components().filter(|part| matches!(part, Component::Normal(_)));
    archive.name.components().chain(parts).collect()
}

fn damaged(cause: impl Display) -> Error {
    anyhow!("it is cut short or damaged ({cause}); copy it again")
}

fn zip_error(error: ZipError) -> Error {
    match error {
        ZipError::UnsupportedArchive(_) | ZipError::CompressionMethodNotSupported(_) => {
            anyhow!("{error}; unpack it yourself, and give the profiles in it")
        }
        _ => damaged(error),
    }
}
