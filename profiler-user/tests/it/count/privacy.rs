//! Arguments, and source files that COMMAND's user cannot read, stay out of a recording and its views.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use super::{Counts, count};
use crate::support::*;

const NOBODY: &str = "65534";

case!(only_arguments_that_name_a_file_are_kept_by_default, Host, Root, Uprobes, Tool("cc"));
fn only_arguments_that_name_a_file_are_kept_by_default() {
    let (scratch, program) = (Scratch::new(), c("counted", &[]));
    fs::write(scratch.path("input.txt"), "").unwrap();
    for (flags, kept) in [(&[][..], [true, false]), (&["--argv"], [true, true]), (&["--no-argv"], [false, false])] {
        count(&scratch, &[flags, &["-f", "work", "--", &program, "input.txt", "hunter2"]].concat());
        let info = scratch.spent(&["info", "--json"]).succeeded().stdout;
        assert_eq!(["input.txt", "hunter2"].map(|word| info.contains(word)), kept, "{flags:?}: {info}");
    }
}

case!(source_is_read_only_with_the_rights_of_the_user_who_ran_it, Host, X86, Root, Uprobes, Tool("cc"));
fn source_is_read_only_with_the_rights_of_the_user_who_ran_it() {
    const LINE_OF_LABEL: u32 = 7;
    let scratch = Scratch::new();
    scratch.open_to_all();
    fs::copy(workload_source("endless.c"), scratch.path("app.c")).unwrap();
    run(scratch.command("cc").args(["-g", "app.c", "-o", "app"])).succeeded();
    fs::set_permissions(scratch.path("app"), Permissions::from_mode(0o755)).unwrap();
    std::os::unix::fs::chown(scratch.path("."), NOBODY.parse().ok(), None).unwrap();

    for (mode, is_readable) in [(0o644, true), (0o600, false)] {
        fs::set_permissions(scratch.path("app.c"), Permissions::from_mode(mode)).unwrap();
        let mut command = scratch.spent_command(&["count", "-f", "opens_with_label", "--lines", "--", "./app"]);
        run(command.env("SUDO_UID", NOBODY).env("SUDO_GID", NOBODY)).succeeded();
        let lines = &Counts::read(&scratch, &[]).functions[0].lines;
        assert_eq!(lines.iter().any(|it| it.line == LINE_OF_LABEL), is_readable, "{lines:?}");
        let listing = scratch.spent(&["annotate"]).succeeded().stdout;
        assert_eq!(listing.contains("goto again"), is_readable, "{listing}");
    }
}
