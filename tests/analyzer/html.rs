//! `skewbench report`: the figures in the page.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::page::summary;
use crate::support::job::{ALL_REDUCE, Job, Kernel, lockstep};
use crate::support::kineto::Traces;
use crate::support::nsys::Export;
use crate::support::{MS, Outcome, analysis, column, reference, skewbench};

pub fn job() -> Job {
    lockstep(4, 40, 1, |rank, _| if rank == 2 { 7 * MS } else { 5 * MS })
}

fn outcome(input: &Path, page: &Path, flags: &[&str]) -> Outcome {
    Outcome::of(skewbench().arg("report").arg(input).arg("-o").arg(page).args(flags))
}

#[track_caller]
pub fn report(input: &Path, flags: &[&str]) -> String {
    let folder = TempDir::new().unwrap();
    assert_eq!(outcome(input, &folder.path().join("page.html"), flags).text(), "");
    fs::read_to_string(folder.path().join("page.html")).unwrap()
}

/// 64 ranks in 4 stages, of which rank 21 is slow.
pub fn simulated(iterations: &str) -> TempDir {
    let folder = TempDir::new().unwrap();
    let words = "simulate hybrid_3d --ranks 64 --tp 4 --pp 4 --microbatches 4 --inject rank=21,slow=1.5 -r";
    Outcome::of(skewbench().args(words.split(' ')).arg(iterations).arg("--out").arg(folder.path())).text();
    folder
}

fn times(list: &Value) -> Vec<i64> {
    list.as_array().unwrap().iter().map(|time| time.as_i64().unwrap()).collect()
}

#[test]
fn figures_are_those_of_the_job_and_of_analyze() {
    let job = job();
    let (traces, export) = (Traces::new(&job).save(), Export::of(&job));
    for input in [traces.path(), &export.path] {
        let (page, found) = (summary(&report(input, &[])), analysis(input, &[]));
        assert_eq!((&page["verdict"], &page["warnings"]), (&json!("straggler"), &found["warnings"]));
        let page = &page["job"];
        assert_eq!((&page["rails"], &page["events"]), (&Value::Null, &json!(320)));
        let kind = &page["kinds"][0];
        assert_eq!((&kind["skew"], &kind["p99"]), (&json!(job.total_skew()), &found["operations"][0]["p99_skew_ns"]));
        assert_eq!(times(&kind["histogram"]).iter().sum::<i64>(), 40);
        for (rank, kernels) in job.ranks.iter().enumerate() {
            let compute = kernels.iter().filter(|one| one.name != ALL_REDUCE).map(|one| one.end - one.start);
            let tally = &found["ranks"][rank];
            let expected = json!([compute.sum::<i64>(), tally["transfer_ns"], tally["wait_ns"]]);
            assert_eq!(json!(times(&page["ranks"][rank]["time"])[..3]), expected);
        }
    }
}

#[test]
fn findings_are_those_of_analyze_and_each_has_its_evidence() {
    let run = simulated("4");
    let (page, found) = (summary(&report(run.path(), &[])), analysis(run.path(), &[]));
    let (shown, first) = (&page["job"]["findings"], &found["findings"][0]);
    assert_eq!(column(shown, "cause"), column(&found["findings"], "cause"));
    assert_eq!(shown[0]["share"], format!("{:.0}%", 100.0 * first["saving"].as_f64().unwrap()));
    assert_eq!(Value::from_iter([0, 1].map(|at| shown[at]["view"]["tracks"].clone())), json!([[48], [21]]));
    assert_eq!(column(&page["job"]["steps"]["bars"], "duration"), column(&found["steps"], "duration_ns"));
    assert_eq!(page["job"]["replicas"]["cells"][1][1], json!([20, 21, 22, 23]));
}

