//! What the importer hands to the matcher, and that no damage upsets it.

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::collector::Operators;
use super::document::TraceDocument;
use super::source::JsonSource;
use crate::trace::{ClockStep, RecordedEvent, Recording};
use crate::units::{Nanos, OpKind, Span};

fn kernel(start: u32, args: Value) -> Value {
    json!({"ph": "X", "cat": "kernel", "name": "ncclDevKernel_Generic", "pid": 0, "tid": 9, "ts": start, "dur": 2, "args": args})
}

fn call(collective: &str, group: &str, size: u32, ranks: &str) -> Value {
    json!({"Collective name": collective, "Process Group Name": group, "Group size": size, "Process Group Ranks": ranks})
}

fn with(mut object: Value, key: &str, value: impl Into<Value>) -> Value {
    object[key] = value.into();
    object
}

fn trace(rank: u32, calls: impl IntoIterator<Item = Value>) -> Value {
    let events: Vec<Value> = calls.into_iter().zip(1..).map(|(args, start)| kernel(10 * start, args)).collect();
    json!({"baseTimeNanoseconds": 0, "distributedInfo": {"rank": rank, "world_size": 64}, "traceEvents": events})
}

fn load(traces: impl IntoIterator<Item = Value>) -> Recording {
    let folder = tempfile::tempdir().unwrap();
    let save = |(index, trace): (usize, Value)| {
        let path = folder.path().join(index.to_string());
        std::fs::write(&path, trace.to_string()).unwrap();
        path
    };
    super::load(&Vec::from_iter(traces.into_iter().enumerate().map(save)), crate::import::Readers::ALONE).unwrap()
}

/// The communicator of a track's kernel, and its ranks.
fn group(recording: &Recording, track: usize, op: usize) -> Option<(u32, Vec<u32>)> {
    let id = recording.tracks.raw[track].ops.raw[op].metadata.communicator?;
    Some((id.0, recording.communicators[id].ranks.iter().flatten().map(|rank| rank.0).collect()))
}

#[test]
fn groups_are_told_apart_by_name_and_by_ranks() {
    let lists = ["[0, 1]", "[0, 1]", "[2, 3]", "[2, 3]"];
    let calls = |list| ["a", "b"].map(|name| call("allreduce", name, 2, list));
    let recording = load((0..).zip(lists).map(|(rank, list)| trace(rank, calls(list))));
    let ids = |op| Vec::from_iter((0..4).map(|track| group(&recording, track, op).unwrap().0));
    assert_eq!([ids(0), ids(1)], [[0, 0, 2, 2], [1, 1, 3, 3]]);

    // Without lists, a name that more ranks use than its group holds tells nothing.
    let recording = load((0..4).map(|rank| trace(rank, [call("allreduce", "a", 2, "[]")])));
    assert_eq!(recording.communicators.raw, []);
}

#[test]
fn ranks_come_from_a_shortened_list_or_from_any_members_pg_config() {
    let head = Vec::from_iter((0..29).map(|index| (2 * index).to_string())).join(", ");
    let calls = [call("allreduce", "even", 32, &format!("[{head}, ..., 62]")), call("allreduce", "odd", 3, "[]")];
    for listed in [json!([0, 2, 7]), json!("[0, 2, 7]")] {
        let mut first = trace(0, calls.clone());
        first["distributedInfo"]["pg_config"] = json!([{"pg_name": "odd", "pg_desc": "mesh_ep", "ranks": listed}]);
        let recording = load([first, trace(2, calls.clone())]);
        for track in 0..2 {
            assert_eq!(group(&recording, track, 0), Some((0, (0..64).step_by(2).collect())));
            assert_eq!(group(&recording, track, 1), Some((1, vec![0, 2, 7])));
        }
        assert_eq!(recording.communicators.raw[1].label.as_deref(), Some("ep"));
    }
}

