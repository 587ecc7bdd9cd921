//! The tables of `--details`: by collective, group, rank and step, and bandwidth.

use std::cmp::Reverse;
use std::io::{Result, Write};

use crate::analysis::Findings;
use crate::ids::{TiVec, TrackId, ti_vec};
use crate::report::facts::{TIME_PARTS, parts, shares, time_of};
use crate::text::{figure, percent, rank_list, table};
use crate::trace::Timeline;
use crate::units::{Bytes, Nanos};

/// Without `--all`, longer tables are cut to this.
const MAX_ROWS: usize = 32;

pub fn tables(out: &mut impl Write, timeline: &Timeline, findings: &Findings) -> Result<()> {
    collectives(out, timeline, findings)?;
    groups(out, timeline, findings)?;
    ranks(out, timeline, findings)?;
    steps(out, findings)?;
    bandwidth(out, findings)
}

/// Keeps as many `rows` as a table shows, those with the least `key`, and says so for its title.
fn cut<T, K: Ord>(findings: &Findings, rows: &mut Vec<T>, which: &str, key: impl FnMut(&T) -> K) -> String {
    let count = rows.len();
    if findings.options.top.is_none() || count <= MAX_ROWS {
        return String::new();
    }
    rows.sort_by_key(key);
    rows.truncate(MAX_ROWS);
    format!("; {MAX_ROWS} of {count}, {which} (--all lists all)")
}

fn time(time: Nanos) -> String {
    format!("{time:#}")
}

fn mean(total: Nanos, ranks: usize) -> String {
    time(total.scaled(1.0 / ranks.max(1) as f64))
}

fn or_dashes<const N: usize>(cells: Option<[String; N]>) -> [String; N] {
    cells.unwrap_or_else(|| ["-"; N].map(str::to_owned))
}

fn collectives(out: &mut impl Write, timeline: &Timeline, findings: &Findings) -> Result<()> {
    if findings.skews.kinds.is_empty() {
        return Ok(());
    }
    let over = format!("> {:#}", findings.options.threshold);
    let header = ["collective", "count", "median skew", "p99 skew", &over, "wait", "transfer"];
    let rows = findings.skews.kinds.iter().map(|kind| {
        vec![
            timeline.names.get(kind.name).to_owned(),
            kind.all.collectives.to_string(),
            time(kind.skews.quantile(0.5)),
            time(kind.skews.quantile(0.99)),
            percent(kind.over_threshold as f64 / kind.all.collectives as f64),
            mean(kind.all.wait, timeline.tracks.len()),
            mean(kind.all.transfer, timeline.tracks.len()),
        ]
    });
    let title = "By collective, with the mean rank's wait and transfer, hidden by compute or not";
    writeln!(out, "\n{title}:\n{}", table(&header, 1, rows))
}

fn groups(out: &mut impl Write, timeline: &Timeline, findings: &Findings) -> Result<()> {
    let mut groups = timeline.communicating_groups();
    if groups.len() < 2 {
        return Ok(());
    }
    let (all_totals, members) = (&findings.skews.groups, timeline.group_tracks());
    let (slow, has_slow) = (findings.transfer_factors(timeline), findings.slow_transfers().is_some());
    // Pipeline pairs wait for each other by design, so their skew says least.
    groups.sort_by_key(|&id| (slow[id].is_none(), !all_totals[id].has_collectives, Reverse(all_totals[id].skew)));
    let cut = cut(findings, &mut groups, "the worst", |_| ());
    let rows = groups.iter().map(|&id| {
        let (group, totals) = (&timeline.groups[id], &all_totals[id]);
        let label = group.label.clone().unwrap_or_else(|| "-".to_owned());
        let [wait, transfer] = [totals.wait, totals.transfer].map(|total| mean(total, members[id].len()));
        [rank_list(group.ranks.iter().copied()), label, totals.collectives.to_string()]
            .into_iter()
            .chain(or_dashes((totals.collectives > 0).then(|| [time(totals.skew), wait, transfer])))
            .chain(has_slow.then(|| slow[id].map_or("-".to_owned(), |factor| format!("{factor:.2} times"))))
            .collect()
    });
    let header = ["group", "label", "count", "total skew", "wait", "transfer", "slow transfer"];
    let table = table(&header[..header.len() - usize::from(!has_slow)], 2, rows);
    writeln!(out, "\nBy group, with the mean member's wait and transfer{cut}:\n{table}")
}

