//! The time adds up, and each part is right.

use std::io::Write;
use std::process::Stdio;
use std::time::{Duration, Instant};

use super::*;

/// Compares the threads with this name to what they read from the kernel's schedstat.
fn assert_matches_schedstat<'a>(profile: &'a Profile, comm: &str) -> Vec<&'a Value> {
    let named: Vec<&Value> = threads(profile).iter().filter(|thread| thread["comm"] == comm).collect();
    assert_eq!(named.len(), 2, "{}", profile.info);
    for thread in &named {
        let own = |figure| profile.figure(&format!("{}-{figure}", thread["tid"]));
        // An emulated CPU that the host has put aside is late for its wake-ups, which schedstat does not see.
        let tolerance = own("wall") * if in_guest() { 0.10 } else { 0.03 } + profile.stolen_ns();
        for part in ["running", "runnable", "wall"] {
            assert_near(&format!("{part} of {thread}"), number(thread, &format!("{part}_ns")), own(part), tolerance);
        }
    }
    named
}

case!(two_spinners_on_one_cpu_are_runnable_half_the_time_and_never_blocked, Both, Root, Tool("cc"));
fn two_spinners_on_one_cpu_are_runnable_half_the_time_and_never_blocked() {
    let profile = record(&Scratch::new(), &[], &["rivals"]);
    for thread in assert_matches_schedstat(&profile, "rival") {
        let wall = number(thread, "wall_ns");
        assert!(number(thread, "runnable_ns") > 0.4 * wall && number(thread, "blocked_ns") < 0.03 * wall, "{thread}");
        let sampled = profile.weight(|row| row.state == "runnable" && thread["tid"] == row.tid);
        assert_near("the sampled delays", sampled, number(thread, "runnable_ns"), 0.01 * wall);
    }
    profile.assert_share(
        0.9,
        |row| row.state == "runnable" && row.comm == "rival",
        |row| row.complete && row.has("rival"),
    );
}

case!(threads_that_migrate_and_exit_match_schedstat, Both, Root, Tool("cc"), Cpus(2));
fn threads_that_migrate_and_exit_match_schedstat() {
    assert_matches_schedstat(&record(&Scratch::new(), &[], &["wanderers"]), "wanderer");
}

case!(threads_that_reuse_a_tid_are_not_charged_the_time_between, Both, Root, Tool("cc"), Tool("unshare"));
fn threads_that_reuse_a_tid_are_not_charged_the_time_between() {
    let scratch = Scratch::new();
    let record = [env!("CARGO_BIN_EXE_spent"), "record", "--off-cpu", "--", &c("waits", &[]), "reuse-a-tid"];
    let ran = run(scratch.command("unshare").args(["--pid", "--fork", "--mount-proc"]).args(record)).succeeded();
    let profile = scratch.profile(&[]);
    assert_ledger_adds_up(&profile);
    assert!(ran.figure("reused") >= 5.0);
    let lives: Vec<f64> = threads(&profile)
        .iter()
        .filter(|thread| thread["comm"] == "brief")
        .map(|thread| number(thread, "wall_ns"))
        .collect();
    assert_eq!(lives.len(), 10, "{}", profile.info);
    assert!((300e6..ran.figure("lives") + 100e6).contains(&lives.iter().sum()), "{lives:?}");
}

case!(on_a_whole_system_every_thread_adds_up_and_idle_is_no_waiter, Guest, Root);
fn on_a_whole_system_every_thread_adds_up_and_idle_is_no_waiter() {
    let profile = Scratch::new().record(&["-a", "--off-cpu", "-d", "1.5"]);
    assert_ledger_adds_up(&profile);
    let is_interrupt = |row: &Row| row.comm == "[interrupts]" && row.state == "running";
    assert!(profile.rows.iter().all(|row| (row.tid != 0 || is_interrupt(row)) && !row.comm.starts_with("swapper")));
    let is_kthreadd = |row: &Row| row.comm == "kthreadd" && row.complete && row.has("kthreadd");
    assert_near("kthreadd's time", profile.weight(is_kthreadd) / profile.count("duration_ns"), 1.0, 0.05);
}

case!(short_and_long_waits_both_get_their_true_share, Both, Root, Tool("cc"));
fn short_and_long_waits_both_get_their_true_share() {
    let profile = record(&Scratch::new(), &[], &["mixed-lengths"]);
    let waited = |function| profile.weight(|row| row.state != "running" && row.has(function));
    let (sampled, true_total) =
        (waited("short_naps") + waited("long_nap"), profile.figure("short_naps") + profile.figure("long_nap"));
    assert_near(
        "the short naps' share",
        waited("short_naps") / sampled,
        profile.figure("short_naps") / true_total,
        0.03,
    );
    let exact = number(&threads(&profile)[0], "blocked_ns");
    assert_near("the sampled total", profile.weight(|row| row.state == "blocked"), exact, exact * 0.01);
}

case!(waits_across_the_start_and_the_end_are_clipped_and_have_their_stacks, Both, Root, Tool("cc"));
fn waits_across_the_start_and_the_end_are_clipped_and_have_their_stacks() {
    let scratch = Scratch::new();
    let mut target = Running::start(scratch.command(&c("waits", &[])).arg("edges").stdin(Stdio::piped()));
    target.line();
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
    assert_ledger_adds_up(&profile);
    let [before, after] = ["before_the_line", "after_the_line"].map(|function| profile.weight(is_blocked_in(function)));
    assert!(before > 1.1e9 && after > 1.1e9, "{before} {after}");
    assert_near("both waits", (before + after) / profile.count("duration_ns"), 1.0, 0.05);
    profile.assert_share(1.0, |row| row.state == "blocked", |row| row.complete && row.has("main"));
    profile.assert_share(0.99, is_blocked_in("before_the_line"), |row| row.reason.as_deref() == Some("pipe"));
}

case!(a_deadlock_shows_its_whole_time_its_stacks_and_its_locks, Both, Root, Tool("cc"));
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
    let recorder = scratch.start_recording(&["--off-cpu", "--paused", "-p", &target.pid()]);
    let mut step = |line: &[u8]| {
        target.child.stdin.as_mut().unwrap().write_all(line).unwrap();
        target.line();
    };
    let info = || scratch.spent(&["info", "--json"]).stdout.parse::<Value>().unwrap_or_default();
    let size = || scratch.path("profile.spent").metadata().unwrap().len();
    let mut at_most = Duration::ZERO;
    for round in 1..=2 {
        step(b"p\n");
        let resumed = Instant::now();
        recorder.signal(Signal::USR1);
        wait_until("it has resumed", || info()["active"].as_array().is_some_and(|spans| spans.len() == round));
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
    }
    recorder.signal(Signal::INT);
    recorder.finish().succeeded();

    let profile = scratch.profile(&[]);
    assert_ledger_adds_up(&profile);
    let active = profile.count("duration_ns");
    assert!(active < at_most.as_nanos() as f64 && profile.info["active"].as_array().unwrap().len() == 2);
    assert_eq!(profile.weight(|row| row.has("while_paused")), 0.0);
    assert!(profile.weight(|row| row.has("while_active")) > 0.3e9);
    assert_near("a wait across the pauses", profile.weight(is_blocked_in("sleeps_throughout")), active, active * 0.001);
    assert!(threads(&profile).iter().all(|thread| number(thread, "wall_ns") == active), "{}", profile.info);
}
