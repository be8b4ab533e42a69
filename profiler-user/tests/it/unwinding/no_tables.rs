//! C that was built with no unwind tables.

use super::*;

const NO_TABLES: [&str; 2] = ["-fno-asynchronous-unwind-tables", "-fno-unwind-tables"];

case!(a_realigned_frame_without_cfi_shows_each_caller_once, Host, EachArch, Root, Tool("cc"));
fn a_realigned_frame_without_cfi_shows_each_caller_once() {
    let program = c("frames", &[&NO_TABLES[..], &["-g0"]].concat());
    let profile = Scratch::new().record(&["--", &program, "alloca"]);
    assert_chain(&profile, &["main", "enter", "allocates", "realigns", "burn"]);
}

case!(a_function_after_a_call_that_never_returns_keeps_its_caller, Host, Root, Tool("cc"));
fn a_function_after_a_call_that_never_returns_keeps_its_caller() {
    for level in ["-O2", "-Os", "-O0"] {
        let flags = [level, "-g0", "-fno-toplevel-reorder", "-fno-reorder-functions"];
        let profile = Scratch::new().record(&["--", &c("no_tables", &[NO_TABLES.as_slice(), &flags].concat())]);
        for function in ["returns", "ends_in_jump", "never_returns"] {
            assert_chain(&profile, &["main", function]);
        }
        let has_one_main = |row: &Row| calls(row).iter().filter(|name| **name == "main").count() == 1;
        profile.assert_share(1.0, |row| row.has("burn"), |row| calls(row)[0] == "_start" && has_one_main(row));
    }
}

case!(the_debug_frame_of_a_debug_file_is_used, Host, X86, Root, Tool("cc"), Tool("objcopy"));
fn the_debug_frame_of_a_debug_file_is_used() {
    let scratch = Scratch::new();
    let program = c("no_tables", &[&NO_TABLES[..], &["-DONLY_CFI_CAN_TELL"]].concat());
    run(scratch.command("objcopy").args(["--only-keep-debug", &program, "split.debug"])).succeeded();
    run(scratch.command("objcopy").args(["--strip-all", "--add-gnu-debuglink=split.debug", &program, "split"]))
        .succeeded();
    assert_chain(&scratch.record(&["--", "./split"]), &["main", "sized_by_register"]);
}
