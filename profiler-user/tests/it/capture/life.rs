//! How a recording starts and ends, and where it goes.

use std::fs;
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;

use crate::support::*;

case!(it_exits_with_the_commands_status, Host, Root);
fn it_exits_with_the_commands_status() {
    let scratch = Scratch::new();
    assert_eq!(scratch.spent(&["record", "--", "sh", "-c", "exit 7"]).status, 7);
    assert_eq!(scratch.spent(&["record", "--", "sh", "-c", "kill -KILL $$"]).status, 137);
    assert_eq!(scratch.spent(&["record", "-d", "0.1", "--", "sleep", "600"]).status, 0);
}

case!(a_command_that_ignores_sigterm_does_not_hold_up_the_recording, Host, Root);
fn a_command_that_ignores_sigterm_does_not_hold_up_the_recording() {
    let scratch = Scratch::new();
    let stubborn = "trap '' TERM; until [ -e released ]; do sleep 0.05; done; exit 9";
    let recorder = scratch.start_recording(&["-d", "1", "--", "sh", "-c", stubborn]);
    wait_until("the recording is finished", || scratch.profile(&[]).info["finished"] == true);
    fs::write(scratch.path("released"), "").unwrap();
    assert_eq!(recorder.finish().status, 9);
}

case!(an_old_recording_is_kept_and_a_failed_start_touches_nothing, Host, Root);
fn an_old_recording_is_kept_and_a_failed_start_touches_nothing() {
    let scratch = Scratch::new();
    scratch.record(&["--", "true"]);
    let earlier = fs::read(scratch.path("profile.spent")).unwrap();
    let ran = scratch.spent(&["record", "--", "no-such-command"]);
    assert!(ran.status == 125 && ran.stderr.contains("no-such-command"), "{ran:?}");
    assert_eq!(fs::read_dir(scratch.path("")).unwrap().count(), 1);
    assert_eq!(fs::read(scratch.path("profile.spent")).unwrap(), earlier);

    scratch.record(&["--", "true"]);
    assert_eq!(fs::read(scratch.path("profile.spent.old")).unwrap(), earlier);
}

case!(under_sudo_the_command_and_the_recording_are_the_users, Host, Root);
fn under_sudo_the_command_and_the_recording_are_the_users() {
    let scratch = Scratch::new();
    let ids = |flags: &[&str]| {
        let mut command = scratch.spent_command(&[&["record"], flags, &["--", "sh", "-c", "id -u; id -G"]].concat());
        run(command.env("SUDO_UID", "4321").env("SUDO_GID", "8765")).succeeded().stdout
    };
    assert_eq!(ids(&[]), "4321\n8765\n");
    assert!(ids(&["--as-root"]).starts_with("0\n"));
    let file = scratch.path("profile.spent").metadata().unwrap();
    assert_eq!((file.uid(), file.gid(), file.mode() & 0o777), (4321, 8765, 0o600));
}

case!(the_command_keeps_the_priority_and_the_file_limit_of_its_caller, Host, Root);
fn the_command_keeps_the_priority_and_the_file_limit_of_its_caller() {
    let scratch = Scratch::new();
    let script = r#"ulimit -Sn 300; nice; ulimit -Sn; "$0" record -- sh -c 'nice; ulimit -Sn'"#;
    let ran = run(scratch.command("sh").args(["-c", script, env!("CARGO_BIN_EXE_spent")])).succeeded();
    let lines: Vec<&str> = ran.stdout.lines().collect();
    assert_eq!(lines[..2], lines[2..]);
}

case!(a_link_that_another_user_planted_is_not_written_through, Host, Root);
fn a_link_that_another_user_planted_is_not_written_through() {
    let scratch = Scratch::new();
    std::os::unix::fs::symlink("/dev/null", scratch.path("profile.spent")).unwrap();
    scratch.spent(&["record", "--", "true"]).succeeded();
    std::os::unix::fs::lchown(scratch.path("profile.spent"), Some(4321), None).unwrap();
    let ran = scratch.spent(&["record", "--", "true"]);
    assert!(ran.status == 125 && ran.stderr.contains("another user's link"), "{ran:?}");
}

case!(a_recording_can_go_to_standard_output, Host, Root, Tool("cc"));
fn a_recording_can_go_to_standard_output() {
    let scratch = Scratch::new();
    let mut command = scratch.spent_command(&["record", "-o", "-", "--", &c("shares", &[]), "3"]);
    let ran = run(command.stdout(fs::File::create(scratch.path("profile.spent")).unwrap())).succeeded();
    assert!(ran.stderr.contains("total "), "the command's own output belongs on standard error");
    // It spins 25 ms for each 10 ms of the other.
    scratch.profile(&[]).assert_true_share(
        25.0 / 35.0,
        |row| row.has("half") || row.has("fifth"),
        |row| row.has("half"),
    );
}

