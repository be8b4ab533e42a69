//! Code that a runtime generates, named through perf maps and jitdumps.

use super::*;
use crate::processes::{start_stepped, step, stop};

fn is_generated(row: &Row) -> bool {
    row.stack.last().is_some_and(|leaf| leaf.kind == "jit")
}

fn remove_map(profile: &Profile) {
    let _ = fs::remove_file(format!("/tmp/perf-{}.map", profile.figure("pid")));
}

fn record(arguments: &[&str]) -> Profile {
    let profile = Scratch::new().record(&[&["--", &c("generated", &[])], arguments].concat());
    remove_map(&profile);
    profile
}

/// Each of the two functions runs for the same time.
#[track_caller]
fn assert_halves(profile: &Profile) {
    profile.assert_share(1.0, is_generated, |row| row.has("first one") || row.has("second one"));
    profile.assert_true_share(0.5, is_generated, |row| row.has("first one"));
}

case!(a_perf_map_that_grows_with_torn_and_bad_lines_gives_names, Host, Root, Tool("cc"));
fn a_perf_map_that_grows_with_torn_and_bad_lines_gives_names() {
    assert_halves(&record(&["map", "first one", "second one"]));
}

case!(a_jitdump_names_an_address_by_the_time_of_the_sample, Host, Root, Tool("cc"));
fn a_jitdump_names_an_address_by_the_time_of_the_sample() {
    assert_halves(&record(&["dump", "first one", "second one"]));
}

case!(
    a_container_has_its_own_perf_map_under_its_own_pid,
    Host,
    Root,
    Tool("cc"),
    Check(lacks_overlayfs),
    Tool("unshare"),
    Tool("mount"),
    Tool("pivot_root")
);
fn a_container_has_its_own_perf_map_under_its_own_pid() {
    let prepare = format!("cp {} $ROOT$HERE/app", c("generated", &[]));
    let profile = record_in_container(&Scratch::new(), &prepare, "./app map 'first one' 'second one'");
    assert_eq!(profile.figure("pid"), 1.0);
    assert_halves(&profile);
}

case!(a_perf_map_that_is_a_fifo_or_a_link_is_not_read, Host, Root, Tool("cc"));
fn a_perf_map_that_is_a_fifo_or_a_link_is_not_read() {
    for mode in ["fifo", "link"] {
        let profile = record(&[mode, "private"]);
        profile.assert_share(1.0, is_generated, |row| row.stack.last().unwrap().function.is_none());
        assert!(remedy(&profile, "[jit]").contains("perf-PID.map"));
    }
}

case!(a_name_that_lies_far_past_the_limit_replaces_the_old_one, Host, Root, Tool("cc"));
fn a_name_that_lies_far_past_the_limit_replaces_the_old_one() {
    record(&["huge", "early", "late"]).assert_share(1.0, is_generated, |row| row.has("late"));
}

case!(a_last_line_with_no_newline_gives_its_name, Host, Root, Tool("cc"));
fn a_last_line_with_no_newline_gives_its_name() {
    record(&["unended", "old", "new"]).assert_share(1.0, is_generated, |row| row.has("new"));
}

case!(a_forked_child_has_the_names_in_its_parents_map, Host, Root, Tool("cc"));
fn a_forked_child_has_the_names_in_its_parents_map() {
    let profile = record(&["fork", "inherited"]);
    profile.assert_share(1.0, is_generated, |row| row.has("inherited") && f64::from(row.pid) != profile.figure("pid"));
}

/// Removes a workload's perf map when the test ends.
struct MapOf(String);

impl Drop for MapOf {
    fn drop(&mut self) {
        let _ = fs::remove_file(format!("/tmp/perf-{}.map", self.0));
    }
}

case!(a_worker_that_was_forked_before_the_recording_has_its_parents_names, Host, Root, Tool("cc"));
fn a_worker_that_was_forked_before_the_recording_has_its_parents_names() {
    let scratch = Scratch::new();
    let mut server = start_stepped(scratch.command(&c("generated", &[])).args(["worker", "inherited"]));
    let _map = MapOf(server.pid());
    let worker = step(&mut server).replace("child ", "");
    let recorder = scratch.start_recording(&["-p", &worker]);
    step(&mut server);
    stop(&scratch, recorder).assert_share(1.0, is_generated, |row| row.has("inherited"));
}

case!(symbolize_reads_a_later_perf_map_only_of_the_same_process, Host, Root, Tool("cc"));
fn symbolize_reads_a_later_perf_map_only_of_the_same_process() {
    for (then, name) in [("stays", Some("late")), ("exits", Some("late")), ("execs", None)] {
        let scratch = Scratch::new();
        let mut target = start_stepped(scratch.command(&c("generated", &[])).args(["later", "late"]));
        let _map = MapOf(target.pid());
        let recorder = scratch.start_recording(&["-p", &target.pid()]);
        step(&mut target);
        stop(&scratch, recorder).assert_share(1.0, is_generated, |row| !row.has("late"));
        assert_eq!(step(&mut target), "published 1");
        match then {
            "exits" => drop(target.child.wait().unwrap()),
            "execs" => assert_eq!(step(&mut target), "executed"),
            _ => {}
        }
        scratch.spent(&["symbolize"]).succeeded();
        let has_name = |row: &Row| row.stack.last().unwrap().function.as_deref() == name;
        scratch.profile(&[]).assert_share(1.0, is_generated, has_name);
    }
}

case!(node_is_named_with_either_flag_and_asked_for_one_without, Host, Root, Tool("node"));
fn node_is_named_with_either_flag_and_asked_for_one_without() {
    let script = "function hot() { let x = 0; for (let i = 0; i < 1e6; i++) x ^= i; return x; }
        console.log('pid ' + process.pid); const end = process.cpuUsage().user + 400000;
        while (process.cpuUsage().user < end) hot();";
    for flag in ["--perf-basic-prof", "--perf-prof"] {
        let profile = Scratch::new().record(&["--no-runtimes", "--", "node", flag, "-e", script]);
        remove_map(&profile);
        // The rest is the script's own loop, and Node's start-up.
        profile.assert_share(0.9, is_generated, |row| {
            row.stack.last().unwrap().function.as_ref().is_some_and(|name| name.contains("hot"))
        });
    }
    let profile = Scratch::new().record(&["--no-runtimes", "--", "node", "-e", script]);
    assert!(remedy(&profile, "[jit]").contains("--perf-basic-prof"));
}
