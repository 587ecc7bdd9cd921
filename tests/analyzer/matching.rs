//! Groups and blame in jobs of many groups, from profiles that record none.

use serde_json::json;

use crate::support::cluster::*;
use crate::support::job::{ALL_REDUCE, Job, lockstep};
use crate::support::marked::outcome;
use crate::support::{MS, US, analysis, assert_near, column, warns};

const LAYOUTS: [Layout; 4] = [
    Layout { tp: 4, dp: 2, pp: 1, per_host: 4 },
    Layout { tp: 1, dp: 3, pp: 3, per_host: 4 },
    Layout { tp: 2, dp: 2, pp: 2, per_host: 8 },
    Layout { tp: 2, dp: 3, pp: 2, per_host: 2 },
];

fn slow(slowed: usize) -> impl Fn(usize, usize) -> f64 {
    move |rank, _| if rank == slowed { 1.25 } else { 1.0 }
}

#[test]
fn groups_clocks_culprit_and_cost_are_found_in_every_layout() {
    for (seed, layout) in (0..).zip(LAYOUTS) {
        let (healthy, job) = (layout.train(layout.empty(seed), |_, _| 1.0), layout.train(layout.empty(seed), slow(5)));
        let found = analyzed(&on_clocks(&job, wild_clock));
        assert_groups(&found, &job, 0.01);
        assert!(worst_clock(&found, &job, wild_clock) < 10 * US);
        assert_eq!(
            (column(&found["stragglers"], "rank"), &found["totals"]["unmatched_events"]),
            (json!([5]), &json!(0))
        );
        assert_near(&found["totals"]["slowdown"], job.length() / healthy.length(), 0.01);
        assert!(warns(&found, "groups_inferred") && found["groups"][0]["inferred"] == true);
        // With three stages, the middle one and its two blocking sends set the pace, so even stages would gain nothing.
        let found = analyzed(&on_clocks(&healthy, wild_clock));
        assert_eq!(json!([found["verdict"], found["findings"]]), json!(["healthy", []]), "{layout:?}");
        assert_eq!(found["stragglers"], json!([]));
    }
}

#[test]
fn jobs_too_large_to_compare_every_two_series_get_their_groups_too() {
    for layout in [Layout { tp: 4, dp: 6, pp: 4, per_host: 4 }, Layout { tp: 1, dp: 96, pp: 1, per_host: 8 }] {
        let job = layout.train(layout.empty(3), slow(77));
        let found = analyzed(&on_clocks(&job, wild_clock));
        assert_groups(&found, &job, 0.01);
        assert_eq!(column(&found["stragglers"], "rank"), json!([77]), "{layout:?}");
    }
}

#[test]
fn a_rank_that_stalls_is_told_from_one_that_is_slow() {
    let layout = LAYOUTS[3];
    let pace = |rank, iteration: usize| if rank == 8 && iteration % 6 == 2 { 1.6 } else { slow(1)(rank, iteration) };
    let found = analyzed(&layout.train(layout.empty(1), pace));
    let mut named = Vec::from_iter(
        found["stragglers"].as_array().unwrap().iter().map(|one| format!("{} {}", one["rank"], one["kind"])),
    );
    named.sort();
    assert_eq!(named, ["1 \"steady\"", "8 \"intermittent\""]);
}

#[test]
fn a_lost_first_collective_leaves_only_its_other_members_unmatched() {
    let mut job = lockstep(8, 30, 1, |_, _| 5 * MS);
    lose_first(&mut job, 2, 1);
    let found = analyzed(&job);
    let skew = job.total_skew() - job.collectives[0].1;
    assert_eq!(found_groups(&found), Groups::from([(job.everyone(), (29, skew))]));
    assert_eq!((&found["totals"]["unmatched_events"], &found["verdict"]), (&json!(7), &json!("healthy")));
}

#[test]
fn captures_may_begin_and_end_apart_and_lack_events_between() {
    let layout = LAYOUTS[3];
    let job = layout.train(layout.empty(2), slow(7));
    let mut seen = job.clone();
    lose_first(&mut seen, 0, 41);
    lose_first(&mut seen, 9, 3);
    seen.ranks[4].truncate(job.ranks[4].len() * 9 / 10);
    for rank in [3, 6] {
        let middle = seen.ranks[rank].len() / 2;
        let lost = (middle..).find(|&at| seen.ranks[rank][at].name.starts_with("nccl")).unwrap();
        seen.ranks[rank].remove(lost);
    }
    let found = analyzed(&on_clocks(&seen, wild_clock));
    assert_survivors(&found, &job, &seen, 0.01);
    assert!(worst_clock(&found, &job, wild_clock) < 10 * US);
    assert_eq!(column(&found["stragglers"], "rank"), json!([7]));
}

/// No kernel is lost and ends are tight, so every collective must be matched.
fn assert_told_apart_on_one_stream(layout_number: usize) {
    let layout = LAYOUTS[layout_number];
    let job = layout.train(layout.empty(layout_number as u64), slow(2));
    let mut seen = on_clocks(&job, wild_clock);
    seen.ranks.iter_mut().flatten().for_each(|kernel| kernel.stream = 7);
    let folder = exports(&seen);
    let found = analysis(folder.path(), &[]);
    assert_eq!(outcome(&found), json!(["straggler", [2]]), "{layout:?}");
    assert_eq!(found["totals"]["collectives"], job.collectives.len(), "{layout:?}");
    assert_no_false_match(&found, folder.path(), &job);
    assert_groups(&found, &job, 0.01);
}

