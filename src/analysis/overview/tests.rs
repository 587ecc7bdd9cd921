use super::bins::TimeSplit;
use super::*;
use crate::analysis::example::{ExampleJob, op};
use crate::units::{Nanos, OpKind};

fn between(start: i64, end: i64) -> Span {
    Span { start: Nanos::millis(start), end: Nanos::millis(end) }
}

fn pictured(timeline: &Timeline, window: Span, detail: &Detail) -> PicturedJob {
    let options = Options { threshold: Nanos::ZERO, top: Some(1), window };
    picture(timeline, options, GivenLayout { tp: None, pp: None, ranks_per_node: None }, detail).unwrap()
}

fn events(count: u64) -> Detail {
    Detail { events: count, stretch: None, tracks: Vec::new() }
}

fn totals(overview: &Overview) -> Vec<[i64; 4]> {
    overview.tracks.iter().map(|view| TimeSplit::sum(&view.bins).0.map(|time| time.0 / 1_000_000)).collect()
}

#[test]
fn hidden_and_unmatched_communication_is_neither_wait_nor_transfer() {
    let mut job = ExampleJob::new(2).compute(&[4, 8]).all_reduce(&[0, 1], 2);
    job.add(0, op(OpKind::Compute), between(10, 19));
    job.add(0, op(OpKind::AllGather), between(11, 15));
    job.add(0, op(OpKind::AllGather), between(20, 23));
    job.add(1, op(OpKind::Wait), between(10, 15));
    let overview = pictured(&job.finish(), Span::ALWAYS, &events(100)).overview;
    assert_eq!(totals(&overview), [[13, 2, 4, 3], [8, 2, 5, 0]]);
}

#[test]
fn a_collective_across_the_edge_of_the_period_is_still_matched() {
    let timeline = ExampleJob::new(2).steps(3, |job, _| job.compute(&[4, 8]).all_reduce(&[0, 1], 2));
    let overview = pictured(&timeline, between(5, 16), &events(100)).overview;
    assert_eq!((overview.bins.span, totals(&overview)), (between(5, 16), vec![[4, 2, 5, 0], [9, 2, 0, 0]]));
    let last = overview.tracks[TrackId(0)].kept.last().unwrap();
    assert_eq!(overview.collectives[overview.kept_ids[&last.key.unwrap()]].latest, Nanos::millis(18));
}

#[test]
fn a_stretch_that_is_asked_for_is_kept_with_no_room_for_anything_else() {
    let timeline = ExampleJob::new(2).steps(50, |job, _| job.compute(&[8, 8]).all_reduce(&[0, 1], 2));
    let detail = Detail { events: 0, stretch: Some(between(301, 319)), tracks: vec![TrackId(1)] };
    let overview = pictured(&timeline, Span::ALWAYS, &detail).overview;
    let starts = |view: &TrackView| Vec::from_iter(view.kept.iter().map(|event| event.span.start.0 / 1_000_000));
    assert_eq!(Vec::from_iter(overview.tracks.iter().map(starts)), [vec![], vec![300, 308, 310, 318]]);
    assert_eq!(Vec::from_iter(overview.collectives.iter().map(|one| one.index)), [30, 31]);
}

#[test]
fn a_straggler_is_shown_where_it_came_latest_and_not_where_another_did() {
    let compute = |step| [if step == 5 { 124 } else { 100 }, 100, if step == 9 { 122 } else { 120 }, 100];
    let timeline = ExampleJob::new(4).steps(12, |job, step| job.compute(&compute(step)).all_reduce(&[0, 1, 2, 3], 2));
    let overview = pictured(&timeline, Span::ALWAYS, &events(0)).overview;
    let view = overview.findings[0].as_ref().unwrap();
    assert_eq!((view.subject, &view.tracks[..]), (ViewSubject::Arrival, &[TrackId(2)][..]));
    assert_eq!((view.collective.unwrap().index, overview.occurrences[0].index), (9, 5));
    assert!(overview.tracks.iter().all(|track| track.kept.len() == 2));
    assert_eq!(view.span.length(), Nanos::millis(124), "the compute that made it late is not in view");
}

#[test]
fn pairs_that_lateness_leaves_out_are_noted_though_they_share_a_name_with_collectives() {
    let pair = || ExampleJob::new(3).compute(&[1, 5, 5]).all_reduce(&[0, 1], 1);
    let lateness = |job: ExampleJob| {
        let mut timeline = job.finish();
        let ops = timeline.tracks.iter_mut().flat_map(|track| &mut track.ops);
        ops.filter(|op| op.kind.is_communication()).for_each(|op| op.kind = OpKind::SendRecv);
        let overview = pictured(&timeline, Span::ALWAYS, &events(0)).overview;
        (overview.omits_pairs, overview.tracks[TrackId(1)].total_lateness)
    };
    assert_eq!(lateness(pair()), (false, Nanos::millis(4)));
    assert_eq!(lateness(pair().all_reduce(&[0, 1, 2], 1)), (true, Nanos::millis(1)));
}

#[test]
fn a_long_step_keeps_its_bar_among_thousands() {
    let compute = |step| [if step == 2_345 { 9 } else { 1 }; 2];
    let timeline = ExampleJob::new(2).steps(3_000, |job, step| job.compute(&compute(step)).all_reduce(&[0, 1], 1));
    let overview = pictured(&timeline, Span::ALWAYS, &events(0)).overview;
    assert!(overview.step_bars.len() <= MAX_STEP_BARS && overview.step_bars.contains(&2_345));
}
