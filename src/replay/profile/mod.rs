//! From a typical step of a profile to a plan.

mod groups;
mod own_time;
mod rank;
mod streams;
mod traffic;
mod waits;

use anyhow::{Result, bail, ensure};

use self::groups::StepGroups;
use self::rank::RankOperation;
use self::traffic::SentCollective;
use super::plan::{Plan, ProfileFacts};
use super::thresholds::MAX_NEGLIGIBLE_SHARE;
use crate::analysis::typical_step::{StepCollective, TypicalStep};
use crate::analysis::{self, Findings, Options};
use crate::ids::{TiVec, TrackId, par_map, ti_vec};
use crate::numbering::Numbering;
use crate::program::Comm;
use crate::sets::distinct;
use crate::stats::{mean_length, midpoint_median};
use crate::trace::Timeline;
use crate::units::{Nanos, OpKind, Span};

impl Plan {
    pub fn of_profile(timeline: &Timeline) -> Result<Self> {
        check_whole(timeline)?;
        let findings = analysis::analyze(timeline, Options::listing_none(Span::ALWAYS))?;
        let step = TypicalStep::of(timeline, &findings)?;
        let (collectives, files) = (&step.collectives, timeline.tracks.files());
        ensure!(!collectives.is_empty(), "nothing in {files} was matched across ranks; give every rank's file");
        let sent = Vec::from_iter(collectives.iter().map(|collective| SentCollective::of(timeline, collective)));
        let groups = StepGroups::of(timeline, collectives, &sent);
        let streams = streams::assign(collectives, &sent, &groups.ids, timeline.tracks.len());
        let (library, hosts) = (timeline.library(), timeline.tracks.hosts().of_track);
        let is_host_work = Vec::from_iter(collectives.iter().map(|StepCollective { members, .. }| {
            library == Some("gloo") && members.iter().all(|member| hosts[member.track] == hosts[members[0].track])
        }));

        // For each rank, its collectives and its place among their members.
        let mut parts: TiVec<TrackId, Vec<(usize, usize)>> = ti_vec![Vec::new(); timeline.tracks.len()];
        for (at, collective) in collectives.iter().enumerate() {
            collective.members.iter().enumerate().for_each(|(place, member)| parts[member.track].push((at, place)));
        }
        let programs = par_map(&parts, |track, parts| {
            let mut own_groups = Numbering::default();
            let operations = Vec::from_iter(parts.iter().map(|&(at, place)| {
                let (collective, sent, label) = (&collectives[at], &sent[at], groups.groups[groups.ids[at]].label);
                let (member, group) = (&collective.members[place], own_groups.number(groups.ids[at]));
                RankOperation {
                    member,
                    times: waits::member_times(
                        timeline,
                        (collective, sent),
                        member,
                        &step.ranks[track],
                        is_host_work[at],
                    ),
                    comm: Comm { group, dtype: sent.dtype, traffic: sent.traffic[place].clone() },
                    stream: streams[at],
                    label,
                    is_output: sent.sender == Some(place) || (sent.is_reduction() && label.reduces_gradients()),
                }
            }));
            (rank::instructions(&step.ranks[track], &operations), own_groups.keys)
        });
        let profile = ProfileFacts {
            library: library.map(str::to_owned),
            guessed_waits: programs.iter().map(|((_, guessed), _)| guessed).sum(),
            guessed_data_parallel: groups.guessed_data_parallel,
            ..facts(timeline, &findings, &step, &sent)
        };
        let ranks = programs.into_iter().map(|((instructions, _), groups)| (instructions, groups));
        let plan = Self { profile: Some(profile), ..Self::new(groups.groups, ranks) };
        // Times and sizes of a damaged profile can be anything.
        plan.check()
            .map(|()| plan)
            .map_err(|error| error.context(format!("cannot replay {files}; capture the job again")))
    }
}

/// Waiting for what the profile lacks would be replayed as a rank's own time.
fn check_whole(timeline: &Timeline) -> Result<()> {
    let files = || timeline.tracks.files();
    ensure!(
        !timeline.job.is_network_check,
        "{} are of netcheck, whose rounds are no job; give a job's profile",
        files()
    );
    if let Some(omission) = timeline.completeness.unseen_part() {
        bail!("a replay needs the whole job, and {} are not that: {}", files(), omission.warning().message);
    }
    let is_numbered = timeline.tracks.iter().zip(0..).all(|(track, number)| track.rank.0 == number);
    ensure!(is_numbered && timeline.tracks.len() > 1, "a replay needs every rank's file, and has only {}", files());
    Ok(())
}

fn facts(timeline: &Timeline, findings: &Findings, step: &TypicalStep<'_>, sent: &[SentCollective]) -> ProfileFacts {
    let period = step.duration;
    let durations = if step.durations.is_empty() { &[period][..] } else { &step.durations };
    let matters = |time_of_all: Nanos| time_of_all > period.scaled(MAX_NEGLIGIBLE_SHARE * step.ranks.len() as f64);
    let lacking = Vec::from_iter(step.collectives.iter().zip(sent).filter(|(_, sent)| sent.bytes.is_none()));
    let transfers =
        lacking.iter().flat_map(|(one, _)| one.members.iter().map(|member| member.span.end.since(one.last_start)));
    let has_sizes = sent.iter().any(|sent| sent.bytes > Some(0));
    let lacks_messages = lacking.iter().any(|(_, sent)| matches!(sent.kind, OpKind::SendRecv | OpKind::AllToAll));
    let causes = findings.reported(timeline).into_iter().map(|finding| <&str>::from(finding.cause));
    ProfileFacts {
        step: step.number,
        step_ns: period,
        steps: step.durations.len(),
        unlike_steps: step.unlike_steps,
        median_step_ns: midpoint_median(durations.iter().copied()).unwrap_or_default(),
        mean_step_ns: mean_length(durations),
        findings: distinct(causes).into_iter().map(str::to_owned).collect(),
        collectives: sent.len(),
        lacks_sizes: !lacking.is_empty() && (!has_sizes || lacks_messages || matters(transfers.sum())),
        unsized_collectives: lacking.len(),
        substituted_collectives: sent.iter().filter(|sent| sent.is_substitute).count(),
        has_unmatched_waits: matters(step.unmatched_wait),
        ranks_waiting_unrecorded: findings.unrecorded_waits.len(),
        ..ProfileFacts::default()
    }
}
