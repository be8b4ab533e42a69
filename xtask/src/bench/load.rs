//! Recording under load: what is lost, what is cut short, and what it takes.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result, ensure};

use super::figures::{Series, Targets, number};
use super::watch::{Owned, Usage, Watched, measure};
use super::{Bench, Info, python, sys};
use crate::shell::{Run, cargo, find_program, workspace};

/// The rows that every load has.
fn summarize(targets: &Targets, label: &str, usage: &Usage, info: &Info) {
    let (lost, complete) = (info.total("losses"), info.percent_complete());
    targets.note(&format!("{label}samples and waits"), info.total("samples") + info.total("waits"));
    targets.judge(&format!("{label}losses"), detail(info, "losses"), "0", lost == 0.0);
    targets.judge(&format!("{label}complete stacks, %"), format!("{complete:.2}"), "at least 99", complete >= 99.0);
    targets.note(&format!("{label}incomplete stacks"), detail(info, "incomplete_stacks"));
    targets.note(&format!("{label}unwound in the kernel, %"), number(info.percent_in_kernel()));
    targets.note(&format!("{label}peak RSS + maps, MB"), memory(usage));
}

fn detail(info: &Info, key: &str) -> String {
    let counts = info.0[key].as_object().into_iter().flatten().map(|(cause, count)| format!("{count} {cause}"));
    counts.reduce(|all, count| format!("{all}, {count}")).unwrap_or("0".to_owned())
}

fn memory(usage: &Usage) -> String {
    format!("{} + {}", number(usage.peak_rss_mb), number(usage.peak_maps_mb))
}

pub fn threads(bench: &Bench) -> Result<()> {
    const THREADS: usize = 10_000;
    let arguments = [bench.workload("threads")?, THREADS.to_string(), bench.seconds().to_string()];
    let usage = measure(bench.spent(&["record", "--off-cpu", "--"]).args(arguments))?;
    let (targets, info) = (Targets::begin(), bench.info()?);
    let accounted = info.0["threads"].as_array().map_or(0, Vec::len);
    targets.judge("threads in the ledger", accounted, &(THREADS + 1).to_string(), accounted == THREADS + 1);
    summarize(&targets, "", &usage, &info);
    Ok(())
}

pub fn processes(bench: &Bench) -> Result<()> {
    // Two cores can't start so many that each need the dynamic linker.
    let arguments = [bench.workload_with("spawner", &["-static"])?, "1000".to_owned(), bench.seconds().to_string()];
    let usage = measure(bench.spent(&["record", "--"]).args(arguments))?;
    let (targets, rate) = (Targets::begin(), usage.figure("per_second")?);
    targets.judge("processes started a second", rate, "1000, within 1%", rate >= 990.0);
    targets.note("own CPU time, s", number(usage.cpu_seconds - usage.figure("cpu_ns")? / 1e9));
    summarize(&targets, "", &usage, &bench.info()?);
    Ok(())
}

pub fn rate(bench: &Bench) -> Result<()> {
    let targets = Targets::begin();
    for (label, flag) in [("native: ", Some("--no-runtimes")), ("Python: ", None)] {
        let record = |rate: &str| -> Result<_> {
            let mut record = bench.spent(&["record", "-F", rate]);
            let usage = measure(record.args(flag).arg("--").args(python(bench.seconds())?))?;
            Ok((usage.childless_cpu_seconds, usage, bench.info()?))
        };
        let ((slow_cpu, _, slow), (fast_cpu, usage, fast)) = (record("999")?, record("10000")?);
        summarize(&targets, label, &usage, &fast);
        let per_sample = (fast_cpu - slow_cpu) / (fast.total("samples") - slow.total("samples"));
        targets.note(&format!("{label}own CPU time for each further sample, µs"), number(per_sample * 1e6));
        targets.note(&format!("{label}so, cores for 256 busy CPUs at 999 Hz"), number(per_sample * 256.0 * 999.0));
    }
    Ok(())
}

/// Samples every page fault of a program that does nothing else. A timer fast enough to flood the
/// rings would leave the machine no time between interrupts, and would give no true count to compare with.
pub fn overload(bench: &Bench) -> Result<()> {
    let arguments = [bench.workload("fault_storm")?, bench.seconds().to_string()];
    let targets = Targets::begin();
    for (label, stopped_ms) in [("reader free", 0), ("reader stopped 9/10 of the time", 900)] {
        let recorder = Watched::start(bench.spent(&["record", "-e", "page-faults", "-c", "1", "--"]).args(&arguments))?;
        recorder.wait_until_attached()?;
        for _ in (1..bench.seconds()).filter(|_| stopped_ms > 0) {
            recorder.signal(libc::SIGSTOP);
            thread::sleep(Duration::from_millis(stopped_ms));
            recorder.signal(libc::SIGCONT);
            thread::sleep(Duration::from_millis(1000 - stopped_ms));
        }
        let (usage, info) = (recorder.wait()?, bench.info()?);
        let (faults, kept, lost) = (usage.figure("faults")?, info.total("samples"), info.total("lost_samples"));
        let accounted = 100.0 * (kept + lost) / faults;
        targets.note(&format!("{label}: faults a second"), number(faults / f64::from(bench.seconds())));
        targets.note(&format!("{label}: kept + lost"), format!("{kept} + {lost}"));
        let is_close = (accounted - 100.0).abs() <= 1.0;
        targets.judge(
            &format!("{label}: that as % of the faults"),
            format!("{accounted:.2}"),
            "100, within 1",
            is_close,
        );
        targets.note(&format!("{label}: complete stacks, %"), format!("{:.2}", info.percent_complete()));
        targets.note(&format!("{label}: peak RSS + maps, MB"), memory(&usage));
    }
    Ok(())
}

