//! Puts an interpreter's frames among the native ones, each group just inside the native frame that runs it.
//!
//! ```text
//!  native:  main  evaluator  list_sort  evaluator  memcpy
//!  chain:         <module> run          key
//!  merged:  main  evaluator  <module> run  list_sort  evaluator  key  memcpy
//! ```
//!
//! A group's anchor is an address on the native stack where the runtime leaves one. Elsewhere the groups are paired
//! with the evaluator's frames, and it is their equal number that shows the pairing to be right.

#[cfg(test)]
mod tests;

use spent_ebpf::runtimes::chain::ending;
use spent_recording::{Address, Tier, Truncation};

use super::Interpreter;
use super::chain::{Chain, Link, ThreadChain};
use crate::process::Process;
use crate::stack::{LockWait, RawFrame, UserStack};
use crate::unwind::WalkedFrame;

/// A larger step of the stack pointer is a switch of stacks.
const LARGEST_FRAME: u32 = 64 << 20;

#[derive(Clone, Copy, PartialEq)]
enum Anchor {
    Stack(u64),
    Evaluator,
    /// The chain ends before the group does.
    Missing,
}

/// The frames that one call of the evaluator runs, the innermost first.
struct Group {
    frames: Vec<RawFrame>,
    anchor: Anchor,
}

#[derive(Default)]
struct Groups {
    groups: Vec<Group>,
    /// The frames of those who resumed this fiber.
    resumers: Vec<RawFrame>,
    truncation: Option<Truncation>,
}

/// What the merge needs to know of a native frame.
#[derive(Clone, Copy)]
struct Native {
    sp: u32,
    is_evaluator: bool,
}

impl Groups {
    fn of(chain: &ThreadChain) -> Self {
        let truncation = match chain.ending {
            ending::WHOLE => None,
            ending::TOO_DEEP => Some(Truncation::TooDeep),
            // It is not known where the frames begin to repeat.
            ending::CYCLIC => return Self::none(Truncation::BrokenChain),
            _ => Some(Truncation::BrokenChain),
        };
        let (mut this, mut frames, mut is_resumer) = (Self { truncation, ..Self::default() }, Vec::new(), false);
        for link in &chain.links {
            let mut close = |anchor| this.groups.push(Group { frames: std::mem::take(&mut frames), anchor });
            match link {
                Link::Frame { code: None, .. } => {
                    this.truncation = Some(Truncation::BrokenChain);
                    break;
                }
                Link::Frame { code: Some(code), .. } if code.name.is_empty() => {}
                Link::Frame { code: Some(code), position, .. } => {
                    let frame =
                        RawFrame::Script { line: code.line_at(*position), code: code.clone(), tier: Tier::Interpreted };
                    if is_resumer { &mut this.resumers } else { &mut frames }.push(frame);
                }
                Link::FiberRoot => is_resumer = true,
                _ if is_resumer => {}
                Link::StackAnchor(address) => close(Anchor::Stack(*address)),
                Link::EvaluatorAnchor => close(Anchor::Evaluator),
            }
        }
        this.groups.retain(|group| !group.frames.is_empty());
        if !frames.is_empty() {
            this.groups.push(Group { frames, anchor: Anchor::Missing });
            this.truncation.get_or_insert(Truncation::BrokenChain);
        }
        this
    }

    fn none(why: Truncation) -> Self {
        Self { truncation: Some(why), ..Self::default() }
    }

    /// For a whole chain and a whole native stack. Returns the first native frame that may run a group.
    ///
    /// A frame is linked in just before or just after the evaluator is entered, so the innermost of either may lack
    /// its partner.
    fn align(&mut self, native: &[Native]) -> usize {
        if self.groups.iter().any(|group| group.anchor != Anchor::Evaluator) {
            return 0;
        }
        let evaluators = native.iter().filter(|frame| frame.is_evaluator).count();
        match evaluators as isize - self.groups.len() as isize {
            0 => {}
            1 => return native.iter().position(|frame| frame.is_evaluator).map_or(0, |innermost| innermost + 1),
            -1 if self.groups[0].frames.len() == 1 => _ = self.groups.remove(0),
            _ => self.truncation = Some(Truncation::BrokenChain),
        }
        0
    }

    fn into_frames(self) -> impl Iterator<Item = RawFrame> {
        self.groups.into_iter().flat_map(|group| group.frames).chain(self.resumers)
    }
}

/// The native frame from `first` on that runs a group.
fn find(anchor: Anchor, native: &[Native], first: usize) -> Option<usize> {
    (first..native.len()).find(|&index| match (anchor, native.get(index + 1)) {
        (Anchor::Stack(address), Some(caller)) => {
            let (sp, size) = (native[index].sp, caller.sp.wrapping_sub(native[index].sp));
            (address as u32).wrapping_sub(sp) < size && size < LARGEST_FRAME
        }
        (Anchor::Stack(_), None) => false,
        (Anchor::Evaluator | Anchor::Missing, _) => native[index].is_evaluator,
    })
}

