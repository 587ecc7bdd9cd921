//! Chakra's execution traces, as ASTRA-sim takes them. The numbers are those of Chakra's `et_def.proto`.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rustc_hash::FxHashMap;
use serde_json::{Map, Value, json};

use super::destination::Destination;
use super::file::write_file;
use super::proto::Proto;
use crate::ids::TiVec;
use crate::numbering::Numbering;
use crate::program::{Action, Comm, InstructionId, Program, ProgramSource, RankGroup, RankGroupId, Traffic};
use crate::sets::distinct;
use crate::units::{GroupRank, Nanos, OpKind, Rank};

/// ASTRA-sim is given this, and adds the rank and the ending.
const PREFIX: &str = "workload";
const GROUPS_FILE: &str = "groups.json";
const SCHEMA_VERSION: &str = "1.0.0";
const METADATA_VERSION: u64 = 1;

mod node {
    pub const ID: u64 = 1;
    pub const NAME: u64 = 2;
    pub const TYPE: u64 = 3;
    pub const DATA_DEPS: u64 = 5;
    pub const DURATION_MICROS: u64 = 7;
    pub const ATTRIBUTE: u64 = 10;
    pub const COMPUTE: u64 = 4;
    pub const SEND: u64 = 5;
    pub const RECEIVE: u64 = 6;
    pub const COLLECTIVE: u64 = 7;
}

mod attribute {
    pub const NAME: u64 = 1;
    pub const INT32: u64 = 7;
    pub const INT64: u64 = 9;
    pub const BOOL: u64 = 27;
    pub const STRING: u64 = 29;
}

pub struct ChakraExport<'a> {
    source: &'a dyn ProgramSource,
    pub destination: Destination,
}

impl<'a> ChakraExport<'a> {
    pub fn new(source: &'a dyn ProgramSource, out: &Path) -> Result<Self> {
        let name = |rank: u32| format!("{PREFIX}.{rank}.et");
        ensure!(
            !out.join(name(source.world_size())).exists(),
            "{} holds an export of more ranks, whose files would mix with these; remove it, or give another -o",
            out.display()
        );
        let names = (0..source.world_size()).map(name).chain([GROUPS_FILE.to_owned()]).map(Into::into).collect();
        Ok(Self { source, destination: Destination { folder: out.to_owned(), names } })
    }

    pub fn write(&self) -> Result<()> {
        let failed = || format!("cannot export to {}", self.destination.folder.display());
        self.destination.fill(|paths| self.write_files(paths).with_context(failed))
    }

    fn write_files(&self, paths: &[PathBuf]) -> Result<()> {
        let (groups_path, rank_paths) = paths.split_last().expect("the groups have a file");
        let mut groups = Numbering::<usize, RankGroup>::default();
        for (rank, path) in (0..).map(Rank).zip(rank_paths) {
            let trace = execution_trace(rank, &self.source.program(rank), &mut groups)?;
            write_file(path, |out| Ok(out.write_all(&trace)?))?;
        }
        let named = groups.keys.iter().enumerate();
        let members: Map<String, Value> =
            named.map(|(number, group)| (group_name(number), json!(Vec::from_iter(group.ranks())))).collect();
        write_file(groups_path, |out| Ok(writeln!(out, "{}", Value::Object(members))?))
    }

    /// What ASTRA-sim's `--workload-configuration` and `--comm-group-configuration` take.
    pub fn paths_to_give(&self) -> [PathBuf; 2] {
        [PREFIX, GROUPS_FILE].map(|name| self.destination.folder.join(name))
    }
}

/// ASTRA-sim keeps 0 for the whole job.
fn group_name(number: usize) -> String {
    (number + 1).to_string()
}

enum ChakraNode {
    Compute,
    Collective { comm_type: u64, input_bytes: u64, group: RankGroupId },
    Send { to: Rank, bytes: u64 },
    Receive { from: Rank, bytes: u64 },
}

/// Each with its name.
fn comm_nodes(rank: Rank, comm: &Comm<RankGroupId>, group: RankGroup) -> Result<Vec<(OpKind, ChakraNode)>> {
    // A collective has one size for all members, so an uneven one goes as NCCL sends it: a message to each member.
    if let Traffic::UnevenAllToAll(splits) = &comm.traffic {
        let own = group.position(rank).0;
        let messages = (1..group.size).map(|distance| (own + distance) % group.size).flat_map(|place| {
            let peer = group.member(GroupRank(place));
            let [sent, received] = [&splits.send, &splits.recv].map(|all| all[place as usize] * comm.dtype.bytes());
            let send = (sent > 0).then_some(ChakraNode::Send { to: peer, bytes: sent });
            send.into_iter().chain((received > 0).then_some(ChakraNode::Receive { from: peer, bytes: received }))
        });
        return Ok(messages.map(|node| (OpKind::AllToAll, node)).collect());
    }
    let collective = |comm_type, input_bytes| ChakraNode::Collective { comm_type, input_bytes, group: comm.group };
    let nodes = comm.operations().map(|op| {
        let node = match (op.kind, op.peer) {
            (OpKind::Send, Some(to)) => ChakraNode::Send { to, bytes: op.bytes },
            (OpKind::Recv, Some(from)) => ChakraNode::Receive { from, bytes: op.bytes },
            (OpKind::AllReduce, _) => collective(0, op.bytes),
            (OpKind::AllGather, _) => collective(2, op.bytes / u64::from(group.size)),
            (OpKind::AllToAll, _) => collective(6, op.bytes),
            (OpKind::ReduceScatter, _) => collective(7, op.bytes),
            (other, _) => bail!("ASTRA-sim cannot simulate rank {rank}'s {}", other.name()),
        };
        Ok((op.kind, node))
    });
    nodes.collect()
}

