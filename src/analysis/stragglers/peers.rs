//! Holds a real job's ranks against those that do the same work.

use std::collections::BTreeSet;

use anyhow::Result;
use rayon::prelude::*;

use super::assessment::{Assessment, assess};
use super::comparison::{self, PeerComparison};
use super::detected::DetectedStraggler;
use super::intervals::{self, GroupActivity, Interval};
use super::snapshots::Snapshots;
use super::stalls::StallPattern;
use super::thresholds::MIN_STALLS;
use super::unrecorded::{self, LateRank};
use super::{cause, comparable, mending, notes, stages};
use crate::analysis::evidence::{Lateness, StallTotal, Straggler};
use crate::analysis::finding::{Diagnosis, SweptJob};
use crate::analysis::sweep::Collective;
use crate::analysis::thresholds::MIN_LOSS;
use crate::ids::{GroupId, TiVec, TrackId, ti_vec, try_par_map};
use crate::trace::Timeline;

/// Ranks that do the same work.
struct PeerGroup<'a> {
    tracks: Vec<TrackId>,
    label: Option<&'a str>,
    intervals: Vec<Interval>,
}

/// What is gathered while the collectives go by.
pub struct PeerLog {
    activity: TiVec<GroupId, GroupActivity>,
    /// Only where no compute is recorded, as of an MPI program.
    snapshots: Option<Snapshots>,
}

impl PeerLog {
    pub fn new(timeline: &Timeline) -> Self {
        let snapshots = (!timeline.capabilities.records_compute()).then(|| Snapshots::new(timeline.tracks.len()));
        Self { activity: ti_vec![GroupActivity::default(); timeline.groups.len()], snapshots }
    }

    pub fn add(&mut self, timeline: &Timeline, collective: &Collective<'_>) {
        self.activity[collective.group].add(timeline, collective);
        self.snapshots.iter_mut().for_each(|snapshots| snapshots.add(timeline, collective));
    }

    fn peer_groups<'a>(&self, job: &SweptJob<'a>) -> Result<Vec<PeerGroup<'a>>> {
        let tracks = job.timeline.group_tracks();
        let groups = comparable::groups(job.timeline, &self.activity, &tracks)?;
        // The ranks of a solver send to their neighbours, and are no stages for that.
        if let Some(snapshots) = self.snapshots.as_ref().filter(|_| groups.is_empty()) {
            let tracks = Vec::from_iter(job.timeline.tracks.keys());
            let intervals = intervals::of(job, &tracks, || snapshots.intervals());
            return Ok(vec![PeerGroup { tracks, label: None, intervals }]);
        }
        Ok(groups.into_par_iter().map(|group| self.peer_group(job, group, tracks[group].clone())).collect())
    }

    fn peer_group<'a>(&self, job: &SweptJob<'a>, group: GroupId, tracks: Vec<TrackId>) -> PeerGroup<'a> {
        let unmarked = || intervals::between_sync_points(&self.activity[group], tracks.len(), &job.times[tracks[0]]);
        let intervals = intervals::of(job, &tracks, unmarked);
        PeerGroup { tracks, label: job.timeline.groups[group].label.as_deref(), intervals }
    }
}

pub fn detect(job: &SweptJob<'_>, log: &PeerLog, diagnosis: &mut Diagnosis) -> Result<Vec<DetectedStraggler>> {
    let (timeline, groups) = (job.timeline, log.peer_groups(job)?);
    diagnosis.first_peers = comparable::first_peers(timeline, groups.iter().map(|group| &group.tracks));

    let mut comparisons: Vec<_> = groups.par_iter().map(|one| comparison::of(&one.tracks, &one.intervals)).collect();
    comparison::share_scatter(&mut comparisons, |group| (groups[group].tracks.len(), groups[group].label));
    let mut by_track: TiVec<TrackId, Vec<&PeerComparison>> = ti_vec![Vec::new(); timeline.tracks.len()];
    comparisons.iter().flatten().for_each(|one| by_track[one.track].push(one));
    // Every group of a rank sees its stalls. The one that sees most has them apart from noise.
    let clearest =
        Vec::from_iter(by_track.iter().filter_map(|own| own.iter().copied().max_by_key(|one| one.stalled())));
    let assessments = try_par_map(&by_track, |_, own| assess(timeline, own, &clearest))?;

    let mut stragglers = named(job, &assessments, diagnosis)?;
    for of_stage in stages::detect(job, &diagnosis.stages(), &stragglers)? {
        stragglers.retain(|one| one.straggler.track != of_stage.straggler.track);
        stragglers.push(of_stage);
    }
    notes::unnamed(timeline, &assessments, &clearest, diagnosis);
    notes::fast_ranks(timeline, &comparisons, diagnosis);
    notes::not_compared(timeline, &assessments, &stragglers, &log.activity, groups.is_empty(), diagnosis);
    Ok(stragglers)
}

