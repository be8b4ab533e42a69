//! Follows the paths through code from an assumed state, and weighs what they say about the assumption.

use std::collections::{BTreeMap, VecDeque};

use iced_x86::{FlowControl, Instruction, InstructionInfoFactory, Mnemonic};
use spent_ebpf::arch::Rule;

use super::code::{Code, Landmarks, ends_block, is_padding};
use super::idioms;
use super::state::State;

/// How many instructions may be followed for each byte of code, over all attempts.
const STEPS_PER_BYTE: usize = 4;
/// How many calls of one function may turn out not to return.
const MAX_RETRIES: usize = 4;
/// How many calls back on a path the one that does not return is looked for.
const MAX_SUSPECTS: usize = 64;

#[derive(Clone, Copy)]
pub struct Visit {
    pub address: u64,
    pub state: State,
    length: u8,
    is_indirect_jump: bool,
    /// Nothing bore out the state that the path started with.
    is_assumed: bool,
    /// The index of the latest call on the path that led here.
    last_call: Option<u32>,
}

#[derive(Clone, Copy, Default)]
pub struct Evidence {
    /// A path ended at a `ret`, or in known code, with the right depth.
    pub confirmed: bool,
    /// A path popped the return address, or overwrote its caller's frame pointer.
    pub breaks_abi: bool,
    /// Compilers misalign the stack only for callees that they know well.
    pub misaligns_call: bool,
    /// A path left the code that was read.
    pub escapes: bool,
}

/// A jump through a table, from inside a frame.
pub struct Switch {
    /// That of its cases too.
    pub state: State,
    /// The end of the code that was reached with it.
    pub end: u64,
}

/// The assumption is wrong, unless the call at this address does not return.
struct Contradiction(Option<u64>);

#[derive(Clone, Copy)]
struct Path {
    address: u64,
    state: State,
    last_call: Option<u32>,
    /// Only padding lies between that call and here.
    just_returned: bool,
}

pub struct Flow<'a> {
    pub code: Code<'a>,
    pub landmarks: Landmarks,
    pub visits: Vec<Visit>,
    /// By the address of the jump.
    pub switches: BTreeMap<u64, Switch>,
    /// For each byte, 1 more than the index of the visit that covers it.
    covering: Vec<u32>,
    kept: usize,
    steps_left: usize,
    info: InstructionInfoFactory,
}

impl<'a> Flow<'a> {
    pub fn new(mut code: Code<'a>) -> Self {
        Self {
            landmarks: code.landmarks(),
            visits: Vec::new(),
            switches: BTreeMap::new(),
            covering: vec![0; code.bytes.len()],
            kept: 0,
            steps_left: STEPS_PER_BYTE * code.bytes.len(),
            info: InstructionInfoFactory::new(),
            code,
        }
    }

    pub fn visit_at(&self, address: u64) -> Option<&Visit> {
        let index = self.covering.get(address.wrapping_sub(self.code.start) as usize)?.checked_sub(1)?;
        self.visits.get(index as usize)
    }

    /// Follows all paths from an address. What it finds is forgotten at the next attempt, unless it is kept.
    pub fn attempt(&mut self, address: u64, state: State) -> Option<Evidence> {
        let mut last_calls = Vec::new();
        while last_calls.len() <= MAX_RETRIES {
            self.discard();
            match self.follow(Path { address, state, last_call: None, just_returned: false }, &last_calls) {
                Ok(evidence) => return Some(evidence),
                Err(Contradiction(Some(call))) => last_calls.push(call),
                Err(Contradiction(None)) => break,
            }
        }
        self.discard();
        None
    }

    pub fn keep(&mut self) {
        let end = self.visits[self.kept..].iter().map(Visit::end).max().unwrap_or(0);
        let jumps = self.visits[self.kept..].iter().filter(|visit| visit.is_indirect_jump);
        let framed = jumps.filter(|visit| matches!(visit.state, State::Known(_)) && visit.state.depth() != Some(0));
        self.switches.extend(framed.map(|visit| (visit.address, Switch { state: visit.state, end })));
        self.kept = self.visits.len();
    }

    /// Marks what the last attempt found as a guess.
    pub fn mark_assumed(&mut self) {
        self.visits[self.kept..].iter_mut().for_each(|visit| visit.is_assumed = true);
    }

    pub fn discard(&mut self) {
        for visit in self.visits.drain(self.kept..) {
            self.covering[(visit.address - self.code.start) as usize..][..visit.length.into()].fill(0);
        }
    }

