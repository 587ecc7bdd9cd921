//! `skewbench record`.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;

use crate::cli::values::seconds;
use crate::units::Nanos;

/// Under a launcher: trace an unmodified MPI program
#[derive(clap::Args)]
#[command(after_help = "Examples:
  mpirun -n 8 skewbench record --out run -- ./app input.dat
  skewbench analyze run
  # End a job that hangs, and name the rank that the others wait for
  mpirun -n 8 skewbench record --timeout 60 --out run -- ./app")]
pub struct Args {
    /// Folder for the traces, which must be new or empty [default: a new folder, whose name is printed]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,

    /// End the job when a rank has waited for this long and no other moves; 0 never does
    #[arg(long, value_name = "SECONDS", value_parser = seconds, allow_negative_numbers = true, default_value = "0")]
    timeout: Nanos,

    /// Sample the hosts' energy meters, for `skewbench energy`
    #[arg(long)]
    energy: bool,

    #[cfg(feature = "record")]
    #[arg(long = crate::record::WRITER_FLAG, hide = true)]
    writer_of: Option<u32>,

    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

#[cfg(feature = "record")]
pub fn run(args: &Args) -> Result<()> {
    use crate::record::{RecordSettings, launch, write};
    anyhow::ensure!(
        !args.energy || cfg!(feature = "energy"),
        "--energy is not built in; build with the feature `energy`"
    );
    let settings = RecordSettings {
        out: args.out.clone(),
        timeout: Some(args.timeout).filter(|&timeout| timeout > Nanos::ZERO),
        energy: args.energy,
        program: args.command[0].clone(),
        arguments: args.command[1..].to_vec(),
    };
    args.writer_of.map_or_else(|| Err(launch(&settings)), |launched| write(&settings, launched))
}

#[cfg(not(feature = "record"))]
pub fn run(_: &Args) -> Result<()> {
    anyhow::bail!("`record` is not built in; build with the feature `record`")
}
