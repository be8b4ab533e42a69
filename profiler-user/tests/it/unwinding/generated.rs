//! Code from JIT compilers that we know nothing about.

use std::io::Write;
use std::process::Stdio;

use super::*;

/// The workload outlives the recording, since its code is read from its memory.
struct Session {
    workload: Running,
    recorder: Running,
    scratch: Scratch,
}

impl Session {
    fn start() -> Self {
        let scratch = Scratch::new();
        let mut workload = Running::start(scratch.command(&c("jit_frames", &[])).stdin(Stdio::piped()));
        workload.line();
        // At this rate even an emulated reader keeps up with the copies.
        let recorder = scratch.start_recording(&["-F", "199", "-p", &workload.pid()]);
        Self { workload, recorder, scratch }
    }

    fn run(mut self, pieces: &[&str]) -> Self {
        for piece in pieces {
            writeln!(self.workload.child.stdin.as_ref().unwrap(), "{piece}").unwrap();
            assert_eq!(self.workload.line(), *piece);
        }
        self
    }

    /// Runs code that keeps its frame pointer, until the kernel follows that.
    fn earn_trust(mut self) -> Self {
        for _ in 0..600 {
            self = self.run(&["framed"]);
            if kernel_has_taken_over(&self.scratch) {
                return self;
            }
        }
        panic!("the kernel never walks a stack");
    }

    fn stop(self) -> Profile {
        let profile = stop(&self.scratch, self.recorder);
        std::fs::remove_file(format!("/tmp/perf-{}.map", self.workload.pid())).unwrap();
        profile
    }
}

case!(generated_code_that_ends_in_leave_keeps_its_callers, Host, X86, Root, Tool("cc"));
fn generated_code_that_ends_in_leave_keeps_its_callers() {
    assert_chain(&Session::start().earn_trust().stop(), &["main", "far", "near", "framed"]);
}

case!(generated_code_with_no_frame_pointer_keeps_its_callers, Host, X86, Root, Tool("cc"));
fn generated_code_with_no_frame_pointer_keeps_its_callers() {
    let profile = Session::start().run(&["frameless", "frameless_caller"]).stop();
    assert_chain(&profile, &["main", "far", "near", "frameless"]);
    assert_chain(&profile, &["main", "far", "near", "frameless_caller", "callee"]);
}

case!(a_frame_that_nothing_explains_counts_as_truncated, Host, X86, Root, Tool("cc"));
fn a_frame_that_nothing_explains_counts_as_truncated() {
    let profile = Session::start().run(&["opaque", "opaque_caller"]).stop();
    for piece in ["opaque", "opaque_caller"] {
        assert_right_or_truncated(&profile, piece, &["main", "far", "near", piece]);
    }
}

case!(frame_pointers_that_the_kernel_follows_are_still_checked, Host, X86, Root, Tool("cc"));
fn frame_pointers_that_the_kernel_follows_are_still_checked() {
    for piece in ["frameless", "opaque", "frameless_caller"] {
        let profile = Session::start().earn_trust().run(&[piece]).stop();
        assert_right_or_truncated(&profile, piece, &["main", "far", "near", piece]);
    }
}

case!(a_stub_that_ends_in_a_jump_keeps_its_caller, Host, X86, Root, Tool("cc"));
fn a_stub_that_ends_in_a_jump_keeps_its_caller() {
    assert_chain(
        &Session::start().earn_trust().run(&["calls_stub"]).stop(),
        &["main", "far", "near", "calls_stub", "stub"],
    );
}
