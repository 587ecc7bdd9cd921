//! What `netcheck` found, for a terminal.

use std::collections::BTreeSet;

use super::facts::Fact;
use crate::stats::median;
use crate::text::{counted, figure, printable, sentence, some_of, table};
use crate::trace::network::{FaultKind, NetworkFault, NetworkSummary, NetworkVerdict, SweepRow};
use crate::units::Bytes;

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
    let mut lines = Vec::from_iter(facts(network).map(|(label, line)| format!("{:12}{line}", format!("{label}:"))));
    lines.push(format!("Verdict:    {}.", headline(network)));
    lines.extend(network.faults.iter().take(MAX_FAULTS).map(|one| format!("  {}", fault(one))));
    let more = network.faults.len().saturating_sub(MAX_FAULTS);
    lines.extend((more > 0).then(|| format!("  summary.json has {more} more.")));
    lines.extend((!network.drain.is_empty()).then(|| format!("Drain:      {}", network.drain)));
    Vec::from_iter(lines.iter().map(|line| printable(line))).join("\n")
}

pub fn facts(network: &NetworkSummary) -> impl Iterator<Item = Fact> {
    let all = [("Pairs", pairs(network)), ("Load", load(network)), ("Uplinks", uplinks(network))];
    all.into_iter().filter_map(|(label, line)| Some((label, line?)))
}

fn pairs(network: &NetworkSummary) -> Option<String> {
    let (usual, latency) = (figure(network.usual_gb_s?), median(network.pairs.iter().map(|pair| pair.latency_ns))?);
    let slowest = network.pairs.iter().min_by(|a, b| a.gb_s.total_cmp(&b.gb_s))?;
    let rails = counted(BTreeSet::from_iter(network.pairs.iter().map(|pair| pair.rail)).len(), "rail");
    Some(format!(
        "{usual} GB/s and {latency} are usual, of {} on {rails}. The slowest has {}, from {} to {}",
        network.pairs.len(),
        figure(slowest.gb_s),
        slowest.from,
        slowest.to
    ))
}

fn load(network: &NetworkSummary) -> Option<String> {
    let usual = figure(median(network.load_gb_s.iter().copied())?);
    Some(format!("{usual} GB/s for each host while one half sends to the other"))
}

fn uplinks(network: &NetworkSummary) -> Option<String> {
    let sound = Vec::from_iter(network.uplinks.iter().filter(|uplink| !network.is_faulty(uplink)));
    let (ratio, gb_s) = median(sound.iter().map(|uplink| (uplink.oversubscription, uplink.gb_s)))?;
    Some(format!("{} oversubscribed {ratio:.1} to 1, at {} GB/s", sound.len(), figure(gb_s)))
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
