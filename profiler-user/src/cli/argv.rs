//! The flags that say which arguments a recording keeps.

use spent_capture::process::Argv;

#[derive(clap::Args)]
pub struct ArgvFlags {
    /// Record all command-line arguments [default: only those that name a file]
    #[arg(long, conflicts_with = "no_argv")]
    argv: bool,
    /// Record no command-line arguments
    #[arg(long)]
    no_argv: bool,
}

impl ArgvFlags {
    pub fn kept(&self) -> Argv {
        match (self.argv, self.no_argv) {
            (true, _) => Argv::All,
            (_, true) => Argv::None,
            _ => Argv::Files,
        }
    }
}
