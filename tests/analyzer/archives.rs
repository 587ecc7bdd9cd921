//! Folders as people send them: packed, compressed, and sometimes cut short.

use std::fs;
use std::io::{Cursor, Write};
use std::path::Path;

use serde_json::Value;
use tempfile::TempDir;
use zip::write::SimpleFileOptions;

use crate::support::job::{Job, lockstep};
use crate::support::kineto::{Traces, gzip};
use crate::support::nsys::Export;
use crate::support::{MS, Outcome, analysis, skewbench};

type Files = Vec<(String, Vec<u8>)>;

fn job() -> Job {
    lockstep(4, 30, 1, |rank, _| if rank == 2 { 7 * MS } else { 5 * MS })
}

fn traces(name: impl Fn(usize) -> String) -> Files {
    let job = job();
    (0..4).map(|rank| (name(rank), Traces::new(&job).with_metadata().text(rank).into_bytes())).collect()
}

fn flat() -> Files {
    traces(|rank| format!("rank{rank}.json"))
}

fn zip(files: &[(String, Vec<u8>)]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in files {
        archive.start_file(name, SimpleFileOptions::default()).unwrap();
        archive.write_all(bytes).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

/// Names are written as they are, which the library's own setter would refuse.
fn tar_header(name: &str, length: usize) -> tar::Header {
    let mut header = tar::Header::new_gnu();
    header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
    header.set_size(length as u64);
    header.set_cksum();
    header
}

fn tar(files: &[(String, Vec<u8>)]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    files.iter().for_each(|(name, bytes)| archive.append(&tar_header(name, bytes.len()), &bytes[..]).unwrap());
    archive.into_inner().unwrap()
}

fn zstd(bytes: &[u8]) -> Vec<u8> {
    zstd::encode_all(bytes, 1).unwrap()
}

fn one(name: &str, bytes: Vec<u8>) -> Files {
    vec![(name.to_owned(), bytes)]
}

fn files_of(folder: &Path) -> Files {
    let read = |entry: fs::DirEntry| (entry.file_name().into_string().unwrap(), fs::read(entry.path()).unwrap());
    fs::read_dir(folder).unwrap().flatten().map(read).collect()
}

/// Runs a command in a folder of `files`, and checks that it neither names nor leaves a temporary file.
#[track_caller]
fn run(files: &[(String, Vec<u8>)], words: &str) -> Outcome {
    let (folder, temporary) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    files.iter().for_each(|(name, bytes)| fs::write(folder.path().join(name), bytes).unwrap());
    let outcome = Outcome::of(skewbench().args(words.split(' ')).current_dir(&folder).env("TMPDIR", temporary.path()));
    let said = format!("{}{}", outcome.stdout, outcome.stderr);
    assert!(!said.contains(temporary.path().to_str().unwrap()), "{said}");
    assert_eq!(fs::read_dir(&temporary).unwrap().count(), 0);
    assert_eq!(fs::read_dir(&folder).unwrap().count(), files.len());
    outcome
}

#[track_caller]
fn found(files: &[(String, Vec<u8>)], paths: &str) -> Value {
    serde_json::from_str(&run(files, &format!("analyze --json {paths}")).text()).unwrap()
}

#[test]
fn a_folder_reads_the_same_however_it_was_packed() {
    let expected = found(&flat(), ".");
    assert_eq!(expected["totals"]["skew_ns"], job().total_skew());
    let mut from_a_mac = traces(|rank| format!("job/rank{rank}.json"));
    from_a_mac.extend(["__MACOSX/job/._rank0.json", "job/.DS_Store"].map(|name| (name.to_owned(), vec![0, 5, 22, 7])));
    let by_node = traces(|rank| format!("./job/node{}/gpu{}.json", rank / 2, rank % 2));
    let node = |number: usize| (format!("node{number}.tgz"), gzip(&tar(&flat()[2 * number..][..2])));
    let each = |pack: fn(&[u8]) -> Vec<u8>| Vec::from_iter(flat().into_iter().map(|(name, text)| (name, pack(&text))));
    let ways = [
        zip(&from_a_mac),
        zip(&traces(|rank| format!("job\\rank{rank}.json"))),
        zip(&[node(0), node(1)]),
        tar(&each(gzip)),
        [tar(&flat()[..2]), tar(&flat()[2..])].concat(),
        gzip(&tar(&by_node)),
        zstd(&tar(&from_a_mac)),
    ];
    for (index, way) in ways.into_iter().enumerate() {
        let files = one("job", way);
        assert_eq!((found(&files, "job"), found(&files, ".")), (expected.clone(), expected.clone()), "way {index}");
    }
    assert_eq!(found(&each(zstd), "."), expected);
    assert_eq!(found(&[node(0), node(1)], "."), expected);
}

#[test]
fn every_format_may_be_compressed() {
    let (export, scratch) = (Export::of(&job()), TempDir::new().unwrap());
    Outcome::of(skewbench().args("simulate dp --ranks 2 --out run".split(' ')).current_dir(&scratch)).text();
    let mut report = "Start (ns),Duration (ns),Device,Strm,Name\n".to_owned();
    for (device, kernels) in job().ranks.iter().enumerate() {
        report.extend(
            kernels.iter().map(|k| format!("{},{},{device},{},{}\n", k.start, k.end - k.start, k.stream, k.name)),
        );
    }
    let mut traces = files_of(&scratch.path().join("run"));
    let whole_run = one("run.zip", zip(&traces));
    assert_eq!(found(&whole_run, "run.zip"), analysis(scratch.path().join("run"), &[]));
    assert_eq!(run(&whole_run, "info run.zip").text(), run(&traces, "info .").text());
    traces.retain(|(name, _)| name.ends_with(".trace"));
    for files in [files_of(export.folder.path()), one("a.csv", report.into_bytes()), traces] {
        let expected = found(&files, ".");
        for (ending, pack) in [("gz", gzip as fn(&[u8]) -> Vec<u8>), ("zst", zstd)] {
            let packed = Vec::from_iter(files.iter().map(|(name, bytes)| (format!("{name}.{ending}"), pack(bytes))));
            assert_eq!(found(&packed, "."), expected, "{}", packed[0].0);
            assert_eq!(found(&[packed, files.clone()].concat(), "."), expected);
        }
    }
}

#[test]
fn a_long_summary_is_unpacked_whole() {
    let scratch = TempDir::new().unwrap();
    Outcome::of(skewbench().args("simulate dp --ranks 2 --out run".split(' ')).current_dir(&scratch)).text();
    let mut files = files_of(&scratch.path().join("run"));
    files.retain(|(name, _)| name == "summary.json");
    let compared = |files: &Files| run(&one("run.tar", tar(files)), "compare run.tar run.tar").text();
    let expected = compared(&files);
    files[0].1.splice(1..1, vec![b' '; 17 << 20]);
    assert_eq!(compared(&files), expected);
}

#[test]
fn an_archive_beside_its_unpacked_copy_is_no_second_capture() {
    let expected = found(&flat(), ".");
    let both = [flat(), one("job.zip", zip(&flat()))].concat();
    assert_eq!(found(&both, "job.zip rank0.json rank1.json rank2.json rank3.json"), expected);
    let in_folder = found(&both, ".");
    assert_eq!(in_folder["totals"], expected["totals"]);
    assert!(in_folder["warnings"][0]["message"].as_str().unwrap().contains("job.zip: an archive beside"));
    assert_eq!(found(&[one("job.zip", zip(&flat())), one("job.tar", tar(&flat()))].concat(), "."), expected);
}

#[test]
fn messages_name_the_place_in_the_archive() {
    let mut files = traces(|rank| format!("job/rank{rank}.json"));
    files[1].1.truncate(9000);
    files[3].1.clear();
    files.extend(one("job/notes.txt", b"hello".to_vec()));
    let notes = run(&one("a.zip", zip(&files)), "analyze a.zip").stderr;
    for words in ["a.zip/job/rank1.json is cut", "a.zip/job/rank3.json: empty", "skipped a.zip/job/notes.txt"] {
        assert!(notes.contains(words), "{notes}");
    }
    let out = TempDir::new().unwrap();
    run(&one("a.zip", zip(&flat())), &format!("export a.zip --format csv -o {}", out.path().display())).text();
    assert!(fs::read_to_string(out.path().join("ranks.csv")).unwrap().contains("a.zip/rank2.json"));

    let cut = gzip(&fs::read(&Export::of(&job()).path).unwrap()[..5000]);
    let files = one("a.tar", tar(&one("node0.sqlite.gz", cut)));
    run(&files, "analyze a.tar").refuses(&["cannot use a.tar/node0.sqlite.gz", "cut short at byte 5000"]);
    run(&one("a.zip", zip(&one("notes", b"hello".to_vec()))), "analyze a.zip").refuses(&["no file in a.zip"]);
}

#[test]
fn a_cut_or_damaged_archive_is_refused() {
    let (plain, export) = (tar(&flat()), fs::read(&Export::of(&job()).path).unwrap());
    let between_members = tar(&flat()[..2]).len() - 1024;
    run(&one("job", plain[..between_members].to_vec()), "analyze job").refuses(&["job", "its end is missing"]);
    for whole in [zip(&flat()), gzip(&plain), zstd(&plain), gzip(&export), plain] {
        for length in [whole.len() / 3, whole.len() * 9 / 10] {
            run(&one("job", whole[..length].to_vec()), "analyze job").refuses(&["job", "cut short", "copy it again"]);
        }
    }
    for mut bytes in [zip(&flat()), gzip(&tar(&flat()))] {
        let middle = bytes.len() * 3 / 8;
        bytes[middle] ^= 0x10;
        run(&one("job", bytes), "analyze job").refuses(&["cannot unpack job", "damaged"]);
    }
}

#[test]
fn paths_and_links_in_an_archive_reach_nothing_outside() {
    let outside = TempDir::new().unwrap();
    let target = outside.path().join("target.json");
    fs::write(&target, &flat()[3].1).unwrap();
    let names =
        ["../rank0.json".to_owned(), "../../rank1.json".to_owned(), format!("{}/rank2.json", outside.path().display())];
    let mut archive = tar::Builder::new(Vec::new());
    for (name, (_, text)) in names.iter().zip(flat()) {
        archive.append(&tar_header(name, text.len()), &text[..]).unwrap();
    }
    let mut link = tar_header("", 0);
    link.set_entry_type(tar::EntryType::Symlink);
    archive.append_link(&mut link, "rank3.json", &target).unwrap();
    let notes = run(&one("a.tar", archive.into_inner().unwrap()), "analyze a.tar").stderr;
    assert!(notes.contains("missing rank 3 of 4") && notes.contains("skipped a.tar/rank3.json"), "{notes}");
    assert_eq!(fs::read_dir(&outside).unwrap().count(), 1);
}

#[test]
fn unpacking_is_bounded() {
    let endless = [zstd(b"SQLite format 3\0"), zstd(&vec![0; 1 << 20]).repeat(100)].concat();
    run(&one("a.sqlite.zst", endless), "analyze a.sqlite.zst").refuses(&["a.sqlite.zst", "grows to over 64.0 MiB"]);
    let nested = (0..5).fold(flat(), |files, _| one("a.zip", zip(&files)));
    run(&nested, "analyze a.zip").refuses(&["no file in a.zip"]);
}

#[test]
fn an_archive_beside_traces_is_named_and_not_opened() {
    let folder = TempDir::new().unwrap();
    let files = [flat(), one("older.zip", zip(&flat()))].concat();
    files.iter().for_each(|(name, bytes)| fs::write(folder.path().join(name), bytes).unwrap());
    let found = analysis(folder.path(), &[]);
    assert_eq!(found["ranks"].as_array().unwrap().len(), 4);
    assert!(
        found["warnings"].to_string().contains("older.zip: an archive beside other inputs"),
        "{}",
        found["warnings"]
    );
}
