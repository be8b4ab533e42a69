//! The ledger, waits, wakers and system calls.

mod accounts;
mod causes;
mod crowds;
mod ledger;
mod paths;
mod stopped;
mod syscalls;

use accounts::{Schedstats, assert_ledger_differs_only_by_longer_delays, assert_ledger_matches_own_accounts};
use serde_json::Value;

use crate::support::*;

/// Records one mode of the workload with `--off-cpu`, and checks what holds for every recording.
fn record(scratch: &Scratch, flags: &[&str], mode: &[&str]) -> Profile {
    let profile = scratch.record(&[&["--off-cpu"], flags, &["--", &c("waits", &[])], mode].concat());
    assert_ledger_matches_own_accounts(&profile);
    profile
}

fn number(value: &Value, key: &str) -> f64 {
    value[key].as_f64().unwrap_or_else(|| panic!("no {key} in {value}"))
}

fn threads(profile: &Profile) -> &[Value] {
    profile.info["threads"].as_array().unwrap()
}

fn is_blocked_in(function: &str) -> impl Fn(&Row) -> bool {
    move |row| row.state == "blocked" && row.has(function)
}
