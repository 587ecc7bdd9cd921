//! Two files for each rail, with the names and columns that the Opus study's scripts use.

use std::ffi::OsString;
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::analysis::windows::{Circuit, Rail, Rails, Window};
use crate::cleanup::Temporary;
use crate::text::{cell, counted, printable, some_of};
use crate::units::{Nanos, Span};
use crate::whole;

const CIRCUITS: &str = "circuit.csv";
const CIRCUIT_COLUMNS: &str =
    "Parallelism,circuit_start_ts,circuit_end_ts,circuit_duration_ns,circuit_nodes,aggregate_comm_size";
const WINDOWS: &str = "circuit_global_window.csv";
const WINDOW_COLUMNS: &str = "window_type,wind_start_ts,wind_end_ts,wind_duration_ns,kernel_after_bytes";

/// Returns what to tell the user.
pub fn write(folder: &Path, found: &Rails) -> Result<Vec<String>> {
    let _made =
        Temporary::unless_filled(folder).with_context(|| format!("cannot create the folder {}", folder.display()))?;
    let files =
        found.rails.iter().flat_map(|rail| [CIRCUITS, WINDOWS].map(|ending| format!("rail{}_{ending}", rail.number)));
    let files = Vec::from_iter(files.map(OsString::from));
    let write_rail = |(rail, drafts): (&Rail, &[PathBuf])| {
        write_table(&drafts[0], CIRCUIT_COLUMNS, rail.circuits.iter().map(circuit_row))?;
        write_table(&drafts[1], WINDOW_COLUMNS, rail.windows.iter().map(window_row))
    };
    whole::write_files(folder, &files, |drafts| found.rails.iter().zip(drafts.chunks(2)).try_for_each(write_rail))
        .with_context(|| format!("cannot write to {}", folder.display()))?;
    let written = Vec::from_iter(files.iter().map(|name| folder.join(name)));
    let names = |files: &[PathBuf]| some_of(files.iter().filter_map(|file| Some(file.file_name()?.display())));
    let place = printable(&folder.to_string_lossy()).into_owned();
    let (first, others) = written.split_at(written.len().min(2));
    let others = if others.is_empty() { "" } else { ", and the same for each other rail" };
    let mut notes = vec![format!("Wrote {} in {place}: {}{others}", counted(written.len(), "file"), names(first))];
    if let left @ [_, ..] = &left_over(folder, &written)[..] {
        let remedy = "Remove them, or use a new folder";
        notes.push(format!("warning: {place} also holds files that are not of this run: {}. {remedy}", names(left)));
    }
    Ok(notes)
}

fn circuit_row(Circuit { label, span, nodes, bytes, .. }: &Circuit) -> [String; 6] {
    let [label, start, end, length, size] = row(&label.to_uppercase(), *span, span.length(), *bytes);
    [label, start, end, length, format!("{:?}", Vec::from_iter(nodes.iter().map(|node| node.0))), size]
}

fn window_row(window: &Window) -> [String; 5] {
    row(&window.kind.to_string(), window.span, window.duration, window.bytes)
}

fn row(name: &str, span: Span, duration: Nanos, bytes: Option<u64>) -> [String; 5] {
    let [start, end, duration] = [span.start, span.end, duration].map(|time| time.0.to_string());
    [cell(name).into_owned(), start, end, duration, bytes.map_or(String::new(), |bytes| bytes.to_string())]
}

/// Files in `folder` that are named like those `written`, and would pass for other rails of the same run.
fn left_over(folder: &Path, written: &[PathBuf]) -> Vec<PathBuf> {
    let files = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let mut left = Vec::from_iter(files.filter(|path| is_of_a_rail(path) && !written.contains(path)));
    left.sort();
    left
}

fn is_of_a_rail(path: &Path) -> bool {
    let parts = path.file_name().and_then(|name| name.to_str()?.strip_prefix("rail")?.split_once('_'));
    parts.is_some_and(|(number, ending)| number.parse::<u32>().is_ok() && [CIRCUITS, WINDOWS].contains(&ending))
}

fn write_table<const N: usize>(path: &Path, header: &str, mut rows: impl Iterator<Item = [String; N]>) -> Result<()> {
    let file = File::create_new(path)?;
    let mut writer = csv::Writer::from_writer(&file);
    writer.write_record(header.split(','))?;
    rows.try_for_each(|row| writer.write_record(row))?;
    writer.flush()?;
    Ok(file.sync_all()?)
}
