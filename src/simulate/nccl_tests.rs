//! Reads what nccl-tests printed: one run or several, among whatever else the job printed.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};

use super::calibrate::GroupTimes;
use crate::stats::mean;
use crate::units::{Nanos, OpKind, Rank};

/// As in the programs' names, without underscores.
const PROGRAMS: [(&str, OpKind); 4] = [
    ("allreduce", OpKind::AllReduce),
    ("allgather", OpKind::AllGather),
    ("reducescatter", OpKind::ReduceScatter),
    ("alltoall", OpKind::AllToAll),
];
/// A row's algbw is its size over its time, but for the rounding of both to as little as two decimals or three digits.
const ALGBW_SLACK: [f64; 2] = [0.006, 0.02];

#[derive(Default)]
struct PrintedRun {
    program: Option<String>,
    /// Each rank's group and host, in the order printed.
    ranks: Vec<(u32, String)>,
    /// The names of the columns.
    header: Vec<String>,
    /// The times of each size, in microseconds.
    times: BTreeMap<u64, Vec<f64>>,
}

/// Runs of other collectives are left out. `file_name` says which one ran, where the text does not.
pub fn read(text: &str, file_name: &str, ranks_per_node: u32) -> Result<Vec<GroupTimes>> {
    let mut runs = vec![PrintedRun::default()];
    for (number, line) in (1..).zip(text.lines()) {
        let words = Vec::from_iter(without_label(line).split_whitespace());
        let begins_run = matches!(words[..], ["#", "Collective", "test", "starting:", _] | ["#", "nThread", ..]);
        if begins_run && !runs[runs.len() - 1].header.is_empty() {
            runs.push(PrintedRun::default());
        }
        let last = runs.len() - 1;
        runs[last].add(&words).with_context(|| format!("line {number}"))?;
    }
    runs.retain(|run| !run.times.is_empty());
    ensure!(!runs.is_empty(), "it has no results under a line `# size count type ...`; save all that the test prints");
    let mut found = Vec::new();
    for run in runs {
        let op = match &run.program {
            Some(program) => op_in(program),
            None => Some(op_in(file_name).context(
                "it does not say which collective ran; name the file after the program, as in all_reduce_perf.txt",
            )?),
        };
        found.extend(op.map(|op| run.group_times(op, ranks_per_node)).transpose()?);
    }
    ensure!(
        !found.is_empty(),
        "it has no run of all_reduce, all_gather, reduce_scatter or alltoall; give one of those"
    );
    Ok(found)
}

/// `srun --label` and `mpirun --tag-output` put the rank and a colon before each line.
fn without_label(line: &str) -> &str {
    let is_label = |start: &str| start.trim().parse::<u32>().is_ok() || start.ends_with("<stdout>");
    line.split_once(':').filter(|(start, _)| is_label(start)).map_or(line, |(_, rest)| rest)
}

fn op_in(name: &str) -> Option<OpKind> {
    let name = name.to_lowercase().replace(['_', '-'], "");
    PROGRAMS.into_iter().find(|(program, _)| name.contains(program) && !name.contains("alltoallv")).map(|(_, op)| op)
}

impl PrintedRun {
    fn add(&mut self, words: &[&str]) -> Result<()> {
        let after = |key: &str| words.iter().skip_while(|&&word| word != key).nth(1);
        match *words {
            ["#", "Collective", "test", "starting:", program] => self.program = Some(program.to_owned()),
            ["#", "Rank", ..] => {
                let group = after("Group").and_then(|group| group.parse().ok()).unwrap_or(0);
                self.ranks.extend(after("on").map(|&host| (group, host.to_owned())));
            }
            ["#", "size", ..] => self.header = words[1..].iter().map(|&word| word.to_owned()).collect(),
            ["#", "Out", "of", "bounds", .., "FAILED"] => {
                bail!("the test got wrong values; mend that and run it again")
            }
            [size, count, ..] if !self.header.is_empty() && count.parse::<u64>().is_ok() => {
                if let Ok(bytes @ 1..) = size.parse() {
                    self.add_row(bytes, words)?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Takes the first time, which is out of place.
    fn add_row(&mut self, bytes: u64, words: &[&str]) -> Result<()> {
        let figure = |column: &str| {
            let word = words.get(self.header.iter().position(|name| name == column)?)?;
            word.parse::<f64>().ok().filter(|figure| figure.is_finite())
        };
        let [absolute, relative] = ALGBW_SLACK;
        let agrees = |&(micros, algbw): &(f64, f64)| {
            micros > 0.0 && (bytes as f64 / micros / 1e3 - algbw).abs() <= absolute + relative * algbw
        };
        let (micros, _) = figure("time").or_else(|| figure("cputime")).zip(figure("algbw")).filter(agrees).context(
            "its size, time and algbw do not fit the header or each other. If a log line broke into it, delete that row",
        )?;
        self.times.entry(bytes).or_default().push(micros);
        Ok(())
    }

    /// Hosts take their places in the network in the order in which they are printed.
    fn group_times(self, op: OpKind, ranks_per_node: u32) -> Result<GroupTimes> {
        let (mut hosts, mut groups) = (BTreeMap::<&str, [u32; 2]>::new(), BTreeMap::<u32, Vec<Rank>>::new());
        for (group, host) in &self.ranks {
            let next = hosts.len() as u32;
            let [number, taken] = hosts.entry(host).or_insert([next, 0]);
            ensure!(
                *taken < ranks_per_node,
                "{host} has more ranks than `ranks_per_node`, {ranks_per_node}; raise that"
            );
            let rank = number.checked_mul(ranks_per_node).context("`ranks_per_node` is too large; lower it")?;
            groups.entry(*group).or_default().push(Rank(rank.saturating_add(*taken)));
            *taken += 1;
        }
        let mut groups = Vec::from_iter(groups.into_values());
        groups.iter_mut().for_each(|ranks| ranks.sort());
        ensure!(
            groups.first().is_some_and(|ranks| ranks.len() > 1),
            "it needs lines `# Rank N ... on HOST` for two ranks or more; save all that the test prints"
        );
        let mean = |micros: Vec<f64>| Nanos::from_f64(1e3 * mean(micros.into_iter()));
        let sizes = self.times.into_iter().map(|(bytes, micros)| (bytes, vec![mean(micros); groups.len()])).collect();
        Ok(GroupTimes { op, groups, sizes })
    }
}
