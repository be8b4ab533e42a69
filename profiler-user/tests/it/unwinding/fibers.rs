//! Stacks that a program makes itself, and switches between them.

use super::*;

/// A copy holds one stack, so a walk through several is whole only once the kernel has the tables.
#[track_caller]
fn assert_whole_once_the_kernel_has_the_tables(kind: &str, chain: &[&str]) {
    let profile = &odd_stacks_until_kernel_takes_over(kind);
    assert_right_or_truncated(profile, "burn", chain);
    assert!(profile.weight(|row| has_chain(row, chain)) > 0.0, "{}", profile.info);
}

case!(a_walk_follows_the_cfi_through_higher_and_lower_stacks, Both, X86, Root, Tool("cc"));
fn a_walk_follows_the_cfi_through_higher_and_lower_stacks() {
    let chain = ["main", "enter", "switch_by_rbx", "on_first", "switch_by_rbp", "on_second", "switch_by_link", "burn"];
    assert_whole_once_the_kernel_has_the_tables("switch", &chain);
}

case!(a_fiber_is_complete_at_its_runtimes_own_root, Host, EachArch, Root, Tool("cc"));
fn a_fiber_is_complete_at_its_runtimes_own_root() {
    for (kind, frames_above) in [("makecontext", 1), ("zero", 0), ("poison", 0), ("trampoline", 1)] {
        let profile = odd_stacks_until_kernel_takes_over(kind);
        let is_whole = |row: &Row| row.complete && calls(row)[frames_above..].starts_with(&["fiber", "burn"]);
        profile.assert_share(1.0, |row| row.has("burn"), is_whole);
    }
}

case!(a_handler_on_an_alternate_stack_continues_into_the_interrupted_code, Host, EachArch, Root, Tool("cc"));
fn a_handler_on_an_alternate_stack_continues_into_the_interrupted_code() {
    assert_whole_once_the_kernel_has_the_tables("altstack", &["main", "enter", "calls_badly", "faults"]);
}

case!(a_handler_after_a_call_to_nowhere_leads_to_the_caller, Host, EachArch, Root, Tool("cc"));
fn a_handler_after_a_call_to_nowhere_leads_to_the_caller() {
    let chain = ["main", "enter", "calls_badly", "?"];
    for kind in ["null", "wild"] {
        odd_stacks(kind).assert_share(1.0, |row| row.has("on_fault"), |row| has_chain(row, &chain));
    }
    assert_whole_once_the_kernel_has_the_tables("null_altstack", &chain);
}
