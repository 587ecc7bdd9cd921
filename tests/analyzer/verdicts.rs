//! What is and is not held against a rank, in jobs that mark their steps.

use serde_json::json;

use crate::support::cluster::assert_survivors;
use crate::support::job::{ALL_REDUCE, Job, Kernel};
use crate::support::marked::*;
use crate::support::{MS, US, analysis, analyze, assert_near, warns};

fn slow(slowed: usize, factor: f64) -> impl Fn(usize, usize) -> (f64, i64) {
    move |rank, _| (if rank == slowed { factor } else { 1.0 }, 0)
}

/// From 0.7 to 1.3, drawn afresh for each rank and step.
fn uneven(seed: u64) -> impl Fn(usize, usize) -> (f64, i64) {
    move |rank, step| (0.7 + 0.6 * fastrand::Rng::with_seed(seed << 32 | (step << 8 | rank) as u64).f64(), 0)
}

#[test]
fn a_pipeline_of_two_replicas_is_decided_in_a_few_steps() {
    for (seed, steps) in (0..).zip(3..=8) {
        let slowed = seed as usize % 6;
        assert_eq!(
            outcome(&judged(&pipeline(3, steps, seed, &slow(slowed, 1.3)))),
            json!(["straggler", [slowed]]),
            "{steps}"
        );
        assert_eq!(outcome(&judged(&pipeline(3, steps, seed, NO_FAULT))), json!(["healthy", []]), "{steps}");
    }
}

#[test]
fn a_profile_of_communication_alone_shows_no_idling() {
    for (factor, verdict) in [(1.0, json!(["healthy", []])), (1.4, json!(["straggler", [2]]))] {
        let mut job = layered(4, 10, 1, &slow(2, factor));
        job.ranks.iter_mut().for_each(|kernels| kernels.retain(|kernel| kernel.name.starts_with("nccl")));
        let found = judged(&job);
        assert_eq!((outcome(&found), &found["totals"]["time"]["idle_ns"]), (verdict, &json!(0)));
    }
}

#[test]
fn uneven_steps_name_nobody_and_are_not_healthy() {
    for (seed, steps) in (0..12).zip([3, 3, 4, 20].into_iter().cycle()) {
        let found = analysis(traces(&layered(8, steps, seed, &uneven(seed))).with_sized_grids().save().path(), &[]);
        assert_eq!(outcome(&found), json!(["imbalance", []]), "seed {seed}");
        assert_eq!(found["findings"][0]["cause"], "load_imbalance", "seed {seed}");
        let with_same_grids = judged(&layered(8, steps, seed, &uneven(seed)));
        assert!(with_same_grids["verdict"] != "healthy" && with_same_grids["stragglers"] == json!([]), "seed {seed}");
    }
}

#[test]
fn more_work_is_told_from_a_slow_gpu_by_its_grids() {
    let job = layered(4, 10, 1, &slow(2, 1.4));
    assert_eq!(outcome(&judged(&job)), json!(["straggler", [2]]));
    let found = analysis(traces(&job).with_sized_grids().save().path(), &[]);
    assert_eq!(outcome(&found), json!(["imbalance", []]));
    assert_eq!(json!([found["findings"][0]["cause"], found["findings"][0]["ranks"]]), json!(["load_imbalance", [2]]));
    assert_near(
        &found["findings"][0]["saving"],
        1.0 - layered(4, 10, 1, &|_, _| (1.1, 0)).length() / job.length(),
        0.02,
    );
    assert!(message(&found, "more_work").contains("rank 2"));
}

#[test]
fn the_majority_is_not_named_for_one_fast_rank() {
    let found = judged(&layered(8, 10, 1, &slow(3, 0.7)));
    assert!(outcome(&found) == json!(["healthy", []]) && warns(&found, "most_ranks_slow"), "{}", found["warnings"]);
}

#[test]
fn warm_up_is_not_slowness_and_hides_none() {
    let compiles = |rank: usize, step: usize| match step {
        0 => (1.0, (900 + 150 * rank as i64) * MS),
        1..4 if rank == 1 => (1.0 + 0.6 / step as f64, 0),
        _ => (1.0, 0),
    };
    let found = judged(&layered(4, 12, 1, &compiles));
    assert!(outcome(&found) == json!(["healthy", []]) && warns(&found, "start_up"), "{}", found["warnings"]);
    let and_slow = |rank, step| (compiles(rank, step).0 * slow(2, 1.2)(rank, step).0, compiles(rank, step).1);
    assert_eq!(outcome(&judged(&layered(4, 12, 1, &and_slow))), json!(["straggler", [2]]));
}

