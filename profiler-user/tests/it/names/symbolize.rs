//! `spent symbolize`.

use super::*;

case!(a_debug_file_that_comes_later_names_the_recording, Host, Root, Tool("cc"), Tool("objcopy"));
fn a_debug_file_that_comes_later_names_the_recording() {
    let scratch = with_stripped_app(&[]);
    let before = scratch.record(&["--", "./app"]);
    assert_leaf(&before, None);
    let original = fs::read(scratch.path("profile.spent")).unwrap();
    shell(&scratch, "mv app.dbg app.debug");
    scratch.spent(&["symbolize"]).succeeded();
    let after = scratch.profile(&[]);
    assert_lines(&after);
    assert_eq!(after.weight(|_| true), before.weight(|_| true));
    assert_eq!(fs::read(scratch.path("profile.spent.old")).unwrap(), original);
}

case!(a_debug_file_is_enough_without_its_binary, Host, Root, Tool("cc"), Tool("ld.lld"), Tool("eu-strip"));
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
        let mut reader = recording::Reader::new(std::io::Cursor::new(&whole[..*length])).unwrap();
        !reader.definitions().unwrap().names.is_empty()
    };
    let length = (0..whole.len()).rev().step_by(16).find(|length| !has_names(length)).unwrap();
    fs::write(scratch.path("profile.spent"), &whole[..length]).unwrap();
    scratch.spent(&["symbolize"]).succeeded();
    fs::remove_file(scratch.path("app")).unwrap();
    assert_lines(&scratch.profile(&[]));
}
