//! From flags to the traffic that they stand for.

mod dlnetbench;
mod flags;
mod properties;
mod traffic;

use clap::{Command, FromArgMatches};

use super::*;
use crate::units::{OpKind, Rank};

fn job(mode: Mode, ranks: u32, flags: &str) -> Result<Job> {
    let command = WorkloadArgs::augment_args(Command::new("proxy").no_binary_name(true));
    WorkloadArgs::from_arg_matches(&command.try_get_matches_from(flags.split_whitespace())?)?.check(mode, ranks)
}

fn workload(mode: Mode, ranks: u32, flags: &str) -> Workload {
    job(mode, ranks, flags).unwrap().workload
}

/// The sizes of a rank's operations of one kind in one kind of group, in issue order.
fn sizes(job: &Workload, rank: u32, group: &str, kind: OpKind) -> Vec<u64> {
    let program = job.program(Rank(rank));
    let ops =
        program.comms().filter(|(.., comm)| comm.group.label.name() == group).flat_map(|(.., comm)| comm.operations());
    ops.filter(|op| op.kind == kind).map(|op| op.bytes).collect()
}