#[test]
fn groups_that_share_a_stream_are_told_apart() {
    [0, 1, 3].into_iter().for_each(assert_told_apart_on_one_stream);
}

/// A known fault. Twice, the all-reduces of ranks 4 and 6 and of ranks 5 and 7 end together by chance, and are taken
/// for those of 4 and 5 and of 6 and 7. Once that is mended, this layout belongs in the test above.
#[test]
#[should_panic(expected = "4 of 1920 collectives are false")]
fn pairs_that_share_a_stream_and_end_together_are_mixed_up() {
    assert_told_apart_on_one_stream(2);
}

#[test]
fn buffered_sends_are_matched_though_they_end_before_their_receives() {
    let mut job = Job::new(4, 5);
    job.per_host = 2;
    for _ in 0..30 {
        for (microbatch, from) in (0..4).flat_map(|microbatch| [(microbatch, 0), (microbatch, 1)]) {
            job.compute(from, if microbatch % 2 == 0 { 9 * MS } else { MS });
            job.buffered_send(from, from + 2, 200 * US);
            job.compute(from + 2, 3 * MS);
        }
        job.blocking(ALL_REDUCE, &[0, 1], MS);
        job.blocking(ALL_REDUCE, &[2, 3], MS);
    }
    assert_groups(&analyzed(&on_clocks(&job, wild_clock)), &job, 0.01);
}

#[test]
fn two_groups_that_run_side_by_side_are_not_one() {
    let mut job = Job::new(4, 1);
    job.idle(2, 700 * US);
    for _ in 0..20 {
        (0..4).for_each(|rank| job.compute(rank, MS));
        job.blocking(ALL_REDUCE, &[0, 1], 4 * MS);
        job.blocking(ALL_REDUCE, &[2, 3], 4 * MS);
    }
    let found = analyzed(&job);
    assert_groups(&found, &job, 0.0);
    assert!(found["verdict"] == "undecided" && warns(&found, "groups_undecided"));
}

/// Which of a job's groups must be found.
#[derive(Clone, Copy, Debug)]
enum Findable {
    All,
    WithinStages,
    WithinHosts,
}

impl Findable {
    fn includes(self, members: &[usize], layout: Layout) -> bool {
        let block = match self {
            Self::All => layout.ranks(),
            Self::WithinStages => layout.tp * layout.dp,
            Self::WithinHosts => layout.per_host,
        };
        members.iter().all(|rank| rank / block == members[0] / block)
    }
}

#[test]
fn with_loose_ends_the_answer_is_right_or_undecided() {
    // Ends are loose only between hosts.
    let on_two_hosts = Layout { per_host: 4, ..LAYOUTS[2] };
    let cases = [
        (LAYOUTS[0], 300 * US, None, Findable::All, "healthy"),
        (LAYOUTS[0], 3 * MS, Some(5), Findable::WithinHosts, "straggler"),
        (LAYOUTS[1], 300 * US, Some(5), Findable::All, "straggler"),
        (LAYOUTS[1], 3 * MS, None, Findable::All, "healthy"),
        (on_two_hosts, 300 * US, Some(5), Findable::All, "straggler"),
        (on_two_hosts, 3 * MS, Some(5), Findable::All, "straggler"),
        (LAYOUTS[3], 300 * US, None, Findable::WithinStages, "undecided"),
        (LAYOUTS[3], 3 * MS, Some(5), Findable::WithinHosts, "straggler"),
    ];
    for (seed, (layout, spread, slowed, findable, verdict)) in (0..).zip(cases) {
        let mut job = layout.empty(seed);
        job.spread = spread;
        let mut job = layout.train(job, slow(slowed.unwrap_or(usize::MAX)));
        let folder = exports(&on_clocks(&job, wild_clock));
        let found = analysis(folder.path(), &[]);
        assert_eq!(outcome(&found), json!([verdict, slowed.as_slice()]), "case {seed}");
        assert_no_false_match(&found, folder.path(), &job);

        let (is_whole, clock_off) = (matches!(findable, Findable::All), worst_clock(&found, &job, wild_clock));
        assert!(!is_whole || clock_off < spread, "case {seed}: a clock is {clock_off} off");
        let gave_up = [warns(&found, "groups_undecided"), found["totals"]["slowdown"].is_null()];
        assert_eq!(gave_up, [!is_whole; 2], "case {seed}");
        job.collectives.retain(|(members, _)| findable.includes(members, layout));
        // What is left of a clock's offset is in the skews.
        assert_groups(&found, &job, 0.03);
    }
}

#[test]
fn one_group_across_a_slow_network_is_found_by_its_overlap() {
    let layout = Layout { tp: 1, dp: 8, pp: 1, per_host: 4 };
    let mut job = layout.empty(3);
    job.spread = 3 * MS;
    let job = layout.train(job, slow(6));
    let found = analyzed(&on_clocks(&job, wild_clock));
    assert_groups(&found, &job, 0.03);
    assert!(worst_clock(&found, &job, wild_clock) < job.spread);
    assert!(column(&found["stragglers"], "rank") == json!([6]) && warns(&found, "clocks_rough"));
}
