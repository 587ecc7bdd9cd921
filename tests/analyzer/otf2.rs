//! Reading OTF2: an archive written by hand as Score-P would, and our own export.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::marked::layered;
use crate::support::{MS, Outcome, analysis, analyze, column, gloo, skewbench, survives_damage};

/// Each as its count of bytes, and those.
fn numbers(values: &[i64]) -> Vec<u8> {
    values.iter().flat_map(|value| [8].into_iter().chain(value.to_le_bytes())).collect()
}

fn record(kind: u8, fields: &[&[u8]]) -> Vec<u8> {
    [&[kind, fields.concat().len() as u8][..], &fields.concat()].concat()
}

fn write(path: &Path, records: &[Vec<u8>]) {
    fs::write(path, [&[3, 0x42][..], &[0; 16], &records.concat(), &[2]].concat()).unwrap();
}

/// In each of 12 steps of 20 ms, rank 0 sends two messages that rank 1 receives in the other order, and both reduce. Rank
/// 1 comes 5 ms late to that, numbers regions in its own way, and has a clock that is a second ahead. A tick is 1 us.
fn archive() -> TempDir {
    let folder = TempDir::new().unwrap();
    let chunk = (1u64 << 20).to_le_bytes();
    let anchor = [&b"\x03\x42OTF2\0\x03\x02\x03\0\0"[..], &chunk, &chunk, &[1, 1], &[0; 16], b"\0Score-P 8\0\0"];
    fs::write(folder.path().join("run.otf2"), anchor.concat()).unwrap();
    let mut definitions = vec![record(5, &[&numbers(&[1_000_000, 0, 0])])];
    for (id, text) in (0..).zip(["MPI_Send", "MPI_Irecv", "MPI_Wait", "MPI_Allreduce", "main", "node", "alpha"]) {
        definitions.push(record(10, &[&numbers(&[id]), text.as_bytes(), &[0]]));
        definitions.push(record(15, &[&numbers(&[id, id, id]), &[0], &numbers(&[0, 0, 0])]));
    }
    definitions.push(record(12, &[&numbers(&[0, 6, 5, 0])]));
    for rank in [0, 1] {
        definitions.push(record(13, &[&numbers(&[rank, 4]), &[1], &numbers(&[0])]));
        definitions.push(record(14, &[&numbers(&[70 + rank, 4]), &[1], &numbers(&[0, rank])]));
    }
    // The communicator has the ranks in the other order.
    for (kind, members) in [(4, [70, 71]), (5, [1, 0])] {
        definitions.push(record(18, &[&numbers(&[0, 4]), &[0], &numbers(&[2, members[0], members[1]]), &[kind, 4]]));
    }
    definitions.push(record(22, &[&numbers(&[3, 4, 0])]));
    write(&folder.path().join("run.def"), &definitions);

    fs::create_dir(folder.path().join("run")).unwrap();
    for rank in [0, 1] {
        let offset = |at: i64| record(6, &[&at.to_le_bytes(), &numbers(&[-1_000_000 * rank]), &[0; 8]]);
        let regions = record(5, &[&[3], &numbers(&[1]), &[1], &numbers(&[3 + 6 * rank, 3])]);
        write(&folder.path().join(format!("run/7{rank}.def")), &[regions, offset(0), offset(9_000_000)]);
        let at = |time: i64| [&[5][..], &(time + 1_000_000 * rank).to_le_bytes()].concat();
        let bare = |kind: u8, value| [vec![kind], numbers(&[value])].concat();
        let call = |region, start, end, inside: Vec<u8>| {
            [at(start), bare(12, region), inside, at(end), bare(13, region)].concat()
        };
        let mut events = vec![at(0), bare(12, 4)];
        for step in (0..12).map(|step| 20_000 * step) {
            for (tag, time) in [(0, step + 100), (1, step + 200)] {
                events.push(match rank {
                    0 => call(0, time, time + 10, record(14, &[&numbers(&[0, 3, tag, 100 + tag])])),
                    _ => call(1, time, time + 10, bare(17, tag)),
                });
            }
            let receive = |tag| record(19, &[&numbers(&[1, 3, 1 - tag, 101 - tag, tag])]);
            events.extend((rank == 1).then(|| call(2, step + 300, step + 400, [receive(0), receive(1)].concat())));
            let reduced = record(23, &[&[11], &numbers(&[3, 0, 2000, 2000])]);
            events.push(call(3 + 6 * rank, step + 10_000 + 5000 * rank, step + 16_000, reduced));
        }
        write(&folder.path().join(format!("run/7{rank}.evt")), &events);
    }
    folder
}

#[test]
fn ids_clocks_tags_and_requests_are_followed() {
    let found = analysis(archive().path(), &[]);
    assert_eq!(
        json!([found["totals"]["collectives"], found["totals"]["unmatched_events"], column(&found["ranks"], "host")]),
        json!([36, 0, ["alpha", "alpha"]])
    );
    let of = |list: &str, key: &str, value: &str| {
        found[list].as_array().unwrap().iter().find(|row| row[key] == value).unwrap().clone()
    };
    assert_eq!(of("operations", "name", "MPI_Allreduce")["skew_ns"], 12 * 5 * MS);
    assert_eq!(of("bandwidth", "op", "all_reduce")["bytes"], 1000);
    assert_eq!(column(&found["stragglers"], "rank"), json!([1]));
}

#[test]
fn a_damaged_archive_is_read_as_far_as_it_goes_or_refused() {
    let folder = archive();
    for name in ["run.otf2", "run.def", "run/71.def", "run/71.evt"] {
        survives_damage(folder.path(), &folder.path().join(name), 30);
    }
    fs::remove_file(folder.path().join("run.def")).unwrap();
    analyze(folder.path(), &[]).refuses(&["run.otf2", "its .def file"]);
}

#[test]
#[ignore = "needs the feature otf2 and otf2-print"]
fn our_export_reads_back_to_the_same_findings() {
    let folder = TempDir::new().unwrap();
    let run = |words: &str| Outcome::of(skewbench().args(words.split(' ')).current_dir(&folder)).text();
    run("simulate hybrid_3d -n 8 --tp 2 --pp 2 --microbatches 2 --inject rank=5,delay=200ms -r 6 --out run");
    let profile = gloo::save(&layered(4, 6, 1, &|rank, _| (if rank == 1 { 1.5 } else { 1.0 }, 0)), &[], true);
    let answer = |path: &Path| {
        let found = analysis(path, &[]);
        let findings = ["cause", "ranks", "saving"].map(|field| column(&found["findings"], field));
        Value::from_iter(findings.into_iter().chain([
            found["verdict"].clone(),
            found["totals"].clone(),
            column(&found["steps"], "duration_ns"),
        ]))
    };
    let archive = folder.path().join("archive");
    for input in [profile.path(), &folder.path().join("run")] {
        run(&format!("export {} --format otf2 -o archive", input.display()));
        assert_eq!((answer(&archive), &answer(input)[3]), (answer(input), &json!("straggler")));
    }
    let onto_itself =
        skewbench().args(["export", "archive", "--format", "otf2", "-o", "archive"]).current_dir(&folder).output();
    assert_eq!(onto_itself.unwrap().status.code(), Some(1));
    for name in ["traces.def", "traces/1.evt"] {
        survives_damage(&archive, &archive.join(name), 20);
    }
}
