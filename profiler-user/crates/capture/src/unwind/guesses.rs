//! Checks the steps that were guessed, for one process.
//!
//! Where code has no unwind data, the frame pointer may be an outer frame's, and would then skip callers unseen.
//! So each such step needs evidence: the code's own exit or prologue, or a frame that holds no return address.
//! Only code that has kept its frame pointer stack after stack is trusted where there is none, and only there
//! does the kernel follow frame pointers. Elsewhere it sends a copy of the stack.

use rustc_hash::FxHashMap;
use spent_ebpf::arch::{Cursor, FRAME_RECORD_BYTES, Rule};
use spent_recording::{Address, Tid};

use super::{Stack, Tables, Text};
use crate::arch::generated::{PYTHON_TRAMPOLINE_RULE, WINDOW, generated_code_rule};
use crate::arch::{Ahead, Before, Exit, calls, exits, frames};
use crate::process::{FileId, Process};

/// Stands for the file of generated code.
pub const GENERATED: FileId = FileId(0);

/// A stack whose frame pointers proved right adds 1 to the score of their code, and one that proved them wrong
/// takes away [`PENALTY`]. So code stays trusted if they are wrong in less than 3% of its stacks.
const TRUSTED_SCORE: i32 = 8;
const PENALTY: i32 = 32;
const MAX_SCORE: i32 = 256;
/// Past so many addresses, what is known of them is dropped.
const MAX_ADDRESSES: usize = 1 << 16;
/// No more of a frame is searched for return addresses.
const MAX_SEARCHED_WORDS: usize = 512;

/// What the code at an address says of its frame.
#[derive(Clone, Copy)]
struct Site {
    ahead: Ahead,
    follows_prologue: Option<bool>,
    /// For a leaf, its first bytes, which show when the address is reused.
    code: Option<[u8; 8]>,
}

/// How to step from a frame.
#[derive(Clone, Copy)]
pub struct Verdict {
    /// [`Rule::FRAME_POINTER`] if the guess is right.
    pub rule: Rule,
    pub leaves_sp_at_cfa: bool,
    /// The rule may be that of other code, so the word that it finds has to follow a call.
    pub is_doubtful: bool,
}

/// A frame whose rule is [`Rule::FRAME_POINTER`].
pub struct Guess {
    pub file: FileId,
    pub cursor: Cursor,
    /// Whether the callee is known to have left sp where this frame has it.
    pub sp_is_exact: bool,
}

#[derive(Default)]
pub struct Guesses {
    sites: FxHashMap<u64, Site>,
    before: FxHashMap<u64, Before>,
    /// By the address that is called.
    closed_functions: FxHashMap<u64, bool>,
    /// By file.
    scores: FxHashMap<FileId, i32>,
    /// By file, the worst that the walk at hand has found.
    findings: Vec<(FileId, i32)>,
    /// By the start of each mapping of generated code.
    generated_rules: FxHashMap<u64, Rule>,
}

impl Guesses {
    /// The rule for a whole mapping of generated code.
    pub fn generated_rule(&mut self, process: &Process, tid: Tid, address: u64) -> Rule {
        let mapping = process.mappings.find(Address(address));
        if let Some(rule) = mapping.and_then(|mapping| process.interpreter.as_ref()?.compiled_code_rule(mapping)) {
            return rule;
        }
        let start = mapping.map_or(0, |mapping| mapping.addresses.start.0);
        *self.generated_rules.entry(start).or_insert_with(|| {
            let guess = if process.comm.starts_with("python") { PYTHON_TRAMPOLINE_RULE } else { Rule::FRAME_POINTER };
            let mut code = [0; WINDOW];
            let is_read = spent_sys::task::read_memory(tid, Address(address - address % WINDOW as u64), &mut code);
            if is_read { generated_code_rule(&code) } else { guess }
        })
    }

    pub fn has_no_trampolines(&self) -> bool {
        self.generated_rules.values().all(|&rule| rule == Rule::FRAME_POINTER)
    }

    fn is_trusted(&self, file: FileId) -> bool {
        self.scores.get(&file).is_some_and(|&score| score >= TRUSTED_SCORE)
    }

    /// What the kernel is to do where a file's rule is [`Rule::FRAME_POINTER`].
    pub fn kernel_rule(&self, file: FileId) -> Rule {
        if self.is_trusted(file) { Rule::FRAME_POINTER } else { Rule::COMPLEX }
    }

    fn note(&mut self, file: FileId, points: i32) {
        match self.findings.iter_mut().find(|finding| finding.0 == file) {
            Some(finding) => finding.1 = finding.1.min(points),
            None => self.findings.push((file, points)),
        }
    }

    /// Notes that the frame pointer was not enough to walk a file's code.
    pub fn refute(&mut self, file: FileId) {
        self.note(file, -PENALTY);
    }

