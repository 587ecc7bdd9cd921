//! One rank's iteration, as text and JSON.

use std::io::{Result, Write};

use serde::{Serialize, Serializer};
use serde_json::Value;

use crate::program::{Action, Program, ProgramSource, RankGroup, Traffic};
use crate::text::{printable, rank_list, table};
use crate::trace::Warning;
use crate::units::{Bytes, Dtype, Nanos, OpKind, Rank};
use crate::workload::Workload;
use crate::workload::memory::MemoryNeed;

/// Without `--all`, the list of operations ends here.
const MAX_LISTED_OPS: usize = 40;

#[derive(Serialize)]
pub struct PlanReport<'a> {
    mode: &'a str,
    model: &'a str,
    layout: Value,
    world_size: u32,
    rank: Rank,
    compute_ns: Nanos,
    memory_bytes: Option<u64>,
    /// The part of it that is parameters, gradients and the optimizer's state.
    state_bytes: Option<u64>,
    volume: Vec<PlannedVolume>,
    ops: PlannedOps,
    pub warnings: &'a [Warning],
    #[serde(skip)]
    heading: Vec<String>,
}

/// Listed only when written, since a group can have a million.
#[derive(Clone, Copy)]
enum PlannedMembers {
    Whole(RankGroup),
    Pair([Rank; 2]),
}

impl PlannedMembers {
    fn list(self) -> Vec<Rank> {
        match self {
            Self::Whole(group) => group.ranks().collect(),
            Self::Pair(pair) => pair.to_vec(),
        }
    }
}

impl Serialize for PlannedMembers {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        self.list().serialize(serializer)
    }
}

#[derive(Serialize)]
struct PlannedOp {
    op: OpKind,
    #[serde(flatten)]
    what: PlannedAction,
}

#[derive(Serialize)]
#[serde(untagged)]
enum PlannedAction {
    Compute { ns: Nanos },
    Communication(PlannedMessage),
}

#[derive(Serialize)]
struct PlannedMessage {
    group: &'static str,
    ranks: PlannedMembers,
    bytes: u64,
    dtype: Dtype,
    #[serde(skip_serializing_if = "Option::is_none")]
    peer: Option<Rank>,
    /// It is launched as one with the send before it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    fused: bool,
    /// To and from each member, where they differ.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    send_bytes: Vec<u64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    recv_bytes: Vec<u64>,
}

#[derive(Serialize)]
struct PlannedVolume {
    group: &'static str,
    op: OpKind,
    group_size: u32,
    count: u64,
    bytes: u64,
}

impl PlannedOp {
    fn cells(&self) -> Vec<String> {
        let name = self.op.name().to_owned();
        match &self.what {
            PlannedAction::Compute { ns } => vec![name, String::new(), String::new(), ns.to_string()],
            PlannedAction::Communication(PlannedMessage { group, ranks, bytes, peer, .. }) => {
                let with = rank_list(peer.map_or_else(|| ranks.list(), |peer| vec![peer]));
                vec![name, (*group).to_owned(), with, Bytes(*bytes).to_string()]
            }
        }
    }
}

impl PlannedVolume {
    fn cells(&self) -> Vec<String> {
        let Self { group, op, group_size, count, bytes } = *self;
        let figures = [group_size.to_string(), count.to_string(), Bytes(bytes).to_string(), bytes.to_string()];
        [group.to_owned(), op.name().to_owned()].into_iter().chain(figures).collect()
    }
}

/// Listed only when written, since there can be millions.
struct PlannedOps {
    program: Program,
    rank: Rank,
}

impl Serialize for PlannedOps {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter())
    }
}

impl PlannedOps {
    fn iter(&self) -> impl Iterator<Item = PlannedOp> {
        self.program.instructions.iter().flat_map(|one| ops(&self.program, self.rank, &one.action))
    }
}

