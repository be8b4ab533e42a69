//! `spent agent` left on: whether it grows, and what it costs. Its whole system is a PID namespace of its own.

use std::collections::HashMap;
use std::process::Stdio;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};

use super::containers::Containers;
use super::figures::{Series, Targets, heading, number, row};
use super::watch::{MB, Owned, descriptors, field, map_bytes};
use super::{Bench, Info, python, sys};
use crate::shell::Run;

const LOOK_EVERY: Duration = Duration::from_secs(10);
/// The unit of the times in /proc/PID/stat.
const TICKS_A_SECOND: f64 = 100.0;

struct Look {
    seconds: f64,
    resident_mb: f64,
    peak_resident_mb: f64,
    maps_mb: f64,
    descriptors: f64,
    own_cpu_seconds: f64,
    program_seconds: f64,
}

impl Look {
    fn at(pid: u32, seconds: f64) -> Result<Self> {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).context("the agent has ended")?;
        let megabytes = |name| field(&status.replace(" kB", ""), name).unwrap_or(0) as f64 * 1024.0 / MB;
        let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
        let after_name = stat.rsplit_once(") ").context("no name in /proc/PID/stat")?.1;
        let ticks = after_name.split(' ').skip(11).take(4).filter_map(|ticks| ticks.parse::<f64>().ok());
        let programs = descriptors(pid).filter_map(|info| field(&info, "prog_id").zip(field(&info, "run_time_ns")));
        Ok(Self {
            seconds,
            resident_mb: megabytes("VmRSS"),
            peak_resident_mb: megabytes("VmHWM"),
            maps_mb: map_bytes(pid) as f64 / MB,
            descriptors: descriptors(pid).count() as f64,
            own_cpu_seconds: ticks.sum::<f64>() / TICKS_A_SECOND,
            program_seconds: programs.collect::<HashMap<_, _>>().values().sum::<u64>() as f64 / 1e9,
        })
    }
}

/// Runs the agent for `seconds` beside one busy core and what the script `also` starts in the background.
fn watch(bench: &Bench, seconds: u32, also: &str) -> Result<Vec<Look>> {
    let _ = fs::remove_dir_all(bench.path("windows"));
    // The workloads end with the namespace, and so never add to the times of the agent's children.
    let script = format!("nice -n 19 \"$@\" & {also} exec \"$0\" agent --dir windows --every {}", window(bench));
    let mut unshare = bench.command("unshare");
    unshare.args(["--pid", "--fork", "--mount-proc", "--kill-child", "sh", "-c", &script]).arg(&bench.spent);
    let namespace = Owned(unshare.args(python(2 * seconds)?).stdout(Stdio::null()).spawn()?);

    let (started, parent) = (Instant::now(), namespace.0.id());
    let mut looks = Vec::new();
    heading(["seconds", "resident MB", "maps MB", "descriptors", "own CPU s", "eBPF s"]);
    for round in 1..=seconds / LOOK_EVERY.as_secs() as u32 {
        // Just after a window's end the agent is at work, and its memory then is in the peak.
        thread::sleep((LOOK_EVERY * round - Duration::from_millis(500)).saturating_sub(started.elapsed()));
        let agent = fs::read_to_string(format!("/proc/{parent}/task/{parent}/children"))?;
        let look = Look::at(agent.trim().parse().context("the agent has ended")?, started.elapsed().as_secs_f64())?;
        row([
            look.seconds,
            look.resident_mb,
            look.maps_mb,
            look.descriptors,
            look.own_cpu_seconds,
            look.program_seconds,
        ]
        .map(number));
        looks.push(look);
    }
    println!();
    Ok(looks)
}

fn window(bench: &Bench) -> u32 {
    if bench.quick { 5 } else { 60 }
}

fn describe_windows(bench: &Bench, table: &Targets) -> Result<()> {
    let files = fs::read_dir(bench.path("windows"))?.flatten();
    let windows = files.filter(|file| file.path().extension().is_some_and(|extension| extension == "spent"));
    let sizes: Vec<_> = windows.filter_map(|file| Some(file.metadata().ok()?.len() as f64 / 1e3)).collect();
    ensure!(!sizes.is_empty(), "the agent wrote no window");
    let info = Info(serde_json::from_str(&bench.spent(&["info", "--json", "windows"]).read()?)?);
    table.note("windows", sizes.len());
    table.note("samples in a window", number(info.total("samples") / sizes.len() as f64));
    table.note("kB in a window", Series::from_iter(sizes));
    table.note("lost samples", info.total("lost_samples"));
    table.note("complete stacks, %", number(info.percent_complete()));
    Ok(())
}

pub fn soak(bench: &Bench) -> Result<()> {
    let seconds = if bench.quick { 30 } else { 1800 };
    let looks = watch(bench, seconds, &format!("nice -n 19 '{}' 20 {} &", bench.workload("spawner")?, 2 * seconds))?;
    let table = Targets::begin();
    judge_memory(&table, &looks, 100.0);
    describe_windows(bench, &table)
}

fn judge_memory(table: &Targets, looks: &[Look], most_mb: f64) {
    let most = |of: fn(&Look) -> f64| looks.iter().map(of).fold(0.0, f64::max);
    let peak = most(|look| look.peak_resident_mb) + most(|look| look.maps_mb);
    table.at_most("peak memory with the maps, MB", &Series::from_iter([peak]), most_mb);

    let thirds: Vec<_> = looks.chunks(looks.len() / 3).collect();
    let flat = |measure: &str, of: fn(&Look) -> f64, slack: f64| {
        let [middle, last] = [thirds[1], thirds[2]].map(|third| Series::from_iter(third.iter().map(of)));
        let (figure, is_flat) = (format!("{middle}, then {last}"), last.median() <= middle.median() + slack);
        table.judge(&format!("{measure}: middle third, then last"), figure, &format!("grows at most {slack}"), is_flat);
    };
    flat("memory with the maps, MB", |look| look.resident_mb + look.maps_mb, 1.0);
    flat("open descriptors", |look| look.descriptors, 1.0);
}

pub fn cost(bench: &Bench) -> Result<()> {
    let _timing = sys::time_programs()?;
    let containers = Containers::create(50)?;
    let looks = watch(bench, if bench.quick { 30 } else { 1800 }, &containers.script(&bench.workload("ticker")?))?;
    // Whole windows, with their naming, and without the start and the first two windows.
    let (first, last) = (&looks[if bench.quick { 0 } else { 11 }], &looks[looks.len() - 1]);
    let percent = |of: fn(&Look) -> f64| 100.0 * (of(last) - of(first)) / (last.seconds - first.seconds);
    let (own, programs) = (percent(|look| look.own_cpu_seconds), percent(|look| look.program_seconds));
    let table = Targets::begin();
    table.note("the agent, % of a core", number(own));
    table.note("its eBPF programs, % of a core", number(programs));
    table.at_most("both, % of a core", &Series::from_iter([own + programs]), 0.5);
    judge_memory(&table, &looks, 60.0);
    let by_pod = bench.spent(&["report", "windows", "--by", "pod", "--json", "--limit", "100"]).read()?;
    table.note("pods in the report", by_pod.matches("\"service").count());
    describe_windows(bench, &table)
}
