//! Input past a stated limit is refused by a process that may map only 1 GiB.

use std::fs::{self, File};
use std::process::Command;

use integer_encoding::VarInt;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::Outcome;

const MIB: usize = 1 << 20;

fn capped(folder: &TempDir, words: &str) -> Outcome {
    let mut command = Command::new("sh");
    command.args(["-c", &format!("ulimit -v 1048576 && exec $0 {words}"), env!("CARGO_BIN_EXE_skewbench")]);
    // Each thread reserves addresses that it never uses.
    Outcome::of(command.env("RAYON_NUM_THREADS", "2").current_dir(folder))
}

/// `head`, and then `piece` so many times.
fn packed(head: &[u8], piece: &[u8], count: usize) -> TempDir {
    let (folder, zstd) = (TempDir::new().unwrap(), |bytes| zstd::bulk::compress(bytes, 1).unwrap());
    fs::write(folder.path().join("rank0.zst"), [zstd(head), zstd(piece).repeat(count)].concat()).unwrap();
    folder
}

#[test]
fn what_is_unpacked_as_it_is_read_may_grow_no_more_than_a_copy() {
    let line = [vec![b'x'; MIB / 2], vec![b'\n']].concat();
    for head in [
        r#"{"schemaVersion": 1, "traceEvents": ["#,
        "Start (ns),Duration (ns),Device,Name\n",
        "{\"inspector_output_format_version\": 1}\n",
        r#"{"version": "2.10", "pg_config": {}, "entries": ["#,
    ] {
        let folder = packed(head.as_bytes(), &line, 3000);
        capped(&folder, "analyze rank0.zst").refuses(&["rank0.zst", "grows to over 64.0 MiB"]);
    }
}

#[test]
fn a_dump_of_too_many_values_is_refused() {
    let folder = packed(b"\x80\x02\x8c\x09pg_config", &vec![b'N'; MIB], 60);
    capped(&folder, "analyze rank0.zst").refuses(&["rank0.zst", "over 16777216 values"]);
}

#[test]
fn a_file_that_is_too_long_is_not_read() {
    for (name, head, words, why) in [
        ("summary.json", "{", "compare summary.json summary.json", "512.0 MiB or more"),
        ("plan.json", r#"{"skewbench_plan": 1"#, "plan replay --profile plan.json", "512.0 MiB or more"),
        ("dump0", r#"{"version": "2.10", "pg_config": {}"#, "analyze dump0", "larger than 256 MiB"),
    ] {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join(name), head).unwrap();
        File::options().write(true).open(folder.path().join(name)).unwrap().set_len(2 << 30).unwrap();
        capped(&folder, words).refuses(&[name, why]);
    }
}

#[test]
fn a_few_bytes_cannot_stand_for_a_billion_members() {
    let folder = TempDir::new().unwrap();
    let config = Value::from_iter((0..1000).map(|id| (id.to_string(), json!({"desc": "default_pg", "ranks": "[]"}))));
    let dump = json!({"version": "2.10", "pg_config": config, "entries": []});
    fs::write(folder.path().join("dump1048575"), dump.to_string()).unwrap();
    capped(&folder, "analyze dump1048575").refuses(&["dump1048575", "over 16777216 members"]);

    let block = |kind: u8, json: Value| {
        let body = format!("\0{json}");
        let covered = [&[kind][..], &body.len().encode_var_vec(), body.as_bytes()].concat();
        [&covered[..], &crc32fast::hash(&covered).to_le_bytes()].concat()
    };
    let header = json!({
        "run": "a", "rank": 0, "world_size": 1 << 22, "host": "h", "origin_ns": 0, "mode": "dp", "model": "m",
        "backend": "mpi_cpu", "simulated": false, "local_ranks": 1, "local_cores": 1,
    });
    let groups =
        Value::from_iter((0..300).map(|id| json!({"label": id.to_string(), "first": 0, "stride": 1, "size": 1 << 22})));
    let sequence = json!({"groups": groups, "ops": [{"op": "all_reduce", "stream": 0, "group": 0}], "order": [0]});
    let trace = [b"SKEWTRC\n\x01\0\0\0".to_vec(), block(1, header), block(2, sequence)].concat();
    fs::write(folder.path().join("rank-0.trace"), trace).unwrap();
    capped(&folder, "analyze rank-0.trace").refuses(&["rank-0.trace", "over 67108864 members"]);
}
