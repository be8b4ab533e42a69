//! Samples of `cycles` stand for the right time. The arm64 guest's counter also counts while its CPU is idle.

use crate::support::*;

fn lacks_pmu() -> Option<String> {
    let said = Scratch::new().spent(&["events"]).stdout;
    said.contains("use cpu-clock").then(|| "this machine has no PMU to count cycles".to_owned())
}

/// The sampled time of `work`, over the time that its threads' own clocks gave it.
fn sampled_over_own(arguments: &[&str]) -> f64 {
    let profile = Scratch::new().record(&[&["--", &c("duty", &[])], arguments].concat());
    assert_eq!(profile.info["event"], "cycles");
    profile.weight(|row| row.has("work")) / profile.figure("work")
}

// Each sleep is long enough for the guest's kernel to throttle the idle CPU's samples.
case!(a_thread_that_is_mostly_idle_gets_its_own_time, Arm64, Root, Tool("cc"), Check(lacks_pmu));
fn a_thread_that_is_mostly_idle_gets_its_own_time() {
    // Each burst can gain or lose a sample: that is 2% over 100 bursts. The rest is for an emulator's late interrupts.
    assert_near("the ratio", sampled_over_own(&["bursts", "100"]), 1.0, 0.15);
}

case!(short_threads_get_their_own_time, Arm64, Root, Tool("cc"), Check(lacks_pmu));
fn short_threads_get_their_own_time() {
    // Each of them can gain or lose one of its two samples, which over 256 threads is 2%, and an emulator's far more.
    assert_near("the ratio", sampled_over_own(&["threads", "256"]), 1.0, 0.25);
}

// It takes every counter of the machine, so it needs one of its own.
case!(when_others_hold_every_counter_the_default_falls_back, Arm64, Root, Tool("cc"), Check(lacks_pmu));
fn when_others_hold_every_counter_the_default_falls_back() {
    let scratch = Scratch::new();
    let mut holder = Running::start(scratch.command(&c("duty", &[])).args(["hold", "0"]));
    holder.line();
    let profile = scratch.record(&["--", "true"]);
    assert_eq!(profile.info["event"], "cpu-clock");
    let said = profile.recorder.unwrap().stderr;
    assert!(said.contains("other programs hold every hardware counter"), "{said}");
    let refused = scratch.spent(&["record", "-e", "cycles", "--", "true"]);
    assert!(refused.status != 0 && refused.stderr.contains("hold every hardware counter"), "{}", refused.stderr);
}
