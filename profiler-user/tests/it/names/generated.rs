//! Code that a runtime generates, named through perf maps and jitdumps.

use super::*;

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
    profile.assert_share(0.99, is_generated, |row| row.has("first one") || row.has("second one"));
    for name in ["first one", "second one"] {
        profile.assert_share(0.3, is_generated, |row| row.has(name));
    }
}

case!(a_perf_map_that_grows_with_torn_and_bad_lines_gives_names, Host, Root, Tool("cc"));
fn a_perf_map_that_grows_with_torn_and_bad_lines_gives_names() {
    assert_halves(&record(&["map", "first one", "second one"]));
}

case!(a_jitdump_names_an_address_by_the_time_of_the_sample, Host, Root, Tool("cc"));
fn a_jitdump_names_an_address_by_the_time_of_the_sample() {
    assert_halves(&record(&["dump", "first one", "second one"]));
}

case!(a_container_has_its_own_perf_map_under_its_own_pid, Host, Root, Tool("cc"), Check(lacks_overlayfs));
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

case!(a_perf_map_past_the_limit_gives_its_first_names_and_a_warning, Host, Root, Tool("cc"), Tool("prlimit"));
fn a_perf_map_past_the_limit_gives_its_first_names_and_a_warning() {
    let scratch = Scratch::new();
    let capped = ["--data=200000000", "--cpu=20", env!("CARGO_BIN_EXE_spent"), "record", "--", &c("generated", &[])];
    let recorder = run(scratch.command("prlimit").args(capped).args(["huge", "early", "late"])).succeeded();
    let profile = Profile { recorder: Some(recorder), ..scratch.profile(&[]) };
    remove_map(&profile);
    profile.assert_share(0.3, is_generated, |row| row.has("early"));
    profile.assert_share(0.3, is_generated, |row| row.stack.last().unwrap().function.is_none());
    assert!(profile.info["warnings"].to_string().contains("too large to read whole"), "{}", profile.info);
}

case!(node_is_named_with_either_flag_and_asked_for_one_without, Host, Root, Tool("node"));
fn node_is_named_with_either_flag_and_asked_for_one_without() {
    let script = "function hot() { let x = 0; for (let i = 0; i < 1e6; i++) x ^= i; return x; }
        console.log('pid ' + process.pid); while (process.cpuUsage().user < 400000) hot();";
    for flag in ["--perf-basic-prof", "--perf-prof"] {
        let profile = Scratch::new().record(&["--", "node", flag, "-e", script]);
        remove_map(&profile);

        profile.assert_share(0.8, is_generated, |row| {
            row.stack.last().unwrap().function.as_ref().is_some_and(|name| name.contains("hot"))
        });
    }
    let profile = Scratch::new().record(&["--", "node", "-e", script]);
    assert!(remedy(&profile, "[jit]").contains("--perf-basic-prof"));
}
