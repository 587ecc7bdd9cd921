//! Lays ranks out by pipeline stage and data-parallel replica.

use rustc_hash::FxHashSet;
use serde::Serialize;

use crate::ids::{TiVec, TrackId, ti_vec};
use crate::sets::Sets;
use crate::trace::Timeline;

/// Words in the labels of groups that split one copy of a layer, as the proxies, PyTorch's meshes and Megatron have them.
const LAYER_SPLITS: [&str; 4] = ["tp", "cp", "tensor", "context"];
const DATA_SPLITS: [&str; 2] = ["dp", "data"];

#[derive(Debug, PartialEq, Serialize)]
pub struct ReplicaGrid {
    /// By stage and then replica, the tracks of each. None is empty.
    pub cells: Vec<Vec<Vec<TrackId>>>,
    /// False where no message shows which ranks form a pipeline, so that each stage's are merely in order.
    pub is_linked: bool,
}

impl ReplicaGrid {
    /// `None` if there is nothing to hold side by side, or `stages` form no grid.
    pub fn of(timeline: &Timeline, stages: &[Vec<TrackId>]) -> Option<Self> {
        let width = stages.first()?.len();
        let mut stage_of: TiVec<TrackId, usize> = ti_vec![0; timeline.tracks.len()];
        stages.iter().enumerate().for_each(|(stage, tracks)| tracks.iter().for_each(|&track| stage_of[track] = stage));
        let replicas = replicas(timeline, &stage_of);
        let mut cells = vec![Vec::new(); stages.len()];
        let is_linked = replicas.iter().enumerate().all(|(replica, tracks)| {
            cells.iter_mut().for_each(|row| row.push(Vec::new()));
            tracks.iter().for_each(|&track| cells[stage_of[track]][replica].push(track));
            cells.iter().all(|row| !row[replica].is_empty())
        });
        if is_linked && stages.len() * replicas.len() > 1 {
            return Some(Self { cells, is_linked });
        }
        let in_order = |stage: &Vec<TrackId>| stage.iter().map(|&track| vec![track]).collect();
        (!is_linked && width > 1 && stages.iter().all(|stage| stage.len() == width))
            .then(|| Self { cells: stages.iter().map(in_order).collect(), is_linked })
    }
}

/// Ranks that send from stage to stage, or share a layer, are of one replica.
fn replicas(timeline: &Timeline, stage_of: &TiVec<TrackId, usize>) -> Vec<Vec<TrackId>> {
    let sends = timeline.communication_ops().filter(|(_, op)| op.kind.is_point_to_point());
    let (sends, tracks) = (FxHashSet::from_iter(sends.map(|(group, _)| group)), timeline.group_tracks());
    let joining = timeline.groups.iter_enumerated().filter(|&(id, group)| match tracks[id][..] {
        [a, b] if sends.contains(&id) && stage_of[a] != stage_of[b] => true,
        _ => group.label.as_deref().is_some_and(splits_a_layer),
    });
    Sets::connected(timeline.tracks.len(), joining.map(|(id, _)| &tracks[id])).into_lists()
}

fn splits_a_layer(label: &str) -> bool {
    let label = label.to_lowercase();
    let has_any = |words: &[&str]| label.split(|c: char| !c.is_alphanumeric()).any(|word| words.contains(&word));
    has_any(&LAYER_SPLITS) && !has_any(&DATA_SPLITS)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::example::ExampleJob;

    fn grid(label: &str, stages: &[&[u32]]) -> Option<(Vec<Vec<Vec<u32>>>, bool)> {
        let mut timeline = ExampleJob::new(4).all_reduce(&[0, 1], 1).all_reduce(&[2, 3], 1).finish();
        timeline.groups.iter_mut().for_each(|group| group.label = Some(label.to_owned()));
        let stages = Vec::from_iter(stages.iter().map(|stage| stage.iter().copied().map(TrackId).collect()));
        let ReplicaGrid { cells, is_linked } = ReplicaGrid::of(&timeline, &stages)?;
        Some((serde_json::from_value(serde_json::json!(cells)).unwrap(), is_linked))
    }

    #[test]
    fn ranks_that_share_a_layer_share_a_cell() {
        for label in ["tp", "mesh_tp", "TENSOR_MODEL_PARALLEL_GROUP"] {
            assert_eq!(grid(label, &[&[0, 1, 2, 3]]), Some((vec![vec![vec![0, 1], vec![2, 3]]], true)));
        }
        let apart = grid("TENSOR_AND_DATA_PARALLEL_GROUP", &[&[0, 1, 2, 3]]);
        assert_eq!(apart, Some((vec![vec![vec![0], vec![1], vec![2], vec![3]]], true)));
    }

    #[test]
    fn stages_that_nothing_links_are_laid_out_only_if_they_are_alike() {
        let in_order = vec![vec![vec![0], vec![1]], vec![vec![2], vec![3]]];
        assert_eq!(grid("dp", &[&[0, 1], &[2, 3]]), Some((in_order, false)));
        assert_eq!(grid("dp", &[&[0, 1, 2], &[3]]), None);
        assert_eq!(grid("dp", &[]), None);
        assert_eq!(grid("dp", &[&[0], &[1], &[2], &[3]]), None);
    }
}
