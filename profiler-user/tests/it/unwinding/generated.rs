//! Code from JIT compilers that we know nothing about.

use super::*;

fn record(pieces: &[&str]) -> Profile {
    let profile = Scratch::new().record(&[&["--", &c("jit_frames", &[])], pieces].concat());
    std::fs::remove_file(format!("/tmp/perf-{}.map", profile.figure("pid"))).unwrap();
    profile
}

case!(generated_code_that_ends_in_leave_keeps_its_callers, Host, Root, Tool("cc"));
fn generated_code_that_ends_in_leave_keeps_its_callers() {
    let profile = record(&["framed"]);
    assert_chain(&profile, &["main", "far", "near", "framed"]);
    assert_some_unwound_in_kernel(&profile);
}

case!(generated_code_with_no_frame_pointer_keeps_its_callers, Host, Root, Tool("cc"));
fn generated_code_with_no_frame_pointer_keeps_its_callers() {
    // The last piece only keeps the process alive while its code is read.
    let profile = record(&["frameless", "frameless_caller", "framed"]);
    assert_chain(&profile, &["main", "far", "near", "frameless"]);
    assert_chain(&profile, &["main", "far", "near", "frameless_caller", "callee"]);
}

case!(a_frame_that_nothing_explains_counts_as_truncated, Host, Root, Tool("cc"));
fn a_frame_that_nothing_explains_counts_as_truncated() {
    let profile = record(&["opaque", "opaque_caller"]);
    for piece in ["opaque", "opaque_caller"] {
        assert_right_or_truncated(&profile, piece, &["main", "far", "near", piece]);
    }
}

case!(frame_pointers_that_the_kernel_follows_are_still_checked, Both, Root, Tool("cc"));
fn frame_pointers_that_the_kernel_follows_are_still_checked() {
    // The framed piece earns the trust that each of the others then meets.
    let pieces = ["frameless", "opaque", "frameless_caller"];
    let profile = record(&[&pieces.map(|piece| ["framed", piece]).concat()[..], &["framed"]].concat());
    for piece in pieces {
        assert_right_or_truncated(&profile, piece, &["main", "far", "near", piece]);
    }
}

case!(a_stub_that_ends_in_a_jump_keeps_its_caller, Host, Root, Tool("cc"));
fn a_stub_that_ends_in_a_jump_keeps_its_caller() {
    assert_chain(&record(&["framed", "calls_stub", "framed"]), &["main", "far", "near", "calls_stub", "stub"]);
}
