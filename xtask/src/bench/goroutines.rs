//! What it costs to look at 100,000 goroutines, and how near the shares come.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use anyhow::Result;

use super::Bench;
use super::figures::{Series, Targets};
use super::watch::{Owned, measure};
use crate::shell::{Run, workspace};

/// A quarter of them wait for a group.
const SLEEPERS: &str = "75000";

pub fn crowd(bench: &Bench) -> Result<()> {
    let source = workspace().join("profiler-user/tests/workloads/parked.go");
    bench.command("go").args(["build", "-o", "parked"]).arg(source).run()?;
    let mut start = bench.command(bench.path("parked"));
    let mut crowd = Owned(start.arg(SLEEPERS).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?);
    BufReader::new(crowd.0.stdout.as_mut().expect("it was piped")).read_line(&mut String::new())?;

    let (pid, seconds) = (crowd.0.id().to_string(), bench.seconds());
    let percent_of_core = |flags: &[&str]| -> Result<f64> {
        let mut record = bench.spent(&["record", "--off-cpu", "-p", &pid, "-d", &seconds.to_string()]);
        Ok(100.0 * measure(record.args(flags))?.cpu_seconds / f64::from(seconds))
    };
    let mut rounds = Vec::new();
    for _ in 0..bench.rounds {
        let (without, with) = (percent_of_core(&["--no-runtimes"])?, percent_of_core(&[])?);
        let report = bench.spent(&["report", "--state", "parked", "--by", "reason", "--json"]).read()?;
        let report: serde_json::Value = serde_json::from_str(&report)?;
        let points = |share: &serde_json::Value| 100.0 * share.as_f64().unwrap_or(f64::NAN);
        let error = (points(&report["rows"][0]["self_share"]) - 75.0).abs();
        rounds.push([with - without, with, error, points(&report["quality"]["share_margin"])]);
    }
    let (table, column) = (Targets::begin(), |index: usize| Series::from_iter(rounds.iter().map(|round| round[index])));
    table.at_most("the goroutines, % of a core", &column(0), 5.0);
    table.note("all of spent, with its start, % of a core", column(1));
    table.at_most("the error in a share of 75%, points", &column(2), column(3).median());
    Ok(())
}
