//! No command destroys a file that it was not told to replace.

use std::os::unix::fs::{MetadataExt, chown, lchown, symlink};
use std::process::Stdio;

use super::*;

const USER: u32 = 4321;
const STRANGER: u32 = 4322;

fn sudo_spent(scratch: &Scratch, arguments: &[&str]) -> Ran {
    run(scratch.spent_command(arguments).env("SUDO_UID", USER.to_string()).env("SUDO_GID", USER.to_string()))
}

/// Root's folder, with root's recording and the user's folder `home`.
fn scratch_with_home() -> Scratch {
    let scratch = Scratch::new();
    scratch.open_to_all();
    scratch.spent(&["record", "-e", "page-faults", "-c", "1", "--", "true"]).succeeded();
    fs::create_dir(scratch.path("home")).unwrap();
    chown(scratch.path("home"), Some(USER), Some(USER)).unwrap();
    scratch
}

fn link(scratch: &Scratch, name: &str, target: &str, owner: u32) {
    symlink(target, scratch.path(name)).unwrap();
    lchown(scratch.path(name), Some(owner), None).unwrap();
}

case!(under_sudo_outputs_are_the_users_wherever_they_go, Host, Root);
fn under_sudo_outputs_are_the_users_wherever_they_go() {
    let scratch = scratch_with_home();
    link(&scratch, "shortcut", "home", USER);
    for output in ["home/page.html", "shortcut/other.html", "in-roots-folder.html"] {
        sudo_spent(&scratch, &["flame", "-o", output]).succeeded();
        let status = scratch.path(output).metadata().unwrap();
        assert!(status.uid() == USER && status.len() > 0, "{output}");
    }
}

case!(under_sudo_no_link_leads_onto_roots_files, Host, Root);
fn under_sudo_no_link_leads_onto_roots_files() {
    let scratch = scratch_with_home();
    fs::create_dir(scratch.path("etc")).unwrap();
    fs::write(scratch.path("etc/precious"), "").unwrap();
    link(&scratch, "home/file", "../etc/precious", STRANGER);
    link(&scratch, "home/own", "../etc/precious", USER);
    link(&scratch, "home/dangling", "../etc/new", STRANGER);
    link(&scratch, "home/folder", "../etc", STRANGER);
    for output in ["home/file", "home/own", "home/dangling", "home/folder/precious", "home/folder/new"] {
        for command in [&["flame", "-o", output][..], &["record", "-o", output, "--", "true"]] {
            let ran = sudo_spent(&scratch, command);
            assert!(ran.status != 0 && ran.stderr.contains("another user's link"), "{ran:?}");
        }
    }
    let ran = sudo_spent(&scratch, &["agent", "--dir", "home/folder/windows", "--", "true"]);
    assert!(ran.status == 125 && ran.stderr.contains("another user's link"), "{ran:?}");
    sudo_spent(&scratch, &["agent", "--dir", "windows", "--", "true"]).succeeded();
    fs::hard_link(scratch.path("etc/precious"), scratch.path("home/hard")).unwrap();
    assert!(sudo_spent(&scratch, &["flame", "-o", "home/hard"]).stderr.contains("hard link"));
    assert_eq!((&*text(&scratch, "etc/precious"), fs::read_dir(scratch.path("etc")).unwrap().count()), ("", 1));
}

case!(a_link_is_written_through_and_never_replaced, Host, Root);
fn a_link_is_written_through_and_never_replaced() {
    let scratch = Scratch::new();
    // This is what /dev/stdout is.
    link(&scratch, "stdout", "/proc/self/fd/1", 0);
    let mut command = scratch.spent_command(&["record", "-o", "stdout", "--", "echo", "hello"]);
    let ran = run(command.stdout(fs::File::create(scratch.path("redirected")).unwrap())).succeeded();
    assert!(ran.stderr.contains("hello"), "{ran:?}");

    link(&scratch, "latest", "kept", 0);
    for _ in 0..2 {
        scratch.spent(&["record", "-o", "latest", "--", "true"]).succeeded();
    }
    let script = r#""$0" record -o /proc/self/fd/3 -- true 3>third"#;
    run(scratch.command("sh").args(["-c", script, env!("CARGO_BIN_EXE_spent")])).succeeded();
    assert!(scratch.path("stdout").is_symlink() && scratch.path("latest").is_symlink());
    for file in ["redirected", "kept", "kept.old", "third"] {
        assert_eq!(scratch.profile_of(file, &[]).info["finished"], true, "{file}");
    }
}

case!(record_moves_and_replaces_only_recordings, Host, Root);
fn record_moves_and_replaces_only_recordings() {
    let scratch = Scratch::new();
    // An empty file, as `mktemp` makes, holds nothing to lose.
    fs::write(scratch.path("notes"), "").unwrap();
    scratch.spent(&["record", "-o", "notes", "--", "true"]).succeeded();
    assert!(!scratch.path("notes.old").exists());

    for (output, precious) in [("main.c", "main.c"), ("notes", "notes.old")] {
        fs::write(scratch.path(precious), "precious").unwrap();
        let ran = scratch.spent(&["record", "-o", output, "--", "echo", "ran"]);
        assert!(ran.status == 125 && ran.stderr.contains(&format!("{precious:?} is not a recording")), "{ran:?}");
        assert_eq!((&*ran.stdout, &*text(&scratch, precious)), ("", "precious"));
    }
    assert_eq!(fs::read_dir(scratch.path("")).unwrap().count(), 3);
}

case!(records_that_share_an_output_each_keep_their_recording, Host, Root);
fn records_that_share_an_output_each_keep_their_recording() {
    let scratch = Scratch::new();
    scratch.spent(&["record", "--", "true"]).succeeded();
    let mut recorders = [11, 12, 13].map(|status| {
        let script = format!("{HELD}; exit {status}");
        Running::start(scratch.spent_command(&["record", "--", "sh", "-c", &script]).stderr(Stdio::piped()))
    });
    recorders.iter_mut().for_each(|recorder| assert_eq!(recorder.line(), "ready"));
    release(&scratch);
    let logs = recorders.map(|recorder| recorder.finish().stderr);
    assert_eq!(logs.iter().filter(|log| log.contains("another spent has taken")).count(), 2, "{logs:?}");

    let files = ["profile.spent.old", "profile.spent", "profile.2.spent", "profile.3.spent"];
    let mut statuses = files.map(|file| scratch.profile_of(file, &[]).count("exit_status") as u8);
    statuses.sort();
    assert_eq!(statuses, [0, 11, 12, 13]);
}

case!(json_passes_no_control_to_the_terminal, Host, Root);
fn json_passes_no_control_to_the_terminal() {
    let (scratch, name) = (Scratch::new(), "./a\u{9b}2J\u{7f}");
    symlink("/bin/sh", scratch.path(name)).unwrap();
    scratch.spent(&["record", "--", name]).succeeded();
    let json = scratch.spent(&["info", "--json"]).succeeded().stdout;
    assert!(json.contains("u009b2J") && !json.contains(['\u{9b}', '\u{7f}']), "{json:?}");
}
