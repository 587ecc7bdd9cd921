//! Each finding in words: its cause and ranks, what mending it would save, what shows it, and what to check.

use std::collections::BTreeSet;

use crate::analysis::{Cause, Findings, ReportedFinding};
use crate::text::{percent, rank_list, sentence, some_of};
use crate::trace::Timeline;
use crate::units::Rank;

/// Less would be shown as 0.0%.
const MIN_SHOWN_SAVING: f64 = 0.0005;
/// The ranks of more hosts than this are no sign of a bad host.
const MAX_NAMED_HOSTS: usize = 2;

/// Whole sentences.
pub struct FindingWords {
    pub title: String,
    /// The title's two parts, which are no sentences: the cause with its place, and the share that it would save.
    pub fault: String,
    pub share: Option<String>,
    /// `None` where the verdict gives it.
    pub evidence: Option<String>,
    pub advice: String,
}

/// The costliest first.
pub fn words(timeline: &Timeline, findings: &Findings) -> Vec<FindingWords> {
    Vec::from_iter(findings.reported(timeline).iter().map(|finding| {
        let (fault, share) = (fault(timeline, finding), share(finding));
        let saving = share.iter().map(|share| format!(": without it, the job would take {share} less time"));
        FindingWords {
            title: sentence(&format!("{fault}{}", String::from_iter(saving))),
            fault,
            share,
            evidence: (finding.cause != Cause::Hang).then(|| sentence(&finding.explanation.evidence)),
            advice: format!("Next: {}.", finding.explanation.advice),
        }
    }))
}

pub fn cause_name(cause: Cause) -> &'static str {
    match cause {
        Cause::SlowCompute => "slow compute",
        Cause::HostDelay => "host delay",
        Cause::Pauses => "pauses",
        Cause::LoadImbalance => "load imbalance",
        Cause::HeavyStage => "a heavy stage",
        Cause::SlowTransfer => "slow transfer",
        Cause::Hang => "a hang",
        Cause::StartUp => "start-up",
    }
}

fn fault(timeline: &Timeline, finding: &ReportedFinding<'_>) -> String {
    let causes = Vec::from_iter([&finding.cause].into_iter().chain(finding.or_causes).map(|&cause| cause_name(cause)));
    let since = finding.from_step.map_or(String::new(), |step| format!(", from step {step}"));
    format!("{}{}{since}", causes.join(" or "), place(timeline, &finding.ranks))
}

fn share(finding: &ReportedFinding<'_>) -> Option<String> {
    finding.saving.map(|saving| match finding.cause {
        _ if saving < MIN_SHOWN_SAVING => "under 0.1%".to_owned(),
        Cause::SlowTransfer => format!("at least {}", percent(saving)),
        _ => percent(saving),
    })
}

/// " on ranks 4, 5 (node1)", or nothing.
fn place(timeline: &Timeline, ranks: &[Rank]) -> String {
    let tracks = timeline.tracks.of_ranks(ranks);
    let hosts: Option<BTreeSet<&String>> = tracks.map(|track| timeline.tracks[track].host.as_ref()).collect();
    let list = rank_list(ranks.iter().copied());
    match hosts {
        _ if ranks.is_empty() => String::new(),
        Some(hosts) if hosts.len() <= MAX_NAMED_HOSTS => format!(" on {list} ({})", some_of(hosts)),
        _ => format!(" on {list}"),
    }
}
