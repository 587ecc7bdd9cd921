//! Starts ranks under a real mpirun, of Open MPI or MPICH. `MPIRUN` names another launcher.
#![allow(dead_code, reason = "each test binary uses its own part")]

pub mod meters;
pub mod trace;

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::{NamedTempFile, TempDir};

pub const PROXIES: [&str; 5] = ["dp", "fsdp", "hybrid_2d", "hybrid_3d", "hybrid_3d_moe"];
/// Between them, every axis and schedule beyond the modes' own: a proxy, its ranks and its flags for latent.toml.
pub const AXES: [(&str, u32, &str); 11] = [
    ("dp", 3, "--zero 1 --accumulate 2 --cp 3"),
    ("dp", 4, "--zero 2 --accumulate 2 --cp 2 --cp-comm all-to-all --optimizer-ms 1"),
    ("fsdp", 4, "--like torchtitan --cp 2 --fp8 --recompute selective"),
    ("fsdp", 4, "--cp 4 --shard 2 --units 3"),
    ("hybrid_2d", 4, "--pp 2 --schedule zb-h1 --microbatches 4 --stage-layers 4,2 --zero 1"),
    ("hybrid_2d", 6, "--pp 3 --schedule zbv --microbatches 3 --recompute full"),
    ("hybrid_3d", 8, "--like megatron --microbatches 2"),
    ("hybrid_3d_moe", 4, "--schedule dualpipev --batch-size 4 --fp8"),
    ("hybrid_3d_moe", 4, "--pp 1 --tp 2 --ep 2 --microbatches 1"),
    ("hybrid_3d_moe", 4, "--pp 1 --tp 2 --etp 1 --ep 4 --microbatches 1 --dispatch deepep --fp8"),
    ("hybrid_3d_moe", 4, "--pp 1 --ep 2 --microbatches 1 --imbalance 1.5 --routings 2"),
];
const TIMEOUT: Duration = Duration::from_secs(120);
/// A build with several backends has no default. `--backend` overrides this.
const ON_CPU: (&str, &str) = ("SKEWBENCH_BACKEND", "mpi_cpu");

/// Those that the `help` of skewbench lists.
pub fn subcommands(help: &str) -> Vec<String> {
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let names = listed
        .filter_map(|line| line.strip_prefix("  ")?.split(' ').next())
        .filter(|name| !["", "help"].contains(name));
    let names = Vec::from_iter(names.map(str::to_owned));
    assert!(names.len() >= 10, "{help}");
    names
}

/// The launcher, ready for `-n N PROGRAM`. It works as root and with more ranks than cores.
pub fn launcher() -> Command {
    let words = std::env::var("MPIRUN").unwrap_or_else(|_| "mpirun".into());
    let mut words = words.split_whitespace();
    let mut command = Command::new(words.next().expect("MPIRUN names a program"));
    // Variables rather than flags, because other MPIs ignore them.
    command.args(words).envs([
        ON_CPU,
        ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
        ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
        ("OMPI_MCA_rmaps_base_oversubscribe", "1"),
        ("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe"),
        ("OMPI_MCA_hwloc_base_binding_policy", "none"),
        ("PRTE_MCA_hwloc_default_binding_policy", "none"),
        ("OMPI_MCA_mpi_yield_when_idle", "1"),
        ("OMPI_MCA_pml", "ob1"),
        ("OMPI_MCA_btl", "self,vader"),
        ("OMPI_MCA_btl_vader_single_copy_mechanism", "none"),
    ]);
    command
}

/// `mpirun -n RANKS PROGRAM`.
pub fn mpirun(ranks: u32, program: impl AsRef<OsStr>) -> Command {
    let mut command = launcher();
    command.args(["-n", &ranks.to_string()]).arg(program);
    command
}

/// A working folder for runs. It holds tiny.toml, a model of 116,480 parameters; experts.toml,
/// one of 6 layers and 6 experts; and latent.toml, a small one like DeepSeek-V3.
pub struct Scratch(TempDir);

