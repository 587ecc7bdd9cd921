//! Every event and every collective, one by one and in bounded memory, for those who want the data itself.

use std::collections::VecDeque;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::collectives::{Collective, MatchOutcome, each_collective, each_outcome};
use super::cursor::MemberEvent;
use crate::analysis::steps;
use crate::ids::{GroupId, NameId, OpId, TiVec, TrackId};
use crate::trace::{Chunks, Event, Op, Timeline};
use crate::units::{Nanos, OpKind, Span};

/// A matched collective, or a send with its receive.
#[derive(Clone, Copy, Debug)]
pub struct ListedCollective {
    /// As in `Collective`, and so is `index`.
    pub id: u64,
    pub name: NameId,
    pub kind: OpKind,
    pub group: GroupId,
    pub index: u64,
    pub members: u32,
    /// The most that a member recorded.
    pub bytes: Option<u64>,
    /// From the first start to the last end.
    pub span: Span,
    pub last_start: Nanos,
    /// Who started last, where the clocks are sure enough to say.
    pub last_track: Option<TrackId>,
    /// How wrong its skew can be.
    pub clock_error: Nanos,
    /// Over all members.
    pub wait: Nanos,
    pub transfer: Nanos,
}

impl ListedCollective {
    fn new(timeline: &Timeline, collective: &Collective<'_>) -> Self {
        let Collective { id, group, op, index, members, earliest, latest } = *collective;
        let sizes = members.iter().map(|member| member.op(timeline).bytes);
        Self {
            id,
            name: op.name,
            kind: if op.kind.is_point_to_point() { OpKind::SendRecv } else { op.kind },
            group,
            index,
            members: members.len() as u32,
            bytes: sizes.max().flatten(),
            span: members.iter().map(|member| member.span).fold(earliest.span, Span::union),
            last_start: latest.span.start,
            last_track: collective.latest_is_sure(timeline).then_some(latest.track),
            clock_error: timeline.tracks.clock_error_between(earliest.track, latest.track),
            wait: members.iter().map(|member| collective.wait(member)).sum(),
            transfer: members.iter().map(|member| collective.transfer(member)).sum(),
        }
    }

    pub fn skew(&self) -> Nanos {
        self.last_start - self.span.start
    }
}

/// One member's share of a `ListedCollective`.
#[derive(Clone, Copy, Debug)]
pub struct MemberPart {
    /// Its `ListedCollective::id`.
    pub collective: u64,
    pub members: u32,
    pub last_start: Nanos,
    pub skew: Nanos,
    pub wait: Nanos,
    pub transfer: Nanos,
}

impl MemberPart {
    fn new(collective: &Collective<'_>, member: &MemberEvent) -> Self {
        Self {
            collective: collective.id,
            members: collective.members.len() as u32,
            last_start: collective.latest.span.start,
            skew: collective.skew(),
            wait: collective.wait(member),
            transfer: collective.transfer(member),
        }
    }
}

/// An event, with what matching made of it.
#[derive(Clone, Copy, Debug)]
pub struct ListedEvent<'a> {
    pub track: TrackId,
    pub op: &'a Op,
    /// The event as it was recorded.
    #[cfg_attr(not(feature = "otf2"), allow(dead_code, reason = "only that export reads it"))]
    pub recorded: Event,
    /// On the axis that all tracks share.
    pub span: Span,
    /// The number of its step.
    pub iteration: Option<u64>,
    pub part: Option<MemberPart>,
}

impl ListedEvent<'_> {
    /// `None` for compute.
    pub fn is_matched(&self) -> Option<bool> {
        self.op.kind.is_communication().then_some(self.part.is_some())
    }
}

/// Hands out the collectives whose last member starts within `window`, in order of that start.
pub fn each_listed_collective(
    timeline: &Timeline,
    window: Span,
    mut visit: impl FnMut(ListedCollective) -> Result<()>,
) -> Result<()> {
    let mut done = Ok(());
    each_collective(timeline, window, |collective| {
        if done.is_ok() {
            done = visit(ListedCollective::new(timeline, collective));
        }
    })?;
    done
}

