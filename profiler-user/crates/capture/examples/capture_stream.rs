//! Builds stream/workload.c, runs it, and saves what the kernel reports, for the replay tests. It needs root.
//!
//! It gives the kernel no unwind tables, so every sample has a copy of its stack.

use std::fs;
use std::mem::offset_of;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use bytemuck::Zeroable;
use spent_capture::bpf::{Hooks, Programs, Record, Ring};
use spent_ebpf::config::{Clock, Config};
use spent_ebpf::exec::{Exec, Folders};
use spent_ebpf::records::{FixedRecord, kind};
use spent_recording::Pid;
use spent_sys::event::Event;
use spent_sys::perf::{Rate, Sampler};
use spent_sys::side_band::{self, SideBand};
use spent_sys::{procfs, task};

const RING_BYTES: u32 = 4 << 20;
const PLUGIN_ADDRESS: &str = "-Wl,-Ttext-segment=0x10000000";
const PROGRAMS: [(&str, &[&str]); 4] = [
    ("first", &[]),
    ("second", &["-DSECOND"]),
    ("plugin_a", &["-DPLUGIN=plugin_a", "-eplugin_a", PLUGIN_ADDRESS]),
    ("plugin_b", &["-DPLUGIN=plugin_b", "-eplugin_b", PLUGIN_ADDRESS]),
];

fn main() -> Result<()> {
    let stream = Path::new(env!("CARGO_MANIFEST_DIR")).join("stream");
    let folder = tempfile::tempdir()?;
    for (name, flags) in PROGRAMS {
        let mut compiler = Command::new("cc");
        compiler.args(["-O1", "-w", "-static", "-nostdlib", "-fno-stack-protector", "-Wl,-z,noseparate-code"]);
        compiler.args(["workload.c", "-o", name]).args(flags).current_dir(&stream);
        ensure!(compiler.status()?.success(), "cannot compile {name}");
        fs::copy(stream.join(name), folder.path().join(name))?;
    }
    let (records, side_band) = capture(folder.path())?;
    fs::write(stream.join("records.zst"), zstd::encode_all(&records[..], 19)?)?;
    fs::write(stream.join("side_band.zst"), zstd::encode_all(&side_band[..], 19)?)?;
    Ok(())
}

/// The programs' records and perf's, each end to end.
fn capture(folder: &Path) -> Result<(Vec<u8>, Vec<u8>)> {
    let config = Config {
        by_pid: 1,
        sample_user_mode: 1,
        max_stack: 64,
        address_mask: spent_sys::arch::code_address_mask(),
        argv: 1,
        pid_namespace: procfs::nested_pid_namespace()?.unwrap_or(0),
        ring_bytes: RING_BYTES,
        cpus: Programs::possible_cpus()?,
        ..Config::zeroed()
    };
    let programs = Programs::load(&config, Hooks { syscalls: false, kernel_function: |_| None })?;
    let event = Event::named("page-faults")?;
    let mut cpus = Vec::new();
    for cpu in procfs::cpu_times()?.into_keys() {
        let (ring, side_band) = (Ring::install(programs.rings(), cpu, RING_BYTES)?, SideBand::open(cpu, 512 << 10)?);
        let attr = event.attr_for(cpu).context("every CPU has page faults")?;
        let sampler = Sampler::open(attr, Rate::Period(1), cpu, programs.sampler(), side_band.as_fd())?;
        sampler.set_enabled(true)?;
        cpus.push((ring, side_band, sampler));
    }
    programs.control.set_clock(Clock::resumed(0, task::monotonic_now().0));

    let (mut command, follow) = (Command::new("./first"), programs.control.follow_from_exec());
    let announce = move || {
        follow(std::process::id());
        Ok(())
    };
    // SAFETY: it only stores to shared memory.
    unsafe { command.pre_exec(announce) };
    ensure!(command.current_dir(folder).env_clear().status()?.success(), "the workload failed");

    let (mut records, mut side_band_records, mut pids) = (Vec::new(), Vec::new(), Vec::new());
    for (ring, ..) in &mut cpus {
        ring.drain(|record| {
            pids.push(Pid(record.header().task.pid));
            records.extend(without_folders(&record));
        });
    }
    for (_, ring, _) in &mut cpus {
        ring.drain(|bytes| {
            use side_band::Record::*;
            if let Some((_, Mapped { pid, .. } | Forked { pid, .. } | Executed { pid, .. } | Exited { pid, .. })) =
                side_band::parse(bytes)
                && pids.contains(&pid)
            {
                side_band_records.extend(bytes);
            }
        });
    }
    Ok((records, side_band_records))
}

/// An exec's record names this machine's folders.
fn without_folders(record: &Record) -> Vec<u8> {
    let mut bytes = record.as_bytes().to_vec();
    if record.header().kind == kind::EXEC {
        bytes[offset_of!(FixedRecord<Exec>, contents.folders)..][..size_of::<Folders>()].fill(0);
    }
    bytes
}