impl Scratch {
    pub fn new() -> Self {
        let scratch = Self(TempDir::new().unwrap());
        let model = "family = 'gpt2'\nlayers = 2\nhidden = 64\nheads = 2\nffn = 256\nvocab = 224\npositions = 32\n";
        std::fs::write(scratch.path("tiny.toml"), model).unwrap();
        let experts = "family = 'llama'\nlayers = 6\nhidden = 36\nheads = 6\nffn = 50\nvocab = 101\npositions = 18\n";
        std::fs::write(scratch.path("experts.toml"), format!("{experts}experts = 6\nexperts_per_token = 2\n")).unwrap();
        std::fs::write(scratch.path("latent.toml"), include_str!("latent.toml")).unwrap();
        scratch
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// One job of `program`, in parts that each have their number of ranks and their flags.
    pub fn mpirun(&self, program: &str, parts: &[(u32, &str)]) -> Command {
        let mut command = launcher();
        for (index, (ranks, flags)) in parts.iter().enumerate() {
            command.args((index > 0).then_some(":")).args(["-n", &ranks.to_string(), program]);
            command.args(flags.split_whitespace());
        }
        command.current_dir(&self.0);
        command
    }

    /// `program` without a launcher.
    pub fn alone(&self, program: &str, flags: &str) -> Command {
        let mut command = Command::new(program);
        command.args(flags.split_whitespace()).envs([ON_CPU]).current_dir(&self.0);
        command
    }

    /// What `skewbench WORDS --json` prints.
    pub fn json(&self, words: &str) -> serde_json::Value {
        // Unit tests share this file, and Cargo names the binaries only to integration tests.
        let Some(skewbench) = option_env!("CARGO_BIN_EXE_skewbench") else { panic!("not an integration test") };
        let finished = run(self.alone(skewbench, words).arg("--json")).succeeded();
        serde_json::from_str(&finished.stdout).unwrap()
    }

    pub fn analysis(&self, folder: &str) -> serde_json::Value {
        self.json(&format!("analyze {folder}"))
    }

    /// Asserts that every operation that rank 0 counted in a run is matched, and that no other rank's is left over.
    #[track_caller]
    pub fn assert_matched_whole(&self, folder: &str) {
        let (summary, found) = (self.summary(folder), self.analysis(folder));
        let counts = summary["collectives"].as_array().unwrap().iter().map(|row| row["count"].as_u64().unwrap());
        let count: u64 = counts.sum();
        assert!(count > 0, "{summary}");
        assert_eq!([&found["ranks"][0]["collectives"], &found["totals"]["unmatched_events"]], [count, 0]);
    }

    pub fn summary(&self, folder: &str) -> serde_json::Value {
        serde_json::from_slice(&std::fs::read(self.path(folder).join("summary.json")).unwrap()).unwrap()
    }
}

#[derive(Debug)]
pub struct Finished {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    #[track_caller]
    pub fn succeeded(self) -> Self {
        assert_eq!(self.code, Some(0), "\n{}\n{}", self.stdout, self.stderr);
        self
    }

    /// Checks the exit status, and that exactly one error was printed, with all of `words` in it.
    #[track_caller]
    pub fn refused(&self, code: i32, words: &[&str]) {
        let errors: Vec<&str> = self.stderr.lines().filter(|line| line.starts_with("error:")).collect();
        let says_it = matches!(errors[..], [only] if words.iter().all(|word| only.contains(word)));
        // When one rank exits, MPICH's launcher kills the rest, and may report that signal instead.
        let has_code = self.code == Some(code) || (self.code == Some(9) && self.stdout.contains("BAD TERMINATION"));
        assert!(has_code && says_it && !self.stderr.contains("panicked"), "{words:?}: {self:#?}");
    }
}

/// A command that is ended if its test fails or it outlasts the timeout.
pub struct Running {
    child: Child,
    output: [NamedTempFile; 2],
}

pub fn start(command: &mut Command) -> Running {
    let output = [(); 2].map(|()| NamedTempFile::new().unwrap());
    command.stdin(Stdio::null()).stdout(output[0].reopen().unwrap()).stderr(output[1].reopen().unwrap());
    Running { child: command.spawn().unwrap_or_else(|error| panic!("cannot start {command:?}: {error}")), output }
}

pub fn run(command: &mut Command) -> Finished {
    start(command).finish()
}

/// Whether `condition` came true in time.
pub fn eventually(mut condition: impl FnMut() -> bool) -> bool {
    let began = Instant::now();
    while !condition() {
        if began.elapsed() > TIMEOUT {
            return false;
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    true
}

impl Running {
    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    /// Sends SIGTERM, which mpirun passes on to its ranks.
    pub fn terminate(&self) {
        let _ = kill_process(self.pid(), Signal::TERM);
    }

    fn ends(&mut self) -> bool {
        eventually(|| !matches!(self.child.try_wait(), Ok(None)))
    }

    pub fn finish(mut self) -> Finished {
        let ended = self.ends();
        let text = |file: &NamedTempFile| String::from_utf8_lossy(&std::fs::read(file).unwrap()).into_owned();
        let [stdout, stderr] = self.output.each_ref().map(text);
        assert!(ended, "still running after {TIMEOUT:?}\n{stdout}\n{stderr}");
        Finished { code: self.child.wait().unwrap().code(), stdout, stderr }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if matches!(self.child.try_wait(), Ok(None)) {
            self.terminate();
            if !self.ends() {
                let _ = self.child.kill();
            }
        }
    }
}
