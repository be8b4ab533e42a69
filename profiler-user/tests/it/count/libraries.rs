//! Which files are counted.

use std::fs;

use super::{Counts, count};
use crate::support::*;

fn copy_library(scratch: &Scratch, names: &[&str]) {
    let library = c("counted", &["-shared", "-fPIC"]);
    names.iter().for_each(|name| _ = fs::copy(&library, scratch.path(name)).unwrap());
}

case!(a_library_that_is_loaded_at_start_up_is_counted_unasked, Host, Root, Uprobes, Tool("cc"));
fn a_library_that_is_loaded_at_start_up_is_counted_unasked() {
    let (scratch, program) = (Scratch::new(), c("callers", &[]));
    fs::copy(c("callers", &["-shared", "-fPIC"]), scratch.path("late.so")).unwrap();
    let counts = count(&scratch, &["-f", "work", "--", &program, "load", "./late.so"]).0;
    assert_eq!((counts.all_calls(), counts.warnings), (Some(70), Vec::new()));
}

case!(every_library_that_matches_is_counted_however_late, Host, Root, Uprobes, Tool("cc"));
fn every_library_that_matches_is_counted_however_late() {
    let (scratch, program) = (Scratch::new(), c("counted", &[]));
    copy_library(&scratch, &["l1.so", "l2.so", "l3.so"]);
    let command = ["--", &program, "load-late", "./l1.so", "./l2.so", "./l3.so"];
    for (modules, calls) in [(&["-m", "l*.so"][..], 30), (&["-m", "counted", "-m", "l1.so", "-m", "l3.so"], 20)] {
        assert_eq!(count(&scratch, &[&["-f", "work"], modules, &command].concat()).0.all_calls(), Some(calls));
    }
}

case!(a_late_library_that_nothing_announced_is_warned_of, Host, Root, Uprobes, Tool("cc"));
fn a_late_library_that_nothing_announced_is_warned_of() {
    let scratch = Scratch::new();
    copy_library(&scratch, &["late.so"]);
    let counts = count(&scratch, &["-f", "work", "--", &c("counted", &[]), "load-late", "./late.so"]).0;
    assert!(counts.warns_of("late.so") && counts.warns_of("--module"), "{counts:?}");
}

case!(a_file_with_two_names_is_counted_once, Host, Root, Uprobes, Tool("cc"));
fn a_file_with_two_names_is_counted_once() {
    let scratch = Scratch::new();
    fs::copy(c("counted", &[]), scratch.path("one")).unwrap();
    fs::hard_link(scratch.path("one"), scratch.path("two")).unwrap();
    let counts = count(&scratch, &["-f", "work", "--", "sh", "-c", "./one times 5; ./two times 7"]).0;
    assert_eq!(counts.all_calls(), Some(12));
}

case!(a_file_that_is_overwritten_is_warned_of_and_one_that_is_replaced_is_counted, Host, Root, Uprobes, Tool("cc"));
fn a_file_that_is_overwritten_is_warned_of_and_one_that_is_replaced_is_counted() {
    let scratch = Scratch::new();
    copy_library(&scratch, &["other"]);
    fs::copy(c("counted", &[]), scratch.path("app")).unwrap();
    let count_in = |script| count(&scratch, &["-f", "work", "--", "sh", "-c", script]).0;
    let replaced = count_in("./app times 5; cp app new; mv new app; ./app times 7");
    assert_eq!((replaced.all_calls(), replaced.warnings), (Some(12), Vec::new()));
    assert!(count_in("./app times 5; cat other >app").warns_of("overwritten"));
}

fn lacks_btrfs() -> Option<String> {
    let has_btrfs = fs::read_to_string("/proc/filesystems").is_ok_and(|known| known.contains("btrfs"));
    let can_mount = has_btrfs && fs::exists("/dev/loop-control").unwrap_or(false);
    (!can_mount).then(|| "it needs btrfs and loop devices in the running kernel".to_owned())
}

case!(
    files_of_two_btrfs_subvolumes_are_told_apart,
    Host,
    Root,
    Uprobes,
    Tool("cc"),
    Tool("mkfs.btrfs"),
    Tool("btrfs"),
    Tool("mount"),
    Tool("unshare"),
    Check(lacks_btrfs)
);
fn files_of_two_btrfs_subvolumes_are_told_apart() {
    let scratch = Scratch::new();
    // A snapshot's file has the inode number and the times of the original.
    let script = r#"
        truncate -s 120M disk && mkfs.btrfs -q disk && mkdir top && mount -o loop disk top
        btrfs -q subvolume create top/a && cp "$2" top/a/app && btrfs -q subvolume snapshot top/a top/b
        "$1" count -f work -- sh -c 'top/a/app times 5; top/b/app times 7'
    "#;
    let arguments = ["--mount", "sh", "-ec", script, "sh", env!("CARGO_BIN_EXE_spent"), &c("counted", &[])];
    run(scratch.command("unshare").args(arguments)).succeeded();
    assert_eq!(Counts::read(&scratch, &[]).all_calls(), Some(12));
}
