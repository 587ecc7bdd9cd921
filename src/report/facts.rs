//! A job in a few labelled lines: where its time goes, and what was read.

use std::collections::HashSet;

use crate::analysis::{Findings, TimeSpent};
use crate::ids::TrackId;
use crate::text::{counted, percent, some_of};
use crate::trace::Timeline;
use crate::units::Nanos;

/// A label, and what follows it.
pub type Fact = (&'static str, String);

pub const TIME_PARTS: [&str; 4] = ["compute", "transfer", "wait", "idle"];

/// In the order of `TIME_PARTS`.
pub fn parts(time: TimeSpent) -> [Nanos; 4] {
    [time.compute, time.transfer, time.wait, time.idle]
}

/// `None` if no event of that rank has a time, as in most flight-recorder dumps.
pub fn time_of(Findings { breakdown, skews, .. }: &Findings, track: TrackId) -> Option<TimeSpent> {
    Some(breakdown.ranks[track]).filter(|time| time.total() > Nanos::ZERO || skews.tracks[track].collectives > 0)
}

/// Whether any rank's time is known.
pub fn has_times(findings: &Findings) -> bool {
    findings.breakdown.ranks.keys().any(|track| time_of(findings, track).is_some())
}

/// Each of `TIME_PARTS` as a share of them all.
pub fn shares(time: TimeSpent) -> [String; 4] {
    let total = time.total().as_f64().max(1.0);
    parts(time).map(|part| percent(part.as_f64() / total))
}

pub fn of(timeline: &Timeline, findings: &Findings) -> Vec<Fact> {
    let input = ("Input", input(timeline));
    if !has_times(findings) {
        return vec![("Time", "not known, nor are steps and skew, since no event has a time".to_owned()), input];
    }
    let ideal = findings.ideal_slowdown().map(|slowdown| {
        ("Ideal", format!("the job takes {slowdown:.2} times as long as with even work and typical transfers"))
    });
    let read =
        [("Steps", steps(findings)), input, ("Matched", matched(timeline, findings)), ("Clocks", clocks(timeline))];
    time(timeline, findings).into_iter().chain(ideal).chain(read).collect()
}

fn time(timeline: &Timeline, findings: &Findings) -> Option<Fact> {
    let mean = findings.breakdown.mean();
    let [compute, transfer, wait, idle] = shares(mean);
    let own = match timeline.capabilities.records_compute() {
        true => format!("{compute} compute, {idle} idle"),
        false => {
            let share = (mean.compute + mean.idle).as_f64() / mean.total().as_f64().max(1.0);
            format!("{} outside communication", percent(share))
        }
    };
    let line = format!("{own}, {wait} waiting for others, {transfer} exposed transfer, of {:#} a rank", mean.total());
    (mean.total() > Nanos::ZERO).then_some(("Time", line))
}

fn input(timeline: &Timeline) -> String {
    let hosts: HashSet<Option<&String>> = timeline.tracks.iter().map(|track| track.host.as_ref()).collect();
    let on = if hosts.contains(&None) { String::new() } else { format!(" on {}", counted(hosts.len(), "host")) };
    let numbered = if timeline.job.ranks_assumed { ", numbered by host, device and pid" } else { "" };
    format!("{}; {}{on}{numbered}", timeline.job.source, counted(timeline.tracks.len(), "rank"))
}

fn matched(timeline: &Timeline, findings: &Findings) -> String {
    let groups = timeline.communicating_groups();
    let inferred = match groups.iter().filter(|&&group| timeline.groups[group].inferred).count() {
        0 => String::new(),
        all if all == groups.len() => " (inferred)".to_owned(),
        some => format!(" ({some} inferred)"),
    };
    format!(
        "{} in {}{inferred}; {} unmatched",
        counted(findings.skews.total.collectives, "collective"),
        counted(groups.len(), "group"),
        counted(findings.unmatched_events, "event")
    )
}

fn clocks(timeline: &Timeline) -> String {
    let clocks: HashSet<_> = timeline.tracks.iter().map(|track| track.clock_id).collect();
    let error = timeline.tracks.clock_error();
    let how = if timeline.tracks.iter().any(|track| track.clock.is_shifted()) { "aligned" } else { "as recorded" };
    match clocks.len() {
        1 => "one for all ranks".to_owned(),
        count if error == Nanos::ZERO => format!("{count}, {how}"),
        count => format!("{count}, {how}, each within {error:#} of the first rank's"),
    }
}

fn steps(Findings { steps, breakdown, .. }: &Findings) -> String {
    let (Some(median), Some(longest)) =
        (steps.median_duration(), steps.all.iter().rev().max_by_key(|step| step.duration))
    else {
        return "none are marked, and nothing repeats regularly".to_owned();
    };
    let source = if steps.marked { "as marked" } else { "found from repetition" };
    let slow = match (breakdown.slow_from_step, &breakdown.slow_steps[..]) {
        (Some(step), _) => format!("; slower from step {step} on"),
        (None, []) => String::new(),
        (None, slow) => format!("; slow: {}", some_of(slow)),
    };
    let (length, number) = (longest.duration, longest.number);
    match steps.all.len() {
        1 => format!("1, {source}, of {median:#}"),
        count => format!("{count}, {source}; median {median:#}, longest {length:#} (step {number}){slow}"),
    }
}
