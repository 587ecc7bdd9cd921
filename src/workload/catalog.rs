//! Finds a model, an accelerator or a network by name, among those built in, or reads it from a file.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::de::DeserializeOwned;

use super::accelerator::Accelerator;
use super::hugging_face;
use super::model::Model;
use crate::text::{decode, nearest};

/// A larger file is a checkpoint that was given by mistake.
const MAX_FILE_BYTES: u64 = 16 << 20;

macro_rules! embedded {
    ($folder:literal: $($name:literal)*) => {
        &[$(include_str!(concat!("../../configs/", $folder, "/", $name, ".toml"))),*]
    };
}

/// The simulator reads them.
pub const NETWORKS: &[&str] = embedded!("networks": "h100-ndr" "a100-hdr" "pcie-100gbe" "ideal");

/// Something described by a small file in configs/.
pub trait Entry: DeserializeOwned {
    const NOUN: &str;
    /// Where its format is documented.
    const PAGE: &str = "docs/modes.md";
    const BUILT_IN: &[&str];
    /// The file that a folder stands for.
    const IN_FOLDER: Option<&str> = None;

    /// Its name, then any other spellings.
    fn names(&self) -> Vec<&str>;

    /// Reads and checks a user's file.
    fn from_file(path: &Path, text: &str) -> Result<Self>;
}

impl Entry for Model {
    const NOUN: &str = "model";
    const BUILT_IN: &[&str] = embedded!("models":
        "gpt2" "gpt2-medium" "gpt2-large" "gpt2-xl" "gpt3-175b"
        "bert-base" "bert-large" "vit-b" "vit-l" "vit-h"
        "llama3-8b" "llama3-70b" "llama3.1-405b" "minerva-7b" "minerva-7b-base"
        "mixtral-8x7b" "qwen3-30b-a3b" "qwen3-235b-a22b" "deepseek-v3" "moe-small"
    );
    const IN_FOLDER: Option<&str> = Some(hugging_face::FILE_NAME);

    fn names(&self) -> Vec<&str> {
        std::iter::once(&self.name).chain(&self.aliases).map(String::as_str).collect()
    }

    fn from_file(path: &Path, text: &str) -> Result<Self> {
        if hugging_face::is_config(text) {
            return hugging_face::read(path, text);
        }
        let mut model: Self = from_toml(text)?;
        name_after_file(&mut model.name, path);
        model.check()?;
        Ok(model)
    }
}

impl Entry for Accelerator {
    const NOUN: &str = "accelerator";
    const BUILT_IN: &[&str] = embedded!("accelerators": "a100" "h100" "b200" "mi250x" "mi300x");

    fn names(&self) -> Vec<&str> {
        vec![&self.name]
    }

    fn from_file(path: &Path, text: &str) -> Result<Self> {
        let mut accelerator: Self = from_toml(text)?;
        name_after_file(&mut accelerator.name, path);
        accelerator.check()?;
        Ok(accelerator)
    }
}

pub fn built_in<T: Entry>() -> Vec<T> {
    T::BUILT_IN.iter().map(|text| from_toml(text).expect("the files in configs/ are valid")).collect()
}

fn spelling(name: &str) -> String {
    name.to_lowercase().replace('_', "-")
}

/// The built-in entry of that name.
pub(super) fn named<T: Entry>(name: &str) -> Option<T> {
    let wanted = spelling(name);
    built_in::<T>().into_iter().find(|entry| entry.names().iter().any(|name| spelling(name) == wanted))
}

pub fn find<T: Entry>(name_or_path: &str) -> Result<T> {
    if let Some(entry) = named(name_or_path) {
        return Ok(entry);
    }
    let (wanted, known) = (spelling(name_or_path), built_in::<T>());
    let (path, noun) = (Path::new(name_or_path), T::NOUN);
    if path.exists() || name_or_path.contains('/') || [".toml", ".json", ".txt"].iter().any(|end| wanted.ends_with(end))
    {
        let path = &T::IN_FOLDER.filter(|_| path.is_dir()).map_or_else(|| path.to_owned(), |file| path.join(file));
        let is_missing = matches!(path.try_exists(), Ok(false));
        ensure!(
            !is_missing,
            "there is no {noun} file {}; give one on this machine, or a built-in name",
            path.display()
        );
        let entry = read_description(path).and_then(|text| T::from_file(path, &text));
        return entry.with_context(|| format!("cannot use the {noun} file {}", path.display()));
    }
    let guess = nearest(&wanted, known.iter().flat_map(T::names)).unwrap_or_default();
    let all: Vec<&str> = known.iter().map(|entry| entry.names()[0]).collect();
    bail!("unknown {noun} `{name_or_path}`; did you mean `{guess}`? Give a file, or one of: {}", all.join(", "))
}

/// A small text file, with what editors and web pages leave in one tidied away.
pub fn read_description(path: &Path) -> Result<String> {
    let mut file = File::open(path)?.take(MAX_FILE_BYTES);
    let text = std::io::read_to_string(decode(&mut file))?;
    ensure!(file.limit() > 0, "it is over 16 MiB; give the description, not the weights");
    // No error message could make a no-break space visible, or the half character that `echo >>` adds to UTF-16.
    Ok(text.trim_end_matches('\u{fffd}').replace("\r\n", "\n").replace('\r', "\n").replace('\u{a0}', " "))
}

pub fn from_toml<T: Entry>(text: &str) -> Result<T> {
    crate::text::from_toml(text).map_err(|why| anyhow::anyhow!("{why}; {} gives the format", T::PAGE))
}

pub fn name_after_file(name: &mut String, path: &Path) {
    if name.is_empty() {
        *name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_network_in_configs_is_built_in() {
        for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/configs/networks")).unwrap() {
            let path = file.unwrap().path();
            assert!(NETWORKS.contains(&std::fs::read_to_string(&path).unwrap().as_str()), "{path:?}");
        }
    }

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let (clean, file) = (Model::BUILT_IN[0], tempfile::NamedTempFile::new().unwrap());
        let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
        let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let odd = windows.encode_utf16().flat_map(u16::to_be_bytes).chain(*b"\n").collect();
        for bytes in [utf16, odd, windows.into_bytes(), clean.replace(' ', "\u{a0}").into_bytes()] {
            std::fs::write(&file, bytes).unwrap();
            assert_eq!(find::<Model>(file.path().to_str().unwrap()).unwrap(), find("GPT").unwrap());
        }
    }
}
