//! Communicators from NCCL's NVTX ranges.

use rusqlite::{Connection, params};
use serde_json::{Value, json};

use super::groups;
use crate::support::job::{ALL_REDUCE, Job, SEND_RECV, lockstep};
use crate::support::nsys::Export;
use crate::support::{MS, US, analysis, warns};

/// Ids from here on differ only in bits that a float would lose.
const ID: u64 = 18_319_673_707_052_330_093;

const TABLES: &str = "
    ALTER TABLE CUPTI_ACTIVITY_KIND_KERNEL ADD correlationId INTEGER;
    CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME (start INTEGER, end INTEGER, globalTid INTEGER, correlationId INTEGER);
    CREATE TABLE NVTX_EVENTS (start INTEGER, end INTEGER, eventType INTEGER, category INTEGER, text TEXT,
        globalTid INTEGER, textId INTEGER, domainId INTEGER, jsonText TEXT, binaryData TEXT);
    CREATE TABLE NVTX_PAYLOAD_SCHEMA_ENTRIES (domainId, schemaId, type, name, offset);
    INSERT INTO NVTX_PAYLOAD_SCHEMA_ENTRIES VALUES (2, 77, 22, 'Message size [bytes]', NULL),
        (2, 77, 18, 'NCCL communicator ID', 8), (1, 77, 18, 'NCCL communicator ID', NULL);";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Style {
    Json,
    Binary,
    /// `--trace=nccl`.
    Categories,
}

