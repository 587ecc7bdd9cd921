//! Judges a real job's ranks by those that do the same work.

use anyhow::Result;
use rayon::prelude::*;

use super::intervals::{self, GroupRecord, Interval};
use super::snapshots::Snapshots;
use super::stalls::{self, Pattern};
use super::standing::{self, Standing};
use super::thresholds::*;
use super::unrecorded::{self, Late};
use super::{Blame, Healing, Lateness, Stalls, Suspect, comparable, stages, work};
use crate::analysis::sets::Sets;
use crate::analysis::sweep::{Collective, RankTimes};
use crate::text::{counted, rank_list};
use crate::trace::{StepSource, Timeline, Warning};
use crate::units::{Nanos, Rank, Span};

/// What is found of one rank.
enum Finding<'a> {
    /// Its own time is too long in every step.
    Slow(&'a Standing<'a>),
    /// Its compute is, while its peers idle as long outside any recorded communication.
    SlowAmidIdle(&'a Standing<'a>),
    Stalling(&'a Standing<'a>, Pattern),
    MoreWork,
    /// It is slower than its peers, but their times scatter too much to say that it always is.
    Unsure(&'a Standing<'a>),
    /// It is slow by this factor, as a CPU's core may be for a while.
    OnSlowCore(f64),
    Cleared(f64),
    Unjudged,
}

/// A group whose members do the same work.
struct Comparable<'a> {
    tracks: Vec<usize>,
    label: Option<&'a str>,
    intervals: Vec<Interval>,
}

/// What is gathered while the collectives go by.
pub struct Gathered {
    /// For each group.
    records: Vec<GroupRecord>,
    /// Only of an MPI program.
    snapshots: Option<Snapshots>,
}

impl Gathered {
    pub fn new(timeline: &Timeline) -> Self {
        let snapshots = (!timeline.records_compute()).then(|| Snapshots::new(timeline.tracks.len()));
        Self { records: vec![GroupRecord::default(); timeline.groups.len()], snapshots }
    }

    pub fn add(&mut self, timeline: &Timeline, collective: &Collective<'_>) {
        self.records[collective.group as usize].add(timeline, collective);
        self.snapshots.iter_mut().for_each(|snapshots| snapshots.add(timeline, collective));
    }

    fn comparable<'a>(&self, timeline: &'a Timeline, times: &[RankTimes], window: Span) -> Vec<Comparable<'a>> {
        let tracks = timeline.group_tracks();
        let groups = comparable::groups(timeline, &self.records, &tracks);
        // The ranks of a solver send to their neighbours, and are no stages for that.
        if let Some(snapshots) = self.snapshots.as_ref().filter(|_| groups.is_empty()) {
            let all = Vec::from_iter(0..timeline.tracks.len());
            let intervals = intervals::of(timeline, &all, times, window, || snapshots.intervals());
            return vec![Comparable { tracks: all, label: None, intervals }];
        }
        let with_intervals = |group: usize| {
            let (record, tracks) = (&self.records[group], &tracks[group]);
            let unmarked = || intervals::between_sync_points(record, tracks.len(), &times[tracks[0]]);
            let intervals = intervals::of(timeline, tracks, times, window, unmarked);
            Comparable { tracks: tracks.clone(), label: timeline.groups[group].label.as_deref(), intervals }
        };
        groups.into_par_iter().map(with_intervals).collect()
    }
}

