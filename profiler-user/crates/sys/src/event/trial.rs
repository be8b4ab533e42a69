//! Counts this thread's cycles for a moment. Opening the event is no proof that it works: some hypervisors never
//! raise its interrupt, and other programs' pinned events can hold every counter.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::sync::atomic::Ordering::Acquire;
use std::time::Duration;

use perf_event_open_sys::bindings::{self, perf_event_attr, perf_event_mmap_page};
use rustix::thread::{CpuSet, sched_setaffinity};
use rustix::time::{ClockId, clock_gettime};

use super::Refusal;
use crate::perf;
use crate::shared::Shared;

/// Under a millisecond on any CPU, and yet far more than an interrupt takes.
const PERIOD: u64 = 400_000;
/// Long enough to tell the clock rate.
const COUNTING: Duration = Duration::from_millis(1);
/// A bus clock may have only 25 MHz.
const LONGEST_WAIT: Duration = Duration::from_millis(50);

struct Outcome {
    /// Absent if the event got no counter.
    cycles_and_ns: Option<[u64; 2]>,
    has_fired: bool,
}

/// Returns how many cycles this CPU counts in a second.
pub fn run(attr: perf_event_attr, cpu: u32) -> Result<u64, Refusal> {
    let on_cpu = move || -> io::Result<_> {
        // On a hybrid processor, the event counts on one kind of core.
        let mut cpus = CpuSet::new();
        cpus.set(cpu as usize);
        sched_setaffinity(None, &cpus)?;
        Ok(Outcome { cycles_and_ns: count(attr, cpu)?, has_fired: fires(attr, cpu)? })
    };
    judge(std::thread::spawn(on_cpu).join().expect("it does not panic").map_err(Refusal::Failed)?)
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

fn spin(longest: Duration, is_done: impl Fn() -> bool) {
    let start = cpu_time();
    while !is_done() && cpu_time() - start < longest {
        (0..1000).for_each(|turn| _ = std::hint::black_box(turn));
    }
}

fn open(mut attr: perf_event_attr, period: u64, cpu: u32) -> io::Result<File> {
    (attr.sample_period, attr.read_format) = (period, bindings::PERF_FORMAT_TOTAL_TIME_RUNNING.into());
    attr.set_pinned(1);
    perf::open_for(attr, 0, cpu as i32)
}

/// It takes no samples, since the kernel might throttle them, and that would stop the count.
fn count(attr: perf_event_attr, cpu: u32) -> io::Result<Option<[u64; 2]>> {
    let event = open(attr, 0, cpu)?;
    // The first use of a virtual PMU is slow, so what came before the loop is left out.
    let Ok([cycles_before, ns_before]) = perf::read_count(&event) else { return Ok(None) };
    spin(COUNTING, || false);
    Ok(perf::read_count(&event).ok().map(|[cycles, ns]| [cycles - cycles_before, ns - ns_before]))
}

fn fires(attr: perf_event_attr, cpu: u32) -> io::Result<bool> {
    let event = open(attr, PERIOD, cpu)?;
    let ring = Shared::map(event.as_fd(), 0, 2 * rustix::param::page_size())?;
    let has_fired = || ring.u64_at(std::mem::offset_of!(perf_event_mmap_page, data_head)).load(Acquire) > 0;
    spin(LONGEST_WAIT, has_fired);
    Ok(has_fired())
}

fn judge(Outcome { cycles_and_ns, has_fired }: Outcome) -> Result<u64, Refusal> {
    match cycles_and_ns {
        None | Some([_, 0]) => Err(Refusal::Busy),
        Some([0, _]) => Err(Refusal::Unsupported),
        Some(_) if !has_fired => Err(Refusal::CountsOnly),
        Some([cycles, ns]) => Ok((cycles as f64 * 1e9 / ns as f64) as u64),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_is_taken_only_if_it_counted_and_fired() {
        let judged = |cycles_and_ns, has_fired| judge(Outcome { cycles_and_ns, has_fired });
        assert!(matches!(judged(Some([3_000_000, 1_000_000]), true), Ok(3_000_000_000)));
        assert!(matches!(judged(Some([150_000_000, 50_000_000]), false), Err(Refusal::CountsOnly)));
        assert!(matches!(judged(Some([0, 50_000_000]), false), Err(Refusal::Unsupported)));
        assert!(matches!(judged(Some([0, 0]), false), Err(Refusal::Busy)));
        assert!(matches!(judged(None, false), Err(Refusal::Busy)));
    }
}
