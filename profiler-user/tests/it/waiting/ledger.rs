//! The time adds up, and each part is right.

use std::io::Write;
use std::process::Stdio;
use std::time::{Duration, Instant};

use super::*;

#[track_caller]
fn pair_named<'a>(profile: &'a Profile, comm: &str) -> Vec<&'a Value> {
    let named: Vec<&Value> = threads(profile).iter().filter(|thread| thread["comm"] == comm).collect();
    assert_eq!(named.len(), 2, "{}", profile.info);
    named
}

case!(two_spinners_on_one_cpu_are_runnable_half_the_time_and_never_blocked, Both, Root, Tool("cc"));
fn two_spinners_on_one_cpu_are_runnable_half_the_time_and_never_blocked() {
    let profile = record(&Scratch::new(), &[], &["rivals"]);
    for thread in pair_named(&profile, "rival") {
        // Half, less what one of them runs alone at either end.
        let wall = number(thread, "wall_ns");
        assert!(number(thread, "runnable_ns") > 0.4 * wall && number(thread, "blocked_ns") < 0.03 * wall, "{thread}");
        // A thread's sampled delays are within a sampling interval of their total, which is under 0.1% here.
        let sampled = profile.weight(|row| row.state == "runnable" && thread["tid"] == row.tid);
        assert_near("the sampled delays", sampled, number(thread, "runnable_ns"), 0.01 * wall);
    }
    // A checkpoint reads a waiting thread's stack from outside, and truncates it if the thread moves on meanwhile.
    profile.assert_share(
        0.9,
        |row| row.state == "runnable" && row.comm == "rival",
        |row| row.complete && row.has("rival"),
    );
}

case!(threads_that_migrate_and_exit_match_schedstat, Both, EachArch, Root, Tool("cc"), Cpus(2));
fn threads_that_migrate_and_exit_match_schedstat() {
    pair_named(&record(&Scratch::new(), &[], &["wanderers"]), "wanderer");
}

case!(threads_that_reuse_a_tid_are_not_charged_the_time_between, Both, Root, Tool("cc"), Tool("unshare"));
fn threads_that_reuse_a_tid_are_not_charged_the_time_between() {
    let scratch = Scratch::new();
    let record = [env!("CARGO_BIN_EXE_spent"), "record", "--off-cpu", "--", &c("waits", &[]), "reuse-a-tid"];
    let ran = run(scratch.command("unshare").args(["--pid", "--fork", "--mount-proc"]).args(record)).succeeded();
    let profile = scratch.profile(&[]);
    // An ID is free only once its thread is reaped, which a slow machine may not have done yet.
    assert!(ran.figure("reused") >= 5.0);
    let lives: Vec<f64> = threads(&profile)
        .iter()
        .filter(|thread| thread["comm"] == "brief")
        .map(|thread| number(thread, "wall_ns"))
        .collect();
    assert_eq!(lives.len(), 10, "{}", profile.info);
    // Each sleeps for 30 ms, and its exit goes on after the join. The gaps between them would add 360 ms.
    assert!((300e6..ran.figure("lives") + 100e6).contains(&lives.iter().sum()), "{lives:?}");
}

case!(on_a_whole_system_every_thread_matches_schedstat_and_idle_is_no_waiter, Guest, Root);
fn on_a_whole_system_every_thread_matches_schedstat_and_idle_is_no_waiter() {
    let before = Schedstats::of_machine();
    let profile = Scratch::new().record(&["-a", "--off-cpu", "-F", "199", "-d", "1.5"]);
    before.assert_ledger_is_within(&Schedstats::of_machine(), &profile);
    assert!(threads(&profile).iter().all(|thread| thread["tid"] != 0));
    let is_interrupt = |row: &Row| row.comm == "[interrupts]" && row.state == "running";
    assert!(profile.rows.iter().all(|row| (row.tid != 0 || is_interrupt(row)) && !row.comm.starts_with("swapper")));
    let is_kthreadd = |row: &Row| row.comm == "kthreadd" && row.complete && row.has("kthreadd");
    // It may run for a moment, to start a worker.
    assert_near("kthreadd's time", profile.weight(is_kthreadd) / profile.count("duration_ns"), 1.0, 0.05);
}

case!(short_and_long_waits_both_get_their_true_share, Both, Root, Tool("cc"));
fn short_and_long_waits_both_get_their_true_share() {
    let profile = Scratch::new().record(&["--off-cpu", "--", &c("waits", &[]), "mixed-lengths"]);
    assert_ledger_differs_only_by_longer_delays(&profile);
    let waited = |function| profile.weight(|row| row.state != "running" && row.has(function));
    let (sampled, true_total) =
        (waited("short_naps") + waited("long_nap"), profile.figure("short_naps") + profile.figure("long_nap"));
    // The workload takes a nap for the time that its CPU clock did not count. That puts the edges of each of
    // the 4,000 short naps a few microseconds from where the hooks see them.
    assert_near(
        "the short naps' share",
        waited("short_naps") / sampled,
        profile.figure("short_naps") / true_total,
        0.03,
    );
    let exact = number(&threads(&profile)[0], "blocked_ns");
    // The sampled waits are within a sampling interval of their total, which is about 0.1% here.
    assert_near("the sampled total", profile.weight(|row| row.state == "blocked"), exact, exact * 0.01);
}

