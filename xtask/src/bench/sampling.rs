//! What it costs to sample a CPU-bound program.

use std::collections::BTreeMap;
use std::process::Stdio;

use anyhow::{Result, ensure};

use super::figures::{Series, Targets, heading, row};
use super::profilers::{Outcome, Profiler, start_python};
use super::watch::{measure, now};
use super::{Bench, sys};

type Measure = fn(&Outcome) -> f64;

const EBPF: Measure = |run| run.ebpf_us_per_sample;
const OWN_CPU: Measure = |run| run.own_cpu_seconds;
const MEMORY: Measure = |run| run.rss_mb + run.maps_mb;
const FILE: Measure = |run| run.file_mb;
const FIRST_REPORT: Measure = |run| run.first_report_seconds;
const LATER_REPORT: Measure = |run| run.later_report_seconds;
const ROWS: [(&str, Measure); 9] = [
    ("samples", |run| run.samples),
    ("complete stacks, %", |run| run.percent_complete),
    ("eBPF time per sample, µs", EBPF),
    ("own CPU time, s", OWN_CPU),
    ("peak RSS, MB", |run| run.rss_mb),
    ("maps, MB", |run| run.maps_mb),
    ("recording, MB", FILE),
    ("exit to first report, s", FIRST_REPORT),
    ("a later report, s", LATER_REPORT),
];

pub fn beside_peers(bench: &Bench) -> Result<()> {
    let _timing = sys::time_programs()?;
    let mut runs = BTreeMap::from(Profiler::ALL.map(|profiler| (profiler, Vec::new())));
    let mut in_kernel = Vec::new();
    for _ in 0..bench.rounds {
        runs.get_mut(&Profiler::Spent).expect("it stays").push(Profiler::Spent.run(bench)?);
        in_kernel.push(bench.info()?.percent_in_kernel());
        runs.retain(|peer, outcomes| {
            let leave_out = |error: &anyhow::Error| println!("{} is left out: {error:#}\n", peer.name());
            *peer == Profiler::Spent || peer.run(bench).inspect_err(leave_out).map(|run| outcomes.push(run)).is_ok()
        });
    }

    let series =
        |profiler, measure: Measure| runs.get(&profiler).map(|runs| Series::from_iter(runs.iter().map(measure)));
    heading([""].into_iter().chain(runs.keys().map(|profiler| profiler.name())));
    for (title, measure) in ROWS {
        let cells = runs.keys().filter_map(|profiler| Some(series(*profiler, measure)?.to_string()));
        row([title.to_owned()].into_iter().chain(cells));
    }

    println!();
    let ours = |measure| series(Profiler::Spent, measure).expect("it ran");
    let targets = Targets::begin();
    targets.at_most("eBPF time per sample, µs", &ours(EBPF), 10.0);
    targets.at_most("memory, RSS plus maps, MB", &ours(MEMORY), 100.0);
    let in_kernel = Series::from_iter(in_kernel);
    targets.judge("stacks unwound in the kernel, %", &in_kernel, "over 90", in_kernel.median() > 90.0);
    for (title, measure, peer, limit) in [
        ("eBPF time per sample", EBPF, Profiler::ProfileBee, 1.0 / 5.0),
        ("eBPF time per sample", EBPF, Profiler::Lightswitch, 1.0 / 4.0),
        ("own CPU time", OWN_CPU, Profiler::Lightswitch, 1.0 / 4.0),
        ("memory", MEMORY, Profiler::Lightswitch, 2.0 / 3.0),
        ("size of the recording", FILE, Profiler::Perf, 1.0 / 500.0),
        ("exit to first report", FIRST_REPORT, Profiler::Perf, 1.0 / 4.0),
        ("a later report", LATER_REPORT, Profiler::Perf, 1.0 / 20.0),
    ] {
        targets.ratio(&format!("{title}, over {}'s", peer.name()), &ours(measure), series(peer, measure), limit);
    }
    for (title, measure, limit) in [("own CPU time", OWN_CPU, 1.0 / 4.0), ("memory", MEMORY, 2.0 / 3.0)] {
        let Some(ours) = series(Profiler::SpentWithoutDebugFiles, measure) else { continue };
        let title = format!("{title} with no debug files, over lightswitch's");
        targets.ratio(&title, &ours, series(Profiler::Lightswitch, measure), limit);
    }
    Ok(())
}

pub fn startup(bench: &Bench) -> Result<()> {
    let (mut attaching, mut launching, mut complete) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..bench.rounds {
        let python = start_python(bench)?;
        let launched = now();
        measure(&mut bench.spent(&["record", "-p", &python.0.id().to_string(), "-d", "1"]))?;
        drop(python);
        let info = bench.info()?;
        attaching.push((info.total("wall_clock_ns") / 1e9 - launched) * 1e3 + first_sample_ms(bench)?);
        complete.push(info.percent_complete());

        let launched = now();
        let usage = measure(&mut bench.spent(&["record", "--", "date", "+now %s.%N"]))?;
        launching.push((usage.figure("now")? - launched) * 1e3);
    }
    let targets = Targets::begin();
    targets.at_most("launch to the first sample of a running process, ms", &Series::from_iter(attaching), 150.0);
    targets.note("complete stacks, %", Series::from_iter(complete));
    targets.at_most("launch until COMMAND runs, ms", &Series::from_iter(launching), 150.0);
    Ok(())
}

/// The shortest beginning of the recording that has a sample.
fn first_sample_ms(bench: &Bench) -> Result<f64> {
    let is_empty = |ms: &u32| {
        let mut export = bench.spent(&["export", "--format", "folded", "--to", &format!("{ms}ms")]);
        export.stderr(Stdio::null()).output().is_ok_and(|output| output.stdout.is_empty())
    };
    let lengths = Vec::from_iter(1..1000);
    let first = lengths.partition_point(is_empty);
    ensure!(first < lengths.len(), "the recording has no sample");
    Ok(lengths[first].into())
}
