//! Views of very large recordings.

use anyhow::{Result, ensure};

use super::Bench;
use super::figures::{Series, Targets, number};
use super::watch::{MB, Usage, measure};
use crate::shell::{Run, workspace};

fn generate(bench: &Bench, samples: u64, stacks: u64) -> Result<()> {
    bench.command(&bench.generator).args(["profile.spent", &samples.to_string(), &stacks.to_string()]).run()?;
    let read = bench.info()?.total("samples");
    ensure!(read == samples as f64, "spent reads {read} of {samples} samples");
    Ok(())
}

pub fn report(bench: &Bench) -> Result<()> {
    let whole = if bench.quick { 2_500_000 } else { 250_000_000 };
    let targets = Targets::begin();
    let mut times = Vec::new();
    for samples in [whole / 10, whole] {
        generate(bench, samples, 200_000)?;
        let runs =
            (0..bench.rounds.min(3)).map(|_| measure(&mut bench.spent(&["report"]))).collect::<Result<Vec<_>>>()?;
        let series = |measure: fn(&Usage) -> f64| Series::from_iter(runs.iter().map(measure));
        let size = format!("{} million samples", samples as f64 / 1e6);
        targets.note(&format!("{size}: file, MB"), number(bench.path("profile.spent").metadata()?.len() as f64 / MB));
        targets.at_most(&format!("{size}: time, s"), &series(|run| run.wall_seconds), 30.0);
        targets.at_most(&format!("{size}: peak RSS, MB"), &series(|run| run.peak_rss_mb), 1000.0);
        times.push(series(|run| run.wall_seconds));
    }
    targets.note("time for ten times the samples, as a multiple", times[1].over(&times[0]));
    Ok(())
}

pub fn why(bench: &Bench) -> Result<()> {
    let whole = if bench.quick { 1_000_000 } else { 10_000_000 };
    let targets = Targets::begin();
    let mut times = Vec::new();
    for switches in [whole / 10, whole] {
        bench.command(&bench.generator).args(["profile.spent", &switches.to_string(), "timeline", "4"]).run()?;
        let runs = (0..bench.rounds.min(3)).map(|_| measure(&mut bench.spent(&["why"]))).collect::<Result<Vec<_>>>()?;
        ensure!(runs[0].output.contains("stage 4"), "the path does not reach the last thread:\n{}", runs[0].output);
        let series = |measure: fn(&Usage) -> f64| Series::from_iter(runs.iter().map(measure));
        let size = format!("{} million switches", switches as f64 / 1e6);
        targets.at_most(&format!("{size}: time, s"), &series(|run| run.wall_seconds), 5.0);
        targets.at_most(&format!("{size}: peak RSS, MB"), &series(|run| run.peak_rss_mb), 1000.0);
        times.push(series(|run| run.wall_seconds));
    }
    targets.note("time for ten times the switches, as a multiple", times[1].over(&times[0]));
    Ok(())
}

pub fn page(bench: &Bench) -> Result<()> {
    ensure!(workspace().join("node_modules").exists(), "it drives Chromium from Node.js: run `npm ci` first");
    let targets = Targets::begin();
    generate(bench, 1_000_000, 100_000)?;
    measure_page(bench, &targets, "100,000 stacks", [("open", 1000.0), ("zoom", 100.0)])?;
    bench.command(&bench.generator).args(["profile.spent", "1000000", "timeline", "200"]).run()?;
    measure_page(bench, &targets, "1 million switches", [("open", 2000.0), ("pan", 50.0)])
}

/// Each of the two actions comes with its limit in milliseconds.
fn measure_page(bench: &Bench, targets: &Targets, size: &str, actions: [(&str, f64); 2]) -> Result<()> {
    let writing = measure(&mut bench.spent(&["flame", "-o", "flame.html"]))?;
    let driver = workspace().join("profiler-user/tests/it/page/measure.js");
    let printed = bench.command("node").arg(driver).args(["flame.html", actions[1].0]).read()?;
    let times: serde_json::Value = serde_json::from_str(&printed)?;

    targets.note(&format!("{size}: writing the page, s"), number(writing.wall_seconds));
    targets.note(&format!("{size}: its size, MB"), number(bench.path("flame.html").metadata()?.len() as f64 / MB));
    for (action, limit) in actions {
        let [median, slowest] =
            ["ms", "max_ms"].map(|key| times[format!("{action}_{key}")].as_f64().unwrap_or(f64::NAN));
        let (measured, target) = (format!("{median} (up to {slowest})"), format!("under {limit}"));
        targets.judge(&format!("{size}: {action}, ms"), measured, &target, median < limit);
    }
    Ok(())
}
