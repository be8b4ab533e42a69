//! How much slower a program runs while it is sampled, beside the floor, perf and OpenTelemetry's profiler.

use std::fs::{self, File};
use std::io::Write;
use std::net::TcpListener;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::{Context, Result, ensure};

use super::figures::{Series, Targets, heading, row};
use super::profilers::peer;
use super::turns::{LONG_TURN, Sampler, Turn, Workload};
use super::watch::{Owned, descriptors, field};
use super::{Bench, floor, jit, python, sys, workload_source};

/// For the eBPF time, since the CPU's caches are colder at the usual rate.
const USUAL: Plan = Plan { rate: 999, turns_a_round: 2, bursts_a_turn: LONG_TURN };
/// For the slow-down, which is under the noise at the usual rate.
const FAST: Plan = Plan { rate: 9_999, turns_a_round: 16, bursts_a_turn: 1 };
const WARM_UP: Duration = Duration::from_secs(3);
const SPENT: &str = "spent";
const OPENTELEMETRY: &str = "OpenTelemetry";
const PERF: &str = "perf";
const EMPTY: &str = "an empty program";

struct Plan {
    rate: u32,
    turns_a_round: usize,
    bursts_a_turn: u32,
}

struct Work {
    name: &'static str,
    command: Vec<String>,
    has_runtime: bool,
}

struct Rival {
    name: &'static str,
    sampler: Sampler,
    /// For each round.
    slow_down_percent: Vec<f64>,
    ebpf_us: Vec<f64>,
}

fn children(pid: u32) -> Vec<u32> {
    let list = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap_or_default();
    list.split_whitespace().filter_map(|child| child.parse().ok()).collect()
}

/// OpenTelemetry's profiler does not start until a server has greeted it. It is told to send nothing for an hour.
fn start_silent_server() -> Result<String> {
    const HTTP2_SETTINGS: [u8; 9] = [0, 0, 0, 4, 0, 0, 0, 0, 0];
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?.to_string();
    thread::spawn(move || -> io::Result<u64> {
        let mut client = listener.accept()?.0;
        client.write_all(&HTTP2_SETTINGS)?;
        io::copy(&mut client, &mut io::sink())
    });
    Ok(address)
}

/// It records every process of its PID namespace, so it joins the workload's. A build that lacks the flag refuses it.
fn opentelemetry(bench: &Bench, program: &Path, work: &Work, pid: u32, rate: u32) -> Result<Command> {
    let mut command = bench.command("nsenter");
    let script = r#"mountpoint -q /sys/kernel/tracing || mount -t tracefs none /sys/kernel/tracing; exec "$0" "$@""#;
    command.args(["--pid", "--mount", "--target", &pid.to_string(), "sh", "-c", script]).arg(program);
    command.args(["-pid-namespace-translation", "-disable-tls", "-reporter-interval=1h"]);
    command.args([format!("-samples-per-second={rate}"), format!("-collection-agent={}", start_silent_server()?)]);
    command.args((!work.has_runtime).then_some("-tracers=native"));
    Ok(command)
}

/// Returns it with the ID of the process that samples, once that has loaded all that it needs.
fn start_profiler(command: &mut Command, log: &Path, workload: &mut Workload) -> Result<(Owned, u32)> {
    let mut profiler = Owned(command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(File::create(log)?).spawn()?);
    let (own, mut since) = (profiler.0.id(), Instant::now());
    let (is_nested, loads_programs) = (command.get_program() == "nsenter", !command.get_args().any(|it| it == "dwarf"));
    let inner = || if is_nested { children(own).first().copied().unwrap_or(own) } else { own };
    while since.elapsed() < WARM_UP {
        ensure!(profiler.0.try_wait()?.is_none(), "{command:?} has ended:\n{}", fs::read_to_string(log)?);
        if loads_programs && !descriptors(inner()).any(|info| field(&info, "link_id").is_some()) {
            since = Instant::now();
        }
        workload.burst()?;
    }
    Ok((profiler, inner()))
}

