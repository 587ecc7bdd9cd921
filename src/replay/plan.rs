//! Every rank's program as plain data, with no name, path or host in it. docs/replay.md gives the fields.

use serde::{Deserialize, Serialize};

use super::label::PlanLabel;
use crate::ids::{TiVec, ids};
use crate::numbering::Numbering;
use crate::program::{
    Action, Comm, Instruction, InstructionId, Program, ProgramSource, ProgramStreamId, RankGroup, RankGroupId, Traffic,
};
use crate::text::is_default;
use crate::units::{GroupRank, Nanos, Rank};

ids! {
    /// In `Plan::groups`.
    pub struct PlanGroupId;
    /// In `Plan::programs`.
    pub struct PlanProgramId;
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    /// The format's version. It is written first, since it also tells a plan from other JSON.
    pub skewbench_plan: u32,
    /// `None` for a proxy's own plan.
    pub profile: Option<ProfileFacts>,
    pub groups: TiVec<PlanGroupId, PlanGroup>,
    pub ranks: Vec<PlanRank>,
    /// Ranks that do the same share one.
    pub programs: TiVec<PlanProgramId, Vec<PlanInstruction>>,
}

/// What is known of the job that a plan was taken from, and of how well it was taken.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ProfileFacts {
    /// `nccl`, `gloo`, `mpi` or a proxy's backend.
    pub library: Option<String>,
    /// `None` for a whole record without steps.
    pub step: Option<u64>,
    pub step_ns: Nanos,
    pub steps: usize,
    pub unlike_steps: usize,
    pub median_step_ns: Nanos,
    pub mean_step_ns: Nanos,
    /// The causes of the findings that `healed_ns` leaves out.
    pub findings: Vec<String>,
    pub collectives: usize,
    /// Whether too many sizes are unknown for anything but the recorded transfers to be used.
    pub lacks_sizes: bool,
    pub unsized_collectives: usize,
    /// Those that are sent as another kind.
    pub substituted_collectives: usize,
    /// Of members: compute hid the operation, so the profile does not show what waits for it.
    pub guessed_waits: usize,
    /// Whether ranks wait in communication that was not matched. That time is replayed as their own.
    pub has_unmatched_waits: bool,
    /// Their idle time is left out.
    pub ranks_waiting_unrecorded: usize,
    /// Whether no label said which groups are data parallel.
    pub guessed_data_parallel: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PlanGroup {
    pub label: PlanLabel,
    /// Ascending.
    pub ranks: Vec<Rank>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PlanRank {
    pub program: PlanProgramId,
    /// The groups that its program names.
    pub groups: TiVec<RankGroupId, PlanGroupId>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PlanInstruction {
    #[serde(skip_serializing_if = "is_default")]
    pub stream: u8,
    #[serde(skip_serializing_if = "is_default")]
    pub after: Vec<InstructionId>,
    /// `None` for compute. A peer is a rank within the group.
    #[serde(skip_serializing_if = "is_default")]
    pub comm: Option<Comm<RankGroupId>>,
    /// Whether the rank goes on meanwhile.
    #[serde(skip_serializing_if = "is_default")]
    pub overlaps: bool,
    /// The length of compute, or the recorded transfer.
    #[serde(skip_serializing_if = "is_default")]
    pub ns: Option<Nanos>,
    /// The same with the findings mended, where that differs.
    #[serde(skip_serializing_if = "is_default")]
    pub healed_ns: Option<Nanos>,
}

fn with_peer(mut comm: Comm<RankGroupId>, change: impl FnOnce(Rank) -> Rank) -> Comm<RankGroupId> {
    if let Traffic::Exchange { peer, .. } = &mut comm.traffic {
        *peer = change(*peer);
    }
    comm
}

impl Plan {
    pub const VERSION: u32 = 1;

    /// `ranks` gives each one's instructions and groups.
    pub fn new(
        groups: TiVec<PlanGroupId, PlanGroup>,
        ranks: impl IntoIterator<Item = (Vec<PlanInstruction>, TiVec<RankGroupId, PlanGroupId>)>,
    ) -> Self {
        let mut programs = Numbering::default();
        let ranks = ranks.into_iter().map(|(program, groups)| PlanRank { program: programs.number(program), groups });
        let ranks = ranks.collect();
        Self { skewbench_plan: Self::VERSION, profile: None, groups, ranks, programs: programs.keys }
    }

    /// Of a source's first iteration.
    pub fn of(source: &dyn ProgramSource) -> Self {
        let mut groups = Numbering::<PlanGroupId, RankGroup>::default();
        let ranks = (0..source.world_size()).map(|rank| {
            let program = source.program(Rank(rank));
            let instructions = program.instructions.iter().map(|one| PlanInstruction::of(one, &program)).collect();
            (instructions, program.groups.iter().map(|&group| groups.number(group)).collect())
        });
        let plan = Self::new(TiVec::new(), ranks);
        let listed =
            |group: RankGroup| PlanGroup { label: PlanLabel::named(group.label.name), ranks: group.ranks().collect() };
        Self { groups: groups.keys.into_iter().map(listed).collect(), ..plan }
    }

    pub fn instructions(&self, rank: Rank) -> &[PlanInstruction] {
        &self.programs[self.ranks[rank.0 as usize].program]
    }

    /// Makes the mended times the only ones.
    pub fn heal(&mut self) {
        self.programs.iter_mut().flatten().for_each(|one| one.ns = one.healed_ns.take().or(one.ns));
    }
}

impl PlanInstruction {
    fn of(instruction: &Instruction, program: &Program) -> Self {
        let (ns, comm) = match &instruction.action {
            &Action::Compute(length) => (Some(length), None),
            Action::Communicate(comm) => {
                (None, Some(with_peer(comm.clone(), |peer| Rank(program.groups[comm.group].position(peer).0))))
            }
        };
        let (stream, after) = (instruction.stream, instruction.after.clone());
        Self { stream: stream.0 as u8, after, comm, overlaps: program.streams[stream].overlaps, ns, healed_ns: None }
    }

    /// Appends it to a `program` that has its groups and streams.
    pub fn add_to(&self, program: &mut Program, keeps_transfers: bool) {
        let (stream, after) = (ProgramStreamId(self.stream.into()), self.after.clone());
        let action = self.comm.clone().map_or(Action::Compute(self.ns.unwrap_or_default()), |comm| {
            let group = program.groups[comm.group];
            Action::Communicate(with_peer(comm, |peer| group.member(GroupRank(peer.0))))
        });
        program.streams[stream].overlaps |= self.overlaps;
        let recorded_transfer = self.ns.filter(|_| keeps_transfers && self.comm.is_some());
        program.instructions.push(Instruction { stream, after, action, recorded_transfer });
    }
}
