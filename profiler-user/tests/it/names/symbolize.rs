//! `spent symbolize`.

use std::os::unix::fs::{MetadataExt, chown, lchown, symlink};

use super::*;

case!(a_debug_file_that_comes_later_names_the_recording, Host, Root, Tool("cc"), Tool("objcopy"), Tool("strip"));
fn a_debug_file_that_comes_later_names_the_recording() {
    let scratch = with_stripped_app(&[]);
    scratch.record(&["--", "./app", "1"]);
    let earlier = fs::read(scratch.path("profile.spent")).unwrap();
    let before = scratch.record(&["--", "./app"]);
    assert_leaf(&before, None);
    let original = fs::read(scratch.path("profile.spent")).unwrap();
    shell(&scratch, "mv app.dbg app.debug");
    scratch.spent(&["symbolize"]).succeeded();
    let after = scratch.profile(&[]);
    assert_lines(&after);
    assert_eq!(after.weight(|_| true), before.weight(|_| true));
    assert!(fs::read(scratch.path("profile.spent")).unwrap().starts_with(&original));
    assert_eq!(fs::read(scratch.path("profile.spent.old")).unwrap(), earlier);
}

case!(a_copy_takes_the_place_of_no_other_recording_or_file, Host, Root, Tool("cc"));
fn a_copy_takes_the_place_of_no_other_recording_or_file() {
    let scratch = with_app(&[]);
    for output in ["other.spent", "other.spent", "profile.spent"] {
        scratch.spent(&["record", "-o", output, "--", "./app", "1"]).succeeded();
    }
    let contents = || ["other.spent", "other.spent.old", "app"].map(|name| fs::read(scratch.path(name)).unwrap());
    let before = contents();
    for output in ["other.spent", "app"] {
        let refused = scratch.spent(&["symbolize", "-o", output]);
        assert!(refused.status != 0 && refused.stderr.contains("would be lost"), "{refused:?}");
    }
    assert!(contents() == before);
    for _ in 0..3 {
        scratch.spent(&["symbolize", "-o", "copy.spent"]).succeeded();
    }
}

case!(under_sudo_it_reads_as_root_and_writes_as_the_caller, Host, Root, Tool("cc"), Tool("objcopy"), Tool("strip"));
fn under_sudo_it_reads_as_root_and_writes_as_the_caller() {
    const CALLER: u32 = 4000;
    let scratch = with_stripped_app(&[]);
    scratch.record(&["--", "./app"]);
    shell(&scratch, "mv app.dbg app.debug; chmod 600 app.debug; mkdir home");
    scratch.open_to_all();
    chown(scratch.path("home"), Some(CALLER), None).unwrap();
    symlink(scratch.path("profile.spent"), scratch.path("home/link")).unwrap();
    symlink(scratch.path("new"), scratch.path("home/dangling")).unwrap();
    let sudo = |arguments: &[&str]| {
        let mut command = scratch.spent_command(&[&["symbolize"], arguments].concat());
        run(command.env("SUDO_UID", CALLER.to_string()).env("SUDO_GID", CALLER.to_string()))
    };

    sudo(&["-o", "home/copy.spent"]).succeeded();
    assert_eq!(scratch.path("home/copy.spent").metadata().unwrap().uid(), CALLER);
    assert_lines(&scratch.profile_of("home/copy.spent", &[]));

    let roots = fs::read(scratch.path("profile.spent")).unwrap();
    for link in ["home/link", "home/dangling"] {
        lchown(scratch.path(link), Some(CALLER), None).unwrap();
        assert_ne!(sudo(&["home/copy.spent", "-o", link]).status, 0, "{link}");
    }
    assert_ne!(sudo(&["home/link"]).status, 0);
    assert!(fs::read(scratch.path("profile.spent")).unwrap() == roots && !scratch.path("new").exists());
}

case!(
    a_debug_file_is_enough_without_its_binary,
    Host,
    Root,
    Tool("cc"),
    Tool("ld.lld"),
    Tool("eu-strip"),
    Tool("objcopy"),
    Tool("strip")
);
fn a_debug_file_is_enough_without_its_binary() {
    let (objcopy, elfutils) = ("objcopy --only-keep-debug app app.dbg; strip app", "eu-strip -f app.dbg app");
    for (linking, split) in [("-no-pie", objcopy), ("-fuse-ld=lld", objcopy), ("-fuse-ld=lld", elfutils)] {
        let scratch = with_app(&[linking]);
        shell(&scratch, split);
        scratch.record(&["--", "./app"]);
        shell(&scratch, "rm app; install -D app.dbg given/app.debug; mv profile.spent first.spent");
        scratch.spent(&["symbolize", "first.spent", "--debug-dir", "given", "-o", "profile.spent"]).succeeded();
        assert_lines(&scratch.profile(&[]));
    }
}

case!(names_that_cannot_be_bettered_are_kept, Host, Root, Tool("cc"), Tool("strip"));
fn names_that_cannot_be_bettered_are_kept() {
    let scratch = with_app(&[]);
    scratch.record(&["--", "./app"]);
    for change in ["strip --strip-debug app".to_owned(), format!("cp {} app", other_app()), "rm app".to_owned()] {
        shell(&scratch, &format!("{change}; mv profile.spent first.spent"));
        scratch.spent(&["symbolize", "first.spent", "-o", "profile.spent"]).succeeded();
        assert_lines(&scratch.profile(&[]));
    }
}

case!(a_recording_cut_short_gets_its_names_for_good, Host, Root, Tool("cc"));
fn a_recording_cut_short_gets_its_names_for_good() {
    let scratch = with_app(&[]);
    scratch.record(&["--", "./app"]);
    let whole = fs::read(scratch.path("profile.spent")).unwrap();
    let has_names = |length: &usize| {
        let mut reader = spent_recording::Reader::new(std::io::Cursor::new(&whole[..*length])).unwrap();
        !reader.definitions().unwrap().names.is_empty()
    };
    let length = (0..whole.len()).rev().step_by(16).find(|length| !has_names(length)).unwrap();
    fs::write(scratch.path("profile.spent"), &whole[..length]).unwrap();
    scratch.spent(&["symbolize"]).succeeded();
    fs::remove_file(scratch.path("app")).unwrap();
    assert_lines(&scratch.profile(&[]));
}
