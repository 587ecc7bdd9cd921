//! Builds the programs and records them.

use std::process::Command;

use serde_json::{Value, json};

use crate::common::{Finished, Scratch, launcher, run};

pub const SKEWBENCH: &str = env!("CARGO_BIN_EXE_skewbench");
pub const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/record");

/// A folder to record in, with one MPI.
pub struct Job {
    pub scratch: Scratch,
    /// Debian tells its MPIs' commands apart by this. It is empty for the one on PATH.
    suffix: &'static str,
}

impl Job {
    pub fn new(suffix: &'static str) -> Self {
        Self { scratch: Scratch::new(), suffix }
    }

    /// With program.c built as `./program`.
    pub fn in_c(suffix: &'static str) -> Self {
        let job = Self::new(suffix);
        job.compile("mpicc", "program.c", "-pthread");
        job
    }

    /// With a recording of tests/fixtures as `run`.
    pub fn of_fixture(name: &str) -> Self {
        let job = Self::new("");
        std::os::unix::fs::symlink(format!("{SOURCES}/../fixtures/{name}"), job.scratch.path("run")).unwrap();
        job
    }

    pub fn compile(&self, compiler: &str, source: &str, flags: &str) {
        let mut command = self.scratch.alone(&format!("{compiler}{}", self.suffix), &format!("-o program {flags}"));
        run(command.arg(format!("{SOURCES}/{source}"))).succeeded();
    }

    /// `mpirun -n RANKS`.
    pub fn mpirun(&self, ranks: u32) -> Command {
        let mut command =
            if self.suffix.is_empty() { launcher() } else { Command::new(format!("mpirun{}", self.suffix)) };
        command.args(["-n", &ranks.to_string()]).current_dir(self.scratch.path(""));
        command
    }

    /// Each rank runs `script` in a shell, and then `skewbench record --out run WORDS`.
    pub fn command(&self, ranks: u32, script: &str, words: &str) -> Command {
        let mut command = self.mpirun(ranks);
        command.args(["sh", "-c", &format!("{script}\nexec \"$@\""), "sh", SKEWBENCH, "record", "--out", "run"]);
        command.args(words.split_whitespace());
        command
    }

    pub fn record(&self, ranks: u32, words: &str) -> Finished {
        run(&mut self.command(ranks, "", words))
    }

    pub fn skewbench(&self, words: &str) -> Finished {
        run(&mut self.scratch.alone(SKEWBENCH, words))
    }

    /// The analysis of a run that is complete, and in which every event is matched.
    #[track_caller]
    pub fn matched(&self) -> Value {
        let found = self.scratch.analysis("run");
        assert_eq!(self.scratch.json("info run")["complete"], true);
        assert_eq!(found["totals"]["unmatched_events"], 0);
        found
    }
}

/// One field of each entry.
pub fn each(list: &Value, field: &str) -> Value {
    list.as_array().unwrap().iter().map(|entry| entry[field].clone()).collect()
}

/// Each loop's count, calls and loops.
pub fn shape(loops: &Value) -> Value {
    loops.as_array().unwrap().iter().map(|one| json!([one["count"], one["calls"], shape(&one["loops"])])).collect()
}
