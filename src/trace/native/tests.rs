use std::path::Path;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;
use crate::trace::ClockSample;
use crate::units::{Dtype, Nanos, OpKind, Rank, Span};

fn header() -> Header {
    Header { run: "run".into(), world_size: 2, host: "host".into(), ..Header::default() }
}

/// Compute, then `reductions` all-reduces that wait for it.
fn sequence(reductions: u32, bytes: u64) -> Sequence {
    let compute = OpRecord {
        op: OpKind::Compute,
        stream: 0,
        after: Vec::new(),
        fused: false,
        planned_ns: Some(Nanos::millis(1)),
        group: None,
        peer: None,
        bytes: None,
        dtype: None,
    };
    let reduction = |back| OpRecord {
        op: OpKind::AllReduce,
        stream: 1,
        after: vec![back],
        planned_ns: None,
        group: Some(0),
        bytes: Some(bytes),
        dtype: Some(Dtype::F32),
        ..compute.clone()
    };
    Sequence {
        groups: vec![GroupRecord::line("dp".into(), Rank(0), 1, 2)],
        ops: std::iter::once(compute.clone()).chain((1..=reductions).map(reduction)).collect(),
        order: (0..=reductions).collect(),
        ..Sequence::default()
    }
}

fn iterations(file: &TraceFile) -> Vec<Vec<Span>> {
    let mut all = Vec::new();
    for block in &file.blocks {
        let layout = Layout::new(&file.sequences[block.sequence as usize]);
        let mut repetitions = Repetitions::new(&layout, &block.place.read_body(&file.path).unwrap()).unwrap();
        while let Some((_, spans)) = repetitions.next().unwrap() {
            all.push(spans.to_vec());
        }
    }
    all
}

/// Six iterations in three blocks, with a change of sequence.
fn write_sample(path: &Path) -> Vec<Vec<Span>> {
    let mut writer = Writer::create(path, &header(), 1).unwrap();
    let mut written = Vec::new();
    for (block, reductions) in [1, 3, 3].into_iter().enumerate() {
        writer.define(&sequence(reductions, 4096 << block)).unwrap();
        for _ in 0..2 {
            let begin = Nanos::seconds(written.len() as i64);
            let span = |n: u32| Span { start: begin + Nanos(n.into()), end: begin + Nanos::millis(n.into()) };
            written.push((0..=reductions).map(span).collect::<Vec<_>>());
            writer.iteration(begin, written.last().unwrap()).unwrap();
        }
        writer.flush().unwrap();
    }
    writer.clock(ClockSample { at: Nanos(5), ahead: Nanos(-7), error: Nanos(2) });
    writer.finish(true).unwrap();
    written
}

#[test]
fn a_cut_or_damaged_file_opens_up_to_its_last_whole_block() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("whole");
    let written = write_sample(&path);
    let whole = TraceFile::open(&path).unwrap().unwrap();
    assert_eq!((iterations(&whole), &whole.incomplete, whole.clock[0].ahead), (written.clone(), &None, Nanos(-7)));

    let bytes = std::fs::read(&path).unwrap();
    let mut lengths_seen = std::collections::BTreeSet::new();
    for at in 12..bytes.len() {
        let mut damaged = bytes.clone();
        damaged[at] ^= 0x10;
        for content in [&bytes[..at], &damaged] {
            std::fs::write(&path, content).unwrap();
            if let Some(file) = TraceFile::open(&path).unwrap() {
                assert!(file.incomplete.is_some() && written.starts_with(&iterations(&file)), "byte {at}");
                lengths_seen.insert(file.iterations);
            }
        }
    }
    assert_eq!(Vec::from_iter(lengths_seen), [0, 2, 4, 6]);
}

#[test]
fn unknown_blocks_are_skipped_and_newer_versions_refused() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("trace");
    let written = write_sample(&path);
    let mut bytes = std::fs::read(&path).unwrap();
    let first_block = TraceFile::open(&path).unwrap().unwrap().blocks[0].place.offset as usize;
    bytes.splice(first_block..first_block, block::frame(200, b"from a later release"));
    std::fs::write(&path, &bytes).unwrap();
    assert_eq!(iterations(&TraceFile::open(&path).unwrap().unwrap()), written);

    bytes[8] = 3;
    std::fs::write(&path, &bytes).unwrap();
    assert!(TraceFile::open(&path).unwrap_err().to_string().contains("format version 3"));
}

#[test]
fn what_later_versions_may_add_is_ignored() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("trace");
    let written = write_sample(&path);
    let bytes = std::fs::read(&path).unwrap();
    let (preamble, mut rest) = bytes.split_at(block::PREAMBLE_BYTES as usize);
    let mut later = preamble.to_vec();
    while let Some(kind) = rest.split_off_first().copied() {
        let length: usize = block::take(&mut rest).unwrap();
        let mut body = rest[..length].to_vec();
        rest = &rest[length + block::CHECKSUM_BYTES..];
        match kind {
            block::kind::HEADER | block::kind::SEQUENCE => {
                let json = String::from_utf8(block::unpack(&std::mem::take(&mut body)).unwrap()).unwrap();
                block::pack(&mut body, json.replace('{', r#"{"new": [1],"#).replace("f32", "f8").as_bytes());
            }
            block::kind::CLOCK | block::kind::END => body.extend(b"more"),
            _ => {}
        }
        later.extend(block::frame(kind, &body));
    }
    std::fs::write(&path, later).unwrap();
    let file = TraceFile::open(&path).unwrap().unwrap();
    assert_eq!((iterations(&file), &file.incomplete, file.clock[0].error), (written, &None, Nanos(2)));
    assert_eq!(TraceFile::outline(&path).unwrap().unwrap().operations, file.operations);
}

proptest! {
    #![proptest_config(Config { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_times_survive_to_the_nanosecond(times in prop::collection::vec(any::<[(i64, i64); 3]>(), 1..20)) {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("trace");
        let mut writer = Writer::create(&path, &header(), 1).unwrap();
        writer.define(&sequence(2, 64)).unwrap();
        let span = |(start, end)| Span { start: Nanos(start), end: Nanos(end) };
        let written: Vec<Vec<Span>> = times.iter().map(|iteration| iteration.map(span).to_vec()).collect();
        for spans in &written {
            writer.iteration(spans[0].start, spans).unwrap();
        }
        writer.finish(true).unwrap();
        prop_assert_eq!(iterations(&TraceFile::open(&path).unwrap().unwrap()), written);
    }
}