#[test]
fn a_rank_that_turns_slow_is_named_with_that_step() {
    let job = layered(8, 20, 1, &|rank, step| (if rank == 5 && step >= 11 { 1.4 } else { 1.0 }, 0));
    let found = judged(&job);
    assert_eq!((outcome(&found), &found["stragglers"][0]["from_step"]), (json!(["straggler", [5]]), &json!(11)));
    assert_near(&found["stragglers"][0]["factor"], 1.4, 0.02);
    assert_near(&found["totals"]["slowdown"], job.length() / layered(8, 20, 1, NO_FAULT).length(), 0.01);
}

#[test]
fn a_hosts_delay_is_healed_where_it_lies() {
    let job = layered(4, 12, 1, &|rank, _| (1.0, if rank == 1 { 6 * MS } else { 0 }));
    let found = judged(&job);
    assert_eq!(outcome(&found), json!(["straggler", [1]]));
    assert_near(&found["totals"]["slowdown"], job.length() / layered(4, 12, 1, NO_FAULT).length(), 0.015);
}

#[test]
fn time_that_all_ranks_lose_is_not_healthy() {
    let moving = |rank: usize, step: usize| (1.0, if step % 8 == rank { 8 * MS } else { 0 });
    let frozen = |_, step: usize| (1.0, if step % 5 == 3 { 30 * MS } else { 0 });
    let checkpoint = |rank, step| (1.0, if (rank, step) == (0, 9) { 150 * MS } else { 0 });
    let all = json!([0, 1, 2, 3, 4, 5, 6, 7]);
    for (fault, cause, ranks) in
        [(&moving as Fault, "pauses", &all), (&frozen, "host_delay", &all), (&checkpoint, "pauses", &json!([0]))]
    {
        let job = layered(8, 20, 1, fault);
        let found = judged(&job);
        assert_eq!(outcome(&found), json!(["imbalance", []]), "{cause}");
        assert_eq!(json!([found["findings"][0]["cause"], found["findings"][0]["ranks"]]), json!([cause, ranks]));
        assert_near(&found["findings"][0]["saving"], 1.0 - layered(8, 20, 1, NO_FAULT).length() / job.length(), 0.02);
    }
}

#[test]
fn stalls_that_cost_under_one_percent_are_a_note() {
    let stalling = |nanos: i64| {
        judged(&layered(4, 160, 1, &move |rank, step| (1.0, if rank == 2 && step % 20 == 7 { nanos } else { 0 })))
    };
    let (small, large) = (stalling(3 * MS), stalling(8 * MS));
    assert!(outcome(&small) == json!(["healthy", []]) && message(&small, "small_loss").contains("rank 2 has 8 stalls"));
    assert_eq!(outcome(&large), json!(["straggler", [2]]));
}

#[test]
fn a_middle_stage_that_runs_the_same_kernels_slower_is_named_and_a_last_one_is_not() {
    let with_slow_stage = |stage: usize| {
        let job = pipeline(4, 8, 1, &move |rank, _| (if rank / 2 == stage { 1.3 } else { 1.0 }, 0));
        outcome(&analysis(traces(&job).on_hosts(2).save().path(), &[]))
    };
    assert_eq!([2, 3].map(with_slow_stage), [json!(["straggler", [4, 5]]), json!(["undecided", []])]);
}

#[test]
fn side_kernels_and_early_starts_leave_a_wait_a_wait() {
    let job = layered(4, 10, 1, &slow(1, 1.3));
    let (mut with_side, mut early) = (job.clone(), job.clone());
    for kernels in &mut with_side.ranks {
        let ticks = (0..job.length() as i64).step_by(170_000);
        kernels.extend(ticks.map(|start| Kernel {
            name: "copy_kernel".to_owned(),
            stream: 13,
            start,
            end: start + 30 * US,
        }));
    }
    early
        .ranks
        .iter_mut()
        .flatten()
        .filter(|kernel| kernel.name == ALL_REDUCE)
        .for_each(|kernel| kernel.end += 15 * US);
    for seen in [with_side, early] {
        let found = judged(&seen);
        assert_eq!(outcome(&found), json!(["straggler", [1]]));
        assert_near(&found["stragglers"][0]["factor"], 1.3, 0.02);
    }
}

#[test]
fn lost_collectives_are_no_stalls() {
    let stalling = |rank, step| (1.0, if rank == 1 && step % 4 == 0 { 20 * MS } else { 0 });
    for (fault, named) in [(NO_FAULT, json!([])), (&stalling, json!([1]))] {
        let job = pipeline(2, 30, 1, fault);
        let mut seen = job.clone();
        // Rank 2 waits long in its first receive of each step.
        for step in (2..30).step_by(4) {
            let first = seen.ranks[2].iter().position(|kernel| kernel.start >= job.step_starts[step][2]).unwrap();
            seen.ranks[2].remove(first);
        }
        let found = judged(&seen);
        assert_survivors(&found, &job, &seen, 0.0);
        assert_eq!(outcome(&found)[1], named);
        assert!(!warns(&found, "single_stall"), "{}", found["warnings"]);
    }
}

