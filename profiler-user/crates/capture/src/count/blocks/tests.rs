use super::split::{IndirectEntries, split};
use super::*;
use crate::arch::instruction::decode;

const START: u64 = 0x1000;

fn flow(bytes: &[u8]) -> FlowGraph {
    split(&decode(bytes, START), START, &IndirectEntries::default()).unwrap()
}

fn hits(all: u64, taken: u64) -> Option<Hits> {
    Some(Hits { all, taken })
}

#[test]
fn a_loop_at_the_entry_adds_no_calls_and_its_turns_count_for_its_line() {
    // dec eax; jne START; ret
    let flow = flow(&[0xff, 0xc8, 0x75, 0xfc, 0xc3]);
    assert_eq!(flow.blocks_for_calls(), [0]);
    let counts = flow.solve(&[hits(30, 27), None]);
    assert_eq!((counts.calls(), &counts.blocks[..]), (Some(3), &[Some(30), Some(3)][..]));
    assert_eq!(flow.line_counts(&counts, |_| ["all"]), [("all", Some(30))]);
}

#[test]
fn a_block_that_nothing_tells_about_is_unknown_and_so_is_its_line() {
    // call rax; vmovdqu [rdi], ymm0; ud2
    let flow = flow(&[0xff, 0xd0, 0xc5, 0xfe, 0x7f, 0x07, 0x0f, 0x0b]);
    let counts = flow.solve(&[hits(4, 0), None]);
    assert_eq!(counts.blocks, [Some(4), None]);
    assert_eq!(flow.line_counts(&counts, |address| [address > START]), [(false, Some(4)), (true, None)]);
}

#[test]
fn bytes_that_no_path_reaches_carry_no_probe() {
    // ret; then data that reads as `push rax; ret`
    let flow = flow(&[0xc3, 0x50, 0xc3]);
    assert_eq!(flow.blocks[1].site, None);
    assert_eq!(flow.solve(&[hits(1, 0), None]).blocks, [Some(1), None]);
}

#[test]
fn a_jump_into_an_instruction_is_refused() {
    // je past the prefix; lock add [rdi], eax; ret
    let code = decode(&[0x74, 0x01, 0xf0, 0x01, 0x07, 0xc3], START);
    assert!(split(&code, START, &IndirectEntries::default()).is_err());
}
