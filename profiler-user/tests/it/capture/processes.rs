//! Processes that are short, fork, exec, or change what they have mapped.

use std::collections::HashSet;
use std::io::Write;
use std::process::Stdio;

use crate::support::*;

case!(processes_of_15_ms_are_complete_and_named, Both, Root, Tool("cc"));
fn processes_of_15_ms_are_complete_and_named() {
    let count = if in_guest() { 30 } else { 200 };
    let profile = Scratch::new().record(&["--", &c("lives", &[]), "many", &count.to_string()]);
    let is_named = |row: &Row| row.stack.last().is_some_and(|frame| frame.function.is_some());
    profile.assert_share(0.95, |_| true, |row| row.complete);
    profile.assert_share(1.0, |row| row.has("work"), |row| row.complete && row.has("main"));
    if !in_guest() {
        profile.assert_share(0.95, |_| true, |row| row.complete && is_named(row));
    }
    let pids: HashSet<u32> = profile.rows.iter().filter(|row| row.has("work")).map(|row| row.pid).collect();
    assert!(pids.len() >= count * 95 / 100, "{} processes", pids.len());
}

case!(a_fork_without_exec_keeps_its_parents_mappings, Both, Root, Tool("cc"));
fn a_fork_without_exec_keeps_its_parents_mappings() {
    let profile = Scratch::new().record(&["--", &c("lives", &[]), "fork"]);
    profile.assert_share(0.7, |_| true, |row| row.complete && row.passes(&["main", "after_fork"]));
}

case!(an_exec_from_a_thread_is_followed, Both, Root, Tool("cc"));
fn an_exec_from_a_thread_is_followed() {
    let profile = Scratch::new().record(&["--", &c("lives", &[]), "exec-from-thread"]);
    profile.assert_share(0.6, |_| true, |row| row.complete && row.passes(&["main", "work"]) && row.tid == row.pid);
}

case!(threads_resolve_after_the_main_thread_has_exited, Both, Root, Tool("cc"));
fn threads_resolve_after_the_main_thread_has_exited() {
    let scratch = Scratch::new();
    let target = Running::start(scratch.command(&c("lives", &[])).arg("main-exits"));
    let maps = format!("/proc/{}/maps", target.pid());
    wait_until("the main thread exits", || std::fs::read(&maps).unwrap().is_empty());
    let profile = scratch.record(&["-p", &target.pid(), "-d", "0.5"]);
    profile.assert_share(0.99, |_| true, |row| row.complete && row.has("outlive_main"));
}

case!(a_library_that_takes_anothers_address_has_its_own_time, Both, Root, Tool("cc"));
fn a_library_that_takes_anothers_address_has_its_own_time() {
    let plugin =
        |name, bytes| c("plugin", &["-shared", "-fPIC", &format!("-DNAME={name}"), &format!("-DFRAME_BYTES={bytes}")]);
    let (first, second) = (plugin("in_first", 200), plugin("in_other", 600));
    let profile = Scratch::new().record(&["--", &c("lives", &[]), "plugins", &first, &second]);
    assert_eq!(profile.figure("same-address"), 1.0);
    let (in_first, in_other) = (profile.weight(|row| row.has("in_first")), profile.weight(|row| row.has("in_other")));
    assert_near("the second's share", in_other / (in_first + in_other), 0.5, 0.1);
    let is_in_plugin = |row: &Row| row.has("in_first") || row.has("in_other");
    profile.assert_share(
        1.0,
        |row| is_in_plugin(row) && row.complete,
        |row| row.passes(&["main", "call_plugin", "entry"]),
    );
    profile.assert_share(0.7, |row| row.has("in_other"), |row| row.complete);
}

case!(a_pid_target_follows_new_children_and_ends_with_the_last, Both, Root, Tool("cc"));
fn a_pid_target_follows_new_children_and_ends_with_the_last() {
    let scratch = Scratch::new();
    let mut target = Running::start(scratch.command(&c("lives", &[])).arg("late-child").stdin(Stdio::piped()));
    target.line();
    let recorder = scratch.start_recording(&["-p", &target.pid()]);
    target.child.stdin.take().unwrap().write_all(b"\n").unwrap();
    recorder.finish().succeeded();
    scratch.profile(&[]).assert_share(0.8, |_| true, |row| row.has("after_fork") && row.pid != target.child.id());
}

case!(a_pid_namespace_is_a_whole_system_with_its_own_numbers, Both, Root, Tool("cc"), Tool("unshare"));
fn a_pid_namespace_is_a_whole_system_with_its_own_numbers() {
    let (scratch, program) = (Scratch::new(), c("lives", &[]));
    let _outsider = Running::start(scratch.command(&c("spinners", &[])).arg("outsider:0"));
    let record = [env!("CARGO_BIN_EXE_spent"), "record", "-a", "-F", "499", "--off-cpu", "--"];
    let own_namespace = ["--pid", "--fork", "--mount-proc"];
    let nested = ["unshare", "--pid", "--fork", &program, "work", "300"];
    run(scratch.command("unshare").args(own_namespace).args(record).args(nested)).succeeded();
    let profile = scratch.profile(&[]);
    profile.assert_share(1.0, |_| true, |row| row.pid < 100 && row.comm != "outsider");
    profile.assert_share(1.0, |row| row.has("work"), |row| row.complete && row.pid > 1);
}
