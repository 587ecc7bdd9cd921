//! Jobs that mark their steps, saved as PyTorch traces with their groups.

use serde_json::{Value, json};

use super::job::{ALL_REDUCE, Job, SEND_RECV};
use super::kineto::Traces;
use super::{MS, US, analysis, column};

/// What happens to a rank in a step: by what factor its kernels are long, and how long it idles before them.
pub type Fault<'a> = &'a dyn Fn(usize, usize) -> (f64, i64);

pub const NO_FAULT: Fault = &|_, _| (1.0, 0);

/// Each of 8 layers takes 2 ms, and ends in an all-reduce.
pub fn layered(ranks: usize, steps: usize, seed: u64, fault: Fault) -> Job {
    let mut job = Job::new(ranks, seed);
    for step in 0..steps {
        job.begin_step();
        (0..ranks).for_each(|rank| job.idle(rank, fault(rank, step).1));
        for _ in 0..8 {
            (0..ranks).for_each(|rank| job.compute(rank, (2e6 * fault(rank, step).0) as i64));
            job.blocking(ALL_REDUCE, &job.everyone(), 300 * US);
        }
    }
    job
}

/// Two replicas of a pipeline with 4 microbatches. A stage's ranks are neighbours, and reduce once a step.
pub fn pipeline(stages: usize, steps: usize, seed: u64, fault: Fault) -> Job {
    let mut job = Job::new(2 * stages, seed);
    for step in 0..steps {
        job.begin_step();
        (0..2 * stages).for_each(|rank| job.idle(rank, fault(rank, step).1));
        for order in [Vec::from_iter(0..stages), Vec::from_iter((0..stages).rev())] {
            for (replica, place) in
                (0..4).flat_map(|_| 0..2).flat_map(|replica| (0..stages).map(move |place| (replica, place)))
            {
                let rank = 2 * order[place] + replica;
                job.compute(rank, (3e6 * fault(rank, step).0) as i64);
                if let Some(next) = order.get(place + 1).map(|stage| 2 * stage + replica) {
                    job.blocking(SEND_RECV, &[rank.min(next), rank.max(next)], 200 * US);
                }
            }
        }
        (0..stages).for_each(|stage| job.blocking(ALL_REDUCE, &[2 * stage, 2 * stage + 1], MS));
    }
    job
}

pub fn traces(job: &Job) -> Traces<'_> {
    Traces::new(job).with_metadata().with_host_names()
}

pub fn judged(job: &Job) -> Value {
    analysis(traces(job).save().path(), &[])
}

/// The verdict, and the ranks that it names in ascending order.
pub fn outcome(found: &Value) -> Value {
    let mut named: Vec<u64> = serde_json::from_value(column(&found["stragglers"], "rank")).unwrap();
    named.sort_unstable();
    json!([found["verdict"], named])
}

#[track_caller]
pub fn message<'a>(found: &'a Value, kind: &str) -> &'a str {
    let warning = found["warnings"].as_array().unwrap().iter().find(|warning| warning["kind"] == kind);
    warning.unwrap_or_else(|| panic!("no {kind} in {}", found["warnings"]))["message"].as_str().unwrap()
}