fn ops(program: &Program, rank: Rank, action: &Action) -> Vec<PlannedOp> {
    let mut ops = Vec::new();
    let comm = match action {
        Action::Communicate(comm) => comm,
        &Action::Compute(ns) => return vec![PlannedOp { op: OpKind::Compute, what: PlannedAction::Compute { ns } }],
    };
    for (index, op) in comm.operations().enumerate() {
        let [send_bytes, recv_bytes] = match &comm.traffic {
            Traffic::UnevenAllToAll(splits) => {
                [&splits.send, &splits.recv].map(|all| all.iter().map(|n| n * comm.dtype.bytes()).collect())
            }
            _ => Default::default(),
        };
        let members = program.groups[comm.group];
        let ranks = op
            .peer
            .map_or(PlannedMembers::Whole(members), |peer| PlannedMembers::Pair([peer.min(rank), peer.max(rank)]));
        let (group, dtype, fused) = (members.label.name, comm.dtype, index > 0);
        let message =
            PlannedMessage { group, ranks, bytes: op.bytes, dtype, peer: op.peer, fused, send_bytes, recv_bytes };
        ops.push(PlannedOp { op: op.kind, what: PlannedAction::Communication(message) });
    }
    ops
}

fn volume(program: &Program) -> Vec<PlannedVolume> {
    let mut totals = std::collections::BTreeMap::<_, (u64, u64)>::new();
    for (_, _, comm) in program.comms() {
        let group = program.groups[comm.group];
        for op in comm.operations() {
            let (count, bytes) = totals.entry((group.label, op.kind, group.size)).or_default();
            (*count, *bytes) = (*count + 1, bytes.saturating_add(op.bytes));
        }
    }
    let rows = totals.into_iter();
    rows.map(|((label, op, group_size), (count, bytes))| PlannedVolume {
        group: label.name,
        op,
        group_size,
        count,
        bytes,
    })
    .collect()
}

impl<'a> PlanReport<'a> {
    pub fn new(job: &'a dyn ProgramSource, rank: Rank, warnings: &'a [Warning]) -> Self {
        let (program, (model, layout)) = (job.program(rank), job.model_and_layout());
        let (mode, world_size, compute_ns) = (job.mode(), job.world_size(), program.compute_time());
        let mut heading = vec![format!("Plan:       {mode}, rank {rank} of {world_size}: {}", job.describe_layout())];
        heading.extend(job.describe().into_iter().chain([format!("Compute:    {compute_ns}")]));
        Self {
            mode,
            model,
            layout,
            world_size,
            rank,
            compute_ns,
            memory_bytes: None,
            state_bytes: None,
            volume: volume(&program),
            ops: PlannedOps { program, rank },
            warnings,
            heading,
        }
    }

    pub fn of_workload(job: &'a Workload, rank: Rank, warnings: &'a [Warning]) -> Self {
        let (plan, need) = (Self::new(job, rank, warnings), MemoryNeed::of(job, rank));
        let (Self { mode, model, world_size, compute_ns, .. }, [memory, state]) =
            (&plan, [need.total(), need.state].map(Bytes));
        let Workload { batch_size, seq_len, dtype, reduce_dtype, .. } = job;
        let heading = vec![
            format!("Plan:     {mode}, rank {rank} of {world_size}: {}", job.describe_layout()),
            format!("Model:    {model}, batch {batch_size} x {seq_len} tokens, {dtype}, reduced in {reduce_dtype}"),
            format!("Compute:  {compute_ns}"),
            format!("Memory:   about {memory} in the real job, {state} of it for parameters and their state"),
        ];
        Self { memory_bytes: Some(memory.0), state_bytes: Some(state.0), heading, ..plan }
    }

    pub fn write(&self, out: &mut impl Write, whole: bool) -> Result<()> {
        self.heading.iter().try_for_each(|line| writeln!(out, "{}", printable(line)))?;
        let header = ["group", "operation", "ranks", "count", "size", "bytes"];
        writeln!(
            out,
            "\nVolume of one iteration:\n{}",
            table(&header, 2, self.volume.iter().map(PlannedVolume::cells))
        )?;

        let mut ops = self.ops.iter();
        let rows = ops.by_ref().take(if whole { usize::MAX } else { MAX_LISTED_OPS }).map(|op| op.cells());
        writeln!(out, "\nIn issue order:\n{}", table(&["operation", "group", "with", "time or size"], 3, rows))?;
        if let more @ 1.. = ops.count() {
            writeln!(out, "  and {more} more; --all lists them")?;
        }
        Ok(())
    }
}