fn ranks(out: &mut impl Write, timeline: &Timeline, findings: &Findings) -> Result<()> {
    let mut faults: TiVec<TrackId, Option<[String; 3]>> = ti_vec![None; timeline.tracks.len()];
    for (straggler, cost) in findings.stragglers() {
        let alone = cost.map_or("-".to_owned(), |cost| format!("+{}", percent(cost.excess())));
        let kind = <&str>::from(straggler.kind).to_owned();
        faults[straggler.track] = Some([kind, format!("{:.2} times", straggler.factor), alone]);
    }
    let (spent, mut tracks) = (&findings.breakdown.ranks, Vec::from_iter(timeline.tracks.keys()));
    let which = "stragglers and those that wait least";
    let cut = cut(findings, &mut tracks, which, |&id| (faults[id].is_none(), spent[id].wait));
    let header =
        [&["rank", "host"][..], &TIME_PARTS, &["came last", "straggler", "own work", "job, by it alone"]].concat();
    let header = &header[..header.len() - if findings.stragglers().next().is_some() { 0 } else { 3 }];
    let rows = tracks.iter().map(|&id| {
        let (track, skews) = (&timeline.tracks[id], &findings.skews.tracks[id]);
        [track.rank.to_string(), track.host.clone().unwrap_or_else(|| "-".to_owned())]
            .into_iter()
            .chain(or_dashes(time_of(findings, id).map(|spent| parts(spent).map(time))))
            .chain([format!("{} of {}", skews.times_last, skews.collectives)])
            .chain(faults[id].clone().into_iter().flatten())
            .collect()
    });
    writeln!(out, "\nBy rank, with each moment counted once{cut}:\n{}", table(header, 2, rows))
}

fn steps(out: &mut impl Write, findings: &Findings) -> Result<()> {
    let mut steps = Vec::from_iter(findings.steps.all.iter().zip(&findings.breakdown.steps));
    if steps.is_empty() {
        return Ok(());
    }
    let cut = cut(findings, &mut steps, "the longest", |(step, _)| Reverse(step.duration));
    let rows = steps.iter().map(|&(step, &spent)| {
        [step.number.to_string(), time(step.duration)].into_iter().chain(shares(spent)).collect()
    });
    let header = [&["step", "duration"][..], &TIME_PARTS].concat();
    writeln!(out, "\nBy step, as shares of all ranks' time{cut}:\n{}", table(&header, 1, rows))
}

fn bandwidth(out: &mut impl Write, findings: &Findings) -> Result<()> {
    let mut kinds = Vec::from_iter(&findings.bandwidth);
    if kinds.is_empty() {
        return Ok(());
    }
    let cut = cut(findings, &mut kinds, "those that move most", |kind| Reverse(kind.bytes.saturating_mul(kind.count)));
    let rows = kinds.iter().map(|kind| {
        vec![
            kind.op.name().to_owned(),
            kind.group.to_string(),
            kind.group_size.to_string(),
            Bytes(kind.bytes).to_string(),
            kind.count.to_string(),
            figure(kind.algbw_gb_s),
            figure(kind.busbw_gb_s),
        ]
    });
    let header = ["collective", "group", "ranks", "size", "count", "algbw", "busbw"];
    writeln!(out, "\nBandwidth in GB/s, from transfer time alone{cut}:\n{}", table(&header, 2, rows))
}
