//! `--no-kernel` and `--mode`.

use crate::support::*;

/// `copy` has the kernel clear 256 KiB at each call. The rest of its time goes to entering and leaving the kernel.
const COPY_IN_KERNEL: f64 = 0.8;

/// The workload runs for a set CPU time, so a slow machine gets as many samples of it.
fn record_busy(scratch: &Scratch, flags: &[&str]) -> Profile {
    scratch.record(&[flags, &["--", &c("copier", &[])]].concat())
}

/// A task that has no user stack, in the middle of an exec or an exit, keeps one `[kernel]` frame.
fn has_kernel_frames(row: &Row) -> bool {
    row.stack.iter().any(|frame| frame.kind == "kernel") && !(row.stack.len() == 1 && row.has("[kernel]"))
}

case!(the_views_drop_kernel_frames_and_keep_the_total, Host, Root, Tool("cc"));
fn the_views_drop_kernel_frames_and_keep_the_total() {
    let scratch = Scratch::new();
    let all = record_busy(&scratch, &[]);
    all.assert_share(COPY_IN_KERNEL, |row| row.has("copy"), |row| row.complete && row.has("do_syscall_64"));

    let without = scratch.profile(&["--no-kernel"]);
    without.assert_share(1.0, |_| true, |row| !has_kernel_frames(row));
    assert_eq!(without.weight(|_| true), all.weight(|_| true));

    let user = scratch.profile(&["--mode", "user"]);
    assert_eq!(user.weight(|_| true), all.weight(|row| row.stack.iter().all(|frame| frame.kind != "kernel")));
    assert_eq!(user.weight(|_| true) + scratch.profile(&["--mode", "kernel"]).weight(|_| true), all.weight(|_| true));
}

case!(record_drops_kernel_frames_and_keeps_their_time, Both, Root, Tool("cc"));
fn record_drops_kernel_frames_and_keeps_their_time() {
    let scratch = Scratch::new();
    let profile = record_busy(&scratch, &["--no-kernel"]);
    profile.assert_share(1.0, |_| true, |row| !has_kernel_frames(row));
    let in_copy = |profile: &Profile| profile.weight(|row| row.has("copy"));
    assert!(in_copy(&scratch.profile(&["--mode", "kernel"])) > COPY_IN_KERNEL * in_copy(&profile));
}

case!(record_keeps_only_the_mode_that_it_is_given, Both, Root, Tool("cc"));
fn record_keeps_only_the_mode_that_it_is_given() {
    let scratch = Scratch::new();
    let in_kernel = |row: &Row| row.stack.last().unwrap().kind == "kernel";
    record_busy(&scratch, &["--mode", "user"]).assert_share(1.0, |_| true, |row| !in_kernel(row));
    record_busy(&scratch, &["--mode", "kernel"]).assert_share(1.0, |_| true, in_kernel);
}

case!(with_kernel_addresses_hidden_it_records_and_says_so, Guest, Root, Tool("cc"));
fn with_kernel_addresses_hidden_it_records_and_says_so() {
    let _hidden = Setting::change("/proc/sys/kernel/kptr_restrict", "2");
    let scratch = Scratch::new();
    let profile = record_busy(&scratch, &["--off-cpu"]);
    profile.assert_share(NEARLY_ALL, |row| row.state == "running" && row.has("compute"), |row| row.complete);
    profile.assert_share(
        1.0,
        |_| true,
        |row| row.stack.iter().all(|frame| frame.kind != "kernel" || frame.is("[kernel]")),
    );
    assert!(scratch.spent(&["info"]).stdout.contains("kptr_restrict"));
}