/// `times` has each track's.
pub fn judge(timeline: &Timeline, gathered: &Gathered, times: &[RankTimes], window: Span) -> Result<Blame> {
    let comparable = gathered.comparable(timeline, times, window);
    let mut groups: Vec<Vec<Standing>> =
        comparable.par_iter().map(|group| standing::of(&group.tracks, &group.intervals)).collect();
    standing::share_scatter(&mut groups, |group| (comparable[group].tracks.len(), comparable[group].label));
    let mut standings: Vec<Vec<&Standing>> = vec![Vec::new(); timeline.tracks.len()];
    groups.iter().flatten().for_each(|standing| standings[standing.track].push(standing));
    // Every group of a rank sees its stalls. The one that sees most has them apart from noise.
    let clearest: Vec<&Standing> =
        standings.iter().filter_map(|own| own.iter().copied().max_by_key(|one| one.stalled())).collect();
    let findings: Vec<Finding> = standings.par_iter().map(|own| find(timeline, own, &clearest)).collect();

    let mut blame = Blame { peers: peers(timeline, &comparable), ..Blame::default() };
    name_suspects(timeline, &findings, times, &mut blame)?;
    name_slow_stages(timeline, window, times, &mut blame);
    note_the_rest(timeline, &findings, &clearest, &mut blame);
    note_fast_ranks(timeline, &groups, &mut blame);
    let unjudged = ranks_where(timeline, &findings, |finding| matches!(finding, Finding::Unjudged));
    let is_named = |rank: &Rank| blame.suspects.iter().any(|suspect| timeline.tracks[suspect.track].rank == *rank);
    let unjudged: Vec<Rank> = unjudged.into_iter().filter(|rank| !is_named(rank)).collect();
    if !unjudged.is_empty() {
        let why = why_unjudged(timeline, &gathered.records, comparable.is_empty());
        blame.doubt(format!("{} can be neither named nor cleared: {why}", rank_list(unjudged)));
    }
    Ok(blame)
}

/// For each track, the first that is known to do the same work.
fn peers(timeline: &Timeline, comparable: &[Comparable]) -> Vec<usize> {
    let mut sets = Sets::new(timeline.tracks.len());
    for members in comparable.iter().map(|group| &group.tracks) {
        members.iter().for_each(|&track| sets.join(members[0], track));
    }
    (0..timeline.tracks.len()).map(|track| sets.find(track)).collect()
}

/// `own` are one rank's standings, and `clearest` has one of each judged rank, in order of track.
fn find<'a>(timeline: &Timeline, own: &[&'a Standing<'a>], clearest: &[&'a Standing<'a>]) -> Finding<'a> {
    let slowest = |of: &dyn Fn(&Standing) -> Option<f64>| {
        own.iter().filter_map(|&one| Some((of(one)?, one))).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, one)| one)
    };
    let Some(worst) = slowest(&|one| Some(one.own.factor)) else { return Finding::Unjudged };
    let has_more_work =
        |one: &Standing, lost| work::explains(timeline, one, &Vec::from_iter(0..one.intervals.len()), lost);
    let is_steadily_slow = |one: &Standing| is_slow(timeline, one) && !pace_may_be_the_cores(timeline, one);
    if let Some(one) = slowest(&|one| is_steadily_slow(one).then_some(one.own.factor)) {
        return if has_more_work(one, one.own_excess()) { Finding::MoreWork } else { Finding::Slow(one) };
    }
    if let Some(one) = slowest(&|one| is_slow_amid_idle(timeline, one).then_some(one.compute.factor)) {
        return if has_more_work(one, one.compute_excess()) { Finding::MoreWork } else { Finding::SlowAmidIdle(one) };
    }
    let one = clearest[clearest.partition_point(|other| other.track < worst.track)];
    if let Some(pattern @ (Pattern::Recurring | Pattern::LastingFrom(_))) = stalls::pattern(one, clearest) {
        let factor = factor_from(one, 0);
        if may_be_the_core(timeline, one, factor, one.stalled(), one.compute_stalled()) {
            return Finding::OnSlowCore(factor);
        }
        let stalled: Vec<usize> = one.stalls.iter().map(|stall| stall.interval).collect();
        return if work::explains(timeline, one, &stalled, one.stalled()) {
            Finding::MoreWork
        } else {
            Finding::Stalling(one, pattern)
        };
    }
    match worst.own.factor {
        factor if factor <= 1.0 + slow_share(timeline, worst) => Finding::Cleared(factor),
        _ if has_more_work(worst, worst.own_excess()) => Finding::MoreWork,
        factor if pace_may_be_the_cores(timeline, worst) => Finding::OnSlowCore(factor),
        _ => Finding::Unsure(worst),
    }
}

