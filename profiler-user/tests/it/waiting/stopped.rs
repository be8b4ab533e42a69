//! A process that is held from outside while it is in a system call.

use std::fs;

use super::*;

/// Lets `hold` stop a process that reads a pipe, and records it from then on.
fn assert_held_by<T>(holder: &str, hold: impl FnOnce(&Scratch, &Running) -> T) {
    let scratch = Scratch::new();
    let mut target = Running::start(&mut scratch.command(&c("held", &[])));
    target.line();
    wait_until("it reads", || fs::read_to_string(format!("/proc/{}/syscall", target.pid())).unwrap().starts_with("0 "));
    let _held = hold(&scratch, &target);
    let profile = scratch.record(&["--off-cpu", "-p", &target.pid(), "-d", "0.2"]);
    profile.assert_share(1.0, is_blocked_in("main"), |row| {
        [&row.reason, &row.syscall, &row.object].map(Option::as_deref) == [Some("stopped"), None, Some(holder)]
    });
}

case!(a_signal_that_stops_a_process_is_the_reason_of_its_wait, Both, Root, Tool("cc"));
fn a_signal_that_stops_a_process_is_the_reason_of_its_wait() {
    assert_held_by("signal", |_, target| {
        target.signal(Signal::STOP);
        let stat = format!("/proc/{}/stat", target.pid());
        wait_until("it stops", || fs::read_to_string(&stat).unwrap().contains(") T "));
    });
}

case!(a_debugger_that_holds_a_process_is_the_reason_of_its_wait, Both, Root, Tool("cc"));
fn a_debugger_that_holds_a_process_is_the_reason_of_its_wait() {
    assert_held_by("debugger", |scratch, target| {
        let mut debugger = Running::start(scratch.command(&c("held", &[])).arg(target.pid()));
        debugger.line();
        debugger
    });
}

case!(the_freezer_that_holds_a_process_is_the_reason_of_its_wait, Guest, Root, Tool("cc"));
fn the_freezer_that_holds_a_process_is_the_reason_of_its_wait() {
    assert_held_by("freezer", |_, target| {
        fs::create_dir_all("/sys/fs/cgroup/frozen").unwrap();
        fs::write("/sys/fs/cgroup/frozen/cgroup.procs", target.pid()).unwrap();
        fs::write("/sys/fs/cgroup/frozen/cgroup.freeze", "1").unwrap();
        let events = || fs::read_to_string("/sys/fs/cgroup/frozen/cgroup.events").unwrap();
        wait_until("it is frozen", || events().contains("frozen 1"));
    });
}
