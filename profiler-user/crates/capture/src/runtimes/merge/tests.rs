use std::sync::Arc;

use super::*;
use crate::runtimes::Code;
use crate::runtimes::code::Lines;
use crate::runtimes::python::Python;

/// Each native frame has 16 bytes, so `@2` is an anchor in the third. `|` is an evaluator's anchor, and `^` a fiber's root.
fn chain(links: &str, ending: u32) -> ThreadChain {
    let link = |word: &str| match (word, word.strip_prefix('@')) {
        ("|", _) => Link::EvaluatorAnchor,
        ("^", _) => Link::FiberRoot,
        ("?", _) => Link::Frame { id: 0, position: 0, code: None },
        (_, Some(index)) => Link::StackAnchor(0x7fff_0000_0008 + 16 * index.parse::<u64>().unwrap()),
        (name, None) => {
            let code = Code::new(&Python, name.to_owned(), String::new(), 1, Lines::Positions);
            Link::Frame { id: 0, position: 0, code: Some(Arc::new(code)) }
        }
    };
    ThreadChain { state: 1, links: links.split_whitespace().map(link).collect(), ending }
}

/// Both lists are from the leaf on. A native frame called `E` is the evaluator's.
fn merged(native: &str, truncation: Option<Truncation>, chain: ThreadChain) -> (String, Option<Truncation>) {
    let frames = native.split(' ').map(|name| RawFrame::Jit { name: name.into(), offset: 0 }).collect();
    let native =
        Vec::from_iter((0..).zip(native.split(' ')).map(|(at, it)| Native { sp: 16 * at, is_evaluator: it == "E" }));
    let stack = interleave(Groups::of(&chain), &native, UserStack { frames, truncation, ..UserStack::default() });
    let names = stack.frames.iter().map(|frame| match frame {
        RawFrame::Jit { name, .. } => name,
        RawFrame::Script { code, .. } => &*code.name,
        _ => unreachable!(),
    });
    (Vec::from_iter(names).join(" "), stack.truncation)
}

#[track_caller]
fn assert_whole(native: &str, links: &str, expected: &str) {
    assert_eq!(merged(native, None, chain(links, ending::WHOLE)), (expected.to_owned(), None));
}

#[track_caller]
fn assert_broken(native: &str, links: &str, ending: u32, expected: &str) {
    assert_eq!(merged(native, None, chain(links, ending)), (expected.to_owned(), Some(Truncation::BrokenChain)));
}

#[test]
fn a_group_goes_just_inside_the_frame_that_holds_its_anchor() {
    assert_whole("copy cold sort E main", "key @1 run top @3", "copy key cold sort run top E main");
    assert_whole("E sort E main", "run @2 @9", "E sort run E main");
}

#[test]
fn groups_and_evaluators_are_paired_from_the_root() {
    assert_whole("copy E sort E main", "key | run top |", "copy key E sort run top E main");
    assert_whole("E sort E main", "run top |", "E sort run top E main");
    assert_whole("call sort E main", "key | run top |", "call sort run top E main");
}

#[test]
fn a_pairing_that_does_not_add_up_is_a_truncation() {
    assert_broken("E E E main", "key |", ending::WHOLE, "key E E E main");
    assert_broken("E main", "inner key | top |", ending::WHOLE, "inner key E main top");
    assert_broken("E main", "key @7", ending::WHOLE, "E main key");
}

#[test]
fn a_broken_chain_keeps_no_callers_that_it_cannot_vouch_for() {
    assert_broken("E sort E E main", "key @0 run", ending::BROKEN, "key E sort run E");
    assert_broken("E sort E main", "key @0 ? top @2", ending::WHOLE, "key E");
    assert_broken("E main", "key", ending::WHOLE, "key E");
    assert_broken("E main", "key key key", ending::CYCLIC, "E main");
    assert_broken("E main", "", ending::NO_THREAD, "E main");
}

#[test]
fn a_thread_that_runs_no_evaluator_needs_no_chain() {
    assert_eq!(merged("work start", None, chain("", ending::NO_THREAD)), ("work start".to_owned(), None));
}

#[test]
fn the_frames_beyond_a_truncated_native_stack_are_kept() {
    let cause = Some(Truncation::CopyLimit);
    assert_eq!(merged("E sort", cause, chain("key @0 top @5", ending::WHOLE)), ("key E sort top".to_owned(), cause));
}

#[test]
fn a_fiber_is_under_its_resumer() {
    assert_whole("E trampoline", "job | ^ run top |", "job E trampoline run top");
}
