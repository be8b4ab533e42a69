//! What was recorded, and its quality.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde_json::{Value, json};
use spent_recording::{LossKind, Metric, Mode};

use super::quality;
use super::text::{clock, count, counted, percent, safe, share, time};
use crate::profile::{Facts, State, Word};
use crate::query::{Quality, Selection, overview};

/// `cpu-clock at 999 Hz`, or `cpu-clock at 99 to 999 Hz` for recordings of several rates.
pub fn sampling(facts: &Facts) -> String {
    let describe = |metric: &Metric| match metric.frequency {
        0 => format!("{} every {}", safe(&metric.event), count(metric.period)),
        frequency => format!("{} at {frequency} Hz", safe(&metric.event)),
    };
    let metrics = if facts.metrics.is_empty() { facts.header.metric.as_slice() } else { &facts.metrics };
    let rates = || metrics.iter().map(|metric| metric.frequency);
    match metrics {
        [] => "execution counts".to_owned(),
        [only] => describe(only),
        [first, ..] if metrics.iter().all(|metric| metric.event == first.event && metric.frequency > 0) => {
            format!("{} at {} to {} Hz", safe(&first.event), rates().min().unwrap_or(0), rates().max().unwrap_or(0))
        }
        [first, second] => format!("{} and {}", describe(first), describe(second)),
        _ => "several events and rates".to_owned(),
    }
}

pub fn text(selection: &Selection, out: &mut dyn Write) -> io::Result<()> {
    let (facts, header, quality) = (&selection.facts, &selection.facts.header, Quality::of(selection));
    let mut field = |name: &str, value: &str| match value {
        "" => Ok(()),
        _ => writeln!(out, "{name:<11}{}", safe(value)),
    };
    if facts.recordings > 1 {
        field("Merged", &counted(facts.recordings as u64, "recording"))?;
    }
    field("Command", &header.command.join(" "))?;
    field("Exit", &facts.exit_status.map(|status| status.to_string()).unwrap_or_default())?;
    field("Target", &header.target)?;
    let hosts = Vec::from_iter(selection.profile.hosts()).join(", ");
    field("Host", &format!("{hosts} (Linux {}, {})", header.kernel, header.arch))?;
    let at = |time| clock(selection, time, "%F %T %Z");
    field("Time", &format!("{} to {}", at(selection.span.start), at(selection.span.end)))?;
    let parts = facts.active().len();
    let parts = if parts > 1 { format!(", in {parts} parts") } else { String::new() };
    field("Duration", &format!("{}{parts}", time(facts.duration())))?;
    field("Event", &sampling(facts))?;
    let options = [
        (header.off_cpu, "--off-cpu"),
        (header.syscalls, "--syscalls"),
        (header.no_kernel, "--no-kernel"),
        (header.mode() == Mode::User, "--mode user"),
        (header.mode() == Mode::Kernel, "--mode kernel"),
    ];
    field("Options", &options.iter().filter(|option| option.0).map(|option| option.1).collect::<Vec<_>>().join(" "))?;
    field("Recorder", &format!("spent {}", header.tool_version))?;
    field("Samples", &count(quality.samples))?;
    if header.off_cpu {
        field("Waits", &count(quality.waits))?;
    }
    field("Threads", &count(selection.thread_count().max(facts.ledger.len()) as u64))?;
    let walks = facts.unwound_in_kernel.saturating_add(facts.unwound_in_user);
    if walks > 0 {
        field(
            "Unwound",
            &format!("{} in the kernel, the rest in user space", percent(facts.unwound_in_kernel, walks)),
        )?;
    }
    if !facts.cpus.is_empty() {
        let sums = facts.cpus.values().map(|cpu| [cpu.busy_ns, cpu.idle_ns, cpu.steal_ns]);
        let [busy, idle, steal] = sums.fold([0u64; 3], |sum, cpu| [0, 1, 2].map(|i| sum[i].saturating_add(cpu[i])));
        let [busy, idle, steal] =
            [busy, idle, steal].map(|part| percent(part, busy.saturating_add(idle).saturating_add(steal)));
        field("CPUs", &format!("{}: {busy} busy, {idle} idle, {steal} stolen", facts.cpus.len()))?;
    }
    field("Quality", &quality::summary(selection, &quality))?;
    quality::faults(selection, &quality).iter().try_for_each(|fault| field("", fault))
}

