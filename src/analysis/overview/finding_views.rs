//! Chooses for each finding the stretch of the run that shows it best.

use rustc_hash::FxHashSet;

use super::thresholds::{MAX_FIRST_TRACKS, MAX_LEAD_UP};
use super::view::{FindingView, KeptCollective, ViewSubject};
use crate::analysis::evidence::Hang;
use crate::analysis::steps::Step;
use crate::analysis::{Cause, Findings, ReportedFinding};
use crate::ids::{GroupId, TrackId};
use crate::sets::distinct;
use crate::trace::Timeline;
use crate::units::{Nanos, Span};

/// Sees every collective go by.
pub struct ViewSearch<'a> {
    timeline: &'a Timeline,
    findings: &'a Findings,
    cause: Cause,
    /// Ascending.
    subject: Vec<TrackId>,
    /// Where transfers are slow: the slowest group, or else those of the subject.
    slow_groups: FxHashSet<GroupId>,
    /// Before this, the fault had not begun or start-up hides it.
    since: Nanos,
    best: Option<((bool, bool, Nanos), KeptCollective)>,
}

impl<'a> ViewSearch<'a> {
    pub fn new(timeline: &'a Timeline, findings: &'a Findings, finding: &ReportedFinding<'_>) -> Self {
        let subject = Vec::from_iter(timeline.tracks.of_ranks(&finding.ranks));
        let slowest = findings.slow_transfers().map(|slow| slow.groups[0].group);
        let has_subject = |group: &GroupId| {
            timeline.groups[*group].ranks.iter().any(|rank| finding.ranks.binary_search(rank).is_ok())
        };
        let slow_groups = match (finding.cause, slowest) {
            (Cause::SlowTransfer, Some(slowest)) => FxHashSet::from_iter([slowest]),
            (Cause::SlowTransfer, None) => timeline.groups.keys().filter(has_subject).collect(),
            _ => FxHashSet::default(),
        };
        let starts_slowly = findings.all.iter().any(|one| one.cause == Cause::StartUp);
        let skipped = usize::from(starts_slowly || finding.cause == Cause::SlowCompute);
        let first = findings.steps.all.iter().skip(skipped).find(|step| Some(step.number) >= finding.from_step);
        let since = first.map_or(Nanos::MIN, |step| step.extent.start);
        Self { timeline, findings, cause: finding.cause, subject, slow_groups, since, best: None }
    }

    pub fn add(&mut self, one: KeptCollective) {
        let time = match self.cause {
            Cause::SlowTransfer if self.slow_groups.contains(&one.group) => one.end - one.latest,
            _ if self.shows_in_skew()
                && one.last_track.is_some_and(|last| self.subject.binary_search(&last).is_ok()) =>
            {
                one.latest - one.earliest
            }
            _ => return,
        };
        // A pipeline's pairs wait for each other by design.
        let is_by_design = one.is_pair && self.findings.stages.len() > 1;
        let merit = (one.earliest >= self.since, !is_by_design, time);
        if self.findings.options.window.contains(one.latest) && self.best.is_none_or(|(best, _)| merit > best) {
            self.best = Some((merit, one));
        }
    }

    /// What holds up all ranks alike, or a whole stage, makes none of them late.
    fn shows_in_skew(&self) -> bool {
        match self.cause {
            Cause::LoadImbalance => true,
            Cause::SlowCompute | Cause::HostDelay | Cause::Pauses => self.subject.len() < self.timeline.tracks.len(),
            Cause::HeavyStage | Cause::SlowTransfer | Cause::Hang | Cause::StartUp => false,
        }
    }

    /// `None` if the job has no steps, and no collective shows it.
    pub fn finish(self) -> Option<FindingView> {
        let mut tracks = Vec::from_iter(self.subject.iter().copied().take(MAX_FIRST_TRACKS));
        if let Some((_, one)) = self.best {
            tracks.retain(|&track| Some(track) != one.last_track);
            let tracks = one.last_track.into_iter().chain(tracks).collect();
            let subject = if self.cause == Cause::SlowTransfer { ViewSubject::Transfer } else { ViewSubject::Arrival };
            return Some(FindingView { span: self.leading_up_to(one), tracks, collective: Some(one), subject });
        }
        if let Some(hang) = self.findings.hang().filter(|_| self.cause == Cause::Hang) {
            return Some(self.of_hang(hang, tracks));
        }
        if self.cause == Cause::HeavyStage {
            tracks.truncate(1);
        }
        let (step, subject) = self.step()?;
        Some(FindingView { span: step.extent, tracks, collective: None, subject })
    }

    /// From the start of its step if that is near, since what made a rank late may lie anywhere in it.
    fn leading_up_to(&self, one: KeptCollective) -> Span {
        let earliest = one.earliest - (one.end - one.earliest).scaled(MAX_LEAD_UP);
        let step = self.findings.steps.all.iter().rfind(|step| step.start <= one.earliest);
        Span {
            start: step.map(|step| step.start).filter(|&start| start >= earliest).unwrap_or(one.earliest),
            end: one.end,
        }
    }

    /// From the last step that was recorded before it.
    fn of_hang(&self, hang: &Hang, mut tracks: Vec<TrackId>) -> FindingView {
        let waiting = hang.waits.iter().filter_map(|wait| self.timeline.tracks.of_rank(*wait.ranks.first()?));
        let waiting = distinct(waiting.take(MAX_FIRST_TRACKS).filter(|track| !tracks.contains(track)));
        tracks.extend(waiting);
        let stuck = hang.stuck.iter().map(|one| one.span).reduce(Span::union);
        let before = self.findings.steps.all.iter().rfind(|step| stuck.is_none_or(|stuck| step.start <= stuck.start));
        let span = stuck.into_iter().chain(before.map(|step| step.extent)).reduce(Span::union).unwrap_or_default();
        FindingView { span, tracks, collective: None, subject: ViewSubject::Hang }
    }

    fn step(&self) -> Option<(&Step, ViewSubject)> {
        let all = &self.findings.steps.all;
        if self.cause == Cause::StartUp {
            return all.first().map(|step| (step, ViewSubject::FirstStep(step.number)));
        }
        let mut steps = Vec::from_iter(all.iter().filter(|step| step.extent.start >= self.since));
        steps.sort_by_key(|step| step.duration);
        match self.cause {
            Cause::Pauses => steps.last().map(|&step| (step, ViewSubject::LongestStep(step.number))),
            _ => steps.get(steps.len() / 2).map(|&step| (step, ViewSubject::UsualStep(step.number))),
        }
    }
}
