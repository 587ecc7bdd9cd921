//! Files of text: their encodings, and what those in JSON and TOML share.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::de::DeserializeOwned;

use crate::units::{Bytes, MIB};

/// Of a file that is read whole. The summary of the longest simulation fits.
const MAX_TEXT_BYTES: u64 = 512 * MIB;

/// UTF-8 from bytes that are UTF-8, or UTF-16 with a byte order mark. A bad byte becomes U+FFFD.
pub fn decode(bytes: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().encoding(Some(encoding_rs::UTF_8)).bom_override(true).strip_bom(true).build(bytes)
}

pub fn read_text(path: &Path) -> io::Result<String> {
    let too_large = || {
        let why = format!("it has {} or more, which no such file has; check its name", Bytes(MAX_TEXT_BYTES));
        Err(io::Error::new(io::ErrorKind::FileTooLarge, why))
    };
    let mut file = File::open(path)?.take(MAX_TEXT_BYTES);
    if file.get_ref().metadata()?.len() >= MAX_TEXT_BYTES {
        return too_large();
    }
    // A pipe or a device has no length.
    let text = io::read_to_string(decode(&mut file))?;
    if file.limit() == 0 { too_large() } else { Ok(text) }
}

/// Where `start` is that of a JSON object.
pub fn first_json_key(start: &str) -> Option<&str> {
    start.trim_start().strip_prefix('{')?.split('"').nth(1)
}

/// The error names the line.
pub fn from_toml<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    toml::from_str(text).map_err(|error| {
        let line = error.span().map_or(1, |span| text[..span.start].matches('\n').count() + 1);
        format!("line {line}: {}", error.message())
    })
}

/// For a field that a file leaves out.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