/// One rank's file.
fn execution_trace(rank: Rank, program: &Program, groups: &mut Numbering<usize, RankGroup>) -> Result<Vec<u8>> {
    let mut writer = NodeWriter { rank, ..NodeWriter::default() };
    writer.file.delimited(|metadata| metadata.bytes(METADATA_VERSION, SCHEMA_VERSION));
    let (mut last_on_stream, mut compute_time) = (program.per_stream(|| None), Nanos::ZERO);
    // The nodes that have ended once an instruction has.
    let mut ends = TiVec::<InstructionId, Vec<u64>>::new();
    for (id, instruction) in program.instructions.iter_enumerated() {
        let earlier = instruction.after.iter().copied().chain(last_on_stream[instruction.stream].replace(id));
        let after = Vec::from_iter(earlier.flat_map(|earlier| ends[earlier].iter().copied()));
        let (nodes, duration) = match &instruction.action {
            &Action::Compute(length) => {
                // Rounding the total keeps the errors of short spans from adding up.
                let before = micros(compute_time);
                compute_time += length;
                (vec![(OpKind::Compute, ChakraNode::Compute)], micros(compute_time) - before)
            }
            Action::Communicate(comm) => (comm_nodes(rank, comm, program.groups[comm.group])?, 0),
        };
        let mut pg_name = |group| group_name(groups.number(program.groups[group]));
        let written = nodes.iter().map(|(kind, node)| writer.add(kind.name(), node, &after, duration, &mut pg_name));
        let written = Vec::from_iter(written);
        ends.push(if written.is_empty() { after } else { written });
    }
    Ok(writer.file.0)
}

fn micros(time: Nanos) -> u64 {
    (time.0.unsigned_abs() + 500) / 1000
}

#[derive(Default)]
struct NodeWriter {
    rank: Rank,
    file: Proto,
    nodes: u64,
    /// ASTRA-sim runs one collective or send at a time on a rank, whichever is ready. Two ranks that chose differently
    /// would wait for each other for ever, so each also follows the one that was issued before it.
    last_to_send: Option<u64>,
    /// From one rank to another so far. Both ends issue them in one order, so the count is a message's tag.
    messages: FxHashMap<(Rank, Rank), u64>,
}

impl NodeWriter {
    /// Returns its id.
    fn add(
        &mut self,
        name: &str,
        node: &ChakraNode,
        after: &[u64],
        duration_micros: u64,
        pg_name: impl FnOnce(RankGroupId) -> String,
    ) -> u64 {
        self.nodes += 1;
        let (id, mut fields) = (self.nodes, Proto::default());
        let node_type = match *node {
            ChakraNode::Compute => node::COMPUTE,
            ChakraNode::Collective { comm_type, input_bytes, group } => {
                add_number(&mut fields, "comm_type", attribute::INT64, comm_type);
                add_number(&mut fields, "comm_size", attribute::INT64, input_bytes);
                let name = pg_name(group);
                fields
                    .nested(node::ATTRIBUTE, |it| it.bytes(attribute::NAME, "pg_name").bytes(attribute::STRING, name));
                node::COLLECTIVE
            }
            ChakraNode::Send { to, bytes } => {
                self.add_message(&mut fields, self.rank, to, bytes);
                node::SEND
            }
            ChakraNode::Receive { from, bytes } => {
                self.add_message(&mut fields, from, self.rank, bytes);
                node::RECEIVE
            }
        };
        add_number(&mut fields, "is_cpu_op", attribute::BOOL, 0);
        let sends = matches!(node_type, node::COLLECTIVE | node::SEND);
        let queued_behind = sends.then(|| self.last_to_send.replace(id)).flatten();
        // Chakra's first C++ reader follows no control dependencies.
        for earlier in distinct(after.iter().copied().chain(queued_behind)) {
            fields.number(node::DATA_DEPS, earlier);
        }
        fields.number(node::ID, id).bytes(node::NAME, name).number(node::TYPE, node_type);
        fields.number(node::DURATION_MICROS, duration_micros);
        self.file.delimited(|file| {
            file.0.append(&mut fields.0);
            file
        });
        id
    }

    fn add_message(&mut self, fields: &mut Proto, from: Rank, to: Rank, bytes: u64) {
        let count = self.messages.entry((from, to)).or_default();
        for (name, value) in [("comm_src", from.0.into()), ("comm_dst", to.0.into()), ("comm_tag", *count)] {
            add_number(fields, name, attribute::INT32, value);
        }
        add_number(fields, "comm_size", attribute::INT64, bytes);
        *count += 1;
    }
}

/// A value of 0 is written too, or the attribute would have no type.
fn add_number(fields: &mut Proto, name: &str, field: u64, value: u64) {
    fields.nested(node::ATTRIBUTE, |it| it.bytes(attribute::NAME, name).number(field, value));
}
