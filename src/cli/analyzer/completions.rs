//! `skewbench completions`.

use std::io::Write;

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;

use super::{Cli, output};

/// Print a script that lets a shell complete commands and flags
#[derive(clap::Args)]
#[command(after_help = "Examples:
  # bash: put this in ~/.bashrc
  source <(skewbench completions bash)
  # zsh: put this in ~/.zshrc, after compinit
  source <(skewbench completions zsh)
  # fish: run this once. In completions/ it would not serve the proxies
  skewbench completions fish > ~/.config/fish/conf.d/skewbench.fish")]
pub struct Args {
    shell: Shell,
}

pub fn run(args: &Args) -> Result<()> {
    let commands = vec![Cli::command()].into_iter();
    // The proxies that were built with this analyzer are completed too.
    #[cfg(feature = "mpi_cpu")]
    let commands = {
        use clap::ValueEnum;
        commands.chain(
            crate::workload::Mode::value_variants().iter().map(|&mode| crate::cli::proxy::ProxyArgs::command_of(mode)),
        )
    };
    // A file of zsh's or PowerShell's holds one command.
    let most = if matches!(args.shell, Shell::Bash | Shell::Fish) { usize::MAX } else { 1 };
    let mut script = Vec::new();
    for mut command in commands.take(most) {
        let name = command.get_name().to_owned();
        clap_complete::generate(args.shell, &mut command, name, &mut script);
    }
    output::print(|out| out.write_all(&script))
}
