//! Which group of the plan each collective is in, and what that group is for.

use super::traffic::SentCollective;
use crate::analysis::typical_step::StepCollective;
use crate::ids::{GroupId, TiVec};
use crate::numbering::Numbering;
use crate::replay::label::PlanLabel;
use crate::replay::plan::{PlanGroup, PlanGroupId};
use crate::replay::thresholds::MIN_GRADIENT_SHARE;
use crate::replay::widen::ReplicaAxis;
use crate::trace::Timeline;
use crate::units::OpKind;

pub struct StepGroups {
    pub groups: TiVec<PlanGroupId, PlanGroup>,
    /// For each collective.
    pub ids: Vec<PlanGroupId>,
    pub guessed_data_parallel: bool,
}

impl StepGroups {
    pub fn of(timeline: &Timeline, collectives: &[StepCollective<'_>], sent: &[SentCollective]) -> Self {
        let (world_size, mut keys) = (timeline.tracks.len(), Numbering::<PlanGroupId, (GroupId, PlanLabel)>::default());
        let recorded = TiVec::<GroupId, _>::from_iter(
            timeline.groups.iter().map(|one| one.label.as_deref().map(PlanLabel::named)),
        );
        let ids = Vec::from_iter(collectives.iter().zip(sent).map(|(collective, sent)| {
            let label = recorded[collective.group];
            let by_traffic = match sent.kind {
                OpKind::SendRecv => PlanLabel::Pp,
                OpKind::AllToAll => PlanLabel::Ep,
                _ if collective.members.len() == world_size => PlanLabel::World,
                _ => PlanLabel::Other,
            };
            keys.number((collective.group, label.filter(|&label| label != PlanLabel::Other).unwrap_or(by_traffic)))
        }));
        let listed = |(group, label): (GroupId, _)| PlanGroup { label, ranks: timeline.groups[group].ranks.clone() };
        let mut found = Self { groups: keys.keys.into_iter().map(listed).collect(), ids, guessed_data_parallel: false };
        if !found.groups.iter().any(|group| group.label.reduces_gradients()) {
            found.guess_data_parallel(sent, world_size as u32);
        }
        found
    }

    /// Gradients are a step's last large reductions.
    fn guess_data_parallel(&mut self, sent: &[SentCollective], world_size: u32) {
        let reductions = sent.iter().zip(&self.ids).filter(|(sent, _)| sent.is_reduction());
        let largest = reductions.clone().filter_map(|(sent, _)| sent.bytes).max().unwrap_or_default();
        let is_large = |sent: &SentCollective| sent.bytes.unwrap_or(0) as f64 >= MIN_GRADIENT_SHARE * largest as f64;
        let axis_of = |group: &PlanGroup| {
            ReplicaAxis::of(&group.ranks, world_size)
                .filter(|_| matches!(group.label, PlanLabel::World | PlanLabel::Other))
        };
        let axis = reductions.filter(|(sent, _)| is_large(sent)).rev().find_map(|(_, &id)| axis_of(&self.groups[id]));
        let is_only_axis = self.groups.iter().all(|group| axis_of(group) == axis);
        self.guessed_data_parallel = axis.is_some() && !is_only_axis;
        for group in self.groups.iter_mut().filter(|group| axis.is_some() && axis_of(group) == axis) {
            group.label = PlanLabel::Dp;
        }
    }
}
