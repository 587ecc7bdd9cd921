//! Which parallelism each group that crosses nodes belongs to.

use anyhow::{Result, bail, ensure};

use super::Layout;
use super::places::Places;
use crate::text::rank_list;
use crate::trace::Timeline;
use crate::units::OpKind;

/// What PyTorch calls a group when it knows nothing of its purpose.
const NO_LABELS: [&str; 2] = ["default_pg", "default"];

/// For each group, its label if it is on a rail.
pub fn of_groups(timeline: &Timeline, places: &Places, Layout { tp, pp, .. }: Layout) -> Result<Vec<Option<String>>> {
    let blocks = tp.or(pp).map(|_| blocks(timeline, places, tp.unwrap_or(1), pp.unwrap_or(1))).transpose()?;
    let mut only_sends = vec![None; timeline.groups.len()];
    for op in timeline.tracks.iter().flat_map(|track| &track.ops).filter(|op| op.kind.is_communication()) {
        if let Some(channel) = op.channel {
            let only_sends = only_sends[timeline.group_of(channel)].get_or_insert(true);
            *only_sends &= op.kind.is_point_to_point() || op.kind == OpKind::AllToAll;
        }
    }
    let mut labels = Vec::new();
    for ((group, tracks), only_sends) in timeline.groups.iter().zip(timeline.group_tracks()).zip(only_sends) {
        let Some(only_sends) = only_sends.filter(|_| places.nodes_of(&tracks).len() > 1) else {
            labels.push(None);
            continue;
        };
        let is_within = |block: u32| group.ranks.iter().all(|rank| rank.0 / block == group.ranks[0].0 / block);
        let recorded = group.label.as_ref().map(|label| label.to_lowercase());
        labels.push(Some(match (recorded, blocks) {
            (Some(label), _) if blocks.is_none() || !NO_LABELS.contains(&label.as_str()) => label,
            (_, Some([_, stage])) if only_sends && is_within(stage) => "ep".to_owned(),
            (_, Some([tp, _])) if is_within(tp) => "tp".to_owned(),
            (_, Some([_, stage])) if is_within(stage) => "dp".to_owned(),
            (_, Some(_)) if only_sends || group.ranks.len() == 2 => "pp".to_owned(),
            (_, Some(_)) => "world".to_owned(),
            (_, None) => bail!(
                "{} does not say which parallelism the group of {} is of (a CSV would in a `Parallelism` column); give the job's --tp and --pp",
                timeline.tracks[tracks[0]].file.display(),
                rank_list(group.ranks.iter().copied())
            ),
        }));
    }
    Ok(labels)
}

/// How many consecutive ranks a tensor-parallel group and a stage have.
fn blocks(timeline: &Timeline, places: &Places, tp: u32, pp: u32) -> Result<[u32; 2]> {
    let last = timeline.tracks.last().map_or(0, |track| track.rank.0);
    let ranks = timeline.world_size.unwrap_or(0).max(last.saturating_add(1));
    // Files of one rail alone are numbered as if each node had one rank, which hides the ranks within a node.
    let is_one_rail = ranks as usize == places.nodes.len() && timeline.world_size.is_none();
    let tp = if is_one_rail { 1 } else { tp };
    ensure!(
        u64::from(ranks).is_multiple_of(u64::from(tp) * u64::from(pp)),
        "--tp {tp} times --pp {pp} does not divide the {ranks} ranks in {}; check both, and give every rank's file",
        timeline.files()
    );
    Ok([tp, ranks / pp])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_recorded_world_of_no_ranks_makes_no_empty_stage() {
        let timeline = Timeline { world_size: Some(0), ..Timeline::default() };
        let places = Places { tracks: Vec::new(), nodes: Vec::new() };
        assert_eq!(blocks(&timeline, &places, 1, 1).unwrap(), [1, 1]);
    }
}
