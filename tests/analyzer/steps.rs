//! Steps, which every command takes from one place.

use std::path::Path;

use serde_json::{Value, json};

use crate::support::cluster::{Layout, exports};
use crate::support::job::Kernel;
use crate::support::marked::*;
use crate::support::{Outcome, US, analysis, assert_near, column, gloo, reference, skewbench};

fn json_of(words: &str, paths: &[&Path]) -> Value {
    serde_json::from_str(&Outcome::of(skewbench().args(words.split(' ')).args(paths).arg("--json")).text()).unwrap()
}

#[test]
fn all_commands_agree_on_marked_steps() {
    let job = pipeline(2, 5, 1, NO_FAULT);
    let folder = traces(&job).on_hosts(1).save();
    let (path, found) = (folder.path(), analysis(folder.path(), &[]));
    assert_eq!(json!([column(&found["steps"], "index"), found["steps"][0]["marked"]]), json!([[0, 1, 2, 3, 4], true]));
    assert_near(&found["steps"][2]["duration_ns"], (job.step_starts[3][0] - job.step_starts[2][0]) as f64, 0.02);
    let compared = json_of("compare", &[path, path]);
    let counts = [
        &compared["iterations"][0],
        &json_of("windows --tp 1 --pp 2", &[path])["iterations"],
        &json_of("info", &[path])["iterations"],
    ];
    assert_eq!(json!([counts, compared["iterations_marked"]]), json!([[5, 5, 5], [true, true]]));
}

#[test]
fn unmarked_steps_are_found_from_repetition_and_labelled_so() {
    let layout = Layout { tp: 2, dp: 2, pp: 2, per_host: 4 };
    let job = layout.train(layout.empty(1), |_, _| 1.0);
    let steps = &analysis(exports(&job).path(), &[])["steps"];
    assert_eq!(column(steps, "marked"), json!([false; 24].to_vec()));
    assert_near(&steps[9]["duration_ns"], job.length() / 24.0, 0.03);
}

#[test]
fn ranks_that_count_from_different_steps_are_numbered_alike() {
    let job = layered(4, 6, 1, &|rank, _| (if rank == 3 { 1.3 } else { 1.0 }, 0));
    let folder = traces(&job).save_edited(|rank, text| {
        (0..6)
            .rev()
            .filter(|_| rank == 2)
            .fold(text, |text, step| text.replace(&format!("Step#{step}"), &format!("Step#{}", step + 2)))
    });
    let found = analysis(folder.path(), &[]);
    assert_eq!(
        json!([column(&found["steps"], "index"), outcome(&found)]),
        json!([[0, 1, 2, 3, 4, 5], ["straggler", [3]]])
    );
}

#[test]
fn a_proxys_steps_are_its_iterations() {
    let steps = &analysis("tests/fixtures/v1", &[])["steps"];
    let summary: Value = serde_json::from_slice(&std::fs::read("tests/fixtures/v1/summary.json").unwrap()).unwrap();
    assert_eq!(column(steps, "index"), json!([0, 1, 2, 3, 4, 5]));
    (0..6).for_each(|step| {
        assert_near(&steps[step]["duration_ns"], summary["iteration_ns"][step].as_f64().unwrap(), 2e-3)
    });
}

#[test]
#[ignore = "needs ../shared"]
fn a_real_capture_of_one_step_has_one() {
    let dlrm = reference("traces/kineto-dlrm-8rank");
    let compared = json_of("compare", &[&dlrm, &dlrm]);
    assert_eq!(json!([compared["iterations"], compared["metrics"][0]["a"]]), json!([[1, 1], 14_455_000]));
}

#[test]
fn kernels_of_a_side_stream_do_not_hide_the_repetition() {
    let layout = Layout { tp: 2, dp: 2, pp: 2, per_host: 4 };
    let mut job = layout.train(layout.empty(1), |_, _| 1.0);
    let ticks = (0..job.length() as i64).step_by(1_700_000);
    let side = ticks.map(|start| Kernel { name: "copy_kernel".to_owned(), stream: 999, start, end: start + 30 * US });
    job.ranks.iter_mut().for_each(|kernels| kernels.extend(side.clone()));
    assert_eq!(column(&analysis(exports(&job).path(), &[])["steps"], "marked"), json!([false; 24].to_vec()));
}

#[test]
fn the_last_step_of_two_ranks_lies_between_theirs() {
    let mut job = layered(2, 3, 1, NO_FAULT);
    job.compute(0, 4_000 * US);
    let lengths = [0, 1].map(|rank| (job.ranks[rank].last().unwrap().end - job.step_starts[2][rank]) as f64);
    let found = analysis(gloo::save(&job, &[], true).path(), &[]);
    assert_near(&found["steps"][2]["duration_ns"], (lengths[0] + lengths[1]) / 2.0, 0.001);
}