/// An operation's name, its communicator counted from `ID`, and its peer.
type Operation = (&'static str, u64, Option<usize>);

/// `operations` is given each NCCL kernel's rank and its stream in the job.
fn annotated(job: &Job, style: Style, operations: impl Fn(usize, u32) -> Vec<Operation>) -> Export {
    let export = Export::of(job).edited(TABLES);
    let mut connection = Connection::open(&export.path).unwrap();
    let db = connection.transaction().unwrap();
    for (rank, kernels) in job.ranks.iter().enumerate() {
        let thread = (1 << 48) + ((900 + rank as i64) << 24) + 5;
        let range = |start: i64, length: i64, label: &str, operation: Option<Operation>| {
            db.execute("INSERT OR IGNORE INTO StringIds (value) VALUES (?)", [label]).unwrap();
            let json = operation.filter(|_| style == Style::Json).map(|(_, id, peer)| {
                json!({"NCCL communicator ID": ID + id, "Message size [bytes]": 4096, "Peer rank": peer}).to_string()
            });
            let blob = operation.filter(|_| style == Style::Binary);
            let blob = blob.map(|(_, id, _)| [1, 77, 16, 32, 4096, ID + id].map(u64::to_le_bytes).concat());
            let category = operation.map(|(_, id, _)| id as i64 + 1);
            let sql = "INSERT INTO NVTX_EVENTS SELECT ?, ?, 59, ?, NULL, ?, id, 2, ?, ? FROM StringIds WHERE value = ?";
            db.execute(sql, params![start, start + length, category, thread, json, blob, label]).unwrap();
        };
        for id in (0..4).filter(|_| style == Style::Categories) {
            let row = params![id as i64 + 1, format!("Comm[2 ranks]: {:#x}", ID + id), thread];
            db.execute("INSERT INTO NVTX_EVENTS VALUES (0, NULL, 33, ?, ?, ?, NULL, 2, NULL, NULL)", row).unwrap();
        }
        // Processes share correlation ids. The first launch lies before the capture, and all others after their kernels.
        for (correlation, kernel) in (1..).zip(kernels).filter(|(_, kernel)| kernel.name.starts_with("nccl")).skip(1) {
            let (at, all) = (kernel.start + US, operations(rank, kernel.stream));
            let sql = "UPDATE CUPTI_ACTIVITY_KIND_KERNEL SET correlationId = ? WHERE deviceId = ? AND start = ?";
            db.execute(sql, [correlation, rank as i64, kernel.start]).unwrap();
            let call = [at + 500, at + 600, thread, correlation];
            db.execute("INSERT INTO CUPTI_ACTIVITY_KIND_RUNTIME VALUES (?, ?, ?, ?)", call).unwrap();
            match all[..] {
                _ if style == Style::Categories => {
                    range(at, 900, "API Group", None);
                    all.iter().for_each(|&operation| range(at + 10, 5, operation.0, Some(operation)));
                }
                [only] => range(at, 900, &format!("nccl{}", only.0), Some(only)),
                _ => {
                    range(at, 5, "ncclGroupStart", None);
                    for (index, &operation) in (0..).zip(&all) {
                        range(at + 10 + 40 * index, 5, "ncclGroupStart", None);
                        range(at + 20 + 40 * index, 5, &format!("nccl{}", operation.0), Some(operation));
                        range(at + 30 + 40 * index, 5, "ncclGroupEnd", None);
                    }
                    range(at + 400, 500, "ncclGroupEnd", None);
                }
            }
        }
    }
    db.commit().unwrap();
    export
}

const PAIRS: [[usize; 2]; 4] = [[0, 1], [2, 3], [0, 2], [1, 3]];

/// Group n of `PAIRS` has stream 20 + n.
fn mesh(kernel: &str) -> Job {
    let mut job = Job::new(4, 3);
    for _ in 0..12 {
        for pair in PAIRS {
            pair.into_iter().for_each(|rank| job.compute(rank, 2 * MS));
            job.blocking(kernel, &pair, 400 * US);
        }
    }
    job
}

pub fn recorded_mesh(style: Style) -> Export {
    annotated(&mesh(ALL_REDUCE), style, |_, stream| vec![("AllReduce", u64::from(stream - 20), None)])
}

#[track_caller]
fn assert_mesh(found: &Value, kernel: &str, inferred: bool) {
    assert_eq!(groups(found, "ranks"), json!([[0, 1], [0, 2], [1, 3], [2, 3]]));
    assert_eq!(groups(found, "inferred"), json!(vec![inferred; 4]));
    assert_eq!(found["totals"]["skew_ns"], mesh(kernel).total_skew());
}

#[test]
fn communicators_are_read_from_json_bytes_and_categories() {
    for style in [Style::Json, Style::Binary, Style::Categories] {
        let found = analysis(&recorded_mesh(style).path, &[]);
        assert_mesh(&found, ALL_REDUCE, false);
        assert!(!warns(&found, "groups_inferred"), "{style:?}");
    }
}

#[test]
fn a_partner_without_a_file_is_missing_and_the_numbers_are_in_doubt() {
    let sends = |rank: usize, stream: u32| {
        let is_first = PAIRS[stream as usize - 20][0] == rank;
        vec![(if is_first { "Send" } else { "Recv" }, u64::from(stream - 20), Some(usize::from(is_first)))]
    };
    let whole = annotated(&mesh(SEND_RECV), Style::Json, sends);
    assert!(!warns(&analysis(&whole.path, &[]), "missing_ranks"));
    let lacking = whole.edited("DELETE FROM CUPTI_ACTIVITY_KIND_KERNEL WHERE deviceId = 0");
    let found = analysis(&lacking.path, &[]);
    let warned = ["missing_ranks", "ranks_assumed", "groups_undecided"].map(|kind| warns(&found, kind));
    assert_eq!((warned, &found["verdict"]), ([true, true, false], &json!("undecided")), "{found}");
}

#[test]
fn metadata_overrules_a_name() {
    let job = lockstep(2, 12, 1, |_, _| MS);
    for name in [ALL_REDUCE, "ncclDevKernel_Generic"] {
        let export = annotated(&job, Style::Json, |_, _| vec![("AllGather", 0, None)])
            .edited(&format!("UPDATE StringIds SET value = '{name}' WHERE value = '{ALL_REDUCE}'"));
        let found = analysis(&export.path, &[]);
        let is_told = |kind: &&Value| kind["name"] == format!("{name} (all_gather)");
        assert_eq!(found["operations"].as_array().unwrap().iter().find(is_told).unwrap()["count"], 11);
    }
}

#[test]
fn a_group_has_a_communicator_only_if_its_operations_share_it() {
    let job = mesh(ALL_REDUCE);
    for (apart, inferred) in [(0, false), (7, true)] {
        let both = |_, stream| Vec::from([0, apart].map(|add| ("AllReduce", u64::from(stream - 20) + add, None)));
        assert_mesh(&analysis(&annotated(&job, Style::Json, both).path, &[]), ALL_REDUCE, inferred);
    }
}

#[test]
fn sends_within_a_large_communicator_are_paired_by_their_ranks() {
    let exchange = |rank: usize, stream: u32| {
        let peer = PAIRS[stream as usize - 20].iter().sum::<usize>() - rank;
        vec![("Send", 0, Some(peer)), ("Recv", 0, Some(peer))]
    };
    let export = annotated(&mesh(SEND_RECV), Style::Json, exchange);
    assert_mesh(&analysis(&export.path, &[]), SEND_RECV, true);

    let export = export.edited(&format!(
        r#"INSERT INTO NVTX_EVENTS (start, end, text, globalTid, jsonText) SELECT 0, 1, 'ncclCommInitRank', globalPid,
           '{{"NCCL communicator ID": "{ID}", "No. of ranks": 6, "Rank": ' || (pid - 900) || '}}' FROM PROCESSES"#
    ));
    let found = analysis(&export.path, &[]);
    assert_mesh(&found, SEND_RECV, false);
    assert!(warns(&found, "missing_ranks"));
}

#[test]
fn ranges_without_payloads_or_launch_calls_leave_groups_to_inference() {
    for (edit, warning) in [
        ("UPDATE NVTX_EVENTS SET jsonText = NULL", "groups_inferred"),
        ("UPDATE NVTX_EVENTS SET jsonText = substr(jsonText, 1, 30), binaryData = x'0102'", "groups_inferred"),
        ("DROP TABLE CUPTI_ACTIVITY_KIND_RUNTIME", "missing_table"),
    ] {
        let found = analysis(&recorded_mesh(Style::Json).edited(edit).path, &[]);
        assert_mesh(&found, ALL_REDUCE, true);
        assert!(warns(&found, warning), "{edit}");
    }
}

/// Each process's range, whose payload has `fields`. In those, `|| rank ||` is its rank in the job.
fn lifetime(name: &str, fields: &str) -> String {
    format!(
        "INSERT INTO NVTX_EVENTS (start, end, text, globalTid, jsonText)
         SELECT 0, 1, '{name}', globalPid, '{{{fields}}}' FROM (SELECT globalPid, pid - 900 AS rank FROM PROCESSES);"
    )
}

#[test]
fn a_split_and_a_shrink_tell_the_size_of_the_parent() {
    let of_parent = r#""No. of ranks": 4, "Rank": ' || rank || '"#;
    let split = |child: &str| {
        let ids =
            format!(r#""NCCL communicator ID": {}' || ({child}) || ', "Parent NCCL communicator ID": 5"#, ID / 10);
        lifetime("ncclCommSplit", &format!(r#"{ids}, "Key": 0, {of_parent}"#))
    };
    let shrink = lifetime("ncclCommShrink", &format!(r#""NCCL communicator ID": 5, {of_parent}"#));
    let export = recorded_mesh(Style::Json).edited(&[split("3 + rank / 2"), split("5 + rank % 2"), shrink].concat());
    let found = analysis(&export.path, &[]);
    assert_mesh(&found, ALL_REDUCE, false);
    assert!(!warns(&found, "missing_ranks"), "{found}");
}

#[test]
fn the_members_of_a_split_are_in_order_of_key() {
    let exchange = |rank: usize, stream: u32| {
        let peer = 3 - (PAIRS[stream as usize - 20].iter().sum::<usize>() - rank);
        vec![("Send", 0, Some(peer)), ("Recv", 0, Some(peer))]
    };
    let split = |size: u32| {
        let ids = format!(r#""NCCL communicator ID": {ID}, "Parent NCCL communicator ID": 5"#);
        let fields = format!(r#"{ids}, "No. of ranks": {size}, "Rank": ' || rank || ', "Key": ' || -rank || '"#);
        analysis(
            &annotated(&mesh(SEND_RECV), Style::Json, exchange).edited(&lifetime("ncclCommSplit", &fields)).path,
            &[],
        )
    };
    assert_mesh(&split(4), SEND_RECV, false);
    // Ranks without a file may have joined too.
    let found = split(6);
    assert_mesh(&found, SEND_RECV, true);
    assert!(warns(&found, "missing_ranks"));
}
