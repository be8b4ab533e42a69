//! Tests that run the real `spent`, with its real eBPF programs, on workloads whose answer is known.
//!
//! `SPENT_TEST_PLACE` is `host` or `guest` when `cargo xtask` runs each test in its place.
//! With `SPENT_TEST_NO_SKIP` set, a test that lacks something fails and is not skipped.
//! `SPENT_TEST_FROM` names the test to begin with.

#![allow(unexpected_cfgs, reason = "inventory's macro names an OS that this compiler does not know")]

#[macro_use]
mod support;

mod agent;
mod capture;
mod count;
mod machine;
mod names;
mod outputs;
mod page;
mod processes;
mod unwinding;
mod views;
mod waiting;

use std::env;
use std::sync::mpsc;
use std::time::Duration;

use libtest_mimic::{Arguments, Completion, Trial};
use support::{Case, Place};

/// Ends the run if a test hangs. Dropping the result calls it off.
fn watchdog(name: &'static str) -> mpsc::Sender<()> {
    let (alive, ended) = mpsc::channel();
    std::thread::spawn(move || {
        let limit = Duration::from_secs(if support::in_guest() { 120 } else { 300 });
        if ended.recv_timeout(limit) == Err(mpsc::RecvTimeoutError::Timeout) {
            eprintln!("{name} hangs");
            std::process::exit(1);
        }
    });
    alive
}

fn trial(case: &'static Case, place: Option<Place>) -> Trial {
    Trial::ignorable_test(case.name.trim_start_matches("it::"), move || {
        let missing = match (case.place, place) {
            (Place::Guest, None) => Some("it runs only in a guest: cargo xtask vm".to_owned()),
            _ => case.needs.iter().find_map(|need| need.missing()),
        };
        match missing {
            Some(reason) if env::var_os("SPENT_TEST_NO_SKIP").is_some() => Err(reason.into()),
            Some(reason) => Ok(Completion::ignored_with(reason)),
            None => {
                let _watchdog = watchdog(case.name);
                (case.run)();
                Ok(Completion::Completed)
            }
        }
    })
}

fn main() {
    let place =
        env::var("SPENT_TEST_PLACE").ok().map(|place| if place == "guest" { Place::Guest } else { Place::Host });
    let mut cases: Vec<&Case> = inventory::iter::<Case>().collect();
    cases.retain(|case| case.place == Place::Both || place.is_none_or(|place| place == case.place));
    cases.sort_by_key(|case| case.name);
    let first = format!("it::{}", env::var("SPENT_TEST_FROM").unwrap_or_default());
    cases.retain(|case| case.name >= first.as_str());

    let mut arguments = Arguments::from_args();
    // Tests that ran side by side would take CPU time from each other's workloads.
    arguments.test_threads.get_or_insert(1);
    libtest_mimic::run(&arguments, cases.into_iter().map(|case| trial(case, place)).collect()).exit();
}
