//! Decides how much of the kernel's walk stands, and how the rest is walked.

use spent_ebpf::arch::RED_ZONE;
use spent_recording::Truncation;

use super::{CopiedStack, LiveStack, WalkedFrame, Walker};
use crate::record::{Ending, KernelWalk, StackMemory};

impl Walker<'_, '_> {
    /// Checks the kernel's part of a walk, which `frames` holds, and adds the rest. `stale` is the first of
    /// those frames whose mapping has been replaced.
    pub fn complete(
        &mut self,
        walk: &KernelWalk,
        stale: Option<usize>,
        frames: &mut Vec<WalkedFrame>,
    ) -> Result<(), Truncation> {
        let copied = match &walk.rest {
            Some((start, StackMemory::Live { .. })) => return self.walk(start, &LiveStack::new(self.text.tid), frames),
            Some((start, StackMemory::Copy(words))) => Some((&**start, &words[..])),
            None => None,
        };
        if let Some((start, words)) = copied {
            let is_copied_from_leaf = start.leaf.sp.wrapping_sub(start.copy_start) <= RED_ZONE + 8;
            // What the kernel noted of a JIT runtime's frames is fresher than what can be read now.
            if is_copied_from_leaf && !words.is_empty() && (!walk.has_jit_frames() || stale.is_some()) {
                let mut redone = Vec::new();
                let result = self.walk(start, &CopiedStack::new(start, words), &mut redone);
                // The kernel may have come back through another stack, which the copy lacks.
                if result != Err(Truncation::CopyLimit) || redone.len() > frames.len() || stale.is_some() {
                    *frames = redone;
                    return result;
                }
            }
        }
        if let Some(stale) = stale {
            // That frame's own address is right; the step from it was not.
            frames.truncate(stale + 1);
            return Err(Truncation::ReplacedMapping);
        }
        self.check(&walk.frames, copied.map(|(start, _)| start.cursor.pc), walk.leaf.as_deref(), frames)?;
        match (copied, walk.ending) {
            (Some((start, words)), _) => self.resume(start, &CopiedStack::new(start, words), frames),
            (None, Ending::Complete) => Ok(()),
            (None, Ending::NoReturnAddress) => self.end_without_return_address(frames),
            (None, Ending::TooDeep) => Err(Truncation::TooDeep),
            (None, Ending::EnteringKernel) => Err(Truncation::KernelEntry),
            (None, Ending::NoCaller) => Err(Truncation::BrokenChain),
            (None, Ending::Compat) => Err(Truncation::Compat),
            (None, Ending::Unfinished) => Err(Truncation::CopyLimit),
        }
    }
}
