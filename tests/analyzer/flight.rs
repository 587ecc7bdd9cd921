//! Flight-recorder dumps.

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::html::report;
use crate::page::summary;
use crate::support::{
    MS, Outcome, analysis, analyze, assert_near, column, reference, skewbench, survives_damage, warns,
};

/// Of 4 ranks: all, and two pairs.
const GROUPS: [(&str, &[u32]); 3] = [("default_pg", &[0, 1, 2, 3]), ("left", &[0, 1]), ("right", &[2, 3])];

/// Collective `number` of a group, which has completed or not.
pub fn entry(group: usize, number: u64, is_done: bool) -> Value {
    json!({
        "process_group": [group.to_string(), GROUPS[group].0], "pg_id": group, "collective_seq_id": number, "p2p_seq_id": 0,
        "profiling_name": "nccl:all_reduce", "input_sizes": [[8, 4]], "output_sizes": [[8, 4]], "input_dtypes": ["Float"],
        "state": if is_done { "completed" } else { "scheduled" }, "retired": is_done, "timeout_ms": 600_000,
        "time_discovered_started_ns": null, "time_discovered_completed_ns": null,
        "frames": [{"name": "all_reduce", "filename": "lib/torch/c10d.py", "line": 1}, {"name": "step", "filename": "train.py", "line": number}],
    })
}

fn with(mut entry: Value, changes: Value) -> Value {
    entry.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    entry
}

fn pickle(value: &Value, out: &mut Vec<u8>) {
    match value {
        Value::Null => out.push(b'N'),
        Value::Bool(value) => out.push(0x89 - u8::from(*value)),
        Value::Number(number) => match number.as_i64() {
            Some(whole) => out.extend([0x8a, 8].into_iter().chain(whole.to_le_bytes())),
            None => out.extend([b'G'].into_iter().chain(number.as_f64().unwrap().to_be_bytes())),
        },
        Value::String(text) => {
            out.extend([b'X'].into_iter().chain((text.len() as u32).to_le_bytes()).chain(text.bytes()))
        }
        Value::Array(items) => {
            out.extend(b"](");
            items.iter().for_each(|item| pickle(item, out));
            out.push(b'e');
        }
        Value::Object(fields) => {
            out.extend(b"}(");
            fields.iter().flat_map(|(key, value)| [json!(key), value.clone()]).for_each(|item| pickle(&item, out));
            out.push(b'u');
        }
    }
}

/// Even ranks' are pickles, and odd ranks' JSON. A rank without entries has no file.
pub fn save(entries: impl Fn(u32) -> Option<Vec<Value>>) -> TempDir {
    let folder = TempDir::new().unwrap();
    for (rank, entries) in (0..4).filter_map(|rank| Some((rank, entries(rank)?))) {
        let own = GROUPS.iter().enumerate().filter(|(_, (_, ranks))| ranks.contains(&rank));
        let config = own.map(|(id, (desc, ranks))| {
            (id.to_string(), json!({"name": id.to_string(), "desc": desc, "ranks": format!("{ranks:?}")}))
        });
        let dump = json!({"version": "2.10", "pg_config": Value::from_iter(config), "entries": entries});
        let mut bytes = b"\x80\x02".to_vec();
        pickle(&dump, &mut bytes);
        bytes.push(b'.');
        std::fs::write(
            folder.path().join(format!("trace_{rank}")),
            if rank % 2 == 0 { bytes } else { dump.to_string().into() },
        )
        .unwrap();
    }
    folder
}

/// Its culprits, each with its fault; its suspects; and the headline.
fn hang(entries: impl Fn(u32) -> Option<Vec<Value>>) -> (Value, String) {
    let folder = save(entries);
    let found = analysis(folder.path(), &[]);
    assert_eq!(found["verdict"], "hang");
    let culprits = &found["hang"]["culprits"];
    let drawn = &summary(&report(folder.path(), &[]))["job"]["hang"];
    assert_eq!(column(&drawn["culprits"], "rank"), column(culprits, "rank"));
    (
        json!([column(culprits, "rank"), column(culprits, "fault"), found["hang"]["suspects"]]),
        analyze(folder.path(), &[]).text(),
    )
}