fn record_a_spinner(scratch: &Scratch) -> (Running, Running) {
    let mut target = Running::start(scratch.command(&c("spinners", &[])).arg("busy:0"));
    target.line();
    let recorder = scratch.start_recording(&["-p", &target.pid()]);
    wait_until("samples are on disk", || scratch.profile(&[]).count("samples") > 0.0);
    (target, recorder)
}

case!(an_interrupt_leaves_a_whole_recording, Host, Root, Tool("cc"));
fn an_interrupt_leaves_a_whole_recording() {
    for signal in [Signal::INT, Signal::TERM, Signal::HUP] {
        let scratch = Scratch::new();
        let (_target, recorder) = record_a_spinner(&scratch);
        recorder.signal(signal);
        assert!(recorder.finish().succeeded().stderr.contains("spinner"));
        assert_eq!(scratch.profile(&[]).info["finished"], true);
    }
}

case!(a_second_interrupt_exits_at_once, Host, Root);
fn a_second_interrupt_exits_at_once() {
    let scratch = Scratch::new();
    // After the first, spent waits for this command, which ignores it and ends only with its parent.
    let script = "trap 'echo asked' TERM; echo ready; while kill -0 $PPID 2>/dev/null; do sleep 0.05; done";
    let mut recorder = scratch.start_recording(&["--", "sh", "-c", script]);
    assert_eq!(recorder.line(), "ready");
    recorder.signal(Signal::INT);
    assert_eq!(recorder.line(), "asked");
    recorder.signal(Signal::INT);
    recorder.child.wait().unwrap();
    assert_eq!(recorder.finish().status, 130);
    assert!(scratch.profile(&[]).count("duration_ns") > 0.0);
}

case!(after_a_kill_what_was_flushed_opens_with_its_names, Host, Root, Tool("cc"));
fn after_a_kill_what_was_flushed_opens_with_its_names() {
    let scratch = Scratch::new();
    let (_target, recorder) = record_a_spinner(&scratch);
    recorder.signal(Signal::KILL);
    recorder.finish();
    scratch.profile(&[]).assert_share(NEARLY_ALL, |_| true, |row| row.complete && row.has("spinner"));
    assert_eq!(scratch.profile(&[]).info["finished"], false);
}

case!(a_reader_that_falls_behind_counts_what_it_lost, Host, Root, Tool("cc"));
fn a_reader_that_falls_behind_counts_what_it_lost() {
    let scratch = Scratch::new();
    // The command stops the profiler, and then makes more page faults than any ring holds.
    let script = format!("kill -STOP $PPID; {} paths 60000; kill -CONT $PPID", c("lives", &[]));
    let profile = scratch.record(&["-e", "page-faults", "-c", "1", "--", "sh", "-c", &script]);
    assert!(profile.count("lost_samples") > 0.0);
    // Starting the shell and the workload adds a few hundred.
    assert_near("all faults", profile.count("lost_samples") + profile.count("samples"), 60_500.0, 500.0);
}

case!(a_reader_that_is_held_up_loses_nothing, Host, Root, Tool("cc"));
fn a_reader_that_is_held_up_loses_nothing() {
    let scratch = Scratch::new();
    // These stacks fill a ring in half a second, and the pipe is full from the first checkpoint to the end.
    let hold = "kill -STOP $PPID; touch started; until [ -e filled ]; do sleep 0.02; done; kill -CONT $PPID";
    let script = format!("{hold}; {} recurse 500 2500; touch done", c("lives", &[]));
    let (mut pipe, mut inlet) = io::pipe().unwrap();
    let mut filler = vec![0; rustix::pipe::fcntl_getpipe_size(&pipe).unwrap()];
    let arguments = ["record", "-o", "-", "--", "sh", "-c", &script];
    let mut recorder = scratch.spent_command(&arguments).stdout(inlet.try_clone().unwrap()).spawn().unwrap();
    wait_until("the command's start", || scratch.path("started").exists());
    let mut recording = filler.clone();
    let header_bytes = pipe.read(&mut recording).unwrap();
    recording.truncate(header_bytes);
    inlet.write_all(&filler).unwrap();
    drop(inlet);
    fs::write(scratch.path("filled"), "").unwrap();
    wait_until("the command's end", || scratch.path("done").exists());
    pipe.read_exact(&mut filler).unwrap();
    pipe.read_to_end(&mut recording).unwrap();
    assert!(recorder.wait().unwrap().success());

    fs::write(scratch.path("profile.spent"), recording).unwrap();
    let profile = scratch.profile(&[]);
    assert_eq!(profile.count("lost_samples"), 0.0);
    assert!(profile.count("samples") > 2000.0);
}

case!(verbose_shows_the_ebpf_programs_diagnostics, Host, Root);
fn verbose_shows_the_ebpf_programs_diagnostics() {
    assert!(Scratch::new().spent(&["-v", "record", "--", "true"]).succeeded().stderr.contains("following PID"));
}
