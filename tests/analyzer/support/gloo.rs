//! Saves a job as the PyTorch profiler would, had it run on CPUs over Gloo.

use serde_json::{Value, json};
use tempfile::TempDir;

use super::job::{Job, Kernel, SEND_RECV};
use super::kineto::{BASE, file};

/// Every rank is in the world and in one group of each of `axes`, which are made in that order. `axes` has each one's
/// name and groups. A collective runs on either of its group's two threads. Sizes and peers are recorded with `shapes`.
pub fn save(job: &Job, axes: &[(&str, Vec<Vec<usize>>)], shapes: bool) -> TempDir {
    let folder = TempDir::new().unwrap();
    for rank in job.everyone() {
        let mut groups = vec![("default_pg".to_owned(), job.everyone())];
        groups.extend(
            axes.iter().map(|(name, all)| {
                (format!("mesh_{name}"), all.iter().find(|one| one.contains(&rank)).unwrap().clone())
            }),
        );
        let config = groups.iter().map(|(name, ranks)| json!({"pg_name": format!("{name}{ranks:?}"), "pg_desc": name, "pg_size": ranks.len(), "ranks": ranks}));
        let info = json!({"backend": "gloo", "rank": rank, "world_size": job.ranks.len(), "pg_config": Vec::from_iter(config)});
        let members = Vec::from_iter(groups.into_iter().map(|(_, ranks)| ranks));
        let mut events =
            Writer { job, rank, groups: &members, events: Vec::new(), random: fastrand::Rng::with_seed(rank as u64) }
                .run();
        events.iter_mut().filter(|_| !shapes).for_each(|event| event["args"] = json!({}));
        let trace = json!({"schemaVersion": 1, "distributedInfo": info, "host_name": "node", "baseTimeNanoseconds": BASE, "traceEvents": events});
        std::fs::write(file(folder.path(), rank), trace.to_string()).unwrap();
    }
    folder
}

struct Writer<'a> {
    job: &'a Job,
    rank: usize,
    groups: &'a [Vec<usize>],
    events: Vec<Value>,
    random: fastrand::Rng,
}

impl Writer<'_> {
    fn add(&mut self, category: &str, name: &str, thread: usize, (start, end): (i64, i64), args: Value) {
        let (pid, ts, dur) = (100 * (self.rank + 1), start as f64 / 1e3, (end - start) as f64 / 1e3);
        self.events.push(json!({"ph": "X", "cat": category, "name": name, "pid": pid, "tid": pid + thread, "ts": ts, "dur": dur, "args": args}));
    }

    fn run(mut self) -> Vec<Value> {
        let kernels = &self.job.ranks[self.rank];
        let starts = Vec::from_iter(self.job.step_starts.iter().map(|starts| starts[self.rank]));
        let ends = starts.iter().skip(1).copied().chain(kernels.last().map(|last| last.end));
        for (number, span) in starts.iter().copied().zip(ends).enumerate() {
            self.add("user_annotation", &format!("ProfilerStep#{number}"), 0, span, json!({}));
        }
        for (index, kernel) in kernels.iter().enumerate() {
            match self.job.group_on(kernel.stream) {
                None => self.operator(kernel),
                // In these jobs four messages go up the pipeline, and then four come down.
                Some(pair) if kernel.name == SEND_RECV => {
                    let peer = pair[0] + pair[1] - self.rank;
                    let before = kernels[..index].iter().filter(|other| other.stream == kernel.stream).count();
                    self.message(kernel, peer, (before % 8 < 4) == (self.rank < peer));
                }
                Some(members) => self.collective(kernel, members),
            }
        }
        self.events
    }

    fn operator(&mut self, &Kernel { start, end, .. }: &Kernel) {
        self.add("cpu_op", "aten::linear", 0, (start, end), json!({"Input Dims": [[64, 64], [64, 64]]}));
        self.add("cpu_op", "aten::mm", 0, (start + 500, end - 500), json!({}));
    }

    /// The wait for it lies in an operator, and is not marked.
    fn collective(&mut self, &Kernel { start, end, .. }: &Kernel, members: &[usize]) {
        let thread =
            10 * (1 + self.groups.iter().position(|group| group == members).unwrap()) + self.random.usize(0..2);
        self.add("cpu_op", "autograd::engine::evaluate_function", 0, (start - 1_000, end + 1_000), json!({}));
        self.add(
            "cpu_op",
            "c10d::allreduce_",
            0,
            (start - 800, start),
            json!({"Input Dims": [[[32, 8]], []], "Input type": ["TensorList", ""]}),
        );
        self.add(
            "user_annotation",
            "gloo:all_reduce",
            thread,
            (start, end),
            json!({"Input Dims": [[32, 8]], "Input type": ["float"]}),
        );
    }

    fn message(&mut self, &Kernel { start, end, .. }: &Kernel, peer: usize, sends: bool) {
        let place = self.groups.iter().rev().find_map(|group| group.iter().position(|&rank| rank == peer)).unwrap();
        let (call, name) = if sends { ("c10d::send", "gloo:send") } else { ("c10d::recv_", "gloo:recv") };
        self.add(
            "cpu_op",
            call,
            0,
            (start - 800, start),
            json!({"Input Dims": [[[32, 8]], [], [], []], "Concrete Inputs": ["", "", place.to_string(), "0"]}),
        );
        self.add("user_annotation", name, 0, (start, end), json!({"Input Dims": [[32, 8]], "Input type": ["float"]}));
    }
}
