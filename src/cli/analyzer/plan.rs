//! `skewbench plan`.

use std::path::PathBuf;

use anyhow::Result;

use super::job::{CheckedJob, JobArgs, check_size, hide_run_flags};
use super::output;
use crate::cli::usage;
use crate::replay::Plan;
use crate::report::plan::PlanReport;
use crate::text::counted;
use crate::trace::WarningKind;
use crate::units::Rank;
use crate::workload::memory;

/// Print what one iteration of a proxy would send, without running it
#[derive(clap::Args)]
#[command(after_help = "Examples:
  skewbench plan dp --ranks 8 --model gpt
  # The last rank of a large job, for a script
  skewbench plan hybrid_3d --ranks 512 --model llama3-70b --tp 8 --pp 8 \\
      --dtype bf16 --rank 511 --json
  # A real job's step, as a file that names no kernel, path or host
  skewbench plan replay --profile traces --save job.plan")]
#[command(mut_args(|arg| hide_run_flags(arg, &[])), mut_arg("inject", |arg| arg.hide(true)))]
pub struct Args {
    /// Whose operations to list
    #[arg(long, value_name = "R", default_value_t = 0)]
    rank: u32,

    /// List every operation, however many there are
    #[arg(long)]
    all: bool,

    /// Print JSON instead of text
    #[arg(long)]
    json: bool,

    /// Also write every rank's program, for `replay --profile` and `export --format chakra`
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,

    #[command(flatten)]
    job: JobArgs,
}

pub fn run(args: &Args) -> Result<()> {
    let mut checked = args.job.check(&[])?;
    let ranks = checked.job().source.world_size();
    if args.rank >= ranks {
        return Err(usage(format!("there is no rank {} among {}, counted from 0", args.rank, counted(ranks, "rank"))));
    }
    let plan = match &mut checked {
        CheckedJob::Workload(job) => {
            job.warnings.extend(memory::shortage(&job.source).map(|why| WarningKind::TooLittleMemory.saying(why)));
            args.save
                .iter()
                .try_for_each(|path| check_size(&job.source).and_then(|()| Plan::of(&job.source).save(path)))?;
            PlanReport::of_workload(&job.source, Rank(args.rank), &job.warnings)
        }
        CheckedJob::Replay(job) => {
            job.source.require_sizes()?;
            job.warnings.extend(job.source.warnings());
            args.save.iter().try_for_each(|path| job.source.plan().save(path))?;
            PlanReport::new(&job.source, Rank(args.rank), &job.warnings)
        }
    };
    if args.job.run.out.is_some() {
        output::note("note: a plan is printed, and nothing is written to --out");
    }
    output::warn(plan.warnings);
    output::print_json_or_text(args.json, &plan, |out| plan.write(out, args.all))
}
