//! Hand-written code, with no CFI or with wrong CFI.

use super::*;

case!(assembly_that_aligns_the_stack_and_keeps_the_old_pointer_is_complete, Host, X86, Root, Tool("cc"));
fn assembly_that_aligns_the_stack_and_keeps_the_old_pointer_is_complete() {
    for function in ["sp_in_rbx", "sp_in_r12", "sp_in_frame"] {
        let profile = odd_stacks(function);
        assert_chain(&profile, &["main", "enter", function]);
        assert_chain(&profile, &["main", "enter", function, "burn"]);
    }
}

case!(a_zero_that_wrong_cfi_finds_does_not_make_a_stack_complete, Host, X86, Root, Tool("cc"));
fn a_zero_that_wrong_cfi_finds_does_not_make_a_stack_complete() {
    assert_right_or_truncated(&odd_stacks("helper"), "interpreter", &["main", "enter", "interpreter"]);
}

case!(an_old_return_address_does_not_make_a_stack_complete, Host, X86, Root, Tool("cc"));
fn an_old_return_address_does_not_make_a_stack_complete() {
    assert_right_or_truncated(&odd_stacks("threaded"), "threaded", &["main", "enter", "runs_threaded", "threaded"]);
}

case!(
    numpys_matrix_product_is_complete,
    Host,
    X86,
    Root,
    Installed("/usr/lib/python3/dist-packages/numpy", "python3-numpy"),
    Installed("/usr/lib/x86_64-linux-gnu/openblas-pthread", "libopenblas0-pthread")
);
fn numpys_matrix_product_is_complete() {
    let script = "import numpy, time\na = numpy.ones((400, 400))\nend = time.process_time() + 0.7\n\
        while time.process_time() < end: a @ a";
    let profile = Scratch::new().record(&["--", "/usr/bin/python3", "-c", script]);
    let in_library =
        |row: &Row| row.user_leaf().and_then(|leaf| leaf.module.as_ref()).is_some_and(|it| it.contains("openblas"));
    profile.assert_share(NEARLY_ALL, in_library, |row| row.complete);
}
