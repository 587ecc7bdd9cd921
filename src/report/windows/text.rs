//! The job's windows in a page of text, however many nodes it has.

use std::io::{self, Write};

use super::{QUANTILE_NAMES, QUANTILES};
use crate::analysis::windows::{NodeCost, Rail, Rails, SwitchCost, WindowSet};
use crate::stats::quantile_of;
use crate::text::{counted, percent, printable, some_of, table};
use crate::units::{Bytes, Nanos};

/// Longer lists of sizes are cut to the commonest.
const MAX_SIZES: usize = 8;

pub fn write(out: &mut impl Write, found: &Rails, switches: &[Nanos]) -> io::Result<()> {
    let (rails, nodes) = (counted(found.rails.len(), "rail"), counted(found.nodes.len(), "node"));
    write!(out, "{rails} on {nodes}")?;
    if let Some(iterations) = &found.iterations {
        let source = if iterations.marked { "" } else { " (found from repetition)" };
        write!(out, ", {}{source}", counted(iterations.count(), "whole iteration"))?;
    }
    write!(out, ", by the {} method{}", found.method, if found.simulated { " (simulated run)" } else { "" })?;
    let clock_error = found.clock_error.filter(|&error| error > Nanos::ZERO);
    writeln!(out, "{}", clock_error.map_or(String::new(), |error| format!("; clocks within {error}")))?;
    if let Some(windows) = found.node_windows() {
        of_nodes(out, found, &windows, switches)?;
    }
    of_rails(out, found, switches)?;
    writeln!(out, "\nNodes, in order: {}", printable(&some_of(&found.nodes)))?;
    let offsets = |rail: &Rail| some_of(rail.offsets.iter().map(|offset| format!("{} ns", offset.0)));
    folded(found, offsets)
        .into_iter()
        .try_for_each(|(rails, offsets)| writeln!(out, "Offsets added on {rails}: {offsets}"))
}

fn of_nodes(out: &mut impl Write, found: &Rails, windows: &WindowSet<'_>, switches: &[Nanos]) -> io::Result<()> {
    writeln!(out, "\nNode windows: how long has one node's port to be set anew? Use these to choose a switch.")?;
    if windows.count() == 0 {
        return writeln!(out, "  No port carries two kinds of traffic, so none is ever reconfigured.");
    }
    let volume =
        |windows: &WindowSet<'_>| windows.median_bytes().map_or("-".to_owned(), |bytes| Bytes(bytes).to_string());
    let types = windows.by_type().into_iter();
    let types = types.map(|(kind, windows)| [row(kind, &windows), vec![volume(&windows)]].concat());
    writeln!(out, "{}", quantile_table(&["type"], &["volume"], [row("all", windows)].into_iter().chain(types)))?;
    writeln!(out, "  Volume is the median of what a port then moves until its next window.")?;
    if windows.negative() > 0 {
        writeln!(out, "  In a negative window the port carries both kinds at once. It counts as 0.")?;
    }
    if let Some(pauses) = pauses(windows) {
        writeln!(out, "  The proxy's pause between iterations was taken out of {pauses}.")?;
    }
    for (switch, cost) in switches.iter().filter_map(|&switch| Some((switch, found.node_cost(switch)?))) {
        let NodeCost { hidden_share, port, added, per_iteration } = cost;
        let adds = per_iteration.map_or(format!("{added} in all"), |each| {
            let share = each.share().map_or(String::new(), |share| format!(" ({})", percent(share)));
            format!("{} to an iteration of {}{share}", each.added, each.length)
        });
        let (hidden, port) =
            (percent(hidden_share), format!("{}, rail {}", printable(&found.nodes[port.node]), port.rail));
        writeln!(out, "  A {switch} switch is hidden in {hidden}, and adds {adds} at the worst port: {port}.")?;
    }
    if !switches.is_empty() {
        writeln!(
            out,
            "  That is a sum at one node, not a what-if: delays at other nodes may add to it, and slack may absorb some."
        )?;
    }
    Ok(())
}

