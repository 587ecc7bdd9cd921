//! Runs that released versions wrote. Every later version must read them whole, so they are never rewritten.

use std::collections::HashMap;
use std::path::Path;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Outcome, analysis, analyze, assert_near, column, skewbench};

const VERSION_1: &str = "tests/fixtures/v1";

fn json_of(words: &str) -> Value {
    serde_json::from_str(&Outcome::of(skewbench().args(words.split(' ')).arg("--json")).text()).unwrap()
}

#[test]
fn version_1_opens_whole() {
    let (info, found) = (json_of(&format!("info {VERSION_1}")), analysis(VERSION_1, &[]));
    assert_eq!(
        json!([info["ranks"], info["iterations"], info["operations"], info["complete"]]),
        json!([4, 6, 240, true])
    );
    assert_eq!(
        json!([found["totals"]["collectives"], found["totals"]["skew_ns"], found["totals"]["unmatched_events"]]),
        json!([72, 1237353244, 0])
    );
    assert_eq!(column(&found["stragglers"], "rank"), json!([1]));

    let summary = json_of(&format!("compare {VERSION_1}/summary.json {VERSION_1}"));
    assert_eq!(json!([summary["metrics"][0]["a"], summary["iterations"]]), json!([108241545, [6, 6]]));
}

#[test]
fn every_event_of_version_1_reads_as_it_did() {
    let folder = TempDir::new().unwrap();
    let table = folder.path().join("events.csv");
    for (ending, count, checksum) in [("", 240, 2501599735), ("-hang", 18, 2850460571), ("-energy", 150, 1115524122)] {
        let words = ["export", &format!("{VERSION_1}{ending}"), "--format", "csv", "-o"];
        Outcome::of(skewbench().args(words).arg(&table)).text();
        let columns = ["rank", "stream", "iteration", "op", "start_ns", "end_ns", "bytes"];
        let line = |row: csv::Result<HashMap<String, String>>| {
            columns.map(|name| row.as_ref().unwrap()[name].clone()).join(",")
        };
        let mut rows: Vec<String> = csv::Reader::from_path(&table).unwrap().deserialize().map(line).collect();
        rows.sort();
        assert_eq!((rows.len(), crc32fast::hash(rows.join("\n").as_bytes())), (count, checksum), "{ending}");
    }
}

#[test]
fn a_hang_and_a_meter_of_version_1_are_kept() {
    let hang = &analysis(format!("{VERSION_1}-hang"), &[])["hang"];
    assert_eq!(hang["culprits"], json!([{"rank": 1, "host": "node0", "phase": "iteration 3", "unreachable": false}]));
    assert_eq!(json!([hang["waits"][0]["ranks"], hang["waits"][0]["operation"]["op"]]), json!([[0], "all_reduce"]));
    // The meter rose by 100 J each second.
    let energy = json_of(&format!("energy {VERSION_1}-energy"));
    assert_near(&energy["measured_joules"], energy["measured_ns"].as_f64().unwrap() * 1e-7, 0.005);
    let summaries = json_of(&format!("compare {VERSION_1}-energy/summary.json {VERSION_1}-hang/summary.json"));
    assert_eq!(json!([summaries["iterations"], summaries["complete"]]), json!([[25, 3], [true, false]]));
}

#[test]
fn a_newer_version_is_refused_by_name() {
    let folder = TempDir::new().unwrap();
    let (trace, summary) = (folder.path().join("rank-0.trace"), folder.path().join("summary.json"));
    let mut bytes = std::fs::read(Path::new(VERSION_1).join("rank-0.trace")).unwrap();
    bytes[8] = 3;
    std::fs::write(&trace, bytes).unwrap();
    analyze(&trace, &[]).refuses(&["rank-0.trace", "format version 3", "upgrade"]);
    std::fs::write(&summary, r#"{"schema": 2}"#).unwrap();
    Outcome::of(skewbench().arg("compare").args([&summary, &summary])).refuses(&[
        "summary.json",
        "format version 2",
        "upgrade",
    ]);
}

#[test]
fn a_renamed_summary_is_refused_for_what_is_wrong_with_it() {
    let (folder, text) =
        (TempDir::new().unwrap(), std::fs::read_to_string(format!("{VERSION_1}/summary.json")).unwrap());
    let baseline = folder.path().join("baseline.json");
    for (from, to, why) in
        [("\"schema\": 1", "\"schema\": 2", "format version 2"), ("\"mode\"", "mode", "not whole JSON")]
    {
        std::fs::write(&baseline, text.replace(from, to)).unwrap();
        Outcome::of(skewbench().arg("compare").arg(&baseline).arg(VERSION_1)).refuses(&["baseline.json", why]);
    }
}
