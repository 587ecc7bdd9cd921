//! When clocks are shifted, by how much, and how far they are then trusted.

use serde_json::json;

use crate::support::cluster::*;
use crate::support::job::{Job, lockstep};
use crate::support::{MS, US, analysis, column, warns};

fn on_hosts(mut job: Job, per_host: usize) -> Job {
    job.per_host = per_host;
    job
}

#[test]
fn a_late_rank_is_named_and_not_the_one_whose_clock_is_ahead() {
    let job = on_hosts(lockstep(8, 30, 1, |rank, _| if rank == 3 { 5_500 * US } else { 5 * MS }), 1);
    let clock = |host| (if host == 6 { 2 * MS } else { 0 }, 0);
    let folder = exports(&on_clocks(&job, clock));
    let found = analysis(folder.path(), &["--all"]);
    assert!(worst_clock(&found, &job, clock) < 3 * US);
    assert_eq!(column(&found["stragglers"], "rank"), json!([3]));
    assert!(column(&found["occurrences"], "last_rank").as_array().unwrap().iter().all(|last| last == 3));

    let recorded = analysis(folder.path(), &["--clock", "recorded"]);
    assert_eq!(worst_clock(&recorded, &job, clock), 2 * MS);
    assert!(!column(&recorded["occurrences"], "last_rank").as_array().unwrap().contains(&json!(6)));
}

#[test]
fn clocks_that_are_right_are_left_alone() {
    let job = on_hosts(lockstep(8, 30, 2, |_, _| 5 * MS), 2);
    let found = analyzed(&job);
    assert_eq!(column(&found["ranks"], "clock_ahead_ns"), json!([0; 8].to_vec()));
    assert_eq!(found["totals"]["skew_ns"], job.total_skew());
}

#[test]
fn ranks_of_one_host_get_one_shift() {
    let job = on_hosts(lockstep(4, 30, 3, |_, _| 5 * MS), 2);
    let found = analyzed(&on_clocks(&job, wild_clock));
    let shifts = column(&found["ranks"], "clock_ahead_ns");
    assert_eq!(shifts, json!([0, 0, shifts[2], shifts[2]]));
    assert!(worst_clock(&found, &job, wild_clock) < 3 * US);
}

#[test]
fn drift_is_followed_over_minutes() {
    let job = on_hosts(lockstep(4, 200, 4, |_, _| 900 * MS), 1);
    assert_groups(&analyzed(&on_clocks(&job, wild_clock)), &job, 0.001);
}

#[test]
fn too_few_collectives_shift_nothing_and_say_how_far_that_holds() {
    // Own time needs no other clock, but groups that are inferred do.
    for (ahead, verdict) in [(200 * US, "healthy"), (20 * MS, "undecided")] {
        let job = on_hosts(lockstep(4, 4, 5, |_, _| 50 * MS), 2);
        let clock = |host| (ahead * host as i64, 0);
        let found = analyzed(&on_clocks(&job, clock));
        assert_eq!(worst_clock(&found, &job, clock), ahead);
        assert!(found["verdict"] == verdict && warns(&found, "clocks_unaligned"), "{}", found["warnings"]);
    }
}

#[test]
fn ends_that_are_loose_invent_no_offset() {
    let mut job = on_hosts(lockstep(4, 40, 6, |_, _| 20 * MS), 2);
    let mut random = fastrand::Rng::with_seed(1);
    for step in (1..80).step_by(2) {
        let earlier = random.i64(200 * US..700 * US);
        (2..4).for_each(|rank| job.ranks[rank][step].end -= earlier);
    }
    let found = analyzed(&job);
    assert_eq!(column(&found["ranks"], "clock_ahead_ns"), json!([0; 4].to_vec()));
    assert_groups(&found, &job, 0.0);
}
