//! Decides which bytes of a stack to send, when the kernel cannot finish a walk.
//!
//! A stack that fits is copied whole. One that does not often owes that to a single huge frame, so the copy
//! takes both of its ends and leaves out the middle:
//!
//! ```text
//!  start    sp                    gap[0]           gap[1]                    top   end
//!    | red  |                       |                |                        |     |
//!    | zone | the innermost frames  |    left out    |  the outermost frames  |     |
//!    |<----- INNER_BYTES at most -->|<- whole pages->|<--- the rest of the room --->|
//! ```

use crate::arch::RED_ZONE;
use crate::records::{MAX_COPY_BYTES, MEMORY_PAGE};

/// An address this far above the stack pointer is not the top of its stack.
const LARGEST_STACK: u64 = 1 << 30;
/// The share of the outermost frames, and of the thread-local variables that lie above them.
const OUTER_BYTES: u64 = 60 << 10;
const INNER_BYTES: u64 = MAX_COPY_BYTES as u64 - OUTER_BYTES;
/// The outermost frame's rule may read a few words above the top.
const ABOVE_TOP_BYTES: u64 = 64;

/// The addresses that tell where a thread's stack lies.
#[derive(Clone, Copy)]
pub struct Stack {
    pub leaf_sp: u64,
    /// The stack pointer of the frame at which the walk stopped.
    pub stopped_sp: u64,
    /// The top of the main thread's stack.
    pub main_top: u64,
    /// The C libraries keep any other thread's control block just above its stack.
    pub thread_pointer: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct StackCopy {
    pub start: u64,
    pub end: u64,
    /// The start and the end of what is left out; they are equal if nothing is.
    pub gap: [u64; 2],
    /// The stack is larger than the copy, or may be.
    pub is_truncated: bool,
    /// If so, a page that cannot be read is a hole in the stack. If not, it is taken for the top.
    pub top_is_known: bool,
}

/// `room` is how many bytes can be sent. The addresses are a traced thread's, and may be anything.
#[inline(always)]
pub fn plan_stack_copy(stack: Stack, room: u64) -> StackCopy {
    // A copy from the leaf lets user space redo the walk with all the registers.
    let leaf_is_near = stack.stopped_sp.wrapping_sub(stack.leaf_sp) < INNER_BYTES / 2;
    let sp = if leaf_is_near { stack.leaf_sp } else { stack.stopped_sp };
    let start = sp.wrapping_sub(RED_ZONE) & !7;

    // The top is the nearer of the two. One that is below `start` wraps around, and so is far away.
    let stack_bytes = stack.main_top.wrapping_sub(start).min(stack.thread_pointer.wrapping_sub(start));
    let top_is_known = stack_bytes < LARGEST_STACK;
    let wanted_bytes = stack_bytes.min(LARGEST_STACK) + ABOVE_TOP_BYTES;

    let room = room.min(if top_is_known { MAX_COPY_BYTES.into() } else { INNER_BYTES });
    let is_truncated = stack_bytes > room;
    let takes_both_ends = is_truncated && room == MAX_COPY_BYTES.into();
    let gap_bytes = if takes_both_ends { (wanted_bytes - room).next_multiple_of(MEMORY_PAGE) } else { 0 };
    let gap_start = start.wrapping_add(INNER_BYTES) & !(MEMORY_PAGE - 1);
    StackCopy {
        start,
        end: start.wrapping_add(wanted_bytes.min(room + gap_bytes) & !7),
        gap: [gap_start, gap_start.wrapping_add(gap_bytes)],
        is_truncated,
        top_is_known,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const TOP: u64 = 0x7ffc_0000_0000;
    const AMPLE: u64 = 1 << 20;

    fn main_stack(depth: u64) -> Stack {
        Stack { leaf_sp: TOP - depth, stopped_sp: TOP - depth, main_top: TOP, thread_pointer: 0x7f00_0000_0000 }
    }

    fn copied_bytes(copy: &StackCopy) -> u64 {
        copy.end.wrapping_sub(copy.start) - copy.gap[1].wrapping_sub(copy.gap[0])
    }

    #[test]
    fn a_small_stack_is_copied_from_its_red_zone_to_its_top() {
        let copy = plan_stack_copy(main_stack(4000), AMPLE);
        assert_eq!((copy.start, copy.end), (TOP - 4000 - RED_ZONE, TOP + ABOVE_TOP_BYTES));
        assert!(copy.gap[0] == copy.gap[1] && copy.top_is_known && !copy.is_truncated);
    }

    #[test]
    fn another_threads_stack_ends_at_its_thread_pointer() {
        let stack = Stack { thread_pointer: TOP - (1 << 24) + 800, ..main_stack(1 << 24) };
        assert_eq!(plan_stack_copy(stack, AMPLE).end, stack.thread_pointer + ABOVE_TOP_BYTES);
    }

    #[test]
    fn a_huge_stack_keeps_both_ends() {
        let copy = plan_stack_copy(main_stack(1 << 20), AMPLE);
        assert_eq!((copy.start, copy.end), (TOP - (1 << 20) - RED_ZONE, TOP + ABOVE_TOP_BYTES));
        assert!(copy.is_truncated && copy.start < copy.gap[0] && copy.gap[1] < TOP);
        assert!(u64::from(MAX_COPY_BYTES) - copied_bytes(&copy) < MEMORY_PAGE);
    }

    #[test]
    fn with_little_room_only_the_innermost_frames_are_copied() {
        let copy = plan_stack_copy(main_stack(1 << 20), 8000);
        assert!(copy.is_truncated && copy.end - copy.start == 8000 && copy.gap[0] == copy.gap[1]);
    }

    #[test]
    fn a_fibers_stack_has_no_known_top() {
        let copy = plan_stack_copy(Stack { leaf_sp: 1 << 32, stopped_sp: 1 << 32, ..main_stack(0) }, AMPLE);
        assert!(!copy.top_is_known && copy.is_truncated && copy.end - copy.start == INNER_BYTES);
    }

    #[test]
    fn the_copy_starts_at_the_leaf_only_if_that_is_near() {
        let start = |below| plan_stack_copy(Stack { leaf_sp: TOP - 800 - below, ..main_stack(800) }, AMPLE).start;
        assert_eq!(start(1000), TOP - 1800 - RED_ZONE);
        assert_eq!(start(100_000), TOP - 800 - RED_ZONE);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_copy_is_whole_words_and_fits_its_room(
            sp: u64,
            distances in prop::array::uniform3(prop_oneof![0..1u64 << 18, any::<u64>()]),
            room in 0..1u64 << 18,
        ) {
            let [stopped_sp, main_top, thread_pointer] = distances.map(|distance| sp.wrapping_add(distance));
            let copy = plan_stack_copy(Stack { leaf_sp: sp, stopped_sp, main_top, thread_pointer }, room);
            prop_assert!(copy.start.is_multiple_of(8) && copy.end.is_multiple_of(8));
            prop_assert!(copied_bytes(&copy) <= room.min(MAX_COPY_BYTES.into()));
        }
    }
}
