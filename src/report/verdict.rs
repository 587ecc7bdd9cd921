//! The verdict in words: who is late, how often, and at what cost.

use crate::analysis::{Cost, Findings, Lateness, Links, Straggler, Verdict};
use crate::text::{counted, rank_list, some_of};
use crate::trace::{Timeline, Track, Warning, Work};

const MOST_DESCRIBED: usize = 8;

pub struct Words {
    pub headline: String,
    /// Whole sentences.
    pub details: Vec<String>,
}

pub fn words(timeline: &Timeline, findings: &Findings) -> Words {
    match findings.verdict {
        Verdict::Straggler => {
            let mut words = stragglers(timeline, findings);
            words.details.extend(slow_transfers(timeline, findings));
            words
        }
        Verdict::Hang => {
            let mut words = super::hang::words(findings.hang.as_ref().expect("the verdict comes from it"));
            if !findings.stragglers.is_empty() {
                words.details.push("Before the hang:".to_owned());
                words.details.extend(stragglers(timeline, findings).details);
            }
            words
        }
        Verdict::SlowTransfer => Words {
            headline: match &findings.links.slow_hosts.concat()[..] {
                hosts @ [_, ..] if hosts.len() == findings.links.slow_hosts.len() => {
                    format!("transfers to and from {} are slow", some_of(hosts))
                }
                _ => "some groups' transfers are slow".to_owned(),
            },
            details: slow_transfers(timeline, findings),
        },
        Verdict::Healthy => Words {
            headline: "healthy. No rank is holding the job up".to_owned(),
            details: Vec::from_iter(findings.slowest_cleared.map(|(_, factor)| {
                format!("Every rank's own work is within {} of a healthy rank's.", percent((factor - 1.0).max(0.001)))
            })),
        },
        Verdict::Undecided => {
            let explains = |warning: &&Warning| {
                warning.leaves_job_partial()
                    || matches!(warning, Warning::TooLittleEvidence(_) | Warning::Unmatched { .. })
            };
            let reasons = findings.warnings.iter().filter(explains).map(|warning| sentence(&warning.to_string()));
            Words { headline: "undecided".to_owned(), details: reasons.collect() }
        }
    }
}

fn stragglers(timeline: &Timeline, findings: &Findings) -> Words {
    let mut ranks: Vec<_> = findings.stragglers.iter().map(|straggler| timeline.tracks[straggler.track].rank).collect();
    ranks.sort_unstable();
    let alone = ranks.len() == 1;
    let mut details = Vec::new();
    for straggler in findings.stragglers.iter().take(MOST_DESCRIBED) {
        let tally = &findings.skews.tracks[straggler.track];
        details.push(format!(
            "Rank {} {}.",
            rank_on_host(&timeline.tracks[straggler.track]),
            fault(timeline, straggler)
        ));
        let waited =
            straggler.cost.map_or(String::new(), |cost| format!(", and made others wait {} in all", cost.wait));
        details.push(format!(
            "It arrived last in {} of {}{waited}.",
            tally.times_last,
            counted(tally.collectives, "collective")
        ));
        if let Some(cost) = straggler.cost.filter(|_| !alone) {
            details.push(format!("Alone it would make the job {} longer.", percent(cost.slowdown - 1.0)));
        }
    }
    if ranks.len() > MOST_DESCRIBED {
        details.push(format!("--json describes the other {}.", ranks.len() - MOST_DESCRIBED));
    }
    let (list, verb) = (rank_list(ranks), if alone { "is" } else { "are" });
    details.extend(findings.cost.map(|Cost { slowdown, .. }| {
        format!("With {list} healthy, this job would take {} less time.", percent(1.0 - 1.0 / slowdown))
    }));
    Words { headline: format!("{list} {verb} holding the job up"), details }
}

fn slow_transfers(timeline: &Timeline, findings: &Findings) -> Vec<String> {
    let Links { slow_groups, slow_hosts } = &findings.links;
    let Some(slowest) = slow_groups.first() else { return Vec::new() };
    let mut details = vec![format!(
        "Once all members have arrived, transfers take longer in {} than in like ones: {:.2} times as long in that of {}.",
        counted(slow_groups.len(), "group"),
        slowest.factor,
        rank_list(timeline.groups[slowest.group].ranks.iter().copied())
    )];
    for hosts in slow_hosts {
        details.push(match &hosts[..] {
            [host] => format!("The slow groups have {host} in common, and it is in no healthy one. Check its links."),
            _ => format!(
                "These groups cannot tell {} apart. A layout that pairs each host with two others would: run \
                 `hybrid_2d` with one stage on each host (--pp equal to the number of hosts, 4 or more).",
                some_of(hosts)
            ),
        });
    }
    if slow_hosts.is_empty() {
        details.push(match timeline.tracks.iter().all(|track| track.host.is_some()) {
            true => {
                "No host is in slow groups only, so look at those ranks' own ports, and at the switches between them."
                    .to_owned()
            }
            false => "The files name no hosts; --json marks every slow group.".to_owned(),
        });
    }
    details
}

fn fault(timeline: &Timeline, straggler: &Straggler) -> String {
    let Straggler { factor, stalls, .. } = straggler;
    let work = if timeline.work == Work::Profiled { "own work" } else { "compute" };
    let slow = format!("its {work} takes {factor:.2} times as long as a healthy rank's");
    let stalled = format!("{}, {} in all", counted(stalls.count, "stall"), stalls.total);
    match straggler.kind {
        Lateness::Steady if *factor < 1.01 => format!("is steadily late: {stalled}"),
        Lateness::Steady => format!("is steadily slow: {slow}"),
        Lateness::Intermittent if *factor < 1.02 => format!("stalls now and then: {stalled}"),
        Lateness::Intermittent => format!("stalls now and then: {stalled}; between them {slow}"),
    }
}

/// "5 on node3", or "5".
pub fn rank_on_host(track: &Track) -> String {
    track.host.as_ref().map_or(track.rank.to_string(), |host| format!("{} on {host}", track.rank))
}

pub fn percent(share: f64) -> String {
    format!("{:.*}%", usize::from(share < 0.0995), 100.0 * share)
}

pub fn sentence(text: &str) -> String {
    let mut letters = text.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).chain(['.']).collect()
}
