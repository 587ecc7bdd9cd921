//! Where a replay is not the job, in words.

use super::Replay;
use super::thresholds::MAX_USUAL_ERROR;
use crate::text::{counted, percent};
use crate::trace::{Warning, WarningKind};

impl Replay {
    pub fn warnings(&self) -> Vec<Warning> {
        let Some((facts, error)) = self.plan.profile.as_ref().zip(self.error()) else { return Vec::new() };
        let of_all = |count: usize| format!("{count} of the step's {}", counted(facts.collectives, "collective"));
        let mean_excess = facts.mean_step_ns.as_f64() / facts.median_step_ns.as_f64() - 1.0;
        let is_typical = (facts.step_ns.as_f64() / facts.median_step_ns.as_f64() - 1.0).abs() <= MAX_USUAL_ERROR;
        // These change nothing while transfers take their recorded time.
        let uses_network = !self.keeps_transfers;
        let caveats = [
            (
                error.abs() > MAX_USUAL_ERROR,
                format!(
                    "even with its recorded transfers, the replay is {} off the job's median step, and other times \
                     may be as far off{}",
                    percent(error.abs()),
                    if is_typical { "" } else { ". No step is near the median: the job's steps differ that much" }
                ),
            ),
            (
                mean_excess > MAX_USUAL_ERROR,
                format!(
                    "the job's mean step is {} longer than its median. Rare slow steps are not replayed",
                    percent(mean_excess)
                ),
            ),
            (
                facts.unlike_steps > 0,
                format!(
                    "{} of {} steps have other collectives, which are not replayed",
                    facts.unlike_steps, facts.steps
                ),
            ),
            (
                facts.has_unmatched_waits && (uses_network || self.is_healed),
                "ranks wait in communication that could not be matched. That is replayed as their own time, so a \
                 faster network and --healed gain too little"
                    .to_owned(),
            ),
            (
                facts.ranks_waiting_unrecorded > 0,
                format!(
                    "the idle time of {} is left out, since it is spent waiting for others outside any recorded \
                     communication. What they wait for is not replayed, so the replay may be too quick",
                    counted(facts.ranks_waiting_unrecorded, "rank")
                ),
            ),
            (
                facts.unsized_collectives > 0,
                format!("{} have no recorded size, and are given one element each", of_all(facts.unsized_collectives)),
            ),
            (
                facts.substituted_collectives > 0 && uses_network,
                format!(
                    "{} are sent as another kind: a broadcast as an all-gather, a reduce as a reduce-scatter, and an \
                     unknown one as an all-reduce",
                    of_all(facts.substituted_collectives)
                ),
            ),
            (
                facts.guessed_waits > 0 && uses_network,
                format!(
                    "compute hid {} on some rank, so the profile does not show what waits for them. That was \
                     guessed, and matters only on a slower network",
                    counted(facts.guessed_waits, "operation")
                ),
            ),
            (
                facts.guessed_data_parallel && self.is_widened(),
                "the profile does not say which groups are data parallel. Those of the step's last large reduction \
                 were widened; check the layout"
                    .to_owned(),
            ),
        ];
        caveats.into_iter().filter(|(holds, _)| *holds).map(|(_, why)| WarningKind::ReplayDiffers.saying(why)).collect()
    }
}
