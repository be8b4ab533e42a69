//! Runs every test in its place: unit tests as the user, integration tests as root, and then the guests.

use std::env;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::Result;

use crate::shell::{Run, as_root, cargo, integration_tests, is_root, sudo_env, target_dir, workspace};
use crate::tally::Tally;
use crate::vm::{self, Series};

/// Run the unit tests, the integration tests under sudo, and the guests if QEMU is installed
#[derive(clap::Args)]
pub struct Args {
    /// Run only the tests whose names contain this
    filter: Option<String>,
    /// Leave out the guests
    #[arg(long)]
    no_vm: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let tests = integration_tests()?;
    let filter = args.filter.as_deref();
    let mut tally = Tally::default();
    let unit_tests = ["test", "--lib", "--test=step", "--no-fail-fast", "--", "--color=never"];
    tally.run("unit tests", cargo().args(unit_tests).args(filter))?;
    run_on_host(&tests, filter, &mut tally)?;
    for series in Series::ALL {
        let obstacle = if args.no_vm { Some("--no-vm".to_owned()) } else { vm::obstacle(series) };
        match obstacle {
            None => vm::run_tests(series, &tests, filter, &mut tally)?,
            Some(reason) if !args.no_vm && env::var_os("SPENT_TEST_NO_SKIP").is_some() => {
                tally.fail(format!("{series}: {reason}"));
            }
            Some(reason) => {
                let list = Command::new(&tests).arg("--list").args(filter).env("SPENT_TEST_PLACE", "guest").read()?;
                for name in list.lines().filter_map(|line| line.strip_suffix(": test")) {
                    tally.skip(&series.to_string(), name, &reason);
                }
            }
        }
    }
    Ok(tally.conclude())
}

fn run_on_host(tests: &Path, filter: Option<&str>, tally: &mut Tally) -> Result<()> {
    let use_sudo = !is_root() && {
        eprintln!("The integration tests load eBPF programs, so their binary runs under sudo.");
        as_root("true").run().inspect_err(|_| eprintln!("Without sudo, those that need root are skipped.")).is_ok()
    };
    let mut command = if use_sudo { sudo_env() } else { Command::new("env") };
    command.arg("SPENT_TEST_PLACE=host").arg(tests).arg("--color=never").args(filter);
    tally.run("this machine", command.current_dir(workspace().join("profiler-user")))?;
    if use_sudo {
        // Or `cargo clean` could not remove the workloads that root has built.
        let owner = tests.metadata()?;
        let owner = format!("{}:{}", owner.uid(), owner.gid());
        as_root("chown").args(["-R", &owner]).arg(target_dir().join("tmp")).run()?;
    }
    Ok(())
}