fn interleave(mut chain: Groups, native: &[Native], stack: UserStack) -> UserStack {
    let is_native_whole = stack.truncation.is_none();
    if chain.truncation.is_some() && !native.iter().any(|frame| frame.is_evaluator) && chain.groups.is_empty() {
        // Nothing shows that the thread runs any of the program's code.
        return stack;
    }
    let is_chain_whole = chain.truncation.is_none();
    let mut first = if is_native_whole && is_chain_whole { chain.align(native) } else { 0 };
    let has_groups = !chain.groups.is_empty();

    let interpreted: usize = chain.groups.iter().map(|group| group.frames.len()).sum();
    let (mut frames, mut rest) = (Vec::with_capacity(native.len() + interpreted), stack.frames.into_iter());
    for Group { frames: mut group, anchor } in chain.groups {
        let index = find(anchor, native, first);
        if index.is_none() && is_native_whole {
            chain.truncation.get_or_insert(Truncation::BrokenChain);
        }
        let (index, taken) = (index.unwrap_or(native.len()), native.len() - rest.len());
        frames.extend(rest.by_ref().take(index - taken));
        frames.append(&mut group);
        first = index + 1;
    }
    // Past the end of a truncated chain, the native frames would seem to call its last frame.
    frames.extend(rest.take(if is_chain_whole || !has_groups { usize::MAX } else { 1 }));
    frames.append(&mut chain.resumers);
    UserStack { frames, truncation: stack.truncation.or(chain.truncation), ..stack }
}

/// Marks the frames of the code that the runtime has compiled, which only the runtime itself calls.
fn mark_compiled(interpreter: &Interpreter, process: &Process, walked: &[WalkedFrame], frames: &mut [RawFrame]) {
    for index in 0..frames.len().saturating_sub(1) {
        if matches!(frames[index], RawFrame::Jit { .. } | RawFrame::UnnamedJit { .. })
            && matches!(&frames[index + 1], RawFrame::Native { file, .. } if file.id == interpreter.file)
            && let Some(mapping) = process.mappings.find(Address(walked[index].address))
            && interpreter.compiled_code_rule(mapping).is_some()
        {
            frames[index] = RawFrame::Compiled(interpreter.build.runtime());
        }
    }
}

/// `stack` has a frame for each of `walked`.
pub fn merge(process: &Process, chain: Option<&Chain>, walked: &[WalkedFrame], mut stack: UserStack) -> UserStack {
    let Some(interpreter) = process.interpreter.as_ref().filter(|_| !walked.is_empty()) else { return stack };
    let (build, chain) = (&*interpreter.build, chain.filter(|chain| chain.interpreter == interpreter.id()));
    if interpreter.is_go() {
        let lacks_labels = build.layout.is_some() && chain.is_none_or(|chain| chain.own.ending != ending::WHOLE);
        return UserStack {
            labels: chain.map(|chain| chain.labels.clone()).unwrap_or_default(),
            lacks_labels,
            ..stack
        };
    }
    mark_compiled(interpreter, process, walked, &mut stack.frames);
    let is_compiled = |frame: &RawFrame| matches!(frame, RawFrame::Compiled(_));
    let compiled_code_evaluates = build.compiler.as_ref().is_some_and(|compiler| compiler.takes_evaluators_frame);
    let native = Vec::from_iter(walked.iter().zip(&stack.frames).map(|(walked, frame)| Native {
        sp: walked.sp,
        is_evaluator: interpreter.is_in_evaluator(Address(walked.address))
            || compiled_code_evaluates && is_compiled(frame),
    }));

    let mut groups = chain.map_or(Groups::none(Truncation::RuntimeNotReady), |chain| Groups::of(&chain.own));
    if is_compiled(&stack.frames[0])
        && let Some(RawFrame::Script { code, line, .. }) = groups.groups.first_mut().map(|group| &mut group.frames[0])
    {
        // Compiled code notes its position only when it calls out, so the line would be an old one.
        *line = code.first_line;
    }
    let has_frames = !groups.groups.is_empty();
    let mut stack = interleave(groups, &native, stack);
    if has_frames {
        stack
            .frames
            .retain(|frame| !matches!(frame, RawFrame::Jit { name, .. } if build.runtime.is_published_name(name)));
    }
    stack.thread_state = chain.map_or(0, |chain| chain.own.state);
    stack.lock_wait = chain.and_then(|chain| chain.lock_holder.as_ref()).map(|holder| Box::new(lock_wait(holder)));
    stack
}

fn lock_wait(holder: &ThreadChain) -> LockWait {
    let groups = Groups::of(holder);
    let truncation = groups.truncation.or(groups.groups.is_empty().then_some(Truncation::BrokenChain));
    let stack = UserStack { frames: groups.into_frames().collect(), truncation, ..UserStack::default() };
    LockWait { holder: UserStack { thread_state: holder.state, ..stack }, holders_task: None }
}