/// The ranks that are late, but for those that only wait for another outside any recorded communication.
fn named(
    job: &SweptJob<'_>,
    assessments: &TiVec<TrackId, Assessment>,
    diagnosis: &mut Diagnosis,
) -> Result<Vec<DetectedStraggler>> {
    // Between MPI calls, work and idling look alike.
    let late = assessments.iter().filter(|_| job.timeline.capabilities.records_compute()).filter_map(lateness);
    let waiting = unrecorded::waiting(&Vec::from_iter(late), job.times);
    let mut idle = BTreeSet::from_iter(waiting.iter().copied());
    for assessment in assessments {
        if let Assessment::SlowAmidIdle(one) = assessment {
            idle.extend(one.tracks.iter().filter(|&&peer| peer != one.track));
        }
    }
    notes::unrecorded_waits(job.timeline, &idle, diagnosis);
    let at_fault = assessments.iter_enumerated().filter(|(track, _)| !waiting.contains(track));
    at_fault.filter_map(|(_, assessment)| straggler(job, assessment).transpose()).collect()
}

/// `None` if too little for others to be seen waiting for it.
fn lateness(assessment: &Assessment) -> Option<LateRank> {
    let (Assessment::Slow(one) | Assessment::SlowAmidIdle(one) | Assessment::Stalling(one, _)) = assessment else {
        return None;
    };
    let compute_excess = one.compute_excess() + one.compute_stalled();
    let excess = (one.own_excess() + one.stalled()).max(compute_excess);
    (excess >= one.own_time.scaled(MIN_LOSS)).then_some(LateRank { track: one.track, excess, compute_excess })
}

fn straggler(job: &SweptJob<'_>, assessment: &Assessment) -> Result<Option<DetectedStraggler>> {
    let (one, kind, factor, from_step) = match *assessment {
        // A slow rank that also stalls goes by whichever costs more.
        Assessment::Slow(one) if one.stalls.len() >= MIN_STALLS && one.stalled() > one.own_excess() => {
            (one, Lateness::Intermittent, one.own.factor, None)
        }
        Assessment::Slow(one) => (one, Lateness::Steady, one.own.factor, None),
        Assessment::SlowAmidIdle(one) => (one, Lateness::Steady, one.compute.factor, None),
        Assessment::Stalling(one, StallPattern::LastingFrom(first)) => {
            (one, Lateness::Steady, one.factor_from(first), one.stalls[first].step)
        }
        Assessment::Stalling(one, _) => (one, Lateness::Intermittent, one.own.factor, None),
        _ => return Ok(None),
    };
    let stalls = StallTotal { count: one.stalls.len() as u64, time: one.stalled() };
    let straggler = Straggler { track: one.track, kind, factor, from_step, stalls };
    let only_stalls = matches!(assessment, Assessment::Stalling(..));
    let pace = if only_stalls { 1.0 } else { factor };
    let (excess, changes) = (pace * (1.0 + one.stalled_share()) - 1.0, mending::like_peers(job.timeline, one, pace)?);
    let cause = cause::beside_peers(job, one, &straggler, only_stalls)?;
    Ok(Some(DetectedStraggler { straggler, only_stalls, excess, changes, cause }))
}
