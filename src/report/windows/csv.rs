//! Two files for each rail, with the names and columns that the Opus study's scripts use.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::analysis::windows::{Circuit, Rails, Window};
use crate::text::cell;

const CIRCUITS: &str = "circuit.csv";
const WINDOWS: &str = "circuit_global_window.csv";

/// Returns the files.
pub fn write(folder: &Path, found: &Rails) -> Result<Vec<PathBuf>> {
    std::fs::create_dir_all(folder).with_context(|| format!("cannot create the folder {}", folder.display()))?;
    let size = |bytes: Option<u64>| bytes.map_or(String::new(), |bytes| bytes.to_string());
    let mut written = Vec::new();
    for rail in &found.rails {
        let files = [CIRCUITS, WINDOWS].map(|ending| folder.join(format!("rail{}_{ending}", rail.number)));
        let circuits = rail.circuits.iter().map(|Circuit { label, span, nodes, bytes, .. }| {
            let [start, end, length] = [span.start, span.end, span.length()].map(|time| time.0.to_string());
            [cell(&label.to_uppercase()).into_owned(), start, end, length, format!("{nodes:?}"), size(*bytes)]
        });
        let header = [
            "Parallelism",
            "circuit_start_ts",
            "circuit_end_ts",
            "circuit_duration_ns",
            "circuit_nodes",
            "aggregate_comm_size",
        ];
        write_table(&files[0], header, circuits)?;

        let windows = rail.windows.iter().map(|Window { change, span, duration, bytes, .. }| {
            let [start, end, length] = [span.start, span.end, *duration].map(|time| time.0.to_string());
            [cell(&change.to_string()).into_owned(), start, end, length, size(*bytes)]
        });
        let header = ["window_type", "wind_start_ts", "wind_end_ts", "wind_duration_ns", "kernel_after_bytes"];
        write_table(&files[1], header, windows)?;
        written.extend(files);
    }
    Ok(written)
}

/// Files in `folder` that are named like those `written`, and would pass for other rails of the same run.
pub fn left_over(folder: &Path, written: &[PathBuf]) -> Vec<PathBuf> {
    let is_of_a_rail = |path: &PathBuf| {
        let parts = path.file_name().and_then(|name| name.to_str()?.strip_prefix("rail")?.split_once('_'));
        parts.is_some_and(|(number, ending)| number.parse::<u32>().is_ok() && [CIRCUITS, WINDOWS].contains(&ending))
    };
    let files = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let mut left = Vec::from_iter(files.filter(|path| is_of_a_rail(path) && !written.contains(path)));
    left.sort();
    left
}

fn write_table<const N: usize>(
    path: &Path,
    header: [&str; N],
    mut rows: impl Iterator<Item = [String; N]>,
) -> Result<()> {
    let mut write = || {
        let mut writer = csv::Writer::from_path(path)?;
        writer.write_record(header)?;
        rows.try_for_each(|row| writer.write_record(row))?;
        anyhow::Ok(writer.flush()?)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
