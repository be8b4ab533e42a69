//! `spent completions`

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;

use super::Cli;

/// Print the completion script for a shell
#[derive(clap::Args)]
#[command(after_help = "Examples:
  spent completions bash > ~/.local/share/bash-completion/completions/spent
  spent completions fish > ~/.config/fish/completions/spent.fish
  spent completions zsh > ~/.zfunc/_spent    # a folder in $fpath")]
pub struct Args {
    #[arg(required_unless_present = "man_pages")]
    shell: Option<Shell>,
    /// Write the man pages to this folder
    #[arg(long, value_name = "DIR", hide = true)]
    man_pages: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    if let Some(folder) = args.man_pages {
        clap_mangen::generate_to(Cli::command(), &folder).with_context(|| format!("cannot write to {folder:?}"))?;
    }
    if let Some(shell) = args.shell {
        // The generator panics when it cannot write, as to a closed pipe.
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut Cli::command(), "spent", &mut script);
        io::stdout().write_all(&script)?;
    }
    Ok(ExitCode::SUCCESS)
}
