//! A real job's step, or a saved plan, as programs to run or simulate. docs/replay.md gives the method.

mod caveats;
mod check;
mod file;
mod label;
mod plan;
mod profile;
mod thresholds;
mod widen;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use self::label::PlanLabel;
pub use self::plan::Plan;
use self::plan::{PlanGroupId, ProfileFacts};
use crate::ids::TiVec;
use crate::program::{GroupLabel, Program, ProgramSource, RankGroup};
use crate::sets::distinct;
use crate::simulate::{self, Network};
use crate::text::{counted, some_of};
use crate::units::{Nanos, Rank};
use crate::workload::catalog;

pub const REPLAY: &str = "replay";

pub struct Replay {
    plan: Plan,
    groups: TiVec<PlanGroupId, RankGroup>,
    recorded_ranks: u32,
    is_healed: bool,
    /// Whether transfers take their recorded time in a simulation, and not a network's.
    keeps_transfers: bool,
    /// Of the step as recorded, with those transfers. It shows how well the plan stands for the job.
    replayed_step: Option<Nanos>,
}

/// Timing a plan simulates all of its ranks, so in a job one rank does it for all.
#[derive(Serialize, Deserialize)]
pub struct TimedPlan {
    plan: Plan,
    /// As in `Replay`.
    replayed_step: Option<Nanos>,
}

impl TimedPlan {
    pub fn new(plan: Plan) -> Result<Self> {
        let replay = Replay::as_recorded(Self { plan, replayed_step: None });
        let program = |rank| replay.program(rank);
        let time = |_| simulate::iteration_time(replay.world_size(), program, &catalog::find::<Network>("ideal")?);
        Ok(Self { replayed_step: replay.plan.profile.as_ref().map(time).transpose()?, plan: replay.plan })
    }
}

impl Replay {
    fn as_recorded(TimedPlan { plan, replayed_step }: TimedPlan) -> Self {
        let (groups, recorded_ranks) = (rank_groups(&plan), plan.ranks.len() as u32);
        Self { plan, groups, recorded_ranks, is_healed: false, keeps_transfers: true, replayed_step }
    }

    /// `world_size` is by default the plan's.
    pub fn new(plan: TimedPlan, is_healed: bool, world_size: Option<u32>) -> Result<Self> {
        let mut replay = Self { is_healed, ..Self::as_recorded(plan) };
        if is_healed {
            replay.plan.heal();
        }
        if let Some(world_size) = world_size.filter(|&ranks| ranks != replay.recorded_ranks) {
            replay.plan = replay.plan.widened(world_size)?;
            replay.groups = rank_groups(&replay.plan);
        }
        Ok(Self { keeps_transfers: false, ..replay })
    }

    /// Makes transfers take their recorded time, if they have one for this many ranks. Says whether they do.
    pub fn keep_recorded_transfers(&mut self) -> bool {
        self.keeps_transfers = self.plan.profile.is_some() && !self.is_widened();
        self.keeps_transfers
    }

    pub fn require_sizes(&self) -> Result<()> {
        let Some(facts) = &self.plan.profile else { return Ok(()) };
        ensure!(
            !facts.lacks_sizes,
            "the profile has no size for {} of its step's {}, so only `skewbench simulate replay` with no --network can \
             replay it. To record sizes, profile with a recent PyTorch and record_shapes=True, or profile NCCL \
             2.25.1 or later with `nsys profile --trace=cuda,nvtx` and export with `--include-json true`. Only the \
             latter has those of batched sends",
            facts.unsized_collectives,
            counted(facts.collectives, "collective")
        );
        Ok(())
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// The one that the job communicated with.
    pub fn library(&self) -> Option<&str> {
        self.plan.profile.as_ref()?.library.as_deref()
    }

    fn is_widened(&self) -> bool {
        self.world_size() != self.recorded_ranks
    }

    /// The share by which the replay with the recorded transfers is longer than the job's median step.
    fn error(&self) -> Option<f64> {
        let recorded = self.plan.profile.as_ref()?.median_step_ns.max(Nanos(1));
        Some(self.replayed_step?.as_f64() / recorded.as_f64() - 1.0)
    }

    fn describe_profile(&self, facts: &ProfileFacts) -> Vec<String> {
        let ProfileFacts { step, step_ns, steps, median_step_ns: median, mean_step_ns: mean, ref findings, .. } =
            *facts;
        let (replayed, error) = (self.replayed_step.unwrap_or_default(), 100.0 * self.error().unwrap_or_default());
        let findings = some_of(findings);
        vec![
            match step {
                Some(step) => format!(
                    "Profile:    step {step}, of {step_ns:#}, among {} with a median of {median:#} and a mean of {mean:#}",
                    counted(steps, "step")
                ),
                None => format!("Profile:    the whole record, of {median:#}, since it has no whole step"),
            },
            format!(
                "Checked:    with its recorded transfers that replays in {replayed:#}, {error:+.1}% from the median"
            ),
            match (findings.is_empty(), self.is_healed) {
                (true, _) => "Findings:   none".to_owned(),
                (false, true) => format!("Findings:   left out: {findings}"),
                (false, false) => format!("Findings:   replayed too: {findings}. --healed leaves them out"),
            },
        ]
    }
}

fn rank_groups(plan: &Plan) -> TiVec<PlanGroupId, RankGroup> {
    plan.groups.iter().map(|group| RankGroup::of(group.label.label(), &group.ranks)).collect()
}

impl ProgramSource for Replay {
    fn mode(&self) -> &str {
        REPLAY
    }

    fn world_size(&self) -> u32 {
        self.plan.ranks.len() as u32
    }

    fn program(&self, rank: Rank) -> Program {
        let instructions = self.plan.instructions(rank);
        let streams = instructions.iter().map(|one| usize::from(one.stream)).max().unwrap_or_default();
        let mut program = Program::new(&vec!["Communication"; streams]);
        program.groups = self.plan.ranks[rank.0 as usize].groups.iter().map(|&group| self.groups[group]).collect();
        instructions.iter().for_each(|one| one.add_to(&mut program, self.keeps_transfers));
        program
    }

    fn model_and_layout(&self) -> (&str, Value) {
        let facts = self.plan.profile.as_ref();
        let layout = json!({
            "dp": self.plan.replica_axis().map(|axis| axis.size),
            "recorded_ranks": self.recorded_ranks,
            "healed": self.is_healed,
            "step": facts.and_then(|facts| facts.step),
            "step_ns": facts.map(|facts| facts.step_ns),
            "recorded_step_ns": facts.map(|facts| facts.median_step_ns),
            "replayed_step_ns": self.replayed_step,
        });
        ("", layout)
    }

    /// Stages are not known, so no time is called a bubble.
    fn pipeline(&self) -> Vec<Rank> {
        Vec::new()
    }

    fn describe_layout(&self) -> String {
        let sizes = distinct(self.groups.iter().map(|group| (group.label, group.size)));
        let describe = |&(label, size): &(GroupLabel, u32)| match label == PlanLabel::Pp.label() && size == 2 {
            true => "pp pairs".to_owned(),
            false => format!("{} groups of {size}", label.name),
        };
        if sizes.is_empty() { "no groups".to_owned() } else { Vec::from_iter(sizes.iter().map(describe)).join(", ") }
    }

    fn describe(&self) -> Vec<String> {
        let mut lines = self.plan.profile.as_ref().map_or(Vec::new(), |facts| self.describe_profile(facts));
        if self.is_widened() {
            lines.push(format!(
                "Widened:    from {} ranks; each new replica repeats a recorded one, so the batch grows",
                self.recorded_ranks
            ));
        }
        lines
    }
}
