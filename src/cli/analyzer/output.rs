//! Results go to standard output, and all else to standard error.

use std::fmt::Display;
use std::io::{self, BufWriter, ErrorKind, StdoutLock, Write};

use anyhow::{Context, Result};
use serde::Serialize;

use crate::progress;
use crate::text::printable;
use crate::trace::Warning;

const SCHEMA: u32 = 1;

type StandardOutput = BufWriter<StdoutLock<'static>>;

/// A document's fields, after `schema`.
#[derive(Serialize)]
struct Versioned<'a, T> {
    schema: u32,
    #[serde(flatten)]
    document: &'a T,
}

/// A reader that stops early, as `head` does, is no failure.
pub fn print(write: impl FnOnce(&mut StandardOutput) -> io::Result<()>) -> Result<()> {
    progress::end();
    let mut out = BufWriter::new(io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}

pub fn print_json(document: &impl Serialize) -> Result<()> {
    print(|out| {
        serde_json::to_writer_pretty(&mut *out, &Versioned { schema: SCHEMA, document })?;
        writeln!(out)
    })
}

pub fn print_json_or_text(
    is_json: bool,
    document: &impl Serialize,
    text: impl FnOnce(&mut StandardOutput) -> io::Result<()>,
) -> Result<()> {
    if is_json { print_json(document) } else { print(text) }
}

pub fn note(line: impl Display) {
    let _hidden = progress::hidden();
    // With standard error gone, there is nowhere left to complain.
    let _ = writeln!(io::stderr(), "{line}");
}

/// With its causes.
pub fn note_error(prefix: &str, error: &anyhow::Error) {
    note(format_args!("{prefix}: {}", printable(&format!("{error:#}"))));
}

pub fn warn(warnings: &[Warning]) {
    for warning in warnings {
        note(format_args!("warning: {}", printable(&warning.message)));
    }
}