#[test]
fn labels_come_from_descriptions() {
    let described = |text| with(call("allreduce", text, 2, "[0, 1]"), "Process Group Description", text);
    let recording = load([trace(0, ["mesh_dp", "undefined", "default_pg", "TENSOR_GROUP"].map(described))]);
    let labels = Vec::from_iter(recording.communicators.iter().map(|communicator| communicator.label.as_deref()));
    assert_eq!(labels, [Some("dp"), None, None, Some("TENSOR_GROUP")]);
}

#[test]
fn only_collectives_are_numbered() {
    let numbered = |collective| with(call(collective, "0", 2, "[0, 1]"), "Seq", 41);
    let recording = load([trace(0, [numbered("allreduce"), numbered("send"), call("allreduce", "0", 2, "[0, 1]")])]);
    let track = &recording.tracks.raw[0];
    assert_eq!(Vec::from_iter(track.ops.iter().map(|op| op.metadata.numbered)), [true, false, false]);
    assert_eq!(track.events[0].number, 41);
}

#[test]
fn a_pair_has_its_own_communicator_only_if_both_ends_name_each_other() {
    let stage = |collective| call(collective, "pp", 3, "[1, 5, 9]");
    let recording = load([
        trace(1, [with(stage("send"), "Dst Rank", 5)]),
        trace(5, [with(stage("recv"), "Src Rank", 1), with(stage("send"), "Dst Rank", 9)]),
        trace(9, [stage("recv")]),
    ]);
    assert_eq!([group(&recording, 0, 0), group(&recording, 1, 0)], [Some((0, vec![1, 5])), Some((0, vec![1, 5]))]);
    assert_eq!(
        [group(&recording, 1, 1), group(&recording, 2, 0)],
        [Some((1, vec![1, 5, 9])), Some((1, vec![1, 5, 9]))]
    );
}

#[test]
fn old_and_new_kernels_are_read_and_copies_and_annotations_are_not() {
    let mut trace = trace(0, [json!({})]);
    for category in ["gpu_memcpy", "gpu_memset", "Memcpy", "Memset", "Kernel", "gpu_user_annotation", "cuda_sync"] {
        let event =
            json!({"ph": "X", "cat": category, "name": "work", "pid": 0, "tid": "stream 7", "ts": 50, "dur": 1});
        trace["traceEvents"].as_array_mut().unwrap().push(event);
    }
    let track = &load([trace]).tracks.raw[0];
    let ops = track.events.iter().map(|event| &track.ops[event.op]);
    let expected = [(OpKind::Unknown, 9), (OpKind::Compute, 7)];
    assert_eq!(Vec::from_iter(ops.map(|op| (op.kind, op.stream.0))), expected);
}

const KERNELS: u32 = 12;

fn sample() -> Vec<u8> {
    let args = with(call("allreduce", "0", 2, "[0, 1]"), "Input Dims", json!([[1, 2], [], [{"é": "}{\"ph\""}]]));
    serde_json::to_vec_pretty(&trace(0, vec![args; KERNELS as usize])).unwrap()
}

fn zipped(text: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text).unwrap();
    encoder.finish().unwrap()
}

fn read(bytes: &[u8], window: usize) -> anyhow::Result<(Vec<RecordedEvent>, TraceDocument)> {
    let document = TraceDocument::from_source(
        JsonSource::new(crate::import::compression::decompress(io::Cursor::new(bytes.to_vec()))?, window),
        Operators::Kept,
    )?;
    Ok((document.devices.iter().flat_map(|gpu| gpu.record.events.clone()).collect(), document))
}