fn of_rails(out: &mut impl Write, found: &Rails, switches: &[Nanos]) -> io::Result<()> {
    writeln!(
        out,
        "\nRail-wide windows: how long from any circuit on a rail to the next of another kind, as the Opus study asks?"
    )?;
    let figures = |rail: &Rail| row(rail.circuits.len(), &rail.window_set());
    let rows = folded(found, figures).into_iter().map(|(rails, figures)| [vec![rails], figures].concat());
    writeln!(out, "{}", quantile_table(&["each of", "circuits"], &[], rows))?;
    let windows = found.rail_windows();
    if windows.count() == 0 {
        return writeln!(out, "  No rail carries two kinds of traffic, so none is ever reconfigured.");
    }
    by_type_and_size(out, &windows)?;
    if let (disjoint @ 1.., all) = (windows.disjoint(), windows.count()) {
        writeln!(out, "  Between circuits with no node in common, and so no port's window: {disjoint} of {all}.")?;
    }
    if let Some(pauses) = pauses(&windows) {
        writeln!(out, "  The proxy's pause between iterations, which is no part of the job, is left in {pauses}.")?;
    }
    for &switch in switches {
        let costs = Vec::from_iter(found.rails.iter().filter_map(|rail| rail.window_set().cost(switch)));
        let hidden = range(&costs, |cost| cost.hidden_share, percent);
        let added = range(&costs, |cost| cost.added, |added| added.to_string());
        writeln!(
            out,
            "  A {switch} switch is hidden in {hidden} of a rail's windows, and adds {added} summed over all of them."
        )?;
    }
    Ok(())
}

fn by_type_and_size(out: &mut impl Write, windows: &WindowSet<'_>) -> io::Result<()> {
    let mut sizes = Vec::from_iter(windows.by_size().into_iter().filter_map(|(size, windows)| Some((size?, windows))));
    sizes.sort_by_key(|(_, windows)| std::cmp::Reverse(windows.count()));
    let rarer = sizes.split_off(MAX_SIZES.min(sizes.len())).len();
    sizes.sort_by_key(|&(size, _)| size);
    let types = windows.by_type().into_iter().map(|(kind, windows)| row(kind, &windows));
    let rows = types.chain(sizes.iter().map(|(size, windows)| row(format!("before {size} MiB"), windows)));
    writeln!(out, "\n{}", quantile_table(&["all rails"], &[], rows))?;
    if sizes.is_empty() {
        return Ok(());
    }
    let more = if rarer > 0 { format!(" --json has {} more.", counted(rarer, "size")) } else { String::new() };
    writeln!(out, "  A size is the next circuit's alone, summed over its members, so a send counts at both ends.{more}")
}

/// The columns of `row`, with others before and after them.
fn quantile_table(before: &[&str], after: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    table(&[before, &["windows", "negative"], &QUANTILE_NAMES, after].concat(), 1, rows)
}

fn row(title: impl ToString, windows: &WindowSet<'_>) -> Vec<String> {
    let quantiles = windows.quantiles(QUANTILES).map(|time| time.map_or("-".to_owned(), |time| time.to_string()));
    [&[title.to_string(), windows.count().to_string(), windows.negative().to_string()][..], &quantiles].concat()
}

/// "4 windows (up to 2.000ms)".
fn pauses(windows: &WindowSet<'_>) -> Option<String> {
    windows.pauses().map(|(count, longest)| format!("{} (up to {longest})", counted(count, "window")))
}

/// "1ms to 3ms", or one figure where all read the same.
fn range<T: Copy + PartialOrd>(costs: &[SwitchCost], of: fn(&SwitchCost) -> T, show: fn(T) -> String) -> String {
    let ends = [0.0, 1.0].into_iter().filter_map(|q| quantile_of(costs.iter().map(of), q));
    let mut ends = Vec::from_iter(ends.map(show));
    ends.dedup();
    ends.join(" to ")
}

/// What `show` gives for each rail, once for neighbours that have the same: "rail 0", "rails 1-7".
fn folded<T: Clone + PartialEq>(found: &Rails, show: impl Fn(&Rail) -> T) -> Vec<(String, T)> {
    let shown = Vec::from_iter(found.rails.iter().map(|rail| (rail.number, show(rail))));
    let runs = shown.chunk_by(|(before, a), (after, b)| a == b && before + 1 == *after);
    Vec::from_iter(runs.map(|run| match run {
        [(first, shown), .., (last, _)] => (format!("rails {first}-{last}"), shown.clone()),
        _ => (format!("rail {}", run[0].0), run[0].1.clone()),
    }))
}
