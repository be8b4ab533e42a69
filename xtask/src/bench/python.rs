//! What Python's frames cost, beside py-spy.

use anyhow::Result;

use super::figures::{Series, Targets, heading, row};
use super::profilers::peer;
use super::watch::{Usage, measure};
use super::{Bench, python, sys, workload_source};

const RATE: &str = "999";

/// One profiler's run. What it doesn't have is NaN.
struct Run {
    samples: f64,
    ebpf_seconds: f64,
    own_seconds: f64,
    /// The time that the program would need to make up for the work that it lost.
    slow_down_seconds: f64,
}

type Measure = fn(&Run) -> f64;

const EBPF: Measure = |run| run.ebpf_seconds * 1e6 / run.samples;
const OWN_CPU: Measure = |run| run.own_seconds;
/// The slow-down includes the eBPF time, so that counts twice. A program that seems faster counts as unchanged.
const WHOLE: Measure = |run| run.own_seconds + run.ebpf_seconds + run.slow_down_seconds.max(0.0);

impl Run {
    fn new(bench: &Bench, usage: &Usage, samples: f64, plain_turns: f64) -> Result<Self> {
        Ok(Self {
            samples,
            ebpf_seconds: usage.sampling_seconds,
            own_seconds: usage.cpu_seconds - usage.figure("cpu_seconds")?,
            slow_down_seconds: (1.0 - usage.figure("turns")? / plain_turns) * f64::from(bench.seconds()),
        })
    }
}

fn spent(bench: &Bench, flags: &[&str], workload: &[String]) -> Result<(Usage, f64)> {
    let usage = measure(bench.spent(&["record", "-e", "cpu-clock", "-F", RATE]).args(flags).arg("--").args(workload))?;
    Ok((usage, bench.info()?.total("samples")))
}

fn py_spy(bench: &Bench, workload: &[String]) -> Option<Result<(Usage, f64)>> {
    let mut record = bench.command(peer("py-spy")?);
    record.args(["record", "--native", "--rate", RATE, "--format", "raw", "--output", "py-spy.txt", "--"]);
    Some(measure(record.args(workload)).and_then(|usage| {
        let stacks = std::fs::read_to_string(bench.path("py-spy.txt"))?;
        Ok((usage, stacks.lines().filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum()))
    }))
}

pub fn beside_py_spy(bench: &Bench) -> Result<()> {
    let _timing = sys::time_programs()?;
    let mut workload = python(bench.seconds())?;
    workload[1] = workload_source("deep_loop.py").display().to_string();
    let [mut with_frames, mut without, mut theirs] = [const { Vec::new() }; 3];
    let mut complete = Vec::new();
    for _ in 0..bench.rounds {
        let plain_turns = measure(bench.command(&workload[0]).args(&workload[1..]))?.figure("turns")?;
        let run = |(usage, samples)| Run::new(bench, &usage, samples, plain_turns);
        with_frames.push(run(spent(bench, &[], &workload)?)?);
        complete.push(bench.info()?.percent_complete());
        without.push(run(spent(bench, &["--no-runtimes"], &workload)?)?);
        match py_spy(bench, &workload) {
            Some(Ok(measured)) => theirs.push(run(measured)?),
            Some(Err(error)) => println!("py-spy is left out: {error:#}\n"),
            None => println!("py-spy is left out: it is not installed\n"),
        }
    }

    let series = |runs: &[Run], measure: Measure| Series::from_iter(runs.iter().map(measure));
    let has_peer = theirs.len() == with_frames.len();
    let columns = [("spent", &with_frames), ("spent --no-runtimes", &without), ("py-spy --native", &theirs)];
    let columns = &columns[..if has_peer { 3 } else { 2 }];
    heading([""].into_iter().chain(columns.iter().map(|column| column.0)));
    let rows: [(&str, Measure); 5] = [
        ("samples", |run| run.samples),
        ("eBPF time per sample, µs", EBPF),
        ("own CPU time, s", OWN_CPU),
        ("the program's slow-down, s", |run| run.slow_down_seconds),
        ("whole cost, s", WHOLE),
    ];
    for (title, measure) in rows {
        row([title.to_owned()].into_iter().chain(columns.iter().map(|(_, runs)| series(runs, measure).to_string())));
    }
    println!();
    let targets = Targets::begin();
    targets.note("complete stacks, %", Series::from_iter(complete));
    let native = Some(series(&without, EBPF));
    targets.ratio("eBPF time per sample, over that with --no-runtimes", &series(&with_frames, EBPF), native, 1.6);
    targets.ratio(
        "whole cost, over py-spy's",
        &series(&with_frames, WHOLE),
        has_peer.then(|| series(&theirs, WHOLE)),
        0.2,
    );
    Ok(())
}
