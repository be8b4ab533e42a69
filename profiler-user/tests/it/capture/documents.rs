//! What the project promises in writing: the tutorial's commands, and that old recordings open.

use std::fs;
use std::path::Path;

use crate::support::*;

const PACKAGE: &str = env!("CARGO_MANIFEST_DIR");

case!(
    the_tutorials_commands_run_and_show_what_it_says,
    Host,
    Root,
    Tool("cc"),
    Tool("sqlite3"),
    Tool("objcopy"),
    Tool("python3"),
    Tool("go")
);
fn the_tutorials_commands_run_and_show_what_it_says() {
    let (scratch, checkout) = (Scratch::new(), Path::new(PACKAGE).parent().unwrap());
    std::os::unix::fs::symlink(checkout.join("examples"), scratch.path("examples")).unwrap();
    let tutorial = fs::read_to_string(checkout.join("docs/tutorial.md")).unwrap();
    for block in tutorial.split("```sh\n").skip(1).map(|rest| rest.split_once("```").unwrap().0) {
        let script = format!("set -e; sudo() {{ \"$@\"; }}; spent() {{ \"$0\" \"$@\"; }}\n{block}");
        run(scratch.command("bash").args(["-c", &script, env!("CARGO_BIN_EXE_spent")])).succeeded();
    }

    let in_look_up = |file| scratch.profile_of(file, &[]).weight(|row| row.has("look_up"));
    assert!(in_look_up("profile.spent") > 2.0 * in_look_up("after.spent"));
    assert_eq!(in_look_up("stripped.spent"), 0.0);
    assert!(in_look_up("named.spent") > 0.0);
    assert!(scratch.spent(&["report", "waits.spent"]).stdout.contains("fdatasync"));
    assert!(scratch.spent(&["why", "shop.spent", "--thread", "server"]).stdout.contains("rebuild_catalog"));
    let report = scratch.spent(&["report", "python.spent"]).stdout;
    assert!(report.contains("Catalog.price") && report.contains("GIL"), "{report}");
    let report = scratch.spent(&["report", "go.spent", "--by", "label:endpoint,wait", "--state", "parked"]).stdout;
    assert!(report.lines().any(|line| ["/checkout", "mutex", "main.reserve"].iter().all(|it| line.contains(it))));
}

case!(a_recording_of_each_format_version_opens_whole, Host, EachArch);
fn a_recording_of_each_format_version_opens_whole() {
    let scratch = Scratch::new();
    let fixture = format!("{PACKAGE}/tests/fixtures/version-1");
    let recording = format!("{fixture}.spent");
    let folded = scratch.spent(&["export", &recording, "--format", "folded", "--state", "all"]).succeeded().stdout;
    let expected = fs::read_to_string(format!("{fixture}.folded")).unwrap();
    let sorted = |text: &str| text.lines().map(str::to_owned).collect::<std::collections::BTreeSet<_>>();
    assert_eq!(sorted(&folded), sorted(&expected));

    let profile = scratch.profile_of(&recording, &[]);
    assert!(profile.info["finished"] == true && profile.info["threads"].as_array().unwrap().len() == 2);
    assert!(profile.info["syscalls"].as_array().unwrap().iter().any(|row| row["name"] == "read"));
    profile.assert_share(
        1.0,
        |row| row.state == "blocked" && row.has("on_pipe"),
        |row| {
            let waker = row.waker.as_ref().unwrap();
            row.reason.as_deref() == Some("pipe")
                && waker.stack.iter().any(|frame| frame.is("hand_over") && frame.line.is_some())
        },
    );
}
