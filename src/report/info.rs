//! A run's structure and totals, for a terminal.

use std::io::{Result, Write};

use crate::text::{counted, printable, table};
use crate::trace::{LoopInfo, RunInfo};
use crate::units::Bytes;

/// Of the loops that stand side by side, only so many are shown: those with most calls.
const MAX_LOOPS: usize = 8;

pub fn text(out: &mut impl Write, info: &RunInfo) -> Result<()> {
    let more_ranks = info.world_size.filter(|&size| size as usize != info.ranks);
    let of = more_ranks.map_or(String::new(), |size| format!(" of {size}"));
    let state = if info.complete { "complete" } else { "incomplete" };
    writeln!(out, "Input:      {}; {state}", printable(&info.source))?;
    let on = info.hosts.map_or(String::new(), |hosts| format!(" on {}", counted(hosts, "host")));
    writeln!(out, "Ranks:      {}{of}{on}", info.ranks)?;
    if let Some(steps) = info.iterations.filter(|_| !info.is_per_iteration) {
        let source = if info.iterations_marked { "as marked" } else { "found from repetition" };
        writeln!(out, "Steps:      {steps}, {source}")?;
    }
    let (size, each) = (Bytes(info.file_bytes), info.file_bytes as f64 / info.operations as f64);
    if info.operations == 0 {
        return writeln!(out, "Operations: none that has a time, in {size}");
    }
    if let Some(loops) = &info.loops {
        writeln!(out, "Calls:      {}, in {size} ({each:.1} bytes each)", info.operations)?;
        return calls(out, info, loops);
    }
    writeln!(out, "Operations: {}, compute included, in {size} ({each:.1} bytes each)", info.operations)?;
    if info.traffic.is_empty() {
        return Ok(());
    }
    let size = |bytes: Option<u64>| bytes.map_or("-".to_owned(), |bytes| Bytes(bytes).to_string());
    let rows = info.traffic.iter().map(|total| vec![total.name.clone(), total.count.to_string(), size(total.bytes)]);
    let over = if info.is_per_iteration { "in one iteration" } else { "in all" };
    writeln!(out, "\nRank {}, {over}:\n{}", info.first_rank, table(&["operation", "count", "size"], 1, rows))
}

fn calls(out: &mut impl Write, info: &RunInfo, loops: &[LoopInfo]) -> Result<()> {
    let rows = info.traffic.iter().map(|total| vec![printable(&total.name).into_owned(), total.count.to_string()]);
    writeln!(out, "\nRank {}, in all:\n{}", info.first_rank, table(&["function", "calls"], 1, rows))?;
    writeln!(out, "\nIts loops:{}", if loops.is_empty() { " none" } else { "" })?;
    nested(out, loops, 1)
}

fn nested(out: &mut impl Write, loops: &[LoopInfo], depth: usize) -> Result<()> {
    let (mut shown, indent) = (Vec::from_iter(loops.iter().enumerate()), "  ".repeat(depth));
    shown.sort_by_key(|(_, one)| std::cmp::Reverse(one.count.saturating_mul(one.calls)));
    shown.truncate(MAX_LOOPS);
    shown.sort_by_key(|&(place, _)| place);
    for (_, LoopInfo { count, calls, first_call, thread, loops }) in shown {
        let thread = if depth == 1 && *thread > 0 { format!(", in thread {thread}") } else { String::new() };
        writeln!(out, "{indent}{count} x {}, from {}{thread}", counted(*calls, "call"), printable(first_call))?;
        nested(out, loops, depth + 1)?;
    }
    if loops.len() > MAX_LOOPS {
        writeln!(out, "{indent}and {}, which --json lists", counted(loops.len() - MAX_LOOPS, "smaller loop"))?;
    }
    Ok(())
}
