//! Tells the outermost frame of a fiber from the end of a walk that went wrong.
//!
//! No table marks the start of a stack that a runtime made itself. It shows as a function that no call entered,
//! or as the runtime's own few instructions, which call that function and must never be returned to.

use spent_ebpf::arch::Rule;
use spent_recording::Truncation;

use super::{Root, WalkedFrame, Walker};
use crate::arch::{Before, calls, dwarf};

impl Walker<'_, '_> {
    fn is_certain(&mut self, address: u64) -> bool {
        self.text.file_at(address).is_some_and(|(file, offset)| self.tables.is_certain(file, offset))
    }

    fn hands_on_exceptions(&mut self, address: u64) -> bool {
        let Some((file, offset)) = self.text.file_at(address) else { return false };
        let answer = self.tables.with_cfi(file, offset, |_, cfi, entry, address| {
            dwarf::with_row(cfi, entry, address, |row| Ok(row.hands_on_exceptions()))
        });
        matches!(answer, Some(Ok(true)))
    }

    /// Ends a walk whose last frame has 0, or no address at all, where its rule expects the return address.
    pub fn end_without_return_address(&mut self, frames: &mut [WalkedFrame]) -> Result<(), Truncation> {
        // Such a function ends by putting a handler's address in the place of its own return address.
        if matches!(frames, [.., callee, _] if self.hands_on_exceptions(callee.address)) {
            return Err(Truncation::BadUnwindData);
        }
        if self.ends_at_root(frames, None) || frames.last().is_some_and(|last| self.is_certain(last.address)) {
            return Ok(());
        }
        Err(Truncation::BadUnwindData)
    }

    /// Whether the last frame, from which no step led on, is a runtime's own root. `fp` is its frame pointer.
    pub(super) fn ends_at_root(&mut self, frames: &mut [WalkedFrame], fp: Option<u64>) -> bool {
        let [.., callee, last] = frames else { return false };
        let (address, return_address) = (last.address, last.address.wrapping_add(1));
        let Some((file, offset)) = self.text.file_at(address) else { return false };
        let is_root = match (self.guesses.before(&mut self.text, return_address), self.tables.rule(file, offset)) {
            (Before::Unreadable, _) | (_, None | Some(Rule::SIGNAL)) => None,
            // As by `makecontext`, which puts the address of its clean-up code at the top of the stack.
            (Before::NoCall, _) => Some(Rule::PLANTED),
            // A function that was called has to align the stack for its own call, and the ABI marks a root with fp = 0.
            (_, Some(rule)) => {
                let has_no_frame = rule == Rule::LEAF || rule == Rule::FRAME_POINTER && fp == Some(0);
                (has_no_frame && calls::is_trap(&mut self.text, return_address)).then_some(Rule::OUTERMOST)
            }
        };
        let Some(rule) = is_root.filter(|_| self.is_certain(callee.address)) else { return false };
        if rule == Rule::PLANTED {
            last.address = return_address;
        }
        self.root = Some(Root { address, rule });
        true
    }
}