/// Attaches to it, since the kernel would count the peak memory of a child as that of `spent`.
fn record_compiler(bench: &Bench, targets: &Targets, label: &str, command: &mut Command) -> Result<()> {
    let mut compiler = Owned(command.stderr(Stdio::null()).spawn()?);
    sys::signal(&compiler.0, libc::SIGSTOP);
    let recorder = Watched::start(&mut bench.spent(&["record", "-p", &compiler.0.id().to_string()]))?;
    recorder.wait_until_attached()?;
    sys::signal(&compiler.0, libc::SIGCONT);
    ensure!(compiler.0.wait()?.success(), "{command:?} failed");
    let usage = recorder.wait()?;
    summarize(targets, label, &usage, &bench.info()?);
    let memory = Series::from_iter([usage.peak_rss_mb + usage.peak_maps_mb]);
    targets.at_most(&format!("{label}in all, MB"), &memory, 150.0);
    Ok(())
}

/// Both compile dependencies of this project, whose sources cargo has fetched.
pub fn compilers(bench: &Bench) -> Result<()> {
    let targets = Targets::begin();
    let mut build = bench.command(env::var_os("CARGO").unwrap_or("cargo".into()));
    build.args(["build", "--release", "--frozen", "--package", if bench.quick { "hex" } else { "xtask" }]);
    build.arg("--manifest-path").arg(workspace().join("Cargo.toml")).env("CARGO_TARGET_DIR", bench.path("target"));
    record_compiler(bench, &targets, "rustc: ", &mut build)?;

    let clang = find_program("clang").context("clang is not installed")?;
    let metadata =
        cargo().args(["metadata", "--format-version=1", "--frozen", "--filter-platform=host-tuple"]).read()?;
    let metadata: serde_json::Value = serde_json::from_str(&metadata)?;
    let zstd = metadata["packages"].as_array().into_iter().flatten().find(|package| package["name"] == "zstd-sys");
    let manifest =
        zstd.and_then(|package| package["manifest_path"].as_str()).context("zstd-sys is not a dependency")?;
    let files = if bench.quick { &["compress"][..] } else { &["compress", "fast", "lazy", "opt"] };
    let sources =
        files.iter().map(|name| Path::new(manifest).with_file_name(format!("zstd/lib/compress/zstd_{name}.c")));
    record_compiler(bench, &targets, "clang: ", bench.command(clang).args(["-O2", "-c"]).args(sources))
}

pub fn long(bench: &Bench) -> Result<()> {
    let (spinners, targets) = (bench.workload("spinners")?, Targets::begin());
    for seconds in if bench.quick { [2, 4] } else { [60, 600] } {
        let usage = measure(&mut bench.spent(&["record", "--", &spinners, &seconds.to_string()]))?;
        let (info, mut sampled) = (bench.info()?, BTreeMap::new());
        for line in bench.spent(&["export", "--format", "jsonl"]).read()?.lines() {
            let row: serde_json::Value = serde_json::from_str(line)?;
            *sampled.entry(row["cpu"].as_u64()).or_insert(0.0) += row["ns"].as_f64().unwrap_or(f64::NAN);
        }
        for cpu in info.0["cpus"].as_array().into_iter().flatten() {
            let Ok(own_clock) = usage.figure(&format!("cpu{}", cpu["cpu"])) else { continue };
            let total = sampled.get(&cpu["cpu"].as_u64()).unwrap_or(&0.0);
            let [busy, seen] = ["busy_ns", "event_seen"].map(|key| cpu[key].as_f64().unwrap_or(f64::NAN));
            for (name, total, truth) in [
                ("its thread's clock", total, own_clock),
                ("its busy time", total, busy),
                ("its busy time, with the ticks that the filter dropped", &seen, busy),
            ] {
                let error = 100.0 * (total / truth - 1.0);
                let measure = format!("{seconds} s: CPU {} against {name}, %", cpu["cpu"]);
                targets.judge(&measure, format!("{error:+.2}"), "within 1", error.abs() <= 1.0);
            }
        }
        summarize(&targets, &format!("{seconds} s: "), &usage, &info);
    }
    Ok(())
}
