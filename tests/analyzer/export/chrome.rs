//! The JSON form of the export for Perfetto.

use std::collections::BTreeMap;
use std::fs::File;

use serde_json::{Value, json};

use super::{AWKWARD_NAME, export, job, sorted, times};
use crate::support::column;
use crate::support::job::COMPUTE;
use crate::support::nsys::Export;

fn nanos(micros: &Value) -> i64 {
    (micros.as_f64().unwrap() * 1e3).round() as i64
}

#[test]
fn a_wait_is_no_compute() {
    let profile = Export::of(&job());
    let [list, out] = ["list", "trace.json"].map(|name| profile.folder.path().join(name));
    std::fs::write(&list, format!("kernels = [{{ name = '{COMPUTE}', kind = 'wait' }}]")).unwrap();
    export(&profile.path, "perfetto", &out, &["--kernels", list.to_str().unwrap()]).text();
    let trace: Value = serde_json::from_slice(&std::fs::read(out).unwrap()).unwrap();
    let count = |category| trace["traceEvents"].as_array().unwrap().iter().filter(|one| one["cat"] == category).count();
    assert_eq!(["wait", "compute"].map(count), [160, 2]);
}

#[test]
fn slices_are_exact_apart_and_linked() {
    let job = job();
    let profile = Export::of(&job);
    let out = profile.folder.path().join("trace.json.gz");
    let outcome = export(&profile.path, "perfetto", &out, &[]);
    assert!(outcome.stderr.contains("1001 ns later"), "{}", outcome.stderr);
    let trace: Value = serde_json::from_reader(flate2::read::GzDecoder::new(File::open(out).unwrap())).unwrap();
    assert_eq!(trace["otherData"]["shift_ns"], 1001);
    assert_eq!(column(&trace["otherData"]["warnings"], "kind"), json!(["groups_inferred", "unmatched_events"]));

    let events = trace["traceEvents"].as_array().unwrap();
    let having = |field: &str, text: &str| Vec::from_iter(events.iter().filter(|event| event[field] == text));
    let place = |event: &Value, field: &str| {
        let start = nanos(&event["ts"]);
        [event[field].as_i64().unwrap(), start, start + nanos(&event["dur"])]
    };
    let slices = having("ph", "X");
    assert_eq!(sorted(slices.iter().map(|slice| place(slice, "pid"))), times(&job, 1001));
    let by_thread = sorted(slices.iter().map(|slice| place(slice, "tid")));
    assert!(by_thread.windows(2).all(|pair| pair[0][0] != pair[1][0] || pair[0][2] <= pair[1][1]));
    assert_eq!(
        [having("name", AWKWARD_NAME), having("cat", "unmatched"), having("name", "thread_name")]
            .map(|found| found.len()),
        [2, 1, 10]
    );

    let mut flows: BTreeMap<u64, Vec<&Value>> = BTreeMap::new();
    having("cat", "flow")
        .into_iter()
        .for_each(|step| flows.entry(step["id"].as_u64().unwrap()).or_default().push(step));
    assert_eq!(flows.len(), 40);
    for (steps, (index, (_, skew))) in flows.values().zip(job.collectives.iter().enumerate()) {
        assert_eq!(Vec::from_iter(steps.iter().map(|step| &step["ph"])), ["s", "t", "t", "f"]);
        assert_eq!((nanos(&steps[3]["ts"]) - nanos(&steps[0]["ts"]), &steps[3]["pid"]), (*skew, &json!(2)));
        for step in steps {
            let slice =
                slices.iter().find(|slice| ["pid", "tid", "ts"].iter().all(|field| slice[field] == step[field]));
            assert_eq!(slice.unwrap()["args"]["collective"], index);
        }
    }
}