/// The counts behind the quality line.
pub fn quality_json(selection: &Selection, quality: &Quality) -> Value {
    let (facts, profile) = (&selection.facts, &selection.profile);
    let mut unnamed = BTreeMap::<&str, u64>::new();
    let mut remedies = BTreeMap::new();
    for (&module, counts) in &quality.unnamed {
        *unnamed.entry(&profile[module].path).or_default() += counts.frames;
        remedies.extend(profile.remedy(module).map(|remedy| (&profile[module].path, remedy)));
    }
    json!({
        "finished": facts.unfinished.is_empty(),
        "samples": quality.samples,
        "waits": quality.waits,
        "lost_samples": facts.losses.get(&LossKind::Samples).unwrap_or(&0),
        "losses": BTreeMap::from_iter(facts.losses.iter().map(|(kind, number)| (kind.word(), number))),
        "incomplete_stacks": BTreeMap::from_iter(quality.truncated.iter().map(|(cause, number)| (cause.word(), number))),
        "unnamed_frames": unnamed,
        "mangled_functions": quality.mangled,
        "remedies": remedies,
        "mismatches": Value::from_iter(quality.mismatches.iter().map(|mismatch| {
            json!({ "state": mismatch.state.word(), "sampled_ns": mismatch.sampled, "exact_ns": mismatch.exact })
        })),
        "share_margin": quality.margin,
        "own_hooks_share": share(selection.in_hooks, selection.total_in(State::Running).value),
        "warnings": Vec::from_iter(&facts.warnings),
    })
}

pub fn threads_json(selection: &Selection) -> Value {
    let profile = &selection.profile;
    Value::from_iter(selection.facts.ledger.values().map(|entry| {
        let (thread, process) = (&profile[entry.thread], profile.process_of(entry.thread));
        let [running, runnable, blocked] = entry.states;
        json!({
            "host": process.host, "pid": process.pid.0, "tid": thread.tid().0, "comm": thread.comm,
            "running_ns": running, "runnable_ns": runnable, "blocked_ns": blocked, "wall_ns": entry.wall_ns,
        })
    }))
}

/// One entry for each thread and call, however often the thread changed its name.
pub fn syscalls_json(selection: &Selection) -> Value {
    Value::from_iter(overview::syscalls(selection, true).into_iter().filter_map(|(thread, name, calls)| {
        let (thread, process) = (&selection.profile[thread?], selection.profile.process_of(thread?));
        Some(json!({
            "host": process.host, "pid": process.pid.0, "tid": thread.tid().0, "comm": thread.comm,
            "name": name, "count": calls.count, "errors": calls.errors, "ns": calls.ns,
        }))
    }))
}

pub fn json(selection: &Selection) -> Value {
    let (facts, header) = (&selection.facts, &selection.facts.header);
    let metric = header.metric.as_ref();
    let rate = metric.filter(|_| facts.metrics.len() <= 1);
    let cpus = facts.cpus.iter().map(|(&(host, _), cpu)| {
        json!({
            "host": &selection.profile[host], "cpu": cpu.cpu, "busy_ns": cpu.busy_ns, "idle_ns": cpu.idle_ns,
            "steal_ns": cpu.steal_ns, "event_count": cpu.event_count, "event_seen": cpu.event_seen,
        })
    });
    let active = facts.active().into_iter().map(|span| json!({ "start_ns": span.start, "end_ns": span.end }));
    let mut info = json!({
        "recordings": facts.recordings,
        "hosts": Vec::from_iter(selection.profile.hosts()),
        "kernel": header.kernel,
        "arch": header.arch,
        "tool_version": header.tool_version,
        "command": header.command,
        "target": Some(&header.target).filter(|target| !target.is_empty()),
        "exit_status": facts.exit_status,
        "wall_clock_ns": selection.origin.0,
        "duration_ns": facts.duration(),
        "active": Value::from_iter(active),
        "event": metric.map(|metric| &metric.event),
        "unit": metric.map(|metric| &metric.unit),
        "frequency": rate.map(|metric| metric.frequency).filter(|&frequency| frequency > 0),
        "period": rate.map(|metric| metric.period).filter(|&period| period > 0),
        "off_cpu": header.off_cpu,
        "no_kernel": header.no_kernel,
        "mode": header.mode().word(),
        "max_stack": header.max_stack,
        "unwound_in_kernel": facts.unwound_in_kernel,
        "unwound_in_user": facts.unwound_in_user,
        "cpus": Value::from_iter(cpus),
    });
    for (key, value) in quality_json(selection, &Quality::of(selection)).as_object().into_iter().flatten() {
        info[key] = value.clone();
    }
    if header.off_cpu {
        info["threads"] = threads_json(selection);
    }
    if header.syscalls {
        info["syscalls"] = syscalls_json(selection);
    }
    info
}
