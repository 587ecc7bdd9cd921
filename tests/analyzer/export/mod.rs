//! `skewbench export`. Parquet, Chakra and Perfetto's protobuf are read by others' libraries, in python/tests/.

mod chakra;
mod chrome;
mod otf2;
mod safety;
mod tables;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use integer_encoding::VarInt;
use tempfile::TempDir;

use crate::support::job::{ALL_REDUCE, Job, Kernel, lockstep};
use crate::support::{MS, Outcome, skewbench};

const AWKWARD_NAME: &str = "=cmd|\"x\", 'é';\\\nb";

fn export(input: &Path, format: &str, out: &Path, flags: &[&str]) -> Outcome {
    Outcome::of(skewbench().arg("export").arg(input).args(["--format", format, "-o"]).arg(out).args(flags))
}

/// Four ranks, of which rank 2 is slow. Rank 0 also has two awkward kernels that overlap on one stream, the first
/// before the capture's zero, and an all-reduce that no other rank has.
fn job() -> Job {
    let mut job = lockstep(4, 40, 1, |rank, _| if rank == 2 { 15 * MS } else { 10 * MS });
    let (end, stream) = (job.length() as i64, job.ranks[0][1].stream);
    let kernel = |name: &str, stream, start, end| Kernel { name: name.to_owned(), stream, start, end };
    job.ranks[0].insert(0, kernel(AWKWARD_NAME, 9, -1_001, 2_003));
    job.ranks[0].push(kernel(AWKWARD_NAME, 9, 1_000, 5_007));
    job.ranks[0].push(kernel(ALL_REDUCE, stream, end + 10 * MS, end + 11 * MS));
    job
}

/// Each kernel's rank, start and end, in order.
fn times(job: &Job, shift: i64) -> Vec<[i64; 3]> {
    let of_rank = |(rank, kernels): (i64, &Vec<Kernel>)| {
        Vec::from_iter(kernels.iter().map(|kernel| [rank, kernel.start + shift, kernel.end + shift]))
    };
    sorted((0..).zip(&job.ranks).flat_map(of_rank))
}

fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items = Vec::from_iter(items);
    items.sort();
    items
}

/// A simulated job with sends and three kinds of group, in `run` of a new folder.
fn pipeline(runs: u32) -> (TempDir, PathBuf) {
    let folder = TempDir::new().unwrap();
    let run = folder.path().join("run");
    let words = format!("simulate hybrid_3d --ranks 8 --tp 2 --pp 2 --microbatches 2 --runs {runs} --out");
    Outcome::of(skewbench().args(words.split(' ')).arg(&run)).text();
    (folder, run)
}

/// Makes rank 5 of a `pipeline` stop after `runs` iterations: its header stays, and a shorter run gives the rest.
fn cut_short(run: &Path, runs: u32) {
    let (_folder, short) = pipeline(runs);
    let [long, short] = [run, &short].map(|run| std::fs::read(run.join("rank-5.trace")).unwrap());
    // The magic, the version and the block's kind come before its length, and a checksum after its body.
    let header = |file: &[u8]| usize::decode_var(&file[13..]).map(|(body, length)| 13 + length + body + 4).unwrap();
    std::fs::write(run.join("rank-5.trace"), [&long[..header(&long)], &short[header(&short)..]].concat()).unwrap();
}

struct Row(HashMap<String, String>);

impl Row {
    fn text(&self, column: &str) -> &str {
        &self.0[column]
    }

    #[track_caller]
    fn int(&self, column: &str) -> i64 {
        self.0[column].parse().unwrap()
    }
}

fn rows(path: impl AsRef<Path>) -> Vec<Row> {
    csv::Reader::from_path(path).unwrap().deserialize().map(|row| Row(row.unwrap())).collect()
}

fn having<'a>(rows: &'a [Row], column: &str, text: &str) -> Vec<&'a Row> {
    rows.iter().filter(|row| row.text(column) == text).collect()
}
