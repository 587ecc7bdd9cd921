//! `cuda_gpu_trace` reports.

use std::fs;

use serde_json::{Value, json};

use super::groups;
use crate::support::job::{Job, lockstep};
use crate::support::nsys::Export;
use crate::support::{MS, Outcome, analysis, analyze, assert_near, column, reference};

const HEADER: &str = "Start (ns),Duration (ns),CorrId,Bytes (MB),Device,Ctx,Strm,Name,Parallelism,Size(bytes)";

fn job() -> Job {
    lockstep(4, 30, 2, |rank, _| if rank == 3 { 7 * MS } else { 5 * MS })
}

/// `ranks` as the devices of one host, with `time` spelling each time.
pub fn spelled(ranks: &[usize], delimiter: &str, zero: i64, time: impl Fn(i64) -> String) -> String {
    let mut text = HEADER.replace(',', delimiter) + "\n";
    text += &["0", &time(900 * MS), "1", "0.5", "GPU (0)", "1", "7", "[CUDA memset]", "", "\n"].join(delimiter);
    for (device, &rank) in ranks.iter().enumerate() {
        for kernel in &job().ranks[rank] {
            let (start, length) = (time(kernel.start - zero), time(kernel.end - kernel.start));
            let (device, name) = (format!("NVIDIA H100 ({device})"), format!("\"{}(int, float)\"", kernel.name));
            let [label, size] = if kernel.name.starts_with("nccl") { ["DP", "1024\n"] } else { ["NA", "NA\n"] };
            text += &[&start, &length, "5", "None", &device, "1", &kernel.stream.to_string(), &name, label, size]
                .join(delimiter);
        }
    }
    text
}

pub fn clean() -> String {
    spelled(&[0, 1, 2, 3], ",", 0, |nanos| nanos.to_string())
}

fn outcome(text: impl AsRef<[u8]>) -> Outcome {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("report.txt"), text).unwrap();
    analyze(folder.path().join("report.txt"), &["--json"])
}

fn found(text: impl AsRef<[u8]>) -> Value {
    serde_json::from_str(&outcome(text).text()).unwrap()
}

#[test]
fn a_report_agrees_with_its_export() {
    let (mut found, mut export) = (found(clean()), analysis(&Export::of(&job()).path, &[]));
    // Only the report has sizes, and without them a transfer keeps its scatter in the ideal job.
    let [ideal, of_export] = [&mut found, &mut export].map(|report| report["totals"]["ideal_slowdown"].take());
    assert_near(&ideal, of_export.as_f64().unwrap(), 0.002);
    assert_eq!((&found["totals"], &found["stragglers"]), (&export["totals"], &export["stragglers"]));
    assert_eq!((groups(&found, "label"), &found["totals"]["skew_ns"]), (json!(["dp"]), &json!(job().total_skew())));
}

#[test]
fn it_reads_the_same_however_it_was_saved() {
    let all = [0, 1, 2, 3];
    let micros = |mark: &'static str| move |nanos: i64| format!("{}{mark}{:03}", nanos / 1000, nanos % 1000);
    let grouped = |nanos: i64| {
        let digits = nanos.to_string().into_bytes();
        format!("\"{}\"", String::from_utf8(Vec::from_iter(digits.rchunks(3).rev()).join(&b',')).unwrap())
    };
    let seconds = |nanos: i64| format!("{}.{:09}", nanos / 1_000_000_000, nanos % 1_000_000_000);
    let tabs = format!("\u{feff}{}", spelled(&all, "\t", 0, |nanos| nanos.to_string()));
    let in_micros = spelled(&all, ";", 0, micros(",")).replace(" (ns)", " (µs)");
    let expected = found(clean());
    for (index, text) in [
        format!("\u{feff}{}", clean().replace('\n', "\r\n")).into_bytes(),
        clean().replace('\n', "\r").into_bytes(),
        format!("Generating \"a.sqlite\n[==50%]\r[100%]\n\n{}\n,,,\nTotal,12\n", clean()).into_bytes(),
        format!("sep=;\r\n{in_micros}").into_bytes(),
        // Windows-1252, in which µ is one byte that is no UTF-8.
        in_micros.chars().map(|letter| u8::try_from(letter).unwrap()).collect(),
        spelled(&all, ",", 0, micros(".")).replace(" (ns)", "(us)").into_bytes(),
        spelled(&all, ",", 0, seconds).replace(" (ns)", "(sec)").into_bytes(),
        spelled(&all, ",", 0, grouped).into_bytes(),
        tabs.encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ]
    .into_iter()
    .enumerate()
    {
        assert_eq!(found(text), expected, "variant {index}");
    }
}

#[test]
fn files_are_hosts_in_natural_order_with_clocks_of_their_own() {
    let folder = tempfile::tempdir().unwrap();
    for (name, ranks, zero) in [("node2.csv", [0, 1], 0), ("node10.csv", [2, 3], -40_000 * MS)] {
        fs::write(folder.path().join(name), spelled(&ranks, ",", zero, |nanos| nanos.to_string())).unwrap();
    }
    let found = analysis(folder.path(), &[]);
    assert_eq!(column(&found["stragglers"], "rank"), json!([3]));
    assert_near(&found["ranks"][2]["clock_ahead_ns"], 40e9, 1e4 / 40e9);
    assert_near(&found["totals"]["skew_ns"], job().total_skew() as f64, 0.002);
}

#[test]
fn the_export_beside_a_report_is_preferred() {
    let export = Export::of(&job());
    fs::write(export.folder.path().join("profile_cuda_gpu_trace.csv"), clean()).unwrap();
    assert_eq!(column(&analysis(export.folder.path(), &[])["ranks"], "pid"), json!([900, 901, 902, 903]));
}

#[test]
fn what_cannot_be_read_truly_is_refused_with_its_line() {
    let seconds = spelled(&[0, 1], ",", 0, |nanos| format!("{:.4}", nanos as f64 / 1e9));
    let after = |row: &str| format!("title\n{HEADER}\n1,2,3,,G (0),1,7,k,,\n{row}");
    for (text, words) in [
        (after("2.00031E+09,5,1,,G (0),1,7,k,,\n"), ["line 4", "rounded"]),
        (after("2.00031E+09,5,1,,G (0),1,7,k,,\n").replace('\n', "\r\n"), ["line 4", "rounded"]),
        (after("9,-5,1,,G (0),1,7,k,,\n"), ["line 4", "negative"]),
        (after("9,5,1,,G ("), ["line 4", "cut short"]),
        (after(HEADER), ["line 4", "header is repeated"]),
        (after(&format!("9,5,1,,G (0),1,7,\"{}", "k".repeat(5 << 20))), ["line 4", "longer than 4 MiB"]),
        (seconds.replace(" (ns)", " (sec)"), ["rounded", "--timeunit ns"]),
        (clean().replace(" (ns)", ""), ["Start", "no unit"]),
        (clean().replace("(1)", "(0)"), ["device 0", "SQLite"]),
        (
            clean().lines().filter(|row| !row.contains("nccl")).collect::<Vec<_>>().join("\n"),
            ["no NCCL kernel", "nsys profile"],
        ),
    ] {
        outcome(text).refuses(&["report.txt", words[0], words[1]]);
    }
}

#[test]
#[ignore = "needs ../shared"]
fn a_real_report_without_nccl_says_how_to_capture() {
    let path = reference("traces/cuda_gpu_trace-no-nccl.csv");
    analyze(path, &[]).refuses(&["no NCCL kernel", "nsys profile"]);
}
