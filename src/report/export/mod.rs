//! A run in the formats of other tools. docs/export.md describes them.

mod chakra;
mod csv;
mod destination;
mod file;
#[cfg(feature = "otf2")]
mod otf2;
#[cfg(feature = "parquet")]
mod parquet;
mod perfetto;
mod proto;
mod viewers;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::ValueEnum;

pub use self::chakra::ChakraExport;
pub use self::destination::Destination;
use self::destination::is_folder;
use super::tables::{ExportedRun, Table};
use crate::units::Nanos;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum ExportFormat {
    Perfetto,
    Parquet,
    Csv,
    Otf2,
    Chakra,
}

type WriteTable = fn(&Path, &ExportedRun<'_>, Table) -> Result<()>;

enum ExportWriter {
    /// With a table for each file, and whether the user chose it.
    Tables { write: WriteTable, tables: Vec<Table>, is_chosen: bool },
    /// It is given the last file, and what to add to every time.
    Timeline(fn(&Path, &ExportedRun<'_>, Nanos) -> Result<()>),
}

/// What goes where.
pub struct ExportPlan {
    /// As the user named it.
    out: PathBuf,
    pub destination: Destination,
    writer: ExportWriter,
}

impl ExportPlan {
    pub fn new(format: ExportFormat, out: &Path, table: Option<Table>) -> Result<Self> {
        let (destination, writer) = match format {
            ExportFormat::Perfetto => (Destination::file(out)?, ExportWriter::Timeline(perfetto::write)),
            ExportFormat::Csv => tables(out, table, "csv", csv::write)?,
            #[cfg(feature = "parquet")]
            ExportFormat::Parquet => tables(out, table, "parquet", parquet::write)?,
            #[cfg(not(feature = "parquet"))]
            ExportFormat::Parquet => anyhow::bail!(
                "this skewbench was built without Parquet. Build it with `cargo build --release --features parquet`, \
                 or without `WITH_PARQUET_<config> := 0` in the system makefile; or use --format csv"
            ),
            #[cfg(feature = "otf2")]
            ExportFormat::Otf2 => (Destination::otf2_archive(out), ExportWriter::Timeline(otf2::write)),
            #[cfg(not(feature = "otf2"))]
            ExportFormat::Otf2 => anyhow::bail!(
                "this skewbench was built without OTF2. Install OTF2 3 (Debian: libopen-trace-format2-dev) and build \
                 with `cargo build --release --features otf2`, or with `WITH_OTF2_<config> := 1` in the system makefile"
            ),
            ExportFormat::Chakra => unreachable!("it holds programs and no events, and `ChakraExport` writes it"),
        };
        Ok(Self { out: out.to_owned(), destination, writer })
    }

    /// Returns a note for the user, if the result may surprise.
    pub fn write(&self, run: &ExportedRun<'_>) -> Result<Option<String>> {
        let failed = || format!("cannot export to {}", self.out.display());
        self.destination.fill(|paths| match &self.writer {
            ExportWriter::Tables { write, tables, is_chosen } => {
                paths.iter().zip(tables).try_for_each(|(path, &table)| write(path, run, table)).with_context(failed)?;
                let note =
                    "note: one file holds one table, here `events`. --table chooses another; a folder gets several";
                Ok((!is_chosen && tables.len() == 1).then(|| note.to_owned()))
            }
            ExportWriter::Timeline(write) => {
                let shift @ Nanos(ns) = viewers::shift(run.timeline)?;
                write(&paths[paths.len() - 1], run, shift).with_context(failed)?;
                let note = format!("note: this format has no negative times, so all are {ns} ns later than in reports");
                Ok((ns > 0).then_some(note))
            }
        })
    }

    /// Every table's file, or the one by which a timeline is opened.
    pub fn files_to_open(&self) -> impl Iterator<Item = PathBuf> {
        let is_timeline = matches!(self.writer, ExportWriter::Timeline(_));
        self.destination.targets().skip(if is_timeline { self.destination.names.len() - 1 } else { 0 })
    }
}

fn tables(out: &Path, table: Option<Table>, extension: &str, write: WriteTable) -> Result<(Destination, ExportWriter)> {
    let is_one_file = !is_folder(out) && (table.is_some() || file::is_named(out, extension));
    let only = table.or(is_one_file.then_some(Table::Events));
    // Most runs have no windows, and finding them takes memory that grows with a run's length.
    let usual = Table::value_variants().iter().copied().filter(|table| !table.is_of_rails());
    let tables = only.map_or(usual.collect(), |table| vec![table]);
    let names = tables.iter().map(|table| format!("{}.{extension}", table.name()).into()).collect();
    let destination = if is_one_file { Destination::file(out)? } else { Destination { folder: out.to_owned(), names } };
    Ok((destination, ExportWriter::Tables { write, tables, is_chosen: table.is_some() }))
}