/// Ranks 1 and 2 wait for rank 0 in a barrier that is not recorded, and the others in the all-reduce.
#[test]
fn ranks_that_idle_in_an_unrecorded_wait_are_not_named() {
    let mut job = Job::new(6, 1);
    for _ in 0..10 {
        job.begin_step();
        (0..6).for_each(|rank| job.compute(rank, if rank == 0 { 20 * MS } else { 10 * MS }));
        let released = job.ranks[0].last().unwrap().end;
        [1, 2].into_iter().for_each(|rank| job.idle(rank, released - job.ranks[rank].last().unwrap().end));
        job.blocking(ALL_REDUCE, &job.everyone(), MS);
    }
    let found = judged(&job);
    assert_eq!((outcome(&found), &found["totals"]["slowdown"]), (json!(["straggler", [0]]), &json!(null)));
    assert!(message(&found, "unrecorded_waits").contains("ranks 1, 2"));
}

#[test]
fn a_slow_gpu_is_named_beside_a_slow_loader() {
    let both = |rank, _| (if rank == 0 { 1.5 } else { 1.0 }, if rank == 3 { 4 * MS } else { 0 });
    assert_eq!(outcome(&judged(&layered(6, 10, 1, &both))), json!(["straggler", [0, 3]]));
}

#[test]
fn undecided_says_what_was_seen_and_its_advice_decides() {
    let one_step = traces(&layered(4, 1, 1, &slow(2, 1.3))).save();
    let text = analyze(one_step.path(), &[]).text();
    for words in ["Verdict: undecided", "Rank 2 came last by the most", " in step 0", "Capture 3 steps or more"] {
        assert!(text.contains(words), "{text}");
    }
    assert_eq!(outcome(&judged(&layered(4, 3, 1, &slow(2, 1.3)))), json!(["straggler", [2]]));

    let mut followed = 0;
    for seed in 0..6 {
        let noisy = |rank, step| (uneven(seed)(rank, step).0 * slow(2, 1.35)(rank, step).0, 0);
        let short = judged(&layered(4, 4, seed, &noisy));
        let advice = message(&short, "too_little_evidence");
        if advice.starts_with("rank 2") {
            let steps = advice.split_once("a capture of ").unwrap().1.split(' ').next().unwrap().parse().unwrap();
            assert_eq!(outcome(&judged(&layered(4, steps, seed, &noisy))), json!(["straggler", [2]]), "{advice}");
            followed += 1;
        }
    }
    assert!(followed >= 4);
}

#[test]
fn a_pure_pipeline_asks_for_a_second_replica() {
    let mut alone = pipeline(2, 8, 1, &slow(2, 1.3));
    assert_eq!(outcome(&judged(&alone)), json!(["straggler", [2]]));
    alone.ranks.iter_mut().for_each(|kernels| kernels.retain(|kernel| kernel.name != ALL_REDUCE));
    let found = judged(&alone);
    assert_eq!(outcome(&found), json!(["undecided", []]));
    assert!(message(&found, "too_little_evidence").contains("2 or more data- or tensor-parallel ranks"));
}

#[test]
fn a_record_that_is_cut_short_is_not_healthy() {
    let job = layered(4, 12, 1, NO_FAULT);
    let cut =
        traces(&job).save_edited(|rank, text| if rank == 1 { text[..text.len() * 9 / 10].to_owned() } else { text });
    assert_eq!(
        [outcome(&judged(&job)), outcome(&analysis(cut.path(), &[]))],
        [json!(["healthy", []]), json!(["undecided", []])]
    );
}

#[test]
fn steps_that_slow_transfers_lengthen_are_lost_time() {
    let mut job = Job::new(4, 1);
    for step in 0..12 {
        job.begin_step();
        (0..4).for_each(|rank| job.compute(rank, 10 * MS));
        job.blocking(ALL_REDUCE, &job.everyone(), if step % 4 == 2 { 12 * MS } else { 2 * MS });
    }
    assert!(message(&judged(&job), "time_lost").contains("transfers are slow for all ranks"));
}

#[test]
fn a_record_that_begins_within_an_unmarked_step_loses_no_time() {
    let mut job = pipeline(4, 4, 1, NO_FAULT);
    job.step_starts.clear();
    job.ranks[4].drain(..5);
    assert_eq!(outcome(&judged(&job)), json!(["healthy", []]));
}
