//! Stacks of unusual code are whole and right, or count as truncated.

mod assembly;
mod fibers;
mod generated;
mod no_tables;

use crate::support::*;

/// The functions of a row's real frames in user space, from the root.
pub fn calls(row: &Row) -> Vec<&str> {
    let frames = row.stack.iter().filter(|frame| !frame.inline && frame.kind != "kernel");
    frames.map(|frame| frame.function.as_deref().unwrap_or("?")).collect()
}

/// Whether the stack is complete, and has these functions with no others between them.
pub fn has_chain(row: &Row, chain: &[&str]) -> bool {
    row.complete && calls(row).windows(chain.len()).any(|window| window == chain)
}

/// Asserts that the samples in the last function of a chain came through exactly that chain.
#[track_caller]
pub fn assert_chain(profile: &Profile, chain: &[&str]) {
    profile.assert_share(NEARLY_ALL, |row| row.has(chain[chain.len() - 1]), |row| has_chain(row, chain));
}

/// Asserts that no stack with this function counts as complete unless it has the chain.
#[track_caller]
pub fn assert_right_or_truncated(profile: &Profile, function: &str, chain: &[&str]) {
    profile.assert_share(1.0, |row| row.has(function), |row| !row.complete || has_chain(row, chain));
}

/// Whether the kernel has walked a whole stack in the recording that is going on.
fn kernel_has_taken_over(scratch: &Scratch) -> bool {
    let info = serde_json::from_str::<serde_json::Value>(&scratch.spent(&["info", "--json"]).stdout);
    info.is_ok_and(|info| info["unwound_in_kernel"].as_u64().is_some_and(|count| count > 0))
}

fn stop(scratch: &Scratch, recorder: Running) -> Profile {
    recorder.signal(Signal::INT);
    recorder.finish().succeeded();
    scratch.profile(&[])
}

/// Records one kind of stack until the kernel has all that it needs to walk it, however long the reader takes.
fn odd_stacks_until_kernel_takes_over(kind: &str) -> Profile {
    let scratch = Scratch::new();
    let mut workload = Running::start(scratch.command(&c("odd_stacks", &[])).args(["forever", kind]));
    workload.line();
    // At this rate even an emulated reader keeps up with the copies.
    let recorder = scratch.start_recording(&["-F", "49", "-p", &workload.pid()]);
    // Asking costs a process, which would starve an emulated reader, so ask only when there is news.
    let mut known_bytes = 0;
    wait_until("the kernel walks a stack", || {
        let bytes = std::fs::metadata(scratch.path("profile.spent")).unwrap().len();
        std::mem::replace(&mut known_bytes, bytes) != bytes && kernel_has_taken_over(&scratch)
    });
    stop(&scratch, recorder)
}

fn odd_stacks(kind: &str) -> Profile {
    Scratch::new().record(&["--", &c("odd_stacks", &[]), kind])
}
