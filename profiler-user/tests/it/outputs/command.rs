//! No trouble of `spent`'s ends COMMAND, and no secret of its reaches COMMAND.

use std::io::{self, BufRead, BufReader};
use std::process::Stdio;

use super::*;

/// Reads its standard error until it waits for COMMAND.
fn failure_of(recorder: &mut Running) -> String {
    let mut lines = BufReader::new(recorder.child.stderr.as_mut().unwrap()).lines().map(Result::unwrap);
    String::from_iter(lines.by_ref().take_while(|line| !line.contains("waiting for COMMAND")))
}

/// Its first flush is past `ulimit -f`, which leaves room only for the header.
fn record_within_limit(scratch: &Scratch, flags: &str) -> Running {
    let script = format!(r#"ulimit -f 1; exec "$0" record -e page-faults -c 1 {flags} -- sh -c "$1""#);
    let mut command = scratch.command("sh");
    Running::start(command.args(["-c", &script, env!("CARGO_BIN_EXE_spent"), HELD]).stderr(Stdio::piped()))
}

case!(past_the_file_size_limit_the_command_runs_to_its_end, Host, Root);
fn past_the_file_size_limit_the_command_runs_to_its_end() {
    let scratch = Scratch::new();
    let mut recorder = record_within_limit(&scratch, "");
    assert!(failure_of(&mut recorder).contains("File too large"));
    release(&scratch);
    assert_eq!(recorder.child.wait().unwrap().code(), Some(125));
    assert!(scratch.path("ended").exists());
}

case!(after_a_failure_the_command_still_ends_when_its_time_is_up, Host, Root);
fn after_a_failure_the_command_still_ends_when_its_time_is_up() {
    let scratch = Scratch::new();
    let ran = record_within_limit(&scratch, "-d 1.5").finish();
    assert!(ran.status == 125 && ran.stderr.contains("File too large"), "{ran:?}");
}

case!(on_a_full_disk_the_command_runs_to_its_end, Host, Root, Tool("unshare"), Tool("mount"));
fn on_a_full_disk_the_command_runs_to_its_end() {
    let scratch = Scratch::new();
    let script = r#"mkdir small && mount -t tmpfs -o size=16k none small || exit
        "$0" record -e page-faults -c 1 -o small/p -- sh -c "$1"; status=$?; cp small/p profile.spent; exit $status"#;
    let mut command = scratch.command("unshare");
    // Each `sleep` of the held command adds to the recording.
    let fill = format!("cat /dev/zero >small/filler 2>/dev/null; {HELD}");
    command.args(["--mount", "sh", "-c", script, env!("CARGO_BIN_EXE_spent"), &fill]);
    let mut recorder = Running::start(command.stderr(Stdio::piped()));
    assert!(failure_of(&mut recorder).contains("No space left"));
    release(&scratch);
    assert_eq!(recorder.finish().status, 125);
    assert!(scratch.path("ended").exists());
    assert_eq!(scratch.profile(&[]).info["finished"], false);
}

case!(a_stopped_command_ends_when_its_time_is_up, Host, Root);
fn a_stopped_command_ends_when_its_time_is_up() {
    Scratch::new().spent(&["record", "-d", "0.5", "--", "sh", "-c", "kill -STOP $$; exec sleep 600"]).succeeded();
}

case!(it_records_when_standard_error_is_on_a_full_disk, Host, Root);
fn it_records_when_standard_error_is_on_a_full_disk() {
    let scratch = Scratch::new();
    // The kernel allows no such rate, which draws a warning.
    let mut command = scratch.spent_command(&["record", "-F", "9999999", "--", "true"]);
    run(command.stderr(fs::File::options().write(true).open("/dev/full").unwrap())).succeeded();
    assert_eq!(scratch.profile(&[]).info["finished"], true);
}

case!(a_recording_into_a_dead_pipe_fails, Host, Root);
fn a_recording_into_a_dead_pipe_fails() {
    let scratch = Scratch::new();
    let target = Running::start(scratch.command("sleep").arg("600"));
    let (_, dead) = io::pipe().unwrap();
    let ran = run(scratch.spent_command(&["record", "-o", "-", "-p", &target.pid()]).stdout(dead));
    assert!(ran.status == 1 && ran.stderr.contains("Broken pipe"), "{ran:?}");
}

case!(under_nohup_a_hang_up_ends_nothing, Host, Root, Tool("nohup"));
fn under_nohup_a_hang_up_ends_nothing() {
    let scratch = Scratch::new();
    let script = "kill -HUP $PPID $$; sleep 0.5; exit 7";
    let ran = run(scratch.command("nohup").args([env!("CARGO_BIN_EXE_spent"), "record", "--", "sh", "-c", script]));
    assert_eq!(ran.status, 7, "{ran:?}");
}

case!(the_command_does_not_inherit_the_credentials_of_the_push, Host, Root);
fn the_command_does_not_inherit_the_credentials_of_the_push() {
    let scratch = Scratch::new();
    for command in [&["record"][..], &["agent", "--dir", "windows"]] {
        let mut command = scratch.spent_command(&[command, &["--", "env"]].concat());
        command.envs([("SPENT_BEARER_TOKEN", "s3cret"), ("SPENT_BASIC_AUTH", "ann:s3cret"), ("OTHER", "kept")]);
        let ran = run(&mut command).succeeded();
        assert!(ran.stdout.contains("OTHER=kept") && !ran.stdout.contains("s3cret"));
    }
}
