//! Chakra's files, decoded by hand. python/tests/ runs them by ASTRA-sim's rules.

use std::fs;
use std::path::{Path, PathBuf};

use integer_encoding::VarInt;
use tempfile::TempDir;

use super::{export, job, pipeline};
use crate::support::nsys::Export;
use crate::support::{Outcome, skewbench};

fn take_number(bytes: &mut &[u8]) -> u64 {
    let (number, length) = u64::decode_var(bytes).unwrap();
    *bytes = &bytes[length..];
    number
}

fn take_delimited<'a>(bytes: &mut &'a [u8]) -> &'a [u8] {
    let length = take_number(bytes) as usize;
    bytes.split_off(..length).unwrap()
}

/// A message as `field:value`, in order of field. Field 10 is a node's attribute.
fn spelled(mut bytes: &[u8]) -> String {
    let mut fields = Vec::new();
    while !bytes.is_empty() {
        let key = take_number(&mut bytes);
        let value = match (key >> 3, key & 7) {
            (_, 0) => take_number(&mut bytes).to_string(),
            (10, _) => format!("({})", spelled(take_delimited(&mut bytes))),
            _ => String::from_utf8(take_delimited(&mut bytes).to_vec()).unwrap(),
        };
        fields.push((key >> 3, value));
    }
    fields.sort_by_key(|(field, _)| *field);
    let fields = fields.iter().map(|(field, value)| format!("{field}:{value}"));
    Vec::from_iter(fields).join(" ").replace(" 10:(1:is_cpu_op 27:0)", " gpu")
}

fn messages(file: PathBuf) -> Vec<String> {
    let mut bytes = &fs::read(file).unwrap()[..];
    std::iter::from_fn(|| (!bytes.is_empty()).then(|| spelled(take_delimited(&mut bytes)))).collect()
}

/// Of a model of 1,000 parameters, whose passes take 10 and 20 ms.
fn exported(folder: &Path, job: &str) -> Outcome {
    let model = "family = 'totals'\nlayers = 2\nhidden = 5\npositions = 3\nparameters = 1000\n";
    fs::write(folder.join("model.toml"), model).unwrap();
    let words = format!("plan {job} --model model.toml --forward-ms 10 --save job.plan");
    Outcome::of(skewbench().args(words.split(' ')).current_dir(folder)).text();
    export(&folder.join("job.plan"), "chakra", &folder.join("out"), &[])
}

#[test]
fn a_bucket_waits_for_its_gradients_and_compute_does_not_wait_for_it() {
    let folder = TempDir::new().unwrap();
    let printed = exported(folder.path(), "dp --ranks 2 --buckets 2").text();
    let (prefix, groups) = printed.trim_end().split_once('\n').unwrap();
    assert_eq!(fs::read_to_string(groups).unwrap(), "{\"1\":[0,1]}\n");
    let bucket = "7:0 10:(1:comm_type 9:0) 10:(1:comm_size 9:2000) 10:(1:pg_name 29:1) gpu";
    let expected = [
        "1:1.0.0",
        "1:1 2:compute 3:4 7:10000 gpu",
        "1:2 2:compute 3:4 5:1 7:10000 gpu",
        &format!("1:3 2:all_reduce 3:7 5:2 {bucket}"),
        "1:4 2:compute 3:4 5:2 7:10000 gpu",
        &format!("1:5 2:all_reduce 3:7 5:3 5:4 {bucket}"),
    ];
    assert_eq!(messages(format!("{prefix}.1.et").into()), expected);
}

#[test]
fn both_ends_of_a_message_give_it_one_tag_and_size() {
    let folder = TempDir::new().unwrap();
    exported(folder.path(), "hybrid_2d --ranks 2 --batch-size 2 --microbatches 2").text();
    let attributes = |rank: u32, kind: &str| {
        let nodes = messages(folder.path().join(format!("out/workload.{rank}.et"))).into_iter();
        Vec::from_iter(
            nodes.filter(|node| node.contains(kind)).map(|node| node[node.find("10:").unwrap()..].to_owned()),
        )
    };
    for (from, to) in [(0, 1), (1, 0)] {
        let ends = format!("10:(1:comm_src 7:{from}) 10:(1:comm_dst 7:{to})");
        let expected = [0, 1].map(|tag| format!("{ends} 10:(1:comm_tag 7:{tag}) 10:(1:comm_size 9:60) gpu"));
        assert_eq!([attributes(from, "2:send 3:5"), attributes(to, "2:recv 3:6")], [expected.clone(), expected]);
    }
}

#[test]
fn what_would_mislead_is_refused() {
    let (folder, run) = pipeline(1);
    let out = folder.path().join("out");
    assert_eq!(export(&run, "chakra", &out, &["--to", "1s"]).status, Some(2));
    export(&run, "chakra", &out, &[]).text();
    exported(folder.path(), "dp --ranks 2").refuses(&["an export of more ranks"]);
    export(&run, "perfetto", &folder.path().join("job.plan"), &[]).refuses(&["never overwrites an input"]);
    let profile = Export::of(&job());
    export(&profile.path, "chakra", &out, &[]).refuses(&["has no size", "record_shapes"]);
}