fn slow_share(timeline: &Timeline, one: &Standing) -> f64 {
    if timeline.tracks[one.track].device.is_some() { SLOW_SHARE } else { SLOW_SHARE_ON_CPU }
}

/// A rank `lost` some time by being slow by `factor`, and so much of it `computing`. No core makes a rank idle.
fn may_be_the_core(timeline: &Timeline, one: &Standing, factor: f64, lost: Nanos, computing: Nanos) -> bool {
    let is_work = !timeline.records_compute() || computing >= lost.scaled(EXPLAINED_SHARE);
    timeline.tracks[one.track].device.is_none() && is_work && factor < 1.0 + MAX_CORE_SHARE
}

fn pace_may_be_the_cores(timeline: &Timeline, one: &Standing) -> bool {
    let factor = one.own.factor;
    may_be_the_core(timeline, one, factor, one.own_excess(), one.compute_excess())
        && factor - 1.0 < CORE_SCATTERS * one.own.scatter()
}

fn is_slow(timeline: &Timeline, one: &Standing) -> bool {
    let is_on_gpu = timeline.tracks[one.track].device.is_some();
    let has_slow_kernels =
        is_on_gpu && one.compute.is_significant() && one.compute.factor > 1.0 + one.compute.slow_share_if_exact;
    (one.own.is_significant() && one.own.factor > 1.0 + slow_share(timeline, one))
        || (has_slow_kernels && one.own_excess() >= one.compute_excess().scaled(EXPLAINED_SHARE))
}

fn is_slow_amid_idle(timeline: &Timeline, one: &Standing) -> bool {
    timeline.records_compute()
        && (timeline.tracks[one.track].device.is_some() || one.compute.factor > 1.0 + MAX_CORE_SHARE)
        && one.compute.is_significant()
        && one.compute_excess() > one.own_time.scaled(SLOW_SHARE)
        && one.own_excess() < one.compute_excess().scaled(EXPLAINED_SHARE)
}

fn name_suspects(timeline: &Timeline, findings: &[Finding], times: &[RankTimes], blame: &mut Blame) -> Result<()> {
    // Between MPI calls, work and idling look alike.
    let late = findings.iter().filter(|_| timeline.records_compute()).filter_map(lateness);
    let waiting = unrecorded::waiting(&Vec::from_iter(late), times);
    let mut in_unrecorded_waits: Vec<usize> = waiting.clone();
    for finding in findings {
        let (one, kind, factor, from_step) = match *finding {
            Finding::Slow(one) => (one, kind_of_slow(one), one.own.factor, None),
            Finding::SlowAmidIdle(one) => {
                in_unrecorded_waits.extend(one.tracks.iter().filter(|&&peer| peer != one.track));
                (one, Lateness::Steady, one.compute.factor, None)
            }
            Finding::Stalling(one, Pattern::LastingFrom(first)) => {
                (one, Lateness::Steady, factor_from(one, first), one.stalls[first].step)
            }
            Finding::Stalling(one, _) => (one, Lateness::Intermittent, one.own.factor, None),
            _ => continue,
        };
        if !waiting.contains(&one.track) {
            let only_stalls = matches!(finding, Finding::Stalling(..));
            let (healed, stalls) = (
                if only_stalls { 1.0 } else { factor },
                Stalls { count: one.stalls.len() as u64, total: one.stalled() },
            );
            let healing = Healing::of(timeline, one, healed)?;
            let excess = healed * (1.0 + stalled_share(one)) - 1.0;
            blame.suspects.push(Suspect {
                track: one.track,
                kind,
                factor,
                from_step,
                stalls,
                only_stalls,
                excess,
                healing,
            });
        }
    }
    in_unrecorded_waits.sort_unstable();
    in_unrecorded_waits.dedup();
    blame.has_unrecorded_waits = !in_unrecorded_waits.is_empty();
    let ranks = in_unrecorded_waits.into_iter().map(|track| timeline.tracks[track].rank).collect();
    blame.warnings.extend(blame.has_unrecorded_waits.then_some(Warning::UnrecordedWaits(ranks)));
    Ok(())
}

