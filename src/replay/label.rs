//! What a group is for. Only these words are kept, so that nothing that a user named ends up in a plan.

use serde::{Deserialize, Serialize};

use crate::program::GroupLabel;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, strum::IntoStaticStr, strum::EnumString)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum PlanLabel {
    Tp,
    Ep,
    Pp,
    Shard,
    Dp,
    ExpertShard,
    ExpertDp,
    Embedding,
    Cp,
    Etp,
    EtpEp,
    EpAcross,
    EpWithin,
    Model,
    World,
    Other,
}

impl PlanLabel {
    /// From our own names, or those of torchtitan's meshes and Megatron's groups.
    pub fn named(name: &str) -> Self {
        const SYNONYMS: [(&str, PlanLabel); 11] = [
            ("expert_data_parallel", PlanLabel::ExpertDp),
            ("expert_tensor", PlanLabel::Etp),
            ("expert_model", PlanLabel::Ep),
            ("data_parallel", PlanLabel::Dp),
            ("replicate", PlanLabel::Dp),
            ("shard", PlanLabel::Shard),
            ("fsdp", PlanLabel::Shard),
            ("tensor_model", PlanLabel::Tp),
            ("pipeline", PlanLabel::Pp),
            ("context_parallel", PlanLabel::Cp),
            ("embedding", PlanLabel::Embedding),
        ];
        let name = name.to_lowercase();
        let like = || SYNONYMS.into_iter().find(|(part, _)| name.contains(part)).map(|(_, label)| label);
        name.parse().ok().or_else(like).unwrap_or(Self::Other)
    }

    /// Whether its reductions are of gradients, which nothing needs before the optimizer.
    pub fn reduces_gradients(self) -> bool {
        matches!(self, Self::Dp | Self::Shard | Self::ExpertDp | Self::ExpertShard)
    }

    pub fn label(self) -> GroupLabel {
        GroupLabel { order: self as u8, name: self.into() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frameworks_names_are_known_and_all_others_are_dropped() {
        let names = ["expert_shard", "dp_shard_cp", "dp_replicate", "TENSOR_MODEL_PARALLEL_GROUP", "secret_project"];
        let labels = names.map(|name| PlanLabel::named(name).label().name);
        assert_eq!(labels, ["expert_shard", "shard", "dp", "tp", "other"]);
    }
}
