//! The ledger, waits, wakers and system calls.

mod causes;
mod crowds;
mod ledger;
mod stopped;
mod syscalls;

use serde_json::Value;

use crate::support::*;

/// Records one mode of the workload with `--off-cpu`, and checks what holds for every recording.
fn record(scratch: &Scratch, flags: &[&str], mode: &[&str]) -> Profile {
    let profile = scratch.record(&[&["--off-cpu"], flags, &["--", &c("waits", &[])], mode].concat());
    assert_ledger_adds_up(&profile);
    profile
}

fn number(value: &Value, key: &str) -> f64 {
    value[key].as_f64().unwrap_or_else(|| panic!("no {key} in {value}"))
}

fn threads(profile: &Profile) -> &[Value] {
    profile.info["threads"].as_array().unwrap()
}

fn assert_ledger_adds_up(profile: &Profile) {
    assert!(!threads(profile).is_empty());
    for thread in threads(profile) {
        let (wall, parts) = (number(thread, "wall_ns"), ["running_ns", "runnable_ns", "blocked_ns"]);
        assert_near(
            &format!("the sum of {thread}"),
            parts.map(|part| number(thread, part)).iter().sum(),
            wall,
            wall * 0.005,
        );
        assert!(wall <= profile.count("duration_ns") && thread["tid"] != 0, "{thread} in {}", profile.info);
    }
}

fn is_blocked_in(function: &str) -> impl Fn(&Row) -> bool {
    move |row| row.state == "blocked" && row.has(function)
}
