//! Processes that are short, fork, exec, or change what they have mapped.

use std::collections::HashSet;
use std::io::Write;
use std::process::Stdio;

use crate::support::*;

/// Whether the instruction is the workload's own, and not the loader's, libc's or the kernel's.
/// Shares are taken among these, since starting up takes more of the run on a slower machine.
fn is_in_workload(row: &Row) -> bool {
    let leaf = row.stack.last().unwrap();
    leaf.module.as_ref().is_some_and(|module| module.ends_with("/lives"))
}

/// A sample of a process whose mappings were unknown would be in no module, and so escape [`is_in_workload`].
#[track_caller]
fn assert_all_code_is_known(profile: &Profile) {
    let is_unknown = |frame: &Frame| frame.module.as_deref() == Some("[unknown]");
    let in_user_mode = |row: &Row| row.stack.last().unwrap().kind != "kernel";
    profile.assert_share(1.0, in_user_mode, |row| !row.stack.iter().any(is_unknown));
}

/// Asserts that all the workload's own time is in `function`, with whole stacks.
/// `main` itself may get a sample, or a few where emulation makes its first run slow.
#[track_caller]
fn assert_time_is_in(profile: &Profile, function: &str, is_right_task: impl Fn(&Row) -> bool) {
    assert_all_code_is_known(profile);
    profile.assert_share(0.95, is_in_workload, |row| row.has(function));
    let is_right = |row: &Row| row.complete && row.passes(&["main", function]) && is_right_task(row);
    profile.assert_share(1.0, |row| row.has(function), is_right);
}

case!(processes_of_15_ms_are_complete_and_named, Both, Root, Tool("cc"));
fn processes_of_15_ms_are_complete_and_named() {
    let count = if in_guest() { 30 } else { 100 };
    let profile = Scratch::new().record(&["--", &c("lives", &[]), "many", &count.to_string()]);
    assert_time_is_in(&profile, "work", |_| true);
    let pids: HashSet<u32> = profile.rows.iter().filter(|row| row.has("work")).map(|row| row.pid).collect();
    // A virtual CPU that stalls gives no samples meanwhile, and may so skip a process whole.
    let sum =
        |key: &str| profile.info["cpus"].as_array().unwrap().iter().map(|cpu| cpu[key].as_f64().unwrap()).sum::<f64>();
    let sampled_share = (sum("event_seen") / sum("event_count")).min(1.0);
    let skipped_at_most = 0.05 + 2.0 * (1.0 - sampled_share);
    assert!(pids.len() as f64 >= f64::from(count) * (1.0 - skipped_at_most), "{} processes", pids.len());
}

case!(a_fork_without_exec_keeps_its_parents_mappings, Both, Root, Tool("cc"));
fn a_fork_without_exec_keeps_its_parents_mappings() {
    assert_time_is_in(&Scratch::new().record(&["--", &c("lives", &[]), "fork"]), "after_fork", |_| true);
}

case!(an_exec_from_a_thread_is_followed, Both, EachArch, Root, Tool("cc"));
fn an_exec_from_a_thread_is_followed() {
    let profile = Scratch::new().record(&["--", &c("lives", &[]), "exec-from-thread"]);
    assert_time_is_in(&profile, "work", |row| row.tid == row.pid);
}

case!(threads_resolve_after_the_main_thread_has_exited, Both, Root, Tool("cc"));
fn threads_resolve_after_the_main_thread_has_exited() {
    let scratch = Scratch::new();
    let target = Running::start(scratch.command(&c("lives", &[])).arg("main-exits"));
    let status = format!("/proc/{}/status", target.pid());
    wait_until("the main thread exits", || std::fs::read_to_string(&status).unwrap().contains("State:\tZ"));
    let profile = scratch.record(&["-p", &target.pid(), "-d", "0.5"]);
    profile.assert_share(1.0, |_| true, |row| row.complete && row.has("outlive_main"));
}

case!(a_library_that_takes_anothers_address_has_its_own_time, Both, Root, Tool("cc"));
fn a_library_that_takes_anothers_address_has_its_own_time() {
    let plugin =
        |name, bytes| c("plugin", &["-shared", "-fPIC", &format!("-DNAME={name}"), &format!("-DFRAME_BYTES={bytes}")]);
    let (first, second) = (plugin("in_first", 200), plugin("in_other", 600));
    let profile = Scratch::new().record(&["--", &c("lives", &[]), "plugins", &first, &second]);
    assert_eq!(profile.figure("same-address"), 1.0);
    let (in_first, in_other) = (profile.weight(|row| row.has("in_first")), profile.weight(|row| row.has("in_other")));
    for (plugin, sampled) in [(&first, in_first), (&second, in_other)] {
        // A stalled CPU only loses samples. Time that went to the wrong one would take that past its own clock.
        let most = 1.1 * profile.figure(plugin) + profile.stolen_ns();
        assert!(sampled > 0.0 && sampled <= most, "{plugin} has {sampled} ns, and ran for at most {most}");
    }
    let is_in_plugin = |row: &Row| row.has("in_first") || row.has("in_other");
    profile.assert_share(
        1.0,
        |row| is_in_plugin(row) && row.complete,
        |row| row.passes(&["main", "call_plugin", "entry"]),
    );
    // Its walks are truncated until the recorder has heard of the new mapping, however long that takes.
    assert!(profile.weight(|row| row.has("in_other") && row.complete) > 0.0);
}

case!(a_pid_target_follows_new_children_and_ends_with_the_last, Both, Root, Tool("cc"));
fn a_pid_target_follows_new_children_and_ends_with_the_last() {
    let scratch = Scratch::new();
    let mut target = Running::start(scratch.command(&c("lives", &[])).arg("late-child").stdin(Stdio::piped()));
    target.line();
    let recorder = scratch.start_recording(&["-p", &target.pid()]);
    target.child.stdin.take().unwrap().write_all(b"\n").unwrap();
    recorder.finish().succeeded();
    assert_time_is_in(&scratch.profile(&[]), "after_fork", |row| row.pid != target.child.id());
}

case!(a_pid_namespace_is_a_whole_system_with_its_own_numbers, Both, Root, Tool("cc"), Tool("unshare"));
fn a_pid_namespace_is_a_whole_system_with_its_own_numbers() {
    let (scratch, program) = (Scratch::new(), c("lives", &[]));
    let _outsider = Running::start(scratch.command(&c("spinners", &[])).arg("outsider:0"));
    let record = [env!("CARGO_BIN_EXE_spent"), "record", "-a", "-F", "99", "--off-cpu", "--"];
    let own_namespace = ["--pid", "--fork", "--mount-proc"];
    let nested = ["unshare", "--pid", "--fork", &program, "work", "300"];
    run(scratch.command("unshare").args(own_namespace).args(record).args(nested)).succeeded();
    let profile = scratch.profile(&[]);
    profile.assert_share(1.0, |_| true, |row| row.pid < 100 && row.comm != "outsider");
    // A runnable thread may move on while its stack is read, which truncates that stack.
    // How many copies a crowded ring shortens depends on the reader's speed.
    let is_whole = |row: &Row| row.complete || row.cut.as_deref() == Some("copy-limit");
    profile.assert_share(1.0, |row| row.has("work") && row.state == "running", |row| is_whole(row) && row.pid > 1);
    assert!(profile.weight(|row| row.passes(&["main", "work"])) > 0.0);
}