/// Also returns the CPU time of `spent` for each sample, in µs.
fn measure(bench: &Bench, work: &Work, Plan { rate, turns_a_round, bursts_a_turn }: Plan) -> Result<(Vec<Rival>, f64)> {
    let mut unshare = bench.command("unshare");
    unshare.args(["--pid", "--fork", "--mount-proc", "--kill-child", "taskset", "-c", "0"]).args(&work.command);
    let mut workload = Workload::start(&mut unshare)?;
    let pid = *children(workload.process.0.id()).first().context("the workload has ended")?;

    let target = ["-e", "cpu-clock", "-F", &rate.to_string(), "-p", &pid.to_string()].map(str::to_owned);
    let mut commands = vec![(SPENT, bench.spent(&["record"]))];
    commands[0].1.args(&target).args((!work.has_runtime).then_some("--no-runtimes"));
    if let Some(program) = &bench.opentelemetry {
        commands.push((OPENTELEMETRY, opentelemetry(bench, program, work, pid, rate)?));
    }
    if let Some(mut perf) = peer("perf").map(|program| bench.command(program)) {
        perf.args(["record", "--call-graph", "dwarf", "-o", "/dev/null", "--no-buildid"]).args(&target);
        commands.push((PERF, perf));
    }
    let mut samplers = vec![
        (EMPTY, floor::attach(floor::EMPTY, pid, rate)?),
        ("frame pointers alone", floor::attach(floor::FRAME_POINTERS, pid, rate)?),
    ];
    let mut profilers = Vec::new();
    for (name, mut command) in commands {
        let (profiler, pid) = start_profiler(&mut command, &bench.path(&format!("{name}.log")), &mut workload)?;
        samplers.push((name, Sampler::of_profiler(pid).context(name)?));
        profilers.push(profiler);
    }

    let new_rival = |(name, sampler)| Rival { name, sampler, slow_down_percent: Vec::new(), ebpf_us: Vec::new() };
    let mut rivals = Vec::from_iter(samplers.into_iter().map(new_rival));
    let (own_before, mut samples) = (sys::cpu_seconds(&profilers[0].0)?, 0.0);
    for _ in 0..bench.rounds {
        let mut turns = Vec::from_iter(rivals.iter().map(|_| Vec::<(Turn, f64)>::new()));
        let mut plain_before = workload.burst()?;
        for index in (0..rivals.len()).cycle().take(turns_a_round * rivals.len()) {
            let (turn, plain_after) =
                (rivals[index].sampler.take_turn(&mut workload, bursts_a_turn)?, workload.burst()?);
            turns[index].push((turn, (std::mem::replace(&mut plain_before, plain_after) + plain_after) / 2.0));
        }
        for (rival, turns) in rivals.iter_mut().zip(turns) {
            let slow_downs =
                turns.iter().map(|(turn, plain)| 100.0 * (turn.wall_ns / f64::from(bursts_a_turn) / plain - 1.0));
            rival.slow_down_percent.push(Series::from_iter(slow_downs).median());
            let per_sample = turns.iter().map(|(turn, _)| turn.ebpf_ns_per_sample(rate) / 1e3);
            rival.ebpf_us.push(Series::from_iter(per_sample).median());
            if rival.name == SPENT {
                samples += turns.iter().map(|(turn, _)| turn.wall_ns / 1e9 * f64::from(rate)).sum::<f64>();
            }
        }
    }
    Ok((rivals, (sys::cpu_seconds(&profilers[0].0)? - own_before) * 1e6 / samples))
}

fn compare(bench: &Bench, work: &Work) -> Result<()> {
    let ((usual, _), (fast, own_us)) = (measure(bench, work, USUAL)?, measure(bench, work, FAST)?);
    let ebpf = |rival: &Rival| Series::from_iter(rival.ebpf_us.iter().copied());
    let slow_down = |rival: &Rival| Series::from_iter(rival.slow_down_percent.iter().copied());
    heading([work.name, "eBPF time per sample at 999 Hz, µs", "slow-down at 10 kHz, %"]);
    for (usual, fast) in usual.iter().zip(&fast) {
        let ebpf = if usual.name == PERF { String::new() } else { ebpf(usual).to_string() };
        row([usual.name.to_owned(), ebpf, slow_down(fast).to_string()]);
    }

    println!();
    let ebpf_of = |name| usual.iter().find(|rival| rival.name == name).map(ebpf);
    let slow_down_of = |name| fast.iter().find(|rival| rival.name == name).map(slow_down);
    let above_floor = |name| Some(slow_down_of(name)?.less(&slow_down_of(EMPTY)?));
    let peers = [OPENTELEMETRY, PERF].into_iter().filter_map(above_floor);
    let best_peer = peers.min_by(|one, other| one.median().total_cmp(&other.median()));
    let targets = Targets::begin();
    let (ebpf, slow_down) = ebpf_of(SPENT).zip(above_floor(SPENT)).expect("it ran");
    targets.ratio("eBPF time per sample, over OpenTelemetry's", &ebpf, ebpf_of(OPENTELEMETRY), 0.5);
    targets.ratio("slow-down above the empty program's, over the best peer's", &slow_down, best_peer, 1.0 / 3.0);
    targets.note("own CPU time per sample at 10 kHz, µs", Series::from_iter([own_us]));
    println!();
    Ok(())
}

pub fn beside_floor_and_peers(bench: &Bench) -> Result<()> {
    if bench.opentelemetry.is_none() {
        println!("OpenTelemetry is left out: give its profiler with --opentelemetry\n");
    }
    let _timing = sys::time_programs()?;
    let [python, ..] = python(0)?;
    let script = |mode: &str| vec![python.clone(), workload_source("bursts.py").display().to_string(), mode.to_owned()];
    compare(bench, &Work { name: "native", command: script("json"), has_runtime: false })?;
    compare(bench, &Work { name: "Python", command: script("deep"), has_runtime: true })?;
    compare(bench, &Work { name: "Java", command: jit::JAVA.build(bench, jit::DEPTHS[0])?, has_runtime: true })
}