#[test]
fn waits_are_followed_across_groups_to_the_rank_that_never_arrived() {
    // Rank 2 is stuck with rank 3, so it is missing from the others' collective too. Windows of the ring differ.
    let (found, text) = hang(|rank| {
        Some(match rank {
            0 => vec![entry(0, 9, false)],
            1 => vec![entry(0, 7, true), entry(0, 8, true), entry(0, 9, false)],
            2 => vec![entry(0, 8, true), entry(2, 5, false)],
            _ => vec![entry(2, 4, true), entry(0, 8, true)],
        })
    });
    assert_eq!(found, json!([[3], ["never_arrived"], []]));
    for words in [
        "nccl:all_reduce of 32 Float elements (#8 of the default_pg group)",
        "made in step (train.py:8)",
        "Rank 2 waits in all_reduce #5",
    ] {
        assert!(text.contains(words), "{text}");
    }
}

#[test]
fn the_minority_that_called_another_operation_size_or_type_is_named() {
    let sizes = json!({"input_sizes": [[31]], "output_sizes": [[31]]});
    for change in [json!({"profiling_name": "nccl:broadcast"}), sizes, json!({"input_dtypes": ["Half"]})] {
        let odd = |group, odd_rank, rank| {
            with(entry(group, 3, false), if rank == odd_rank { change.clone() } else { json!({}) })
        };
        let (found, text) = hang(|rank| Some(vec![odd(0, 2, rank)]));
        assert_eq!(found, json!([[2], ["other_call"], []]));
        assert!(text.contains("and the others nccl:all_reduce of 32 Float elements"), "{text}");
        let (found, _) = hang(|rank| Some(if rank < 2 { vec![odd(1, 1, rank)] } else { Vec::new() }));
        assert_eq!(found, json!([[], [], [0, 1]]));
    }
}

#[test]
fn whole_numbers_with_a_point_are_the_same_numbers() {
    let rewritten = json!({"input_sizes": [[8.0, 4.0]], "output_sizes": [[8.0, 4.0]], "collective_seq_id": 3.0});
    let (found, text) = hang(|rank| {
        Some(vec![match rank {
            1 => with(entry(0, 3, false), rewritten.clone()),
            2 => entry(0, 2, true),
            _ => entry(0, 3, false),
        }])
    });
    assert_eq!(found, json!([[2], ["never_arrived"], []]));
    assert!(text.contains("Ranks 0, 1, 3 wait in all_reduce #3"), "{text}");
}

#[test]
fn nobody_is_named_where_all_entered_or_wait_for_each_other_or_a_dump_is_missing() {
    // All-to-alls differ in size by design.
    let uneven = |rank| with(entry(0, 3, false), json!({"profiling_name": "nccl:all_to_all", "input_sizes": [[rank]]}));
    let crossed =
        |rank| if rank == 0 { [1, 0] } else { [0, 1 + rank as usize / 2] }.map(|group| entry(group, 3, false));
    for ((found, text), suspects, words) in [
        (hang(|rank| Some(vec![uneven(rank)])), json!([]), "all members had arrived"),
        (hang(|rank| Some(crossed(rank).into())), json!([]), "waiting for each other"),
        (hang(|rank| (rank != 1).then(|| vec![entry(0, 3, false)])), json!([1]), "rank 1, whose dump is missing"),
    ] {
        assert_eq!(found, json!([[], [], suspects]));
        assert!(text.lines().next().unwrap().contains(words), "{text}");
    }
}

#[test]
fn a_gpu_that_stopped_is_named_though_its_host_issued_everything() {
    let (found, _) = hang(|rank| Some(vec![entry(0, 3, rank != 1), entry(0, 4, false)]));
    assert_eq!(found, json!([[1], ["device_stopped"], []]));
    // Where most did not get through, it is the transfer that broke off.
    let (found, _) = hang(|rank| Some(vec![entry(0, 3, rank == 1), entry(0, 4, false)]));
    assert_eq!(found[0], json!([]));
}

#[test]
fn a_receive_waits_for_its_peer_by_its_place_in_the_group() {
    let receive = with(entry(2, 1, false), json!({"profiling_name": "nccl:recv 1<-0", "p2p_seq_id": 77}));
    let (found, _) = hang(|rank| Some(Vec::from_iter((rank == 3).then(|| receive.clone()))));
    assert_eq!(found, json!([[2], ["never_arrived"], []]));
}

#[test]
fn under_gloo_a_pipelines_absent_rank_is_only_a_suspect() {
    let gloo = |group, number| {
        with(entry(group, number, false), json!({"profiling_name": "gloo:all_reduce", "retired": true}))
    };
    let calls = |group, count| Some(Vec::from_iter((1..=count).map(|number| gloo(group, number))));
    assert_eq!(hang(|rank| calls(0, if rank == 2 { 4 } else { 6 })).0, json!([[2], ["never_arrived"], []]));
    assert_eq!(hang(|rank| calls(1 + rank as usize / 2, if rank == 0 { 5 } else { 4 })).0, json!([[], [], [1]]));
    assert_eq!(analysis(save(|_| calls(0, 6)).path(), &[])["verdict"], "undecided");
}

