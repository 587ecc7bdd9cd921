//! What `netcheck` found, for a terminal.

use std::collections::BTreeSet;

use crate::stats::median;
use crate::text::{counted, figure, printable, sentence, some_of, table};
use crate::trace::network::{FaultKind, NetworkFault, NetworkSummary, NetworkVerdict, SweepRow};
use crate::trace::summary::RankPlace;
use crate::units::{Bytes, OpKind};

const MAX_FAULTS: usize = 32;

pub fn headline(network: &NetworkSummary) -> String {
    match (network.verdict, &network.faults[..]) {
        (NetworkVerdict::Healthy, _) => "healthy. No link is slower than its like".to_owned(),
        (NetworkVerdict::Undecided, _) => "undecided. No fault was found, and not all could be ruled out".to_owned(),
        (_, []) => "collectives give wrong values".to_owned(),
        (_, faults) => format!("the network has {}", counted(faults.len(), "fault")),
    }
}

pub fn text(network: &NetworkSummary) -> String {
    let mut lines = Vec::from_iter([pairs(network), load(network), uplinks(network)].into_iter().flatten());
    lines.push(format!("Verdict:    {}.", headline(network)));
    lines.extend(network.faults.iter().take(MAX_FAULTS).map(|one| format!("  {}", fault(one))));
    let more = network.faults.len().saturating_sub(MAX_FAULTS);
    lines.extend((more > 0).then(|| format!("  summary.json has {more} more.")));
    lines.extend((!network.drain.is_empty()).then(|| format!("Drain:      {}", network.drain)));
    Vec::from_iter(lines.iter().map(|line| printable(line))).join("\n")
}

fn pairs(network: &NetworkSummary) -> Option<String> {
    let (usual, latency) = (figure(network.usual_gb_s?), median(network.pairs.iter().map(|pair| pair.latency_ns))?);
    let slowest = network.pairs.iter().min_by(|a, b| a.gb_s.total_cmp(&b.gb_s))?;
    let rails = counted(BTreeSet::from_iter(network.pairs.iter().map(|pair| pair.rail)).len(), "rail");
    Some(format!(
        "Pairs:      {usual} GB/s and {latency} are usual, of {} on {rails}. The slowest has {}, from {} to {}",
        network.pairs.len(),
        figure(slowest.gb_s),
        slowest.from,
        slowest.to
    ))
}

fn load(network: &NetworkSummary) -> Option<String> {
    let usual = figure(median(network.load_gb_s.iter().copied())?);
    Some(format!("Load:       {usual} GB/s for each host while one half sends to the other"))
}

fn uplinks(network: &NetworkSummary) -> Option<String> {
    let sound = Vec::from_iter(network.uplinks.iter().filter(|uplink| !network.is_faulty(uplink)));
    let (ratio, gb_s) = median(sound.iter().map(|uplink| (uplink.oversubscription, uplink.gb_s)))?;
    Some(format!("Uplinks:    {} oversubscribed {ratio:.1} to 1, at {} GB/s", sound.len(), figure(gb_s)))
}

pub fn fault(NetworkFault { kind, hosts, rails, gb_s, expected_gb_s }: &NetworkFault) -> String {
    let (names, on) = (some_of(hosts), if rails.len() > 1 { "rails" } else { "rail" });
    let rails = if rails.iter().any(|&rail| rail > 0) { format!(" on {on} {}", some_of(rails)) } else { String::new() };
    let speed = format!("{} GB/s{rails}, and not {}", figure(*gb_s), figure(expected_gb_s.unwrap_or(0.0)));
    match kind {
        FaultKind::Unreachable => format!("{names} cannot be reached."),
        FaultKind::Host => format!("{names} sends and receives at {speed}."),
        FaultKind::HostSend => format!("{names} sends at {speed}."),
        FaultKind::HostReceive => format!("{names} receives at {speed}."),
        FaultKind::Uplink => sentence(&format!("the uplink of {names} carries {speed}")),
        FaultKind::Pair if *gb_s == 0.0 => format!("{} cannot reach each other.", hosts.join(" and ")),
        FaultKind::Pair => {
            sentence(&format!("the path between {} carries {speed}. Keep the two apart", hosts.join(" and ")))
        }
        FaultKind::BelowExpected => sentence(&format!("pairs of {names} reach {speed} as --expect-gb-s asks")),
    }
}

pub fn sweep_table(rows: &[SweepRow]) -> String {
    let cells = |row: &SweepRow| {
        let values =
            if row.wrong == 0 { "right".to_owned() } else { format!("wrong on {}", counted(row.wrong, "rank")) };
        vec![
            row.op.name().to_owned(),
            Bytes(row.bytes).to_string(),
            row.ns.to_string(),
            figure(row.algbw_gb_s),
            figure(row.busbw_gb_s),
            values,
        ]
    };
    table(&["operation", "size", "time", "algbw GB/s", "busbw GB/s", "values"], 1, rows.iter().map(cells))
}

/// With the columns and the closing lines of nccl-tests. Small figures keep their digits, where it would print 0.00.
pub fn nccl_tests(op: OpKind, rows: &[SweepRow], places: &[RankPlace]) -> String {
    let (program, reduction) = match op {
        OpKind::AllToAll => ("alltoall", "none"),
        OpKind::AllGather => (op.name(), "none"),
        _ => (op.name(), "sum"),
    };
    let line = |mark: &str, [size, count, kind, reduction, root]: [&str; 5], [time, algbw, busbw, wrong]: [&str; 4]| {
        let figures = format!(" {time:>9} {algbw:>9} {busbw:>9} {wrong:>6}");
        format!("{mark}{size:>11} {count:>13} {kind:>9} {reduction:>7} {root:>7}{figures}{figures}")
    };
    let (mut lines, ranks) = (vec![format!("# Collective test starting: {program}_perf")], places.len() as u64);
    lines.extend(places.iter().map(|place| format!("#  Rank {:>2} on {}", place.rank.0, printable(&place.host))));
    lines.extend([
        "# Calls are made out of place only. The in-place columns repeat those figures.".to_owned(),
        format!("#{:>76}{:>35}", "out-of-place", "in-place"),
        line("#", ["size", "count", "type", "redop", "root"], ["time", "algbw", "busbw", "#wrong"]),
        line("#", ["(B)", "(elements)", "", "", ""], ["(us)", "(GB/s)", "(GB/s)", ""]),
    ]);
    for row in rows {
        let count = row.bytes / size_of::<f32>() as u64 / if op == OpKind::AllReduce { 1 } else { ranks };
        let figures =
            [figure(row.ns.as_f64() / 1e3), figure(row.algbw_gb_s), figure(row.busbw_gb_s), row.wrong.to_string()];
        let start = [&*row.bytes.to_string(), &count.to_string(), "float", reduction, "-1"].map(str::to_owned);
        lines.push(line(" ", start.each_ref().map(String::as_str), figures.each_ref().map(String::as_str)));
    }
    let wrong = rows.iter().filter(|row| row.wrong > 0).count();
    let mean = rows.iter().map(|row| row.busbw_gb_s).sum::<f64>() / rows.len().max(1) as f64;
    lines.push(format!("# Out of bounds values : {wrong} {}", if wrong == 0 { "OK" } else { "FAILED" }));
    lines.push(format!("# Avg bus bandwidth    : {}\n#", figure(mean)));
    lines.join("\n")
}
