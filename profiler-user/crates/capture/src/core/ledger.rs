//! Turns the kernel's running totals for each thread into what is new since the last look.

use rustc_hash::FxHashMap;
use spent_ebpf::ledger::{Ledger, RUNNING, Wait};
use spent_recording::{ActiveTime, ThreadId, ThreadTotals};

#[derive(Default)]
pub struct Accounts {
    /// Running, runnable, blocked and wall time, by the thread and when its entry was made.
    reported: FxHashMap<(u64, u64), [u64; 4]>,
}

/// Raises `reported` to `totals`, and returns by how much.
pub fn advance<const N: usize>(reported: &mut [u64; N], totals: [u64; N]) -> [u64; N] {
    std::array::from_fn(|part| {
        let new = totals[part].saturating_sub(reported[part]);
        reported[part] += new;
        new
    })
}

impl Accounts {
    /// `open` is the wait that the thread is in, unless it is running.
    pub fn update(&mut self, thread: ThreadId, ledger: &Ledger, open: &Wait, now: ActiveTime) -> Option<ThreadTotals> {
        let now = now.0.max(ledger.since);
        let (running, runnable, blocked) = if ledger.state == RUNNING {
            (now - ledger.since, 0, 0)
        } else {
            (0, open.end - open.woken, open.woken - open.start)
        };
        let totals =
            [ledger.running + running, ledger.runnable + runnable, ledger.blocked + blocked, now - ledger.began];
        let reported = self.reported.entry((ledger.id, ledger.began)).or_default();
        let [running_ns, runnable_ns, blocked_ns, wall_ns] = advance(reported, totals);
        (wall_ns > 0).then_some(ThreadTotals {
            thread: thread.0,
            running_ns,
            runnable_ns,
            blocked_ns,
            wall_ns,
            birth: ledger.id,
        })
    }

    pub fn close(&mut self, ledger: &Ledger) {
        self.reported.remove(&(ledger.id, ledger.began));
    }
}
