//! Rails and their windows, as text, JSON and CSV.

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::{Value, json};

use super::json::SCHEMA;
use crate::analysis::windows::{Circuit, Rail, Rails, Window};
use crate::stats::quantile_of;
use crate::text::{cell, counted, percent, printable, some_of, table};
use crate::trace::Warning;
use crate::units::Nanos;

const QUANTILES: [(&str, f64); 7] =
    [("min", 0.0), ("p25", 0.25), ("p50", 0.5), ("p75", 0.75), ("p90", 0.9), ("p99", 0.99), ("max", 1.0)];
/// Longer lists of sizes are cut to the commonest.
const MOST_SIZES: usize = 12;

pub fn text(out: &mut impl Write, found: &Rails, reconfiguration: Option<Nanos>) -> io::Result<()> {
    writeln!(
        out,
        "{} on {}, by the {} method{}{}",
        counted(found.rails.len(), "rail"),
        counted(found.nodes.len(), "node"),
        found.method,
        if found.simulated { " (simulated run)" } else { "" },
        found
            .clock_error
            .filter(|&error| error > Nanos::ZERO)
            .map_or(String::new(), |error| format!("; clocks within {error}"))
    )?;
    for rail in &found.rails {
        let (circuits, windows) = (counted(rail.circuits.len(), "circuit"), counted(rail.windows.len(), "window"));
        writeln!(out, "\nRail {}: {circuits}, {windows}, {} negative (counted as 0)", rail.number, rail.negative())?;
        writeln!(out, "  Offsets added: {}", some_of(rail.offsets.iter().map(|offset| format!("{} ns", offset.0))))?;
        if rail.windows.is_empty() {
            writeln!(out, "  Its traffic is all of one kind, so it is never reconfigured.")?;
            continue;
        }
        let mut kinds: Vec<&str> = rail.windows.iter().map(|window| window.kind.as_str()).collect();
        kinds.sort_unstable();
        kinds.dedup();
        let of_kind = |kind: Option<&str>| {
            let windows = rail.windows.iter().filter(|window| kind.is_none_or(|kind| window.kind == kind));
            row(kind.unwrap_or("all").to_owned(), &Vec::from_iter(windows.map(|window| window.span.length())))
        };
        let mut sizes = Vec::from_iter(rail.by_size());
        sizes.sort_by_key(|(_, lengths)| std::cmp::Reverse(lengths.len()));
        let cut = sizes.len().saturating_sub(MOST_SIZES);
        sizes.truncate(MOST_SIZES);
        sizes.sort();
        let of_size = |(size, lengths): (Option<u64>, Vec<Nanos>)| Some(row(format!("before {} MiB", size?), &lengths));
        let rows = [None]
            .into_iter()
            .chain(kinds.into_iter().map(Some))
            .map(of_kind)
            .chain(sizes.into_iter().filter_map(of_size));
        let header: Vec<&str> = ["windows", "count"].into_iter().chain(QUANTILES.map(|(name, _)| name)).collect();
        writeln!(out, "{}", table(&header, 1, rows))?;
        if cut > 0 {
            writeln!(out, "  and {} in --json", counted(cut, "rarer size"))?;
        }
        if let Some((time, effect)) = reconfiguration.and_then(|time| Some((time, rail.reconfigured_in(time)?))) {
            writeln!(
                out,
                "  A switch that takes {time} is hidden in {} of switches, and adds {} in all.",
                percent(effect.hidden_share),
                effect.added
            )?;
        }
    }
    writeln!(out, "\nNodes, in order: {}", printable(&some_of(&found.nodes)))
}

fn row(title: String, lengths: &[Nanos]) -> Vec<String> {
    let quantiles = QUANTILES.map(|(_, q)| quantile_of(lengths.iter().copied(), q).unwrap_or_default().to_string());
    [title, lengths.len().to_string()].into_iter().chain(quantiles).collect()
}

#[derive(Serialize)]
pub struct Document<'a> {
    schema: u32,
    method: &'a str,
    simulated: bool,
    nodes: &'a [String],
    clock_error_ns: Option<Nanos>,
    rails: Vec<RailEntry<'a>>,
    warnings: &'a [Warning],
}

