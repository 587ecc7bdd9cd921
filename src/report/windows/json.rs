//! `windows --json`. Its long lists are written entry by entry, and never held.

#![allow(non_camel_case_types, reason = "`object!` names each field's type after the field")]

use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use super::{QUANTILE_NAMES, QUANTILES};
use crate::analysis::windows::{Circuit, Port, Rail, Rails, Window, WindowMethod, WindowSet, WindowType};
use crate::units::Nanos;

/// An object with these fields in this order. Unlike `json!`, it keeps each value as it is until it is written.
macro_rules! object {
    ($($(#[$attribute:meta])* $name:ident: $value:expr,)*) => {{
        #[derive(Serialize)]
        struct JsonObject<$($name),*> { $($(#[$attribute])* $name: $name),* }
        JsonObject { $($name: $value),* }
    }};
}

/// A list of what a function yields.
struct LazyList<F>(F);

impl<F: Fn() -> I, I: Iterator<Item: Serialize>> Serialize for LazyList<F> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0())
    }
}

pub fn document(found: &Rails, switches: &[Nanos]) -> impl Serialize {
    object! {
        method: found.method.to_string(),
        simulated: found.simulated,
        nodes: &found.nodes.raw,
        clock_error_ns: found.clock_error,
        iterations: found.iterations.as_ref().map(|iterations| iterations.count()),
        iterations_marked: found.iterations.as_ref().map(|iterations| iterations.marked),
        per_node: found.node_windows().map(|windows| per_node(found, &windows, switches)),
        rails: LazyList(move || found.rails.iter().map(move |one| rail(one, found.method, switches))),
        warnings: &found.warnings,
    }
}

fn quantiles(windows: &WindowSet<'_>) -> Value {
    QUANTILE_NAMES.into_iter().zip(windows.quantiles(QUANTILES).map(|time| json!(time))).collect()
}

fn figures(windows: &WindowSet<'_>) -> Value {
    json!({"count": windows.count(), "negative_windows": windows.negative(), "quantiles_ns": quantiles(windows)})
}

fn of_type((kind, windows): (&WindowType, WindowSet<'_>)) -> Value {
    let mut entry = figures(&windows);
    entry["type"] = json!(kind.to_string());
    entry
}

fn of_size((size, windows): (Option<u64>, WindowSet<'_>)) -> Value {
    let [min, median, max] = windows.quantiles([0.0, 0.5, 1.0]);
    json!({"mib_after": size, "count": windows.count(), "min_ns": min, "median_ns": median, "max_ns": max})
}

fn per_node(found: &Rails, windows: &WindowSet<'_>, switches: &[Nanos]) -> Value {
    let mut all = figures(windows);
    all["by_type"] = windows.by_type().into_iter().map(of_type).collect();
    all["reconfig"] = switches.iter().filter_map(|&switch| node_cost(found, switch)).collect();
    all
}

fn node_cost(found: &Rails, switch: Nanos) -> Option<Value> {
    let cost = found.node_cost(switch)?;
    let each = cost.per_iteration.as_ref();
    Some(json!({
        "reconfig_ns": switch,
        "hidden_share": cost.hidden_share,
        "worst_rail": cost.port.rail,
        "worst_node": cost.port.node,
        "added_ns": cost.added,
        "added_per_iteration_ns": each.map(|each| each.added),
        "mean_iteration_ns": each.map(|each| each.length),
        "share_of_iteration": each.and_then(|each| each.share()),
    }))
}

fn gap(window: &Window) -> impl Serialize {
    object! {
        r#type: window.kind.to_string(),
        iteration: window.iteration,
        start_ns: window.span.start,
        end_ns: window.span.end,
        duration_ns: window.duration,
        pause_ns: window.pause,
        negative: window.is_negative(),
        overlap_ns: window.overlap,
    }
}

fn circuit(circuit: &Circuit) -> impl Serialize {
    object! {
        label: &*circuit.label,
        start_ns: circuit.span.start,
        end_ns: circuit.span.end,
        nodes: &*circuit.nodes,
        bytes: circuit.bytes,
    }
}

fn window(window: &Window) -> impl Serialize {
    object! {
        #[serde(flatten)]
        gap: gap(window),
        bytes_after: window.bytes,
        disjoint: window.is_disjoint,
    }
}

fn node_window<'a>((port, window): (&'a Port, &'a Window)) -> impl Serialize {
    object! {
        node: port.node,
        rank: port.rank,
        #[serde(flatten)]
        gap: gap(window),
        bytes_until_next: window.bytes,
    }
}

fn rail(rail: &Rail, method: WindowMethod, switches: &[Nanos]) -> impl Serialize {
    let windows = rail.window_set();
    let reconfig = switches.iter().filter_map(|&switch| {
        let cost = windows.cost(switch)?;
        Some(json!({"reconfig_ns": switch, "hidden_share": cost.hidden_share, "added_ns": cost.added}))
    });
    object! {
        rail: rail.number,
        offsets_ns: &rail.offsets.raw,
        negative_windows: windows.negative(),
        disjoint_windows: windows.disjoint(),
        quantiles_ns: quantiles(&windows),
        by_size: Value::from_iter(windows.by_size().into_iter().map(of_size)),
        reconfig: Value::from_iter(reconfig),
        circuits: LazyList(move || rail.circuits.iter().map(circuit)),
        windows: LazyList(move || rail.windows.iter().map(window)),
        node_windows: (method == WindowMethod::Measured)
            .then_some(LazyList(move || rail.node_windows().map(node_window))),
    }
}
