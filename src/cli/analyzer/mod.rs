//! The `skewbench` command. Each subcommand has a file.

mod analyze;
mod compare;
mod completions;
mod energy;
mod export;
mod info;
mod input;
mod job;
mod layout;
mod layouts;
mod models;
mod output;
mod period;
mod plan;
mod record;
mod report;
mod sharing;
mod simulate;
mod windows;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use self::sharing::{MpiChoice, Sharing};
use crate::{interrupt, progress};

/// Finds which rank is holding a training job up, and what that costs.
#[derive(Parser)]
#[command(name = "skewbench", version, args_override_self = true)]
#[command(after_help = "\
The proxies, which send a training job's traffic, are programs of their own:
dp, fsdp, hybrid_2d, hybrid_3d and hybrid_3d_moe, and replay for a profile of a
real job. So is netcheck, which finds a bad link. Each of them, and each
command, has more in its --help.

Examples:
  # Measure a cluster
  mpirun -n 8 dp --model gpt --out run
  # Or, with no cluster, make a run to try the commands on
  skewbench simulate dp --ranks 64 --inject rank=5,slow=1.2 --out run
  # Who holds a job up: in a proxy's run, nsys exports or PyTorch traces
  skewbench analyze run/
  # The same as a page for a browser
  skewbench report run/ -o run.html")]
struct Cli {
    #[command(subcommand)]
    command: AnalyzerCommand,
}

#[derive(Subcommand)]
enum AnalyzerCommand {
    Analyze(analyze::Args),
    Windows(windows::Args),
    Energy(energy::Args),
    Report(report::Args),
    Info(info::Args),
    Compare(compare::Args),
    Export(export::Args),
    Models(models::Args),
    Plan(Box<plan::Args>),
    Simulate(Box<simulate::Args>),
    Layouts(Box<layouts::Args>),
    Record(record::Args),
    Completions(completions::Args),
}

pub fn main() -> ExitCode {
    completions::answer_shell(Cli::command);
    let done = Cli::try_parse().map_or_else(refuse, |cli| run(cli.command));
    progress::end();
    let Err(error) = done else { return ExitCode::SUCCESS };
    if let Some(usage) = error.downcast_ref::<clap::Error>() {
        usage.exit();
    }
    output::note_error("error", &error);
    ExitCode::FAILURE
}

/// Of a launcher's processes with the same wrong flags, only the first says so.
fn refuse(error: clap::Error) -> Result<()> {
    let is_analyze = std::env::args_os().nth(1).is_some_and(|word| word == "analyze");
    let speaks = !is_analyze || Sharing::start(MpiChoice::Auto)?.is_some();
    if speaks { Err(super::with_better_tip(error).into()) } else { Ok(()) }
}

fn run(command: AnalyzerCommand) -> Result<()> {
    // The terminal and the signals belong to a program that is recorded.
    if !matches!(command, AnalyzerCommand::Record(_)) {
        interrupt::watch()?;
        progress::show();
        progress::stage("Preparing");
    }
    match command {
        AnalyzerCommand::Analyze(args) => analyze::run(&args),
        AnalyzerCommand::Windows(args) => windows::run(&args),
        AnalyzerCommand::Energy(args) => energy::run(&args),
        AnalyzerCommand::Report(args) => report::run(&args),
        AnalyzerCommand::Info(args) => info::run(&args),
        AnalyzerCommand::Compare(args) => compare::run(&args),
        AnalyzerCommand::Export(args) => export::run(&args),
        AnalyzerCommand::Models(args) => models::run(&args),
        AnalyzerCommand::Plan(args) => plan::run(&args),
        AnalyzerCommand::Simulate(args) => simulate::run(&args),
        AnalyzerCommand::Layouts(args) => layouts::run(&args),
        AnalyzerCommand::Record(args) => record::run(&args),
        AnalyzerCommand::Completions(args) => completions::run(&args),
    }
}
