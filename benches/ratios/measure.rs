//! Runs commands, and holds ratios against their targets.

use std::ops::RangeBounds;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tempfile::TempDir;
use wait4::Wait4;

pub const SKEWBENCH: &str = env!("CARGO_BIN_EXE_skewbench");
pub const COMMAND: &str = "--cost";

pub struct Bench {
    folder: TempDir,
    runs: u32,
    pub missed: u32,
}

#[derive(Clone, Copy)]
pub struct Cost {
    pub seconds: f64,
    pub megabytes: f64,
}

impl std::fmt::Display for Cost {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{:.3} s, {:.0} MB", self.seconds, self.megabytes)
    }
}

impl Bench {
    pub fn new() -> Result<Self> {
        Ok(Self { folder: TempDir::new()?, runs: 0, missed: 0 })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn command(&self, program: &str, words: &str) -> Command {
        let mut command = Command::new(program);
        command.args(words.split_whitespace()).current_dir(&self.folder);
        command
    }

    /// Two ranks, each with a core.
    pub fn mpirun(&self, program: &str, words: &str) -> Command {
        let mut command = self.command("mpirun", "-n 2 --bind-to core");
        command
            .arg(program)
            .args(words.split_whitespace())
            .envs([("OMPI_ALLOW_RUN_AS_ROOT", "1"), ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1")]);
        command
    }

    /// Runs `command` into a new folder, and gives that folder's name, its summary, and the cost.
    pub fn run(&mut self, mut command: Command) -> Result<(String, Value, Cost)> {
        self.runs += 1;
        let name = format!("run{}", self.runs);
        let cost = cost(command.args(["--out", &name]))?;
        let summary = serde_json::from_slice(&std::fs::read(self.path(&name).join("summary.json"))?)?;
        Ok((name, summary, cost))
    }

    /// One iteration of a mode with its flags, with no noise.
    pub fn simulated_millis(&mut self, job: &str) -> Result<f64> {
        let (_, summary, _) =
            self.run(self.command(SKEWBENCH, &format!("simulate {job} --noise 0 --runs 1 --no-trace")))?;
        millis(&summary, "median_iteration_ns")
    }

    pub fn json(&self, words: &str) -> Result<Value> {
        Ok(serde_json::from_str(&output(self.command(SKEWBENCH, words).arg("--json"))?)?)
    }

    pub fn check(&mut self, what: &str, figure: f64, target: impl RangeBounds<f64> + std::fmt::Debug) {
        let is_met = target.contains(&figure);
        self.missed += u32::from(!is_met);
        println!("  {what}: {figure:.3} (target {target:?}){}", if is_met { "" } else { " MISSED" });
    }
}

pub fn output(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot start {command:?}"))?;
    ensure!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

/// A child starts with its parent's peak of memory, so a fresh process of this program is made its parent.
pub fn cost(command: &mut Command) -> Result<Cost> {
    let mut parent = Command::new(std::env::current_exe()?);
    parent.arg(COMMAND).arg(command.get_program()).args(command.get_args());
    parent.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    parent.current_dir(command.get_current_dir().unwrap_or(Path::new(".")));
    let (seconds, megabytes) = serde_json::from_str(&output(&mut parent)?)?;
    Ok(Cost { seconds, megabytes })
}

/// That parent's part.
pub fn print_cost(program: &str, words: &[String]) -> Result<()> {
    let began = Instant::now();
    let child = Command::new(program).args(words).stdout(Stdio::null()).spawn();
    let used = child.with_context(|| format!("cannot start {program}"))?.wait4()?;
    ensure!(used.status.success(), "{}", used.status);
    println!("[{}, {}]", began.elapsed().as_secs_f64(), used.rusage.maxrss as f64 / 1e6);
    Ok(())
}

/// The quickest of five runs.
pub fn best(command: &mut Command) -> Result<Cost> {
    best_of(5, command)
}

/// The share of its work that more cores would not shorten, by Amdahl's law from its times on one thread and on two.
pub fn serial_share(mut command: Command, runs: usize) -> Result<f64> {
    let one = best_of(runs, command.env("RAYON_NUM_THREADS", "1"))?;
    Ok(2.0 * best_of(runs, command.env("RAYON_NUM_THREADS", "2"))?.seconds / one.seconds - 1.0)
}

pub fn best_of(runs: usize, command: &mut Command) -> Result<Cost> {
    let costs = (0..runs).map(|_| cost(command)).collect::<Result<Vec<Cost>>>()?;
    costs.into_iter().min_by(|a, b| a.seconds.total_cmp(&b.seconds)).context("no run")
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// A field of a summary, in milliseconds.
pub fn millis(summary: &Value, field: &str) -> Result<f64> {
    Ok(summary[field].as_f64().with_context(|| format!("the summary has no {field}"))? / 1e6)
}
