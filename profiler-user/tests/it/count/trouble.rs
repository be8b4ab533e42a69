//! When `spent` is in trouble, the counts so far are kept and COMMAND is unharmed.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use rustix::process::{Pid, Resource, Rlimit, Signal, prlimit};

use super::Counts;
use super::targets::ask;
use crate::support::*;

/// COMMAND is a server, which shares the standard input and output of `spent`.
fn count_server(scratch: &Scratch) -> Running {
    let mut command = scratch.spent_command(&["count", "-f", "work", "--lines", "--", &c("callers", &[]), "serve"]);
    Running::start(command.stdin(Stdio::piped()).stderr(Stdio::piped()))
}

fn wait_for_flush_of(scratch: &Scratch, calls: u64) {
    wait_until("the counts are flushed", || {
        let report = serde_json::from_str::<Counts>(&scratch.spent(&["report", "--json"]).stdout);
        report.is_ok_and(|counts| counts.calls("work") == Some(calls))
    });
}

case!(after_sigkill_the_flushed_counts_open_and_the_command_runs_on, Host, Root, Uprobes, Tool("cc"));
fn after_sigkill_the_flushed_counts_open_and_the_command_runs_on() {
    let scratch = Scratch::new();
    let mut spent = count_server(&scratch);
    ask(&mut spent, 30);
    wait_for_flush_of(&scratch, 30);
    let answer = ask(&mut spent, 12);
    wait_for_flush_of(&scratch, 42);
    spent.signal(Signal::KILL);
    wait_until("it has died", || spent.child.try_wait().unwrap().is_some());
    assert_eq!(ask(&mut spent, 12), answer);

    let counts = Counts::read(&scratch, &[]);
    assert!(counts.calls("work") == Some(42) && counts.warns_of("cut short"), "{counts:?}");
    assert!(counts.functions[0].lines.iter().any(|line| line.count == Some(42)), "{counts:?}");
}

case!(a_hang_up_ends_the_recording_in_good_order, Host, Root, Uprobes, Tool("cc"));
fn a_hang_up_ends_the_recording_in_good_order() {
    let scratch = Scratch::new();
    let mut spent = count_server(&scratch);
    ask(&mut spent, 30);
    spent.signal(Signal::HUP);
    // This also ends a `spent` that inherited an ignored SIGHUP.
    drop(spent.child.stdin.take());
    spent.finish();
    let counts = Counts::read(&scratch, &[]);
    assert_eq!((counts.calls("work"), counts.warnings), (Some(30), Vec::new()));
}

case!(when_the_recording_cannot_grow_the_command_runs_to_its_end, Host, Root, Uprobes, Tool("cc"));
fn when_the_recording_cannot_grow_the_command_runs_to_its_end() {
    let scratch = Scratch::new();
    let mut spent = count_server(&scratch);
    let answer = ask(&mut spent, 30);
    wait_for_flush_of(&scratch, 30);
    let size = Some(fs::metadata(scratch.path("profile.spent")).unwrap().len());
    prlimit(Some(Pid::from_child(&spent.child)), Resource::Fsize, Rlimit { current: size, maximum: size }).unwrap();

    let mut messages = BufReader::new(spent.child.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(messages.any(|line| line.contains("cannot write the recording")));
    assert_eq!(ask(&mut spent, 30), answer);
    drop(spent.child.stdin.take());
    assert_eq!(spent.finish().status, 125);
    assert_eq!(Counts::read(&scratch, &[]).calls("work"), Some(30));
}

case!(a_disk_that_is_full_from_the_start_runs_nothing, Host, Root, Uprobes, Tool("cc"));
fn a_disk_that_is_full_from_the_start_runs_nothing() {
    let scratch = Scratch::new();
    let script = r#"ulimit -f 0; exec "$0" count -f work -- "$1" times 1"#;
    let ran = run(scratch.command("sh").args(["-c", script, env!("CARGO_BIN_EXE_spent"), &c("counted", &[])]));
    assert_eq!((ran.status, &*ran.stdout), (125, ""), "{ran:?}");
    assert!(!scratch.path("profile.spent").exists());
}