case!(waits_across_the_start_and_the_end_are_clipped_and_have_their_stacks, Both, Root, Tool("cc"));
fn waits_across_the_start_and_the_end_are_clipped_and_have_their_stacks() {
    let scratch = Scratch::new();
    let mut target = Running::start(scratch.command(&c("waits", &[])).arg("edges").stdin(Stdio::piped()));
    target.line();
    let schedstats = Schedstats::of_process(&target.pid());
    let recorder = scratch.start_recording(&["--off-cpu", "-p", &target.pid()]);
    // Longer than a second, so that each wait is also written while it is going on.
    let a_while = Duration::from_millis(1200);
    std::thread::sleep(a_while);
    target.child.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
    target.line();
    std::thread::sleep(a_while);
    recorder.signal(Signal::INT);
    recorder.finish().succeeded();

    let profile = scratch.profile(&[]);
    schedstats.assert_ledger_is_within(&Schedstats::of_process(&target.pid()), &profile);
    let [before, after] = ["before_the_line", "after_the_line"].map(|function| profile.weight(is_blocked_in(function)));
    // The test's sleeps start a moment before the waits do.
    assert!(before > 1.1e9 && after > 1.1e9, "{before} {after}");
    // It is blocked nowhere else, but for page faults as it prints its line.
    let blocked = number(&threads(&profile)[0], "blocked_ns");
    assert_near("both waits", before + after, blocked, 0.02 * blocked);
    profile.assert_share(1.0, |row| row.state == "blocked", |row| row.complete && row.has("main"));
    profile.assert_share(NEARLY_ALL, is_blocked_in("before_the_line"), |row| row.reason.as_deref() == Some("pipe"));
}

case!(a_deadlock_shows_its_whole_time_its_stacks_and_its_locks, Both, EachArch, Root, Tool("cc"));
fn a_deadlock_shows_its_whole_time_its_stacks_and_its_locks() {
    let scratch = Scratch::new();
    let mut target = Running::start(scratch.command(&c("waits", &[])).arg("deadlock"));
    target.line();
    let profile = scratch.record(&["--off-cpu", "-p", &target.pid(), "-d", "2"]);
    assert!(profile.count("duration_ns") >= 2e9);
    for (function, lock) in [("wants_pears", "pears"), ("wants_apples", "apples")] {
        assert_eq!(profile.weight(is_blocked_in(function)), profile.count("duration_ns"));
        profile.assert_share(1.0, is_blocked_in(function), |row| {
            let words = [&row.reason, &row.syscall, &row.object].map(Option::as_deref);
            row.complete && row.has("lock_both") && words == [Some("lock"), Some("futex"), Some(lock)]
        });
    }
}

case!(paused_time_is_in_no_total, Both, Root, Tool("cc"));
fn paused_time_is_in_no_total() {
    let scratch = Scratch::new();
    let mut target = Running::start(scratch.command(&c("waits", &[])).arg("pauses").stdin(Stdio::piped()));
    target.line();
    let pid = target.pid();
    let schedstats = Schedstats::of_process(&pid);
    let recorder = scratch.start_recording(&["--off-cpu", "--paused", "-p", &pid]);
    let mut step = |line: &[u8]| {
        target.child.stdin.as_mut().unwrap().write_all(line).unwrap();
        target.line();
    };
    let info = || scratch.spent(&["info", "--json"]).stdout.parse::<Value>().unwrap_or_default();
    let size = || scratch.path("profile.spent").metadata().unwrap().len();
    let (mut at_most, mut ran_while_active) = (Duration::ZERO, 0.0);
    for round in 1..=2 {
        step(b"p\n");
        let resumed = Instant::now();
        recorder.signal(Signal::USR1);
        wait_until("it has resumed", || info()["active"].as_array().is_some_and(|spans| spans.len() == round));
        let ran_before = Schedstats::of_process(&pid).running_ns();
        step(b"a\n");
        recorder.signal(Signal::USR2);
        wait_until("a flush adds no time", || {
            let (before, size_before) = (info()["duration_ns"].clone(), size());
            wait_until("it flushes", || size() > size_before);
            // A flush is several writes, and only the next flush shows that this one is whole.
            std::thread::sleep(Duration::from_millis(200));
            let size_between = size();
            wait_until("it flushes again", || size() > size_between);
            info()["duration_ns"] == before
        });
        at_most += resumed.elapsed();
        ran_while_active += Schedstats::of_process(&pid).running_ns() - ran_before;
    }
    recorder.signal(Signal::INT);
    recorder.finish().succeeded();

    let profile = scratch.profile(&[]);
    schedstats.assert_ledger_is_within(&Schedstats::of_process(&pid), &profile);
    let active = profile.count("duration_ns");
    assert!(active < at_most.as_nanos() as f64 && profile.info["active"].as_array().unwrap().len() == 2);
    assert_eq!(profile.weight(|row| row.has("while_paused")), 0.0);
    // Each step spins for 100 ms and sleeps for 100 ms. How many samples an emulated timer skips is up to the host.
    assert!(profile.weight(|row| row.has("while_active") && row.state == "running") > 0.0);
    let slept = profile.weight(|row| row.has("while_active") && row.state != "running");
    assert!(slept > 0.19e9, "{slept}");
    // Booking either of the paused steps would add 100 ms.
    let main = threads(&profile).iter().find(|thread| thread["tid"] == thread["pid"]).unwrap();
    profile.assert_cpu_time("the running time", number(main, "running_ns"), ran_while_active, 50e6);
    // Each piece of the wait is rounded as it is written.
    assert_near("a wait across the pauses", profile.weight(is_blocked_in("sleeps_throughout")), active, active * 0.001);
}