    fn follow(&mut self, first: Path, last_calls: &[u64]) -> Result<Evidence, Contradiction> {
        let mut evidence = Evidence::default();
        // Jumps go first. They are certain, and a return from a call is not.
        let mut paths = VecDeque::from([first]);
        while let Some(path) = paths.pop_front() {
            self.steps_left = self.steps_left.checked_sub(1).ok_or(Contradiction(None))?;
            if self.visits.len() > self.kept && self.arrives(&path, &mut evidence)? {
                continue;
            }
            let Some(instruction) = self.code.at(path.address) else {
                evidence.escapes = true;
                continue;
            };
            let index = self.visit(&path, &instruction)?;
            if instruction.flow_control() == FlowControl::Return {
                match path.state {
                    State::Lost => {}
                    state if state.depth() == Some(0) => evidence.confirmed = true,
                    state => return Err(self.blame(&path, state.depth())),
                }
                continue;
            }

            let (mut state, is_lawful) = path.state.after(&instruction, &mut self.info);
            if idioms::starts_thread(&self.code, path.address) {
                state = State::Outermost;
            } else {
                evidence.breaks_abi |= !is_lawful;
            }
            let just_returned = path.just_returned && is_padding(&instruction);
            let next = Path { address: instruction.next_ip(), state, just_returned, ..path };
            if instruction.mnemonic() == Mnemonic::Call {
                evidence.misaligns_call |=
                    path.last_call.is_none() && state.depth().is_some_and(|depth| depth % 16 != 8);
                if let Some(call) = self.ran_into_next_function(&path) {
                    return Err(Contradiction(Some(call)));
                }
                let is_last = last_calls.contains(&path.address)
                    || self.landmarks.never_return.contains(&instruction.near_branch_target());
                paths.extend((!is_last).then_some(Path { last_call: Some(index), just_returned: true, ..next }));
                continue;
            }
            if instruction.near_branch_target() != 0 {
                paths.push_front(Path { address: instruction.near_branch_target(), ..next });
            }
            if !ends_block(&instruction) && !idioms::returns_from_signal(&self.code, path.address) {
                paths.push_front(next);
            }
        }
        Ok(evidence)
    }

    /// Whether a path ends here, in another function or in code that is already known.
    fn arrives(&mut self, path: &Path, evidence: &mut Evidence) -> Result<bool, Contradiction> {
        let is_function = self.landmarks.call_targets.contains(&path.address);
        let known = self.visit_at(path.address).copied();
        if path.just_returned {
            let starts_function = is_function
                || self.landmarks.likely_functions.contains(&path.address)
                || path.state == State::Outermost && self.follows_padding(path);
            if starts_function {
                return Ok(true);
            }
        }
        let other = match known {
            Some(known) if known.address != path.address => return Ok(true),
            Some(known) => known.state,
            None if is_function => State::ENTRY,
            None => return Ok(false),
        };
        let is_settled =
            known.is_none() || self.covering[(path.address - self.code.start) as usize] as usize <= self.kept;
        match path.state.agrees_with(other) {
            Some(true) => evidence.confirmed |= is_settled,
            Some(false) if !path.just_returned => {
                let excess = path.state.depth().zip(other.depth()).map(|(ours, theirs)| ours - theirs);
                let swallowed = self.blame(path, excess).0;
                let before = known.and_then(|known| known.last_call).filter(|_| !is_settled);
                let before = before.map(|call| self.visits[call as usize]);
                let fell_in = before.filter(|call| self.code.skip_padding(call.end()) == path.address);
                return Err(Contradiction(fell_in.map(|call| call.address).or(swallowed)));
            }
            _ => {}
        }
        Ok(true)
    }

    /// A function aligns the stack for its calls as if it had just been called. So if the stack was aligned at
    /// the last call and is not now, with a prologue between, that call did not return.
    fn ran_into_next_function(&mut self, at_call: &Path) -> Option<u64> {
        let last_call = self.visits[at_call.last_call? as usize];
        let (before, now) = (last_call.state.depth()?, at_call.state.depth()?);
        let next = self.code.skip_padding(last_call.end());
        (before % 16 == 8 && now > before && now % 16 == 0 && self.code.starts_with_prologue(next))
            .then_some(last_call.address)
    }

    fn follows_padding(&self, path: &Path) -> bool {
        path.last_call.is_some_and(|call| self.visits[call as usize].end() < path.address)
    }

    /// A path that is too deep by the depth at one of its calls has run from that call into the next function.
    fn blame(&self, path: &Path, excess: Option<i32>) -> Contradiction {
        let call = |index: Option<u32>| index.map(|index| &self.visits[index as usize]);
        let mut calls = std::iter::successors(call(path.last_call), |visit| call(visit.last_call)).take(MAX_SUSPECTS);
        let suspect = calls.find(|call| call.state.depth() == excess && excess != Some(0));
        Contradiction(suspect.map(|call| call.address))
    }

    fn visit(&mut self, path: &Path, instruction: &Instruction) -> Result<u32, Contradiction> {
        let bytes = &mut self.covering[(path.address - self.code.start) as usize..];
        // The last instruction may be cut off by the end of what was read.
        let is_data = instruction.is_invalid() && bytes.len() >= 15;
        let bytes = bytes.get_mut(..instruction.len()).filter(|_| !is_data).ok_or(Contradiction(None))?;
        let length = bytes.iter().take_while(|&&visit| visit == 0).count();
        self.visits.push(Visit {
            address: path.address,
            state: path.state,
            length: length as u8,
            is_indirect_jump: instruction.flow_control() == FlowControl::IndirectBranch,
            is_assumed: false,
            last_call: path.last_call,
        });
        bytes[..length].fill(self.visits.len() as u32);
        Ok(self.visits.len() as u32 - 1)
    }
}

impl Visit {
    pub fn rule(&self) -> Rule {
        if self.is_assumed { self.state.rule().assumed() } else { self.state.rule() }
    }

    pub fn end(&self) -> u64 {
        self.address + u64::from(self.length)
    }
}