/// Hands out the events that start within `window`, each track's in order of start. A collective's members go by its
/// last start, so that it is whole or absent. The pauses between a proxy's iterations are left out.
pub fn each_listed_event<'a>(
    timeline: &'a Timeline,
    window: Span,
    mut visit: impl FnMut(ListedEvent<'a>) -> Result<()>,
) -> Result<()> {
    let mut visit = |event: ListedEvent<'a>| {
        let start = event.part.map_or(event.span.start, |part| part.last_start);
        if window.contains(start) { visit(event) } else { Ok(()) }
    };
    let mut listers: TiVec<TrackId, _> =
        timeline.tracks.keys().map(|track| EventLister::new(timeline, track)).collect();
    let mut done = Ok(());
    each_outcome(timeline, None, |outcome| {
        if done.is_err() {
            return;
        }
        done = match outcome {
            MatchOutcome::Unmatched(member) => listers[member.track].learn(member, None, &mut visit),
            MatchOutcome::Matched(collective) => collective.members.iter().try_for_each(|member| {
                let part = Some(MemberPart::new(collective, member));
                listers[member.track].learn(member, part, &mut visit)
            }),
        };
    })?;
    done?;
    listers.iter_mut().try_for_each(|lister| lister.advance(true, &mut visit))
}

/// Follows the sweep through one track, and halts at each event whose outcome is not known yet.
struct EventLister<'a> {
    timeline: &'a Timeline,
    track: TrackId,
    chunks: std::iter::Fuse<Chunks<'a>>,
    ahead: VecDeque<Event>,
    /// By op and sequence number.
    outcomes: FxHashMap<(OpId, u32), Option<MemberPart>>,
    borders: Vec<Nanos>,
    boundaries: u32,
}

impl<'a> EventLister<'a> {
    fn new(timeline: &'a Timeline, track: TrackId) -> Self {
        Self {
            timeline,
            track,
            chunks: timeline.tracks[track].events.chunks().fuse(),
            ahead: VecDeque::new(),
            outcomes: FxHashMap::default(),
            borders: steps::borders(timeline, &timeline.tracks[track]),
            boundaries: 0,
        }
    }

    fn learn(
        &mut self,
        member: &MemberEvent,
        part: Option<MemberPart>,
        visit: &mut impl FnMut(ListedEvent<'a>) -> Result<()>,
    ) -> Result<()> {
        // Without a queue there is nothing to wait for.
        if member.op(self.timeline).queue.is_some() {
            self.outcomes.insert((member.op, member.sequence), part);
        }
        self.advance(false, visit)
    }

    fn advance(&mut self, all_is_known: bool, visit: &mut impl FnMut(ListedEvent<'a>) -> Result<()>) -> Result<()> {
        let track = &self.timeline.tracks[self.track];
        loop {
            let Some(&event) = self.ahead.front() else {
                let Some(chunk) = self.chunks.next() else { return Ok(()) };
                self.ahead.extend(chunk?.iter());
                continue;
            };
            let op = &track.ops[event.op];
            let mut part = None;
            if op.kind.is_communication() && op.queue.is_some() {
                match self.outcomes.remove(&(event.op, event.sequence)) {
                    None if !all_is_known => return Ok(()),
                    outcome => part = outcome.flatten(),
                }
            }
            self.ahead.pop_front();
            if op.kind == OpKind::Boundary {
                self.boundaries += 1;
                continue;
            }
            let span = self.timeline.aligned(track, event.span);
            let borders_before = self.boundaries + self.borders.partition_point(|&border| border <= span.start) as u32;
            let iteration = steps::number(self.timeline, self.track, borders_before);
            visit(ListedEvent { track: self.track, op, recorded: event, span, iteration, part })?;
        }
    }
}
