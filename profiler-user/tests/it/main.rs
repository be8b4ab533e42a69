//! Tests that run the real `spent`, with its real eBPF programs, on workloads whose answer is known.
//!
//! `cargo xtask` sets these variables:
//! - `SPENT_TEST_PLACE` chooses the tests to run; see [`is_chosen`].
//! - `SPENT_TEST_FROM` names the test to begin with, when a new guest takes over from one that crashed.
//! - `SPENT_TEST_NO_SKIP` makes a test fail if the machine lacks something that it needs.

#![allow(unexpected_cfgs, reason = "inventory's macro names an OS that this compiler does not know")]

#[macro_use]
mod support;

mod agent;
mod arch;
mod capture;
mod count;
mod interpreters;
mod machine;
mod names;
mod outputs;
mod page;
mod processes;
mod runner;
mod unwinding;
mod views;
mod waiting;

use std::env;
use std::process::ExitCode;
use std::sync::Arc;

use libtest_mimic::{Arguments, Completion, Trial};
use runner::Runner;
use support::{Case, Place};

fn is_chosen(case: &Case, place: Option<&str>) -> bool {
    match place {
        None => true,
        Some("host") => matches!(case.place, Place::Host | Place::Both),
        Some("guest") => case.needs_guest() || case.place == Place::Both,
        Some("guest-only") => case.needs_guest(),
        Some("other-arch") => case.place == Place::Arm64 || case.is_for_each_arch(),
        Some("apart") => case.place == Place::Apart,
        Some("containers") => case.place == Place::Containers,
        Some("none") => false,
        Some(other) => {
            panic!(
                "SPENT_TEST_PLACE is {other:?}; it can be host, guest, guest-only, other-arch, apart, containers or none"
            )
        }
    }
}

fn trial(case: &'static Case, runner: Arc<Runner>) -> Trial {
    Trial::ignorable_test(case.name(), move || match case.missing() {
        Some(reason) if env::var_os("SPENT_TEST_NO_SKIP").is_some() => Err(reason.into()),
        Some(reason) => Ok(Completion::ignored_with(reason)),
        None => runner.run(case).map(|()| Completion::Completed),
    })
}

fn main() -> ExitCode {
    if let Some(case) = runner::assigned_case() {
        runner::run_in_this_process(case);
        return ExitCode::SUCCESS;
    }
    let place = env::var("SPENT_TEST_PLACE").ok();
    let first = env::var("SPENT_TEST_FROM").unwrap_or_default();
    let mut cases: Vec<&Case> = inventory::iter::<Case>().collect();
    cases.retain(|case| is_chosen(case, place.as_deref()) && case.name() >= first.as_str());

    let mut arguments = Arguments::from_args();
    let threads = *arguments.test_threads.get_or_insert_with(runner::default_threads);
    runner::sort(&mut cases, threads);
    let runner = Arc::new(Runner::new(arguments.nocapture || arguments.show_output));
    let conclusion =
        libtest_mimic::run(&arguments, cases.into_iter().map(|case| trial(case, runner.clone())).collect());
    runner.save_times();
    conclusion.exit_code()
}
