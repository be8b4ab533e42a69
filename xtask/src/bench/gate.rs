//! How often `diff --fail-above` is wrong.

use std::fs;
use std::process::{Child, Stdio};

use anyhow::{Result, bail};

use super::Bench;
use super::figures::Targets;
use crate::shell::Run;

const RUNS_A_SIDE: u32 = 5;

struct Load(Child);

impl Drop for Load {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// All of one side's runs come before the other's, as in most CI jobs. That is the harder case.
fn record_side(bench: &Bench, folder: &str, program: &str, extra_percent: &str) -> Result<()> {
    let _ = fs::remove_dir_all(bench.path(folder));
    fs::create_dir(bench.path(folder))?;
    (0..RUNS_A_SIDE).try_for_each(|run| {
        let output = format!("{folder}/{run}.spent");
        bench.spent(&["record", "-o", &output, "--", program, extra_percent]).stderr(Stdio::null()).run()
    })
}

/// What the gate blames, if it fails.
fn blame(bench: &Bench, after: &str) -> Result<Option<String>> {
    let ran = bench.spent(&["diff", "before", after, "--fail-above", "5"]).output()?;
    let said = String::from_utf8_lossy(&ran.stderr).into_owned();
    match ran.status.code() {
        Some(0) => Ok(None),
        Some(3) => Ok(Some(said)),
        _ => bail!("diff gave no verdict: {said}"),
    }
}

pub fn errors(bench: &Bench) -> Result<()> {
    let (program, trials, targets) = (bench.workload("stages")?, if bench.quick { 2 } else { 20 }, Targets::begin());
    for (setting, has_load) in [("alone", false), ("beside other load", true)] {
        let _load = has_load.then(|| bench.command(&program).arg("load").spawn()).transpose()?.map(Load);
        let (mut alarms, mut catches) = (0, 0);
        for _ in 0..trials {
            for (folder, extra_percent) in [("same", "0"), ("before", "0"), ("slower", "20")] {
                record_side(bench, folder, &program, extra_percent)?;
            }
            alarms += u32::from(blame(bench, "same")?.inspect(|said| eprint!("a false alarm: {said}")).is_some());
            catches += u32::from(blame(bench, "slower")?.is_some_and(|said| said.contains("parse's self time")));
        }
        let name = |what| format!("{setting}: {what}");
        targets.judge(&name("false alarms"), format!("{alarms} of {trials}"), "at most 1 in 20", 20 * alarms <= trials);
        let is_met = 20 * catches >= 19 * trials;
        targets.judge(&name("+20% in `parse` is blamed on it"), format!("{catches} of {trials}"), "19 in 20", is_met);
    }
    Ok(())
}
