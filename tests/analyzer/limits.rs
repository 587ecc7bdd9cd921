//! Input past a stated limit is refused by a process that may map only 1 GiB.

use std::fs::{self, File};
use std::process::Command;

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
