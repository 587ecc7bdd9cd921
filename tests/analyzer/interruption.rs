//! What a long command shows on a terminal, and what it leaves when it is stopped.

use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::support::contents;
use crate::support::kineto::gzip;

const ENDLESS: &str = "simulate dp --ranks 64 -r 1000000 --out work/run";
const CLEAR_LINE: &str = "\x1b[2K";

/// A command works in `work`, which is also its place for temporary files. Its `nsys` goes on while `slow` exists.
struct Place(TempDir);

impl Place {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let path = |name| folder.path().join(name);
        fs::create_dir(path("work")).unwrap();
        fs::write(path("job.nsys-rep.gz"), gzip(b"NVIDIA Tegra Profiler Report 1")).unwrap();
        fs::write(path("nsys"), "#!/bin/sh\ntouch slow\nwhile test -e slow; do sleep 0.05; done\n").unwrap();
        fs::set_permissions(path("nsys"), Permissions::from_mode(0o755)).unwrap();
        Self(folder)
    }

    /// All that it prints goes to the file `said`.
    fn start(&self, words: &[&str]) -> Started {
        let (folder, said) = (self.0.path(), File::create(self.0.path().join("said")).unwrap());
        let path = format!("{}:{}", folder.display(), std::env::var("PATH").unwrap());
        // Whatever started the tests may ignore some signals.
        let mut command = Command::new("env");
        command.arg("--default-signal").args(words).current_dir(folder);
        command.envs([("PATH", &*path), ("TERM", "xterm"), ("SHELL", "sh")]).env("TMPDIR", folder.join("work"));
        Started(command.stdin(Stdio::piped()).stdout(said.try_clone().unwrap()).stderr(said).spawn().unwrap())
    }

    fn said(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.0.path().join("said")).unwrap()).into_owned()
    }

    fn has(&self, name: &str) -> bool {
        self.0.path().join(name).exists()
    }

    fn left(&self) -> Vec<String> {
        contents(&self.0.path().join("work")).into_iter().map(|(name, _)| name).collect()
    }

    #[track_caller]
    fn wait_until(&self, condition: impl Fn() -> bool) {
        let began = Instant::now();
        while !condition() {
            assert!(began.elapsed() < Duration::from_secs(120), "it never came about: {}", self.said());
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}

struct Started(Child);

impl Started {
    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

fn skewbench(words: &str) -> String {
    format!("exec '{}' {words}", env!("CARGO_BIN_EXE_skewbench"))
}

#[test]
fn a_terminal_shows_progress_and_ctrl_c_leaves_nothing() {
    for (words, shown) in [
        ("analyze job.nsys-rep.gz", "Reading files [                    ] 0/1"),
        ("report job.nsys-rep.gz -o work/page.html", "Reading files"),
        (ENDLESS, "/1,000,000"),
    ] {
        let place = Place::new();
        let mut terminal = place.start(&["script", "-qefc", &skewbench(words), "/dev/null"]);
        place.wait_until(|| place.said().contains(shown));
        terminal.0.stdin.as_mut().unwrap().write_all(b"\x03").unwrap();
        assert_eq!(terminal.0.wait().unwrap().code(), Some(130), "{words}: {}", place.said());
        assert_eq!(place.left(), [""; 0]);
        assert!(place.said().ends_with(CLEAR_LINE), "{:?}", place.said());
    }
}

#[test]
fn an_error_takes_the_place_of_the_progress_and_a_file_gets_none() {
    let (on_terminal, on_file, line) = (Place::new(), Place::new(), skewbench("analyze job.nsys-rep.gz"));
    let mut to_file = on_file.start(&["sh", "-c", &line]);
    on_file.wait_until(|| on_file.has("slow"));
    // By the time that this one shows progress, so would the other.
    let mut terminal = on_terminal.start(&["script", "-qefc", &line, "/dev/null"]);
    on_terminal.wait_until(|| on_terminal.has("slow") && on_terminal.said().contains("Reading files"));
    for (place, started) in [(&on_terminal, &mut terminal), (&on_file, &mut to_file)] {
        fs::remove_file(place.0.path().join("slow")).unwrap();
        let _open = started.0.stdin.take();
        assert_eq!(started.0.wait().unwrap().code(), Some(1));
    }
    assert!(on_file.said().starts_with("error: cannot use job.nsys-rep.gz"), "{:?}", on_file.said());
    assert_eq!(on_terminal.said().rsplit(CLEAR_LINE).next().unwrap().trim(), on_file.said().trim());
}

#[test]
fn each_signal_ends_it_and_removes_the_unpacked_copies() {
    for signal in [Signal::INT, Signal::TERM, Signal::HUP] {
        let place = Place::new();
        let mut started = place.start(&["sh", "-c", &skewbench("analyze job.nsys-rep.gz")]);
        place.wait_until(|| place.has("slow"));
        assert!(place.left().iter().any(|name| name.ends_with("/job.nsys-rep.gz")), "{:?}", place.left());
        started.signal(signal);
        assert_eq!(started.0.wait().unwrap().signal(), Some(signal.as_raw()));
        assert_eq!((place.left(), place.said()), (Vec::new(), String::new()));
    }
}

#[test]
fn under_nohup_a_hangup_does_not_end_it() {
    let place = Place::new();
    let mut started = place.start(&["nohup", "sh", "-c", &skewbench(ENDLESS)]);
    place.wait_until(|| place.has("work/run/summary.json"));
    [Signal::HUP, Signal::TERM].into_iter().for_each(|signal| started.signal(signal));
    assert_eq!(started.0.wait().unwrap().signal(), Some(Signal::TERM.as_raw()));
    assert_eq!(place.left(), [""; 0]);
}