fn lateness(finding: &Finding) -> Option<Late> {
    let (Finding::Slow(one) | Finding::SlowAmidIdle(one) | Finding::Stalling(one, _)) = finding else { return None };
    let compute_excess = one.compute_excess() + one.compute_stalled();
    Some(Late { track: one.track, excess: (one.own_excess() + one.stalled()).max(compute_excess), compute_excess })
}

fn stalled_share(one: &Standing) -> f64 {
    one.stalled().as_f64() / (one.own_time - one.stalled()).max(Nanos(1)).as_f64()
}

/// By whichever costs more.
fn kind_of_slow(one: &Standing) -> Lateness {
    if one.stalls.len() >= MIN_STALLS && one.stalled() > one.own_excess() {
        Lateness::Intermittent
    } else {
        Lateness::Steady
    }
}

/// Of the intervals from that of its stall number `first`.
fn factor_from(one: &Standing, first: usize) -> f64 {
    let stalls = one.stalls[first..].iter().map(|placed| placed.stall);
    let (own, lost) =
        (stalls.clone().map(|stall| stall.within.length()).sum::<Nanos>(), stalls.map(|stall| stall.lost).sum());
    own.as_f64() / (own - lost).max(Nanos(1)).as_f64()
}

fn name_slow_stages(timeline: &Timeline, window: Span, times: &[RankTimes], blame: &mut Blame) {
    for (track, of_kernels) in stages::slow_tracks(timeline, &blame.peers, window) {
        let steps = times[track].steps();
        let (own, compute) = steps.fold((0.0, 0.0), |(own, compute), (period, spent)| {
            (own + (period.length() - spent.blocked).as_f64(), compute + spent.compute.as_f64())
        });
        let factor = own / (own - compute + compute / of_kernels);
        let healing = Healing::LikePeers { factor, stalls: Vec::new() };
        blame.suspects.retain(|suspect| suspect.track != track);
        let (kind, stalls) = (Lateness::Steady, Stalls::default());
        blame.suspects.push(Suspect {
            track,
            kind,
            factor,
            from_step: None,
            stalls,
            only_stalls: false,
            excess: factor - 1.0,
            healing,
        });
    }
}

fn ranks_where(timeline: &Timeline, findings: &[Finding], is_wanted: impl Fn(&Finding) -> bool) -> Vec<Rank> {
    timeline
        .tracks
        .iter()
        .zip(findings)
        .filter(|(_, finding)| is_wanted(finding))
        .map(|(track, _)| track.rank)
        .collect()
}

fn note_the_rest(timeline: &Timeline, findings: &[Finding], clearest: &[&Standing], blame: &mut Blame) {
    let (mut unsure, mut on_slow_cores) = (Vec::new(), Vec::new());
    for (track, finding) in findings.iter().enumerate() {
        match *finding {
            Finding::Cleared(factor) => blame.clear(track, factor),
            Finding::Unsure(one) => unsure.push(one),
            Finding::OnSlowCore(factor) => on_slow_cores.push((timeline.tracks[track].rank, factor)),
            _ => {}
        }
    }
    if let Some(one) = unsure.into_iter().max_by(|a, b| a.own.factor.total_cmp(&b.own.factor)) {
        blame.doubt(within_the_noise(timeline, one));
    }
    if let Some(factor) = on_slow_cores.iter().map(|&(_, factor)| factor).reduce(f64::max) {
        blame.doubt(format!(
            "the own work of {} took up to {factor:.2} times its peers', and not steadily. A CPU's cores differ that much \
             where they are shared, or their frequency varies. Capture on a quiet host, with each rank bound to a core",
            rank_list(on_slow_cores.iter().map(|&(rank, _)| rank))
        ));
    }
    let busier = ranks_where(timeline, findings, |finding| matches!(finding, Finding::MoreWork));
    blame.in_doubt |= !busier.is_empty();
    blame.warnings.extend((!busier.is_empty()).then_some(Warning::MoreWork(busier)));

    let is_unnamed = |one: &&&Standing| matches!(findings[one.track], Finding::Cleared(_) | Finding::Unsure(_));
    let mut stalled: Vec<&&Standing> =
        clearest.iter().filter(is_unnamed).filter(|one| stalled_share(one) >= NOTED_STALL_SHARE).collect();
    stalled.sort_by_key(|one| std::cmp::Reverse(one.stalled()));
    stalled.into_iter().take(MAX_NOTES).for_each(|one| note_stalls(timeline, one, clearest, blame));
}

