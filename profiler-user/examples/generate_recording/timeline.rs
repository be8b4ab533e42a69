//! A made-up timeline: each request passes down a chain of threads, and its answer comes back up.

use anyhow::Result;
use spent_recording::*;

use super::{Output, Random, name_frames};

const INTERVAL: Nanos = 1_000_000;

pub fn header(header: Header) -> Header {
    let (target, command) = (String::new(), vec!["service".to_owned()]);
    Header { target, command, off_cpu: true, timeline: true, wait_interval_ns: INTERVAL, ..header }
}

pub fn write(out: &mut Output, names: &mut Names, (switches, count): (u64, u64), random: &mut Random) -> Result<()> {
    let frames = name_frames(out, names, "service");
    let process = out.process(Process { pid: 1, command: "service".into(), ..Process::default() }).0;
    let thread = |birth: u64| {
        out.thread(Thread { process, tid: birth as u32, comm: format!("stage {birth}"), birth, labels: Vec::new() })
    };
    let threads = Vec::from_iter((1..=count).map(thread));
    let cause = out.cause(Cause { state: State::Blocked.into(), syscall: "read".into(), ..Cause::default() });
    let (mut left_at, mut now, mut running) = (vec![0; count as usize], 0, 0);
    for next in (1..count).chain((0..count - 1).rev()).cycle().take(switches as usize) {
        let (run_start, woken) = (now, now + 2_000 + random.below(20_000));
        (left_at[running as usize], now) = (woken, woken + 1_000 + random.below(3_000));
        let (start, site) = (left_at[next as usize], u16::from(next > running));
        let gap = Gap { thread: next + 1, waker: running + 1, start, woken, end: now, site, ..Gap::default() };
        out.gap(Gap { woken_by: WokenBy::Task, ..gap })?;
        let is_sampled = run_start / INTERVAL != now / INTERVAL;
        if is_sampled {
            let stack = out.stack(StackId::root(None), frames[random.skewed(frames.len())]);
            let thread = threads[running as usize];
            out.sample(Sample { time: woken - 1_000, thread, stack, period: INTERVAL, ..Sample::default() })?;
        }
        if is_sampled || woken - start >= INTERVAL {
            let (stack, thread) = (out.stack(StackId::root(None), frames[next as usize * 8]), threads[next as usize]);
            let weight = INTERVAL.max(woken - start);
            out.wait(Wait { start, end: woken, weight, thread, stack, cause, ..Wait::default() })?;
        }
        running = next;
    }
    let total =
        |(birth, thread): (u64, ThreadId)| ThreadTotals { thread: thread.0, wall_ns: now, birth, ..Default::default() };
    let (active, threads) = (vec![Interval { start_ns: 0, end_ns: now }], (1..).zip(threads).map(total).collect());
    Ok(out.flush(Totals { active, threads, ..Totals::default() })?)
}
