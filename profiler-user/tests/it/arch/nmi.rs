//! The programs as they are for a hardware event. A timer drives them here, so that machines with no PMU run that code.

use std::os::fd::AsFd;

use bytemuck::Zeroable;
use spent_capture::bpf::{Hooks, Programs, Ring};
use spent_ebpf::config::{Clock, Config};
use spent_ebpf::records::{ending, kind};
use spent_recording::Pid;
use spent_sys::event::Event;
use spent_sys::perf::{Rate, Sampler};
use spent_sys::side_band::SideBand;
use spent_sys::{procfs, task};

use crate::support::*;

const RING_BYTES: u32 = 4 << 20;
const PERIOD_NS: u64 = 5_000_000;

fn config() -> Config {
    Config {
        by_pid: 1,
        sample_user_mode: 1,
        sample_kernel_mode: 1,
        kernel_frames: 1,
        max_stack: 64,
        pid_namespace: procfs::nested_pid_namespace().unwrap().unwrap_or(0),
        ring_bytes: RING_BYTES,
        nmi_ring_bytes: RING_BYTES,
        address_mask: spent_sys::arch::code_address_mask(),
        cpus: Programs::possible_cpus().unwrap(),
        ..Config::zeroed()
    }
}

fn load(config: &Config) -> Programs {
    Programs::load(config, Hooks { syscalls: false, kernel_function: spent_symbols::full_kernel_name }).unwrap()
}

case!(the_verifier_takes_every_branch_that_a_hardware_event_turns_on, Both, EachArch, Root);
fn the_verifier_takes_every_branch_that_a_hardware_event_turns_on() {
    // Its clock stays paused, and no task is followed.
    let programs = load(&Config { interrupts: 1, ledger: 1, record_waits: 1, by_uid: 1, wait_interval: 1, ..config() });
    assert!(programs.control.counters().iter().all(|counters| counters.periods_seen == 0));
}

case!(samples_go_to_their_own_ring_and_their_periods_are_timed, Both, Root);
fn samples_go_to_their_own_ring_and_their_periods_are_timed() {
    let (config, cpu) = (config(), rustix::thread::sched_getcpu());
    let mut only = rustix::thread::CpuSet::new();
    only.set(cpu);
    rustix::thread::sched_setaffinity(None, &only).unwrap();
    let (programs, cpu) = (load(&config), cpu as u32);
    let install = |index| Ring::install(programs.rings(), index, RING_BYTES).unwrap();
    let (mut for_hooks, mut for_samples) = (install(cpu), install(config.cpus + cpu));
    let (attr, throttles) =
        (Event::named("cpu-clock").unwrap().attr_for(cpu).unwrap(), SideBand::for_throttles(cpu).unwrap());
    let sampler = Sampler::open(attr, Rate::Period(PERIOD_NS), cpu, programs.sampler(), throttles.as_fd()).unwrap();
    programs.control.follow_process(Pid(std::process::id()));
    programs.control.set_clock(Clock::resumed(0, task::monotonic_now().0));
    sampler.set_enabled(true).unwrap();

    let (mut in_kernel, mut zeros) = (0, vec![0; 1 << 20]);
    let timed = || programs.control.counters()[cpu as usize];
    while in_kernel < 20 || timed().timed_cycles == 0 {
        std::io::Read::read_exact(&mut std::fs::File::open("/dev/zero").unwrap(), &mut zeros).unwrap();
        for_samples.drain(|record| {
            // A timer cannot interrupt the kernel's entry code, so each sample has the registers to start from.
            assert_eq!((record.header().kind, record.header().ending), (kind::SAMPLE, ending::UNFINISHED));
            in_kernel += u32::from(record.header().in_kernel);
        });
    }
    sampler.set_enabled(false).unwrap();
    for_hooks.drain(|record| assert_ne!(record.header().kind, kind::SAMPLE));
    assert!(timed().timed_cycles.is_multiple_of(PERIOD_NS) && timed().timed_ns > 0);
    assert!(timed().busy_cycles >= timed().timed_cycles);
}