#[derive(Serialize)]
struct RailEntry<'a> {
    rail: u32,
    offsets_ns: &'a [Nanos],
    negative_windows: usize,
    quantiles_ns: Value,
    by_size: Vec<Value>,
    reconfig: Option<Value>,
    circuits: Vec<CircuitEntry<'a>>,
    windows: Vec<WindowEntry<'a>>,
}

#[derive(Serialize)]
struct CircuitEntry<'a> {
    label: &'a str,
    start_ns: Nanos,
    end_ns: Nanos,
    nodes: &'a [usize],
    bytes: Option<u64>,
}

#[derive(Serialize)]
struct WindowEntry<'a> {
    #[serde(rename = "type")]
    kind: &'a str,
    start_ns: Nanos,
    end_ns: Nanos,
    duration_ns: Nanos,
    bytes_after: Option<u64>,
    negative: bool,
}

pub fn json<'a>(found: &'a Rails, reconfiguration: Option<Nanos>) -> Document<'a> {
    let circuit = |Circuit { label, span, nodes, bytes }: &'a Circuit| CircuitEntry {
        label,
        start_ns: span.start,
        end_ns: span.end,
        nodes,
        bytes: *bytes,
    };
    let window = |Window { kind, span, is_negative, bytes_after }: &'a Window| WindowEntry {
        kind,
        start_ns: span.start,
        end_ns: span.end,
        duration_ns: span.length(),
        bytes_after: *bytes_after,
        negative: *is_negative,
    };
    let size = |(size, lengths): (Option<u64>, Vec<Nanos>)| {
        let [min, median, max] = [0.0, 0.5, 1.0].map(|q| quantile_of(lengths.iter().copied(), q));
        json!({"mib_after": size, "count": lengths.len(), "min_ns": min, "median_ns": median, "max_ns": max})
    };
    let rail = |rail: &'a Rail| RailEntry {
        rail: rail.number,
        offsets_ns: &rail.offsets,
        negative_windows: rail.negative(),
        quantiles_ns: QUANTILES.into_iter().map(|(name, q)| (name, json!(rail.quantile(q)))).collect(),
        by_size: rail.by_size().into_iter().map(size).collect(),
        reconfig: reconfiguration.and_then(|time| {
            let effect = rail.reconfigured_in(time)?;
            Some(json!({"reconfig_ns": time, "hidden_share": effect.hidden_share, "added_ns": effect.added}))
        }),
        circuits: rail.circuits.iter().map(circuit).collect(),
        windows: rail.windows.iter().map(window).collect(),
    };
    let Rails { method, nodes, rails, clock_error, simulated, warnings } = found;
    Document {
        schema: SCHEMA,
        method,
        simulated: *simulated,
        nodes,
        clock_error_ns: *clock_error,
        rails: rails.iter().map(rail).collect(),
        warnings,
    }
}

/// Two files for each rail, with the names and columns that the Opus study's scripts use.
pub fn write_csv(folder: &Path, found: &Rails) -> Result<()> {
    std::fs::create_dir_all(folder).with_context(|| format!("cannot create the folder {}", folder.display()))?;
    let size = |bytes: Option<u64>| bytes.map_or(String::new(), |bytes| bytes.to_string());
    for rail in &found.rails {
        let circuits = rail.circuits.iter().map(|Circuit { label, span, nodes, bytes }| {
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
        write_table(&folder.join(format!("rail{}_circuit.csv", rail.number)), header, circuits)?;

        let windows = rail.windows.iter().map(|Window { kind, span, bytes_after, .. }| {
            let [start, end, length] = [span.start, span.end, span.length()].map(|time| time.0.to_string());
            [cell(kind).into_owned(), start, end, length, size(*bytes_after)]
        });
        let header = ["window_type", "wind_start_ts", "wind_end_ts", "wind_duration_ns", "kernel_after_bytes"];
        write_table(&folder.join(format!("rail{}_circuit_global_window.csv", rail.number)), header, windows)?;
    }
    Ok(())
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