    /// Scores the walk at hand. Returns whether that changed what is trusted.
    pub fn end_walk(&mut self) -> bool {
        let mut has_changed = false;
        while let Some((file, points)) = self.findings.pop() {
            let was_trusted = self.is_trusted(file);
            let score = self.scores.entry(file).or_default();
            *score = (*score + points).clamp(-MAX_SCORE, MAX_SCORE);
            has_changed |= self.is_trusted(file) != was_trusted;
        }
        if self.sites.len() + self.before.len() > MAX_ADDRESSES {
            self.forget_code();
        }
        has_changed
    }

    /// Forgets the code at some addresses.
    pub fn forget(&mut self, is_gone: impl Fn(u64) -> bool) {
        self.generated_rules.retain(|&start, _| !is_gone(start));
        self.sites.retain(|&address, _| !is_gone(address));
        self.before.retain(|&address, _| !is_gone(address));
        self.closed_functions.retain(|&address, _| !is_gone(address));
    }

    pub fn forget_code(&mut self) {
        (self.sites, self.before, self.closed_functions) = Default::default();
    }

    pub fn before(&mut self, text: &mut Text, address: u64) -> Before {
        *self.before.entry(address).or_insert_with(|| calls::before(text, address))
    }

    pub fn may_be_return_address(&mut self, text: &mut Text, word: u64) -> bool {
        text.mapping_at(word.wrapping_sub(1)).is_some() && self.before(text, word) != Before::NoCall
    }

    /// Whether a word can be the return address of code with no CFI. An old one, from a call that has
    /// returned, mostly shows itself by following a call to some other function.
    pub fn may_be_own_return_address(&mut self, text: &mut Text, tables: &Tables, word: u64) -> bool {
        if !self.may_be_return_address(text, word) {
            return false;
        }
        let Before::DirectCall { target } = self.before(text, word) else { return true };
        !*self.closed_functions.entry(target).or_insert_with(|| {
            text.file_at(target).is_some_and(|(file, offset)| tables.is_closed_function(file, offset))
        })
    }

    fn site(&mut self, text: &mut Text, pc: u64) -> &mut Site {
        let code = text.leaf.filter(|leaf| leaf.cursor.pc == pc).and_then(|leaf| leaf.code.first_chunk().copied());
        let mut read = || Site { ahead: exits::look_ahead(text, pc), follows_prologue: None, code };
        let site = self.sites.entry(pc).or_insert_with(&mut read);
        if code.is_some() && site.code != code {
            *site = read();
        }
        site
    }

    /// `None` if there is no evidence for any step.
    pub fn judge(&mut self, guess: Guess, text: &mut Text, tables: &Tables, stack: &impl Stack) -> Option<Verdict> {
        let Guess { file, cursor, sp_is_exact } = guess;
        let site = self.site(text, cursor.pc);
        let Ahead { exit, only_jumps, subroutine_bytes } = site.ahead;
        let own_frame =
            |leaves_sp_at_cfa| Some(Verdict { rule: Rule::FRAME_POINTER, leaves_sp_at_cfa, is_doubtful: false });
        if let Some(exit) = exit.filter(|exit| frames::agrees_with_frame_pointer(&cursor, exit.rule)) {
            self.note(file, 1);
            return own_frame(exit.leaves_sp_at_cfa);
        }
        let exit = exit.filter(|exit| sp_is_exact || !exit.rule.is_from_sp());
        if exit.is_none_or(|exit| exit.passes_call)
            && *site.follows_prologue.get_or_insert_with(|| exits::follows_prologue(text, cursor.pc))
        {
            self.note(file, 1);
            return own_frame(false);
        }
        // Any runtime has leaves that are outside a frame. It is callers that show how it keeps its frames.
        let is_leaf = cursor.pc_is_return_address == 0;
        if let Some(exit) = exit {
            self.note(file, if is_leaf { 0 } else { -PENALTY });
            let Exit { rule, leaves_sp_at_cfa, passes_call } = exit;
            return Some(Verdict { rule, leaves_sp_at_cfa, is_doubtful: passes_call });
        }
        if is_leaf
            && only_jumps
            && let Some((return_address, rule)) = frames::without_frame(&cursor, stack)
            && self.may_be_own_return_address(text, tables, return_address)
        {
            return Some(Verdict { rule, leaves_sp_at_cfa: true, is_doubtful: false });
        }

        // If the frame pointer skips a caller, then that one's return address lies below it.
        let words = cursor.guessed_size()?.checked_sub(FRAME_RECORD_BYTES + subroutine_bytes)? as usize / 8;
        let bottom = cursor.sp + subroutine_bytes;
        let known = (0..words.min(MAX_SEARCHED_WORDS)).map_while(|index| stack.word(bottom + 8 * index as u64));
        let clean_words = known.clone().take_while(|&word| !self.may_be_return_address(text, word)).count();
        // A leaf that has no frame may have it in a register instead.
        let in_register = frames::return_address_in_register(&cursor);
        if clean_words == words && !in_register.is_some_and(|word| self.may_be_return_address(text, word)) {
            self.note(file, 1);
            return own_frame(false);
        }
        let is_suspect = is_leaf && clean_words < known.count();
        if self.is_trusted(file) && !is_suspect {
            return own_frame(false);
        }
        self.note(file, 0);
        None
    }
}
