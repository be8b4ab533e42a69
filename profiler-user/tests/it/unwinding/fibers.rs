//! Stacks that a program makes itself, and switches between them.

use super::*;

/// A copy holds one stack, so a walk through several is whole only once the kernel has the tables. That takes
/// the reader one turn for each stack, however long it has to wait for those.
#[track_caller]
fn assert_whole_once_the_kernel_has_the_tables(profile: &Profile, chain: &[&str]) {
    assert_right_or_truncated(profile, "burn", chain);
    assert!(profile.weight(|row| has_chain(row, chain)) > 0.0, "{}", profile.info);
}

case!(a_walk_follows_the_cfi_through_higher_and_lower_stacks, Both, Root, Tool("cc"));
fn a_walk_follows_the_cfi_through_higher_and_lower_stacks() {
    let chain = ["main", "enter", "switch_by_rbx", "on_first", "switch_by_rbp", "on_second", "switch_by_link", "burn"];
    let scratch = Scratch::new();
    let program = c("odd_stacks", &[]);
    // At this rate even an emulated reader keeps up with the copies.
    let profile = scratch.record(&[&["-F", "49", "--", &program][..], &["switch"; 5]].concat());
    assert_whole_once_the_kernel_has_the_tables(&profile, &chain);
}

case!(a_fiber_is_complete_at_its_runtimes_own_root, Host, Root, Tool("cc"));
fn a_fiber_is_complete_at_its_runtimes_own_root() {
    for (kind, frames_above) in [("makecontext", 1), ("zero", 0), ("poison", 0), ("trampoline", 1)] {
        let profile = odd_stacks(kind);
        let is_whole = |row: &Row| row.complete && calls(row)[frames_above..].starts_with(&["fiber", "burn"]);
        profile.assert_share(1.0, |row| row.has("burn"), is_whole);
        assert_some_unwound_in_kernel(&profile);
    }
}

case!(a_handler_after_a_call_to_nowhere_leads_to_the_caller, Host, Root, Tool("cc"));
fn a_handler_after_a_call_to_nowhere_leads_to_the_caller() {
    let chain = ["main", "enter", "calls_nowhere", "?"];
    for kind in ["null", "wild"] {
        odd_stacks(kind).assert_share(1.0, |row| row.has("on_fault"), |row| has_chain(row, &chain));
    }
    assert_whole_once_the_kernel_has_the_tables(&odd_stacks("null_altstack"), &chain);
}
