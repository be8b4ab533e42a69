//! Recordings whose answer does not depend on how fast the reader is.
//!
//! Until the kernel has a program's unwind tables, it sends a copy of each stack. A copy holds only one stack, and
//! is shortened when the ring is crowded. How many samples that affects depends on the machine's speed and load.
//! So a test waits until the kernel walks the stacks itself, and takes its shares from then on.

use serde_json::Value;

use super::{Profile, Running, Scratch, Signal, in_guest, wait_until};

pub struct SteadyRecording {
    pub whole: Profile,
    /// A span in which the kernel walked the asked share of the stacks.
    pub steady: Profile,
}

/// What a recording had at one of its checkpoints.
#[derive(Clone, Copy, Default)]
struct Checkpoint {
    end_ns: u64,
    in_kernel: u64,
    in_user: u64,
}

impl Scratch {
    /// Records a process that runs for ever, until there is a span in which the kernel walks `kernel_share` of its
    /// stacks. The test fails if none comes.
    pub fn record_until_steady(&self, target: &Running, flags: &[&str], kernel_share: f64) -> SteadyRecording {
        self.record_steady_samples(target, flags, kernel_share, if in_guest() { 100 } else { 500 })
    }

    /// The same, for a span of at least `least_samples`.
    pub fn record_steady_samples(
        &self,
        target: &Running,
        flags: &[&str],
        kernel_share: f64,
        least_samples: u64,
    ) -> SteadyRecording {
        // An emulated CPU takes about a millisecond for a deep walk, and would have no time left at the usual rate.
        let rate = if in_guest() { "199" } else { "1999" };
        let recorder = self.start_recording(&[flags, &["-F", rate, "-p", &target.pid()]].concat());
        let (mut start, mut end, mut known_bytes) = (Checkpoint::default(), Checkpoint::default(), 0);
        wait_until(&format!("the kernel walks {kernel_share} of the stacks"), || {
            let Some(latest) = self.new_checkpoint(&mut known_bytes) else { return false };
            let (in_kernel, in_user) = (latest.in_kernel - start.in_kernel, latest.in_user - start.in_user);
            if in_kernel + in_user < least_samples {
                return false;
            }
            println!("up to {} ns, {in_kernel} more stacks were walked in the kernel and {in_user} not", latest.end_ns);
            // The copies at the start come in a row, so they may all be of one kind of work.
            let is_past_start = start.end_ns > 0 || in_user == 0;
            let is_steady = is_past_start && in_kernel as f64 >= kernel_share * (in_kernel + in_user) as f64;
            *(if is_steady { &mut end } else { &mut start }) = latest;
            is_steady
        });
        recorder.signal(Signal::INT);
        recorder.finish().succeeded();
        let [from, to] = [start, end].map(|checkpoint| format!("{}ns", checkpoint.end_ns));
        SteadyRecording { whole: self.profile(&[]), steady: self.profile(&["--from", &from, "--to", &to]) }
    }

    /// Asking costs a process, which would starve an emulated reader. So this asks only if the file has grown.
    fn new_checkpoint(&self, known_bytes: &mut u64) -> Option<Checkpoint> {
        let bytes = self.path("profile.spent").metadata().unwrap().len();
        if std::mem::replace(known_bytes, bytes) == bytes {
            return None;
        }
        let info: Value = serde_json::from_str(&self.spent(&["info", "--json"]).stdout).ok()?;
        Some(Checkpoint {
            end_ns: info["active"][0]["end_ns"].as_u64()?,
            in_kernel: info["unwound_in_kernel"].as_u64()?,
            in_user: info["unwound_in_user"].as_u64()?,
        })
    }
}

impl SteadyRecording {
    /// Asserts that this share of the stacks is complete in the steady span. So it is from the very first sample,
    /// if the stacks that outgrew their copies are left out.
    #[track_caller]
    pub fn assert_complete(&self, least: f64) {
        self.steady.assert_share(least, |_| true, |row| row.complete);
        self.whole.assert_complete_but_for_copies(least);
    }
}
