//! Rail windows, for a page.

use serde_json::{Value, json};

use crate::analysis::Findings;
use crate::analysis::overview::LogHistogram;
use crate::analysis::windows::{Rail, Rails, WindowSet, WindowType};

pub fn of(found: &Rails, findings: &Findings) -> Value {
    let kinds = |windows: WindowSet<'_>| Value::from_iter(windows.by_type().into_iter().map(window_type));
    json!({
        "nodes": found.nodes.len(),
        "clock_error": found.clock_error,
        "paused": found.rail_windows().pauses().is_some(),
        "node_kinds": kinds(found.node_windows().unwrap_or_default()),
        "kinds": kinds(found.rail_windows()),
        "rails": Value::from_iter(found.rails.iter().map(rail)),
        "warnings": found.warnings_besides(&findings.warnings),
    })
}

fn window_type((kind, windows): (&WindowType, WindowSet<'_>)) -> Value {
    let [median, p99] = windows.quantiles([0.5, 0.99]);
    json!({
        "name": kind.to_string(),
        "count": windows.count(),
        "negative": windows.negative(),
        "median": median,
        "p99": p99,
        "histogram": LogHistogram::from_iter(windows.durations()),
    })
}

fn rail(rail: &Rail) -> Value {
    let windows = rail.window_set();
    json!({
        "rail": rail.number,
        "circuits": rail.circuits.len(),
        "windows": windows.count(),
        "negative": windows.negative(),
        "disjoint": windows.disjoint(),
        "quantiles": windows.quantiles([0.0, 0.25, 0.5, 0.75, 0.99, 1.0]),
    })
}
