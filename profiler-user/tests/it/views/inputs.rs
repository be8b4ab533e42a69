use std::fs;
use std::process::Stdio;

use super::*;

case!(a_file_that_is_no_recording_says_so, Host);
fn a_file_that_is_no_recording_says_so() {
    let scratch = Scratch::new();
    fs::write(scratch.path("empty"), "").unwrap();
    fs::write(scratch.path("perf.data"), "PERFILE2 and so on").unwrap();
    fs::write(scratch.path("newer"), b"SPENTREC\x63\0\0\0").unwrap();
    fs::create_dir(scratch.path("folder")).unwrap();
    for (arguments, message) in [
        (&["report"][..], "there is no profile.spent here"),
        (&["report", "absent"], "cannot read absent"),
        (&["info", "empty"], "it is empty"),
        (&["report", "-i", "perf.data"], "not a recording"),
        (&["export", "--format", "pprof", "newer"], "a newer spent"),
        (&["report", "folder"], "holds no recording"),
        (&["report", "/dev/zero"], "not a recording"),
    ] {
        let ran = scratch.spent(arguments);
        assert!(ran.status == 1 && ran.stdout.is_empty() && ran.stderr.contains(message), "{ran:?}");
    }
    for flags in [
        ["--from", "soon"],
        ["--focus", "("],
        ["--by", "colour"],
        ["--cpu", "3-1"],
        ["--from", "1M ago"],
        ["--to", "1M"],
    ] {
        assert_eq!(scratch.spent(&[&["report"][..], &flags].concat()).status, 2, "{flags:?}");
    }
}

case!(odd_uses_of_a_recording_end_well, Host, Root, Tool("cc"));
fn odd_uses_of_a_recording_end_well() {
    let (scratch, _) = recorded(&[], &[]);
    for (flags, message) in [
        (["--comm", "nobody"], "matches nothing"),
        (["--focus", "absent"], "matches nothing"),
        (["--state", "blocked"], "record with --off-cpu"),
        (["--from", "1h"], "nothing was recorded in that range"),
    ] {
        line_with(&scratch.spent(&[&["report"][..], &flags].concat()).succeeded().stderr, &[message]);
    }

    for arguments in
        [&["report"][..], &["info", "--json"], &["export", "--format", "firefox"], &["export", "--format", "pprof"]]
    {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let ran = run(scratch.spent_command(arguments).stdout(writer).stderr(Stdio::piped())).succeeded();
        assert_eq!(ran.stderr, "", "the reader left");
    }

    let in_any_case = ["--by", "Function,CPU", "--state", "Running", "--mode", "USER"];
    assert_eq!(report(&scratch, &in_any_case)["by"], serde_json::json!(["function", "cpu"]));
    printed(&scratch, &["export", "--format", "Folded"]);

    assert_eq!(scratch.spent(&["report", "--from", "5", "--to", "2"]).status, 2);
    assert!(!scratch.spent(&["report", "\x1b]0;absent"]).stderr.contains('\x1b'));

    let whole = fs::read(scratch.path("profile.spent")).unwrap();
    assert_eq!(scratch.spent(&["export", "--format", "folded", "-o", "profile.spent"]).status, 1);
    assert_eq!(fs::read(scratch.path("profile.spent")).unwrap(), whole);
}

case!(a_recording_cut_before_its_names_is_named_from_disk, Host, Root, Tool("cc"));
fn a_recording_cut_before_its_names_is_named_from_disk() {
    let (scratch, _) = recorded(&[], &[]);
    let whole = fs::read(scratch.path("profile.spent")).unwrap();
    let chunks = chunk_starts(&whole);
    let last_events = chunks.iter().rposition(|&at| word_at(&whole, at + 4) == EVENTS).unwrap();
    fs::write(scratch.path("cut.spent"), &whole[..chunks[last_events + 1] + 7]).unwrap();

    let ran = scratch.spent(&["report", "cut.spent"]).succeeded();
    line_with(&ran.stderr, &["cut.spent was cut short"]);
    line_with(&ran.stdout, &["spin", "spin.h:", "heavy"]);
}

case!(a_folder_merges_and_a_clock_time_picks_one_recording, Host, Root, Tool("cc"));
fn a_folder_merges_and_a_clock_time_picks_one_recording() {
    let (scratch, program) = (Scratch::new(), c("viewed", &[]));
    fs::create_dir(scratch.path("night")).unwrap();
    scratch.spent(&["record", "-o", "night/a.spent", "--", &program]).succeeded();
    let between = jiff::Timestamp::now().to_string();
    scratch.spent(&["record", "-o", "night/b.spent", "--", &program, "hostile"]).succeeded();

    let total = |flags: &[&str]| report(&scratch, flags)["total"].as_u64().unwrap();
    let (first, second) = (total(&["night/a.spent"]), total(&["night/b.spent"]));
    assert!(first > second && second > 0);
    assert_eq!(total(&["night"]), first + second);
    fs::copy(scratch.path("night/b.spent"), scratch.path("copy.spent")).unwrap();
    assert_eq!(total(&["night", "copy.spent"]), first + second);
    assert_eq!(total(&["night", "night/a.spent", "--from", "10m ago", "--to", "now"]), first + second);
    assert_eq!(total(&["night", "--to", &between]), first);
    assert_eq!(total(&["night", "--from", &between]), second);
}
