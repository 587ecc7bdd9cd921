//! Activations and routed tokens grow with a rank's work, so even work changes their transfers too.
//!
//! A transfer lasts as long as its busiest member's data takes. Where an all-to-all does not record it, that data is
//! taken to follow the size of the kernel before the transfer, which wrote it.

use std::collections::BTreeSet;

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use super::periods::PeriodId;
use super::thresholds::MAX_SAME_BATCH_RATIO;
use super::work::JobWork;
use crate::analysis::kernel_totals::WorkKey;
use crate::analysis::what_if::{TransferChange, TransferKind};
use crate::ids::{GroupId, NameId, TrackId, try_par_map};
use crate::stats::mean;
use crate::trace::{Op, Timeline, Track};
use crate::units::OpKind;

/// A group's collectives of one name.
type CollectiveKind = (GroupId, NameId);

/// `size_share` gives the size of a rank's launches of a kernel, over an even share.
pub fn evened(
    work: &JobWork<'_>,
    size_share: impl Fn(TrackId, PeriodId, WorkKey) -> Option<f64>,
) -> Result<FxHashMap<TransferKind, TransferChange>> {
    let (timeline, members) = (work.timeline, work.timeline.group_tracks());
    let has_sizes = !work.kernels.sized.is_empty() && !timeline.capabilities.plans_compute();
    let writers = try_par_map(&timeline.tracks, |_, track| has_sizes.then(|| writers(timeline, track)).transpose())?;
    let mut ops: FxHashMap<CollectiveKind, Vec<&Op>> = FxHashMap::default();
    timeline.communication_ops().for_each(|(group, op)| ops.entry((group, op.name)).or_default().push(op));

    let (mut changes, fixed) = (FxHashMap::default(), of_fixed_size(timeline));
    for ((group, name), ops) in ops.into_iter().filter(|&(kind, _)| !fixed.contains(&role(timeline, kind))) {
        let share = |track: TrackId, period: PeriodId| {
            let kernels = writers[track].as_ref()?.get(&(group, name))?.iter();
            kernels.filter_map(|&name| size_share(track, period, WorkKey { name, place: 0 })).reduce(f64::max)
        };
        let change = match is_all_to_all(ops[0], &members[group]) {
            true => by_bytes(timeline, group, &members[group]).or_else(|| by_work(work, &members[group], share)),
            false if have_one_batch(work, &members[group], share) => by_work(work, &members[group], share),
            false => None,
        };
        changes.extend(change.map(|change| ((group, name), change)));
    }
    let change = |kind: TransferKind| Some((kind, changes.get(&(kind.group, kind.name))?.clone()));
    Ok(TransferKind::all(timeline).filter_map(change).collect())
}

/// What the groups that play one part have in common.
type Role<'a> = (NameId, usize, Option<&'a str>);

fn role(timeline: &Timeline, (group, name): CollectiveKind) -> Role<'_> {
    (name, timeline.groups[group].ranks.len(), timeline.groups[group].label.as_deref())
}

/// Those whose sizes are recorded, and are the same on all ranks, as where tokens are padded or packed.
fn of_fixed_size(timeline: &Timeline) -> FxHashSet<Role<'_>> {
    let mut sizes: FxHashMap<Role<'_>, Option<BTreeSet<Option<u64>>>> = FxHashMap::default();
    for track in &timeline.tracks {
        let mut own: FxHashMap<Role<'_>, BTreeSet<_>> = FxHashMap::default();
        for (queue, op) in track.ops.iter().filter_map(|op| Some((op.queue?, op))) {
            own.entry(role(timeline, (timeline.group_of(queue), op.name))).or_default().insert(op.bytes);
        }
        for (role, own) in own {
            sizes.entry(role).or_insert_with(|| Some(own.clone())).take_if(|all| *all != own || own.contains(&None));
        }
    }
    sizes.into_iter().filter_map(|(role, sizes)| sizes.map(|_| role)).collect()
}

/// The kernels that come last before each kind of traffic.
fn writers(timeline: &Timeline, track: &Track) -> Result<FxHashMap<CollectiveKind, BTreeSet<NameId>>> {
    let (mut pairs, mut last) = (FxHashSet::default(), None);
    track.events.for_each(|event| match track.ops[event.op] {
        Op { kind: OpKind::Compute, name, .. } => last = Some(name),
        Op { queue, name, .. } => pairs.extend(queue.map(|queue| (timeline.group_of(queue), name)).zip(last)),
    })?;
    let mut writers: FxHashMap<CollectiveKind, BTreeSet<NameId>> = FxHashMap::default();
    pairs.into_iter().for_each(|(traffic, kernel)| _ = writers.entry(traffic).or_default().insert(kernel));
    Ok(writers)
}

/// NCCL runs one as a kernel of sends and receives, which then has more members than a pair.
fn is_all_to_all(op: &Op, members: &[TrackId]) -> bool {
    op.kind == OpKind::AllToAll || (op.kind == OpKind::SendRecv && members.len() > 2)
}

/// As tensor-parallel ranks and a pipeline's stages do. Replicas do not, and their gradients are always as large.
fn have_one_batch(work: &JobWork<'_>, members: &[TrackId], share: impl Fn(TrackId, PeriodId) -> Option<f64>) -> bool {
    work.periods.keys().all(|period| {
        let shares = members.iter().filter_map(|&track| share(track, period));
        shares.clone().fold(0.0, f64::max) <= MAX_SAME_BATCH_RATIO * shares.fold(f64::INFINITY, f64::min)
    })
}

/// `None` where sizes are all even, or not recorded.
fn by_work(
    work: &JobWork<'_>,
    members: &[TrackId],
    share: impl Fn(TrackId, PeriodId) -> Option<f64>,
) -> Option<TransferChange> {
    let factors = Vec::from_iter(work.periods.iter_enumerated().filter_map(|(id, period)| {
        let busiest = members.iter().filter_map(|&track| share(track, id)).reduce(f64::max)?;
        Some((members.iter().map(|&track| period.ranks[track].span.start).max()?, busiest))
    }));
    let is_uneven = factors.iter().any(|&(_, factor)| factor.max(1.0 / factor) > MAX_SAME_BATCH_RATIO);
    is_uneven.then(|| TransferChange::FasterFrom(factors.into()))
}

fn by_bytes(timeline: &Timeline, group: GroupId, members: &[TrackId]) -> Option<TransferChange> {
    let is_own =
        |op: &&Op| op.queue.is_some_and(|queue| timeline.group_of(queue) == group) && is_all_to_all(op, members);
    let largest = |&track: &TrackId| timeline.tracks[track].ops.iter().filter(is_own).filter_map(|op| op.bytes).max();
    let sizes: Vec<u64> = members.iter().map(largest).collect::<Option<_>>()?;
    let mean = mean(sizes.iter().map(|&bytes| bytes as f64));
    sizes.into_iter().max().filter(|&most| most > 0).map(|most| TransferChange::Faster(most as f64 / mean))
}