#[test]
fn a_file_cut_anywhere_gives_its_whole_events_and_says_so() {
    let (whole, _) = read(&sample(), 4096).unwrap();
    assert_eq!(whole.len(), KERNELS as usize);
    for (bytes, shortest) in [(sample(), 1), (zipped(&sample()), 120)] {
        let mut most = 0;
        for length in shortest..bytes.len() {
            let (events, document) = read(&bytes[..length], 4 + length % 200).unwrap();
            assert!(document.cut.is_some() && document.damage.is_none(), "at {length}");
            assert!(whole.starts_with(&events) && events.len() >= most, "at {length}");
            most = events.len();
        }
        assert_eq!(most, whole.len());
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn one_stray_byte_costs_one_event_at_most_and_is_reported(
        at in 1..sample().len(),
        byte in prop::sample::select(b"\"\0".to_vec()),
        window in 4..600usize,
    ) {
        let mut bytes = sample();
        let (whole, _) = read(&bytes, 4096).unwrap();
        let events_begin = bytes.iter().position(|&byte| byte == b'[').unwrap();
        bytes.insert(at.max(events_begin + 1), byte);
        let (events, document) = read(&bytes, window).unwrap();
        prop_assert!(events.len() + 1 >= whole.len() && events.iter().all(|event| whole.contains(event)));
        prop_assert!(document.damage.is_some() || document.cut.is_some());
    }

    #[test]
    fn any_damage_gives_a_result_or_an_error(
        edits in prop::collection::vec((any::<prop::sample::Index>(), prop_oneof![any::<u8>(), prop::sample::select(b"\"\\{}[],:-e9".to_vec())]), 1..12),
        window in 4..600usize,
    ) {
        let (whole, _) = read(&sample(), 4096).unwrap();
        for (mut bytes, is_checked) in [(sample(), false), (zipped(&sample()), true)] {
            edits.iter().for_each(|(index, byte)| *index.get_mut(&mut bytes) = *byte);
            let Ok((events, mut document)) = read(&bytes, window) else { continue };
            prop_assert!(events.iter().all(|event| event.span.length() >= Nanos::ZERO));
            prop_assert!(!is_checked || document.cut.is_some() || events == whole);
            let documents = std::slice::from_mut(&mut document);
            let origin = super::ranks::assign(documents, &mut Vec::new()).unwrap();
            super::communicators::assign(documents, origin);
            super::times::place(documents);
        }
    }
}

fn on_host(category: &str, name: &str, thread: u32, start: u32, end: u32) -> Value {
    json!({"ph": "X", "cat": category, "name": name, "pid": 70, "tid": thread, "ts": start, "dur": end - start})
}

/// Thread 1 marks two steps, thread 2 launches a kernel in each, and thread 3 works in the background.
fn with_host_spans() -> Vec<Value> {
    let mut events = vec![
        on_host("python_function", "train.py(9): main", 1, 0, 90_000),
        on_host("user_annotation", "ProfilerStep#1", 1, 0, 10_000),
        on_host("user_annotation", "ProfilerStep#2", 1, 10_000, 20_000),
        on_host("user_annotation", "loader", 1, 1000, 1500),
        on_host("user_annotation", "brief", 1, 2000, 2499),
        on_host("user_annotation", "nccl:all_reduce", 2, 3000, 4000),
        on_host("cpu_op", "aten::item", 2, 4000, 5000),
        on_host("cuda_runtime", "cudaStreamSynchronize", 2, 4100, 4900),
        on_host("python_function", "pin_memory.py(5): do_one_step", 3, 5000, 7000),
        on_host("python_function", "Python GC", 3, 6000, 7000),
        on_host("gpu_user_annotation", "forward", 1, 7000, 8000),
        on_host("python_function", "<built-in method write of File object at 0x7f01>", 1, 20_000, 80_000),
    ];
    for (id, at) in [(1, 9000), (2, 19_000)] {
        events.push(with(
            on_host("cuda_runtime", "cudaLaunchKernel", 2, at, at + 5),
            "args",
            json!({"correlation": id}),
        ));
        events.push(kernel(at + 10, json!({"correlation": id})));
    }
    events
}

fn host_spans(recording: &Recording, track: usize) -> Vec<(&str, i64, i64)> {
    recording.tracks.raw[track].host_spans.listed(&recording.names)
}

#[test]
fn long_host_spans_of_the_threads_that_drive_a_gpu_are_kept_on_its_clock() {
    let expected = [
        ("loader", 1007, 1507),
        ("aten::item", 4007, 5007),
        ("cudaStreamSynchronize", 4107, 4907),
        ("Python GC", 6007, 7007),
        ("<built-in method write of File object>", 20_007, 80_007),
    ];
    let read = |events: &[Value]| load([json!({"baseTimeNanoseconds": 7000, "traceEvents": events})]);
    let mut events = with_host_spans();
    assert_eq!(host_spans(&read(&events), 0), expected);

    // With all on one thread and no steps, the outer frame is still told from the long write.
    events.retain(|event| event["tid"] != 3 && !event["name"].as_str().unwrap().starts_with("ProfilerStep"));
    events.iter_mut().for_each(|event| event["tid"] = 1.into());
    assert_eq!(host_spans(&read(&events), 0), [0, 1, 2, 4].map(|at| expected[at]));
}

#[test]
fn each_rank_of_a_merged_file_has_its_own_host_spans() {
    let of_rank = |rank: u32| {
        with_host_spans().into_iter().filter(move |event| rank == 1 || event["name"] != "loader").map(move |event| {
            let row = format!("rank {rank} {}", if event["cat"] == "kernel" { "GPU" } else { "CPU" });
            with(event, "pid", row)
        })
    };
    let recording = load([json!({"traceEvents": Vec::from_iter((0..2).flat_map(of_rank))})]);
    assert_eq!(host_spans(&recording, 1)[0], ("loader", 1000, 1500));
    assert_eq!(host_spans(&recording, 0), host_spans(&recording, 1)[1..]);
}

#[test]
fn operators_are_no_host_spans_of_a_rank_without_a_gpu() {
    let recording = load([json!({"traceEvents": [
        on_host("user_annotation", "loader", 1, 0, 1000),
        on_host("cpu_op", "aten::mm", 1, 1000, 2000),
        on_host("cpu_op", "c10d::allreduce_", 1, 2000, 2010),
        on_host("user_annotation", "gloo:all_reduce", 2, 2020, 3000),
        on_host("user_annotation", "prefetch", 3, 0, 1000),
    ]})]);
    assert_eq!(host_spans(&recording, 0), [("loader", 0, 1000)]);
}

#[test]
fn a_backward_operator_has_the_size_of_the_one_it_wraps() {
    let sized =
        |name, start, end| with(on_host("cpu_op", name, 1, start, end), "args", json!({"Input Dims": [[4, 45]]}));
    let events = [
        on_host("cpu_op", "autograd::engine::evaluate_function: MmBackward0", 1, 1000, 2000),
        sized("MmBackward0", 1010, 1990),
        on_host("cpu_op", "aten::empty", 1, 2000, 2010),
        sized("aten::add", 2010, 2020),
        on_host("cpu_op", "c10d::allreduce_", 1, 3000, 3010),
        on_host("user_annotation", "gloo:all_reduce", 2, 3010, 4000),
    ];
    let recording = load([with(trace(0, []), "traceEvents", &events[..])]);
    let operators = recording.tracks.raw[0].ops.iter().filter(|op| op.kind == OpKind::Compute);
    assert_eq!(Vec::from_iter(operators.map(|op| op.work_size)), [Some(180), None, Some(180)]);
}

#[test]
fn host_spans_follow_a_step_of_the_clock() {
    let mut recording = load([json!({"traceEvents": with_host_spans()})]);
    let after = Nanos::micros(15_000);
    let step = ClockStep { after, by: Nanos::micros(2000), window: Span { start: after, end: after } };
    step.undo(&mut recording.tracks.raw[0]);
    let starts = Vec::from_iter(host_spans(&recording, 0).iter().map(|&(_, start, _)| start));
    assert_eq!(starts, [1000, 4000, 4100, 6000, 18_000]);
}
