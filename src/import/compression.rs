//! Reads gzip and Zstandard as if they were plain.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use flate2::bufread::GzDecoder;

use crate::units::{Bytes, MIB};

const GZIP_MAGIC: &[u8] = b"\x1f\x8b";
/// That of a frame, and that of the skippable frame with which `pzstd` begins.
const ZSTD_MAGICS: [&[u8]; 2] = [b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18"];

/// Profiles shrink to between a 5th and a 50th. What grows ten times more than that holds something else.
const MAX_GROWTH: u64 = 500;
/// Bytes that any input may grow to, however small it is.
const FREE_BYTES: u64 = 64 * MIB;
const MAX_BYTES: u64 = 256 << 30;
const BUFFER_BYTES: usize = 64 << 10;

pub struct Decompressed {
    pub reader: Box<dyn Read>,
    pub was_compressed: bool,
}

pub fn open(path: &Path) -> io::Result<Decompressed> {
    decompress(BufReader::new(File::open(path)?))
}

pub fn allowed_bytes(packed_bytes: u64) -> u64 {
    packed_bytes.saturating_mul(MAX_GROWTH).clamp(FREE_BYTES, MAX_BYTES)
}

/// For an importer that reads `path` to its end. Past `allowed_bytes`, reading fails with `FileTooLarge`.
pub fn open_bounded(path: &Path) -> io::Result<Decompressed> {
    let file = File::open(path)?;
    let allowed = allowed_bytes(file.metadata()?.len());
    let opened = decompress(BufReader::with_capacity(BUFFER_BYTES, file))?;
    Ok(match opened.was_compressed {
        true => Decompressed { reader: Box::new(BoundedReader { reader: opened.reader, allowed, read: 0 }), ..opened },
        false => opened,
    })
}

struct BoundedReader {
    reader: Box<dyn Read>,
    allowed: u64,
    read: u64,
}

impl Read for BoundedReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.reader.read(buffer)?;
        self.read += length as u64;
        let too_large = || format!("it grows to over {}; unpack it yourself", Bytes(self.allowed));
        if self.read > self.allowed {
            Err(io::Error::new(io::ErrorKind::FileTooLarge, too_large()))
        } else {
            Ok(length)
        }
    }
}

pub fn decompress(mut input: impl BufRead + 'static) -> io::Result<Decompressed> {
    let head = input.fill_buf()?;
    let reader: Box<dyn Read> = if head.starts_with(GZIP_MAGIC) {
        Box::new(GzipMembers(Some(GzDecoder::new(input))))
    } else if ZSTD_MAGICS.iter().any(|magic| head.starts_with(magic)) {
        Box::new(zstd::Decoder::with_buffer(input)?)
    } else {
        return Ok(Decompressed { reader: Box::new(input), was_compressed: false });
    };
    Ok(Decompressed { reader, was_compressed: true })
}

/// The members of a gzip file, one after another. As for `gzip` itself, padding may follow them.
struct GzipMembers<R>(Option<GzDecoder<R>>);

impl<R: BufRead> Read for GzipMembers<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(member) = self.0.as_mut().filter(|_| !buffer.is_empty()) {
            if let length @ 1.. = member.read(buffer)? {
                return Ok(length);
            }
            let another = member.get_mut().fill_buf()?.first() == GZIP_MAGIC.first();
            self.0 = self.0.take().filter(|_| another).map(|member| GzDecoder::new(member.into_inner()));
        }
        Ok(0)
    }
}