fn note_stalls(timeline: &Timeline, one: &Standing, clearest: &[&Standing], blame: &mut Blame) {
    let (rank, length) = (timeline.tracks[one.track].rank, one.stalled());
    match stalls::pattern(one, clearest) {
        Some(Pattern::StartUp(intervals)) if 2 * intervals >= one.intervals.len() => blame.doubt(format!(
            "rank {rank} lost {length} in the first {intervals} of {}, and then recovered. If that was warm-up, capture later steps",
            counted(one.intervals.len(), "step")
        )),
        Some(Pattern::StartUp(intervals)) => {
            blame.start_up_ends = blame.start_up_ends.max(Some(one.stalls[intervals - 1].period.end));
            blame.warnings.push(Warning::StartUp { rank, length });
        }
        _ => {
            let step = one.stalls.iter().max_by_key(|placed| placed.stall.lost).and_then(|placed| placed.step);
            blame.warnings.push(Warning::SingleStall { rank, length, step });
        }
    }
}

fn within_the_noise(timeline: &Timeline, one: &Standing) -> String {
    let (track, times) = (&timeline.tracks[one.track], one.own.times_as_long_to_tell());
    let capture = match timeline.step_source {
        StepSource::Repetition => format!("a capture {times} times as long"),
        _ => format!("a capture of {} steps", track.steps.len() as f64 * times),
    };
    format!(
        "rank {}'s own work took {:.2} times its peers', which is within the noise. If it stays that slow, {capture} will name it",
        track.rank, one.own.factor
    )
}

fn note_fast_ranks(timeline: &Timeline, groups: &[Vec<Standing>], blame: &mut Blame) {
    let is_fast = |one: &Standing| one.own.is_significant() && one.own.factor * (1.0 + slow_share(timeline, one)) < 1.0;
    blame.warnings.extend(groups.iter().flatten().any(is_fast).then_some(Warning::MostRanksSlow));
}

fn why_unjudged(timeline: &Timeline, records: &[GroupRecord], lacks_peers: bool) -> String {
    if records.iter().all(|group| group.collectives + group.pair_exchanges == 0) {
        return "no collective was matched".to_owned();
    }
    if lacks_peers {
        let remedy = match timeline.lacks_ranks() {
            true => "Give every rank's file",
            false if records.iter().all(|group| group.collectives == 0) || !timeline.has_unplaced_traffic() => {
                "Profile with 2 or more data- or tensor-parallel ranks"
            }
            false => "Record the groups, so that its stages are known",
        };
        return format!(
            "no other rank is known to do the same work. Among ranks that send to each other, as a pipeline's do, a slow \
             rank looks like a heavy stage. {remedy}"
        );
    }
    match timeline.step_source {
        StepSource::EveryRank => format!(
            "one whole step cannot tell a slow rank from a heavy batch. Capture {ADVISED_STEPS} steps or more, the same on every rank"
        ),
        _ => format!(
            "too few collectives make all ranks that do the same work wait, and not every rank marks its steps. Capture \
             {ADVISED_STEPS} steps or more, and mark them with `profiler.step()` or an NVTX range named `step N`"
        ),
    }
}