#[test]
fn what_dumps_without_times_cannot_show_is_not_given_as_zero() {
    let folder = save(|rank| Some(vec![entry(0, 1, true), entry(0, 2, false)][..1 + usize::from(rank != 2)].to_vec()));
    let ending = "\n\nTime:    not known, nor are steps and skew, since no event has a time\n\
                  Input:   4 flight-recorder dumps; 4 ranks\n";
    for flags in [&[][..], &["--details", "--all"]] {
        let text = analyze(folder.path(), flags).text();
        assert!(text.ends_with(ending), "{text}");
    }
    let found = analysis(folder.path(), &[]);
    let unknown = json!({"compute_ns": null, "transfer_ns": null, "wait_ns": null, "idle_ns": null});
    assert_eq!([&found["ranks"][0]["time"], &found["totals"]["time"]], [&unknown; 2]);

    let run = |words: &str| Outcome::of(skewbench().args(words.split(' ')).arg(folder.path())).text();
    assert!(run("export --format csv --table breakdown -o /dev/stdout").ends_with("\n3,,,,,false\n"));
    assert!(run("info").contains("\nRanks:      4\nOperations: none that has a time, in "));
}

#[test]
fn dumps_with_times_give_skew_however_coarsely_a_watchdog_saw_them() {
    // Rank 1 comes 30 ms late to a transfer of 2 ms, every 130 ms. Each rank looks once in 100 ms.
    let timed = |rank: u32, number: i64| {
        let seen = 1_700_000_000_000 * MS + (130 * number / 100 + 1) * 100 * MS + i64::from(rank) * MS;
        with(
            entry(0, number as u64, true),
            json!({"duration_ms": if rank == 1 { 2.0 } else { 32.0 }, "time_discovered_completed_ns": seen}),
        )
    };
    let found = analysis(save(|rank| Some((1..=40).map(|number| timed(rank, number)).collect())).path(), &[]);
    assert_eq!(
        json!([found["verdict"], column(&found["stragglers"], "rank"), found["totals"]["collectives"]]),
        json!(["straggler", [1], 40])
    );
    assert_near(&found["totals"]["skew_ns"], (40 * 30 * MS) as f64, 1e-9);
    assert!(warns(&found, "only_durations"));
}

#[test]
fn a_pickle_is_never_run_and_costs_no_more_than_its_size() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("trace_0");
    let start = b"\x80\x02}X\x09\0\0\0pg_config}sX\x07\0\0\0entries";
    // An entry of 2,000 shapes of 2,000 sizes, 2,000 times over.
    let many = |item: &[u8], place: u8| [&b"]("[..], item, &[b'q', place], &[b'h', place].repeat(2000), b"e"].concat();
    let sizes = [&b"}X\x0b\0\0\0input_sizes"[..], &many(&many(b"K\x01", 1), 2), b"s"].concat();
    for (rest, why) in [
        (b"cos\nsystem\n(S'touch ran'\ntRs.".to_vec(), "never run"),
        ([many(&sizes, 3), b"s.".to_vec()].concat(), "hold each other"),
        ([b"]".repeat(200_000), b"a".repeat(199_999), b"s.".to_vec()].concat(), "lacks its name"),
    ] {
        std::fs::write(&file, [&start[..], &rest].concat()).unwrap();
        analyze(&file, &[]).refuses(&["trace_0", why]);
    }
}

#[test]
fn damaged_dumps_are_skipped_or_read() {
    let folder = save(|rank| Some(vec![entry(0, 8, true), entry(1 + rank as usize / 2, 9, rank == 3)]));
    for name in ["trace_0", "trace_1"] {
        survives_damage(folder.path(), &folder.path().join(name), 40);
    }
}

#[test]
#[ignore = "needs ../shared"]
fn real_dumps_of_two_hangs_name_both_ranks_of_each() {
    for (name, ranks, fault) in
        [("gpu_error_1st", [12, 14], "device_stopped"), ("lock_gil_1st", [9, 14], "never_arrived")]
    {
        let culprits = &analysis(reference(&format!("traces/flight/{name}")), &[])["hang"]["culprits"];
        assert_eq!([column(culprits, "rank"), column(culprits, "fault")], [json!(ranks), json!([fault, fault])]);
    }
}
