//! No output replaces an earlier file until it is whole, wherever it goes.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use crate::support::{Outcome, contents};

const JOB: &str = "hybrid_3d --ranks 8 --tp 2 --pp 2 --ranks-per-node 2";
/// Each is followed by the name of one file.
const WRITERS: [&str; 4] = [
    "report run -o",
    "export run --format perfetto -o",
    "export run --format csv --table events -o",
    "plan hybrid_3d --ranks 8 --tp 2 --pp 2 --save",
];

/// A line of the shell, in which `$0` is skewbench.
fn shell(folder: &Path, line: &str) -> Outcome {
    Outcome::of(Command::new("sh").args(["-c", line, env!("CARGO_BIN_EXE_skewbench")]).current_dir(folder))
}

fn with_run() -> TempDir {
    let folder = TempDir::new().unwrap();
    shell(folder.path(), &format!("$0 simulate {JOB} -r 2 --out run")).text();
    folder
}

#[test]
fn a_write_that_fails_changes_nothing() {
    let folder = with_run();
    let fails = |command: &str, out: &str| {
        let before = contents(folder.path());
        let Outcome { status, stderr, .. } = shell(folder.path(), &format!("ulimit -f 0; $0 {command} {out}"));
        assert!(status == Some(1) && stderr.contains(out) && stderr.contains("too large"), "{command}: {stderr}");
        assert!(before == contents(folder.path()), "{command}");
    };
    let into_folders = ["windows run --csv", "export run --format chakra -o"];
    for (number, command) in WRITERS.iter().chain(&into_folders).enumerate() {
        let out = format!("out{number}");
        fails(command, &out);
        shell(folder.path(), &format!("$0 {command} {out}")).text();
        fails(command, &out);
    }
    fails(&format!("simulate {JOB} --out"), "another");
}

#[test]
fn links_and_permissions_stay() {
    let folder = with_run();
    fs::create_dir(folder.path().join("kept")).unwrap();
    for (number, command) in WRITERS.iter().enumerate() {
        let (link, file) = (folder.path().join(format!("link{number}")), folder.path().join(format!("kept/{number}")));
        symlink(format!("kept/{number}"), &link).unwrap();
        shell(folder.path(), &format!("umask 027; $0 {command} link{number}")).text();
        let (mode, first) = (|| file.metadata().unwrap().permissions().mode() & 0o777, fs::read(&file).unwrap());
        assert_eq!(mode(), 0o640, "{command}");
        fs::write(&file, "").unwrap();
        fs::set_permissions(&file, Permissions::from_mode(0o604)).unwrap();
        shell(folder.path(), &format!("$0 {command} link{number}")).text();
        assert!(link.is_symlink() && mode() == 0o604 && fs::read(&file).unwrap() == first, "{command}");
    }
    fs::create_dir(folder.path().join("tables")).unwrap();
    symlink("../kept/events", folder.path().join("tables/events.csv")).unwrap();
    shell(folder.path(), "$0 export run --format csv -o tables && test -L tables/events.csv && cmp kept/events kept/2")
        .text();
    assert_eq!(folder.path().join("kept").read_dir().unwrap().count(), 5);
}

#[test]
fn a_pipe_or_standard_output_is_sent_the_bytes() {
    let folder = with_run();
    shell(folder.path(), "mkfifo pipe").text();
    for command in WRITERS {
        let line = format!("rm -f file; $0 {command} file && {{ cat pipe > got & $0 {command} pipe; wait; }}");
        shell(folder.path(), &format!("{line} && test -p pipe && cmp file got")).text();
    }
    for command in &WRITERS[..3] {
        let piped = format!("rm -f file; $0 {command} file && $0 {command} /dev/stdout | cmp - file");
        let added = format!("echo a > log && $0 {command} /dev/stdout >> log && echo a | cat - file | cmp - log");
        shell(folder.path(), &format!("{piped} && {added}")).text();
    }
}