#[test]
fn a_straggler_that_only_its_neighbours_wait_for_is_shown_in_a_message() {
    let page = summary(&report(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/v2-record-slow"), &[]));
    let caption = page["job"]["findings"][0]["view"]["caption"].as_str().unwrap();
    assert!(caption.starts_with("Rank 1 comes 20") && caption.contains("ms late to MPI send and receive"), "{caption}");
}

#[test]
fn a_stretch_or_a_rank_that_the_run_lacks_is_refused() {
    let traces = Traces::new(&job()).save();
    let kept = |flags| outcome(traces.path(), &traces.path().join("page.html"), flags);
    kept(&["--keep", "50..60"]).refuses(&["--keep", "they run from"]);
    kept(&["--keep", "0..1", "--keep-ranks", "1,9"]).refuses(&["--keep-ranks", "rank 9"]);
}

#[test]
fn a_period_is_drawn_alone() {
    let job = job();
    let page = &summary(&report(Traces::new(&job).save().path(), &["--from", "100ms", "--to", "150ms"]))["job"];
    assert_eq!((&page["base"], &page["length"]), (&json!("100000000"), &json!(50 * MS)));
    let busy: i64 = times(&page["ranks"][0]["time"])[..3].iter().sum();
    assert!((49 * MS..50 * MS).contains(&busy), "{busy}");
    let is_within = |kernel: &&Kernel| kernel.name == ALL_REDUCE && (100 * MS..150 * MS).contains(&kernel.start);
    let (kind, count) = (&page["kinds"][0], job.ranks[0].iter().filter(is_within).count());
    assert_eq!(json!([kind["count"], times(&kind["histogram"]).iter().sum::<i64>()]), json!([count, count]));
}

#[test]
fn alike_ranks_fold_and_rails_are_those_of_windows() {
    let run = simulated("4");
    let page = &summary(&report(run.path(), &[]))["job"];
    let folds: Vec<Vec<i64>> = page["folds"].as_array().unwrap().iter().map(|fold| times(&fold["tracks"])).collect();
    assert_eq!((&folds[0][..], &page["folds"][0]["outlier"]), (&[21][..], &json!(true)));
    assert!(folds.len() <= 12, "{folds:?}");
    assert!(folds.contains(&vec![20, 22, 23]), "the ranks that wait for it are not apart: {folds:?}");
    let mut all = folds.concat();
    all.sort_unstable();
    assert_eq!(all, Vec::from_iter(0..64));

    let windows = Outcome::of(skewbench().arg("windows").arg(run.path()).arg("--json")).text();
    let windows: Value = serde_json::from_str(&windows).unwrap();
    let rail = &windows["rails"][0];
    let shown = &page["rails"]["rails"][0];
    assert_eq!(shown["windows"], rail["windows"].as_array().unwrap().len());
    assert_eq!(shown["quantiles"][2], rail["quantiles_ns"]["p50"]);
    assert_eq!(shown["disjoint"], rail["disjoint_windows"]);
    let (shown, of_nodes) = (&page["rails"]["node_kinds"], &windows["per_node"]["by_type"]);
    assert_eq!(column(shown, "count"), column(of_nodes, "count"));
    let (shown, of_nodes) = (&shown[1], &of_nodes[1]);
    assert_eq!((&shown["name"], &shown["median"]), (&of_nodes["type"], &of_nodes["quantiles_ns"]["p50"]));
}

#[test]
fn a_longer_run_makes_no_larger_page() {
    let size = |steps| {
        let job = lockstep(2, steps, 1, |_, _| MS);
        report(&Export::of(&job).path, &["--detail", "1000"]).len()
    };
    let (short, long) = (size(2_000), size(10_000));
    assert!(long < short + short / 10, "{short} bytes became {long}");
}

#[test]
fn only_a_page_is_overwritten() {
    let traces = Traces::new(&job()).save();
    let (input, trace) = (traces.path(), crate::support::kineto::file(traces.path(), 0));
    let bytes = fs::read(&trace).unwrap();
    outcome(input, &trace, &[]).refuses(&["worker0", "not a web page"]);
    assert_eq!(fs::read(&trace).unwrap(), bytes);
    outcome(input, input, &[]).refuses(&["folder", "report.html"]);
    outcome(input, &input.join("absent/page.html"), &[]).refuses(&["no folder", "absent"]);
    for _ in 0..2 {
        let written = outcome(input, &input.join("page.html"), &["--tp", "2"]);
        assert!(written.status == Some(0) && written.stderr.contains("no rail windows"), "{}", written.stderr);
    }
}

#[test]
#[ignore = "needs ../shared"]
fn real_profiles_are_drawn() {
    for (name, ranks) in [("nsys-2gpu-sendrecv.sqlite", 2), ("kineto-dlrm-8rank", 8), ("kineto-rccl-rank0.json.gz", 1)]
    {
        let path = reference(&format!("traces/{name}"));
        let page = summary(&report(&path, &[]));
        assert_eq!(column(&page["job"]["ranks"], "rank"), Value::from_iter(0..ranks));
        assert_eq!(page["verdict"], analysis(&path, &[])["verdict"]);
    }
}
