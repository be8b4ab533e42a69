//! Runs the push against a real OpenTelemetry Collector.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};

use crate::arch::Arch;
use crate::shell::{Run, cache_dir, find_program, integration_tests, sudo_env, workspace};
use crate::tally::Tally;

fn build() -> Result<PathBuf> {
    let go = find_program("go").context("install Go 1.26 or later, which builds the Collector")?;
    // Go rewrites the list of modules, so it gets a copy.
    let folder = cache_dir().join("collector");
    fs::create_dir_all(&folder)?;
    for name in ["main.go", "go.mod"] {
        fs::copy(workspace().join("xtask/collector").join(name), folder.join(name))?;
    }
    Command::new(go).args(["build", "-mod=mod", "-gcflags=all=-N -l", "-ldflags=-s -w"]).current_dir(&folder).run()?;
    Ok(folder.join("collector"))
}

pub fn run() -> Result<ExitCode> {
    let collector = format!("SPENT_TEST_COLLECTOR={}", build()?.display());
    let (mut command, mut tally) = (sudo_env(), Tally::default());
    command.args(["SPENT_TEST_PLACE=apart", &collector]).arg(integration_tests(Arch::HOST)?);
    command.args(["--color=never", "agent::collector::"]).current_dir(workspace().join("profiler-user"));
    tally.run("collector", &mut command)?;
    Ok(tally.conclude())
}
