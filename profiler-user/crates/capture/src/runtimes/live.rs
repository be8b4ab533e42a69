//! Walks the chain of a thread that is stuck, in its process's memory.

use bytemuck::{Pod, Zeroable};
use rustc_hash::{FxHashMap, FxHashSet};
use spent_ebpf::records::MEMORY_PAGE;
use spent_ebpf::runtimes::chain::Entry;
use spent_ebpf::runtimes::go::Go;
use spent_ebpf::runtimes::{Memory, SEARCH_STEPS, Step, Subject, Target, Thread, Walk, Walker};
use spent_recording::{Address, PprofLabel, Tid};

use super::{Chain, CodeBook, Interpreter, ProcessMemory};

const MAX_CHAIN_BYTES: usize = 1 << 20;

/// For one batch of a process's threads, which were all blocked before it began. So what is read for one still holds
/// for the next, unless that has moved, and the caller checks for that afterwards.
#[derive(Default)]
pub struct LiveProcess {
    memory: ProcessMemory,
    max_frames: u32,
    hints: FxHashMap<u64, u64>,
    known: FxHashSet<u64>,
    book: CodeBook,
    written: Vec<u8>,
}

impl LiveProcess {
    pub fn chain(&mut self, interpreter: &Interpreter, tid: Tid, thread: &Thread, max_frames: u32) -> Option<Chain> {
        (self.memory.threads, self.max_frames) = ([tid; 2], max_frames);
        interpreter.build.runtime.walk(Subject { interpreter: &interpreter.for_kernel(None)?, thread }, self);
        let mut chain = Chain::decode(&std::mem::take(&mut self.written))?;
        self.book.learn(&mut chain);
        self.book.resolve(&mut chain);
        Some(chain)
    }

    /// Those at the address that a goroutine has for them, as far as they can be read.
    pub(super) fn labels(&mut self, go: &Interpreter, tid: Tid, address: u64) -> Vec<PprofLabel> {
        let Some(interpreter) = go.for_kernel(None).filter(|_| address != 0) else { return Vec::new() };
        let (mut walker, thread) = (Go::zeroed(), Thread::default());
        self.memory.threads = [tid; 2];
        self.add(Entry::interpreter(interpreter.id, Go::RUNTIME));
        walker.start_at_labels(interpreter.layout(), address, self);
        while walker.step(Subject { interpreter: &interpreter, thread: &thread }, self) == Step::Other {}
        Chain::decode(&std::mem::take(&mut self.written)).map(|chain| chain.labels).unwrap_or_default()
    }

    /// Has the kernel map a page of the process and the next, where the object at an address may go on.
    pub fn touch(&mut self, tid: Tid, Address(address): Address) {
        self.memory.threads = [tid; 2];
        self.memory.copy(address, &mut [0; MEMORY_PAGE as usize]);
    }

    pub(super) fn walk<W: Walker>(&mut self, subject: Subject) {
        let mut walk = Walk::<W>::zeroed();
        walk.start(self.max_frames, subject, self);
        (0..2 * self.max_frames + SEARCH_STEPS).all(|_| walk.advance(subject, self));
        walk.end(self);
        // The holder is running, so only the kernel is quick enough to walk it.
        if subject.thread.futex != 0 {
            walk.start_at_lock_holder(self.max_frames, subject, self);
        }
    }
}

impl Memory for LiveProcess {
    fn read<T: Pod>(&mut self, to: &mut T, address: u64, bytes: u64) -> bool {
        self.memory.read(to, address, bytes)
    }
}

impl Target for LiveProcess {
    fn last_unreadable(&mut self) -> u64 {
        0
    }

    fn add(&mut self, entry: Entry) -> bool {
        let has_room = self.written.len() < MAX_CHAIN_BYTES;
        if has_room {
            self.written.extend(bytemuck::bytes_of(&entry));
        }
        has_room
    }

    fn add_part(&mut self, address: u64, bytes: u32, detail: u32) -> bool {
        let mut part = vec![0; bytes as usize];
        let is_read = self.memory.copy(address, &mut part);
        part.retain(|_| is_read);
        if !self.add(Entry::part(part.len() as u32, detail, is_read)) {
            return false;
        }
        part.resize(part.len().next_multiple_of(size_of::<Entry>()), 0);
        self.written.append(&mut part);
        is_read
    }

    fn knows(&mut self, code: u64) -> bool {
        self.known.contains(&code)
    }

    fn remember(&mut self, code: u64) {
        self.known.insert(code);
    }

    fn hint(&mut self, key: u64) -> u64 {
        self.hints.get(&key).copied().unwrap_or(0)
    }

    fn set_hint(&mut self, key: u64, value: u64) {
        self.hints.insert(key, value);
    }
}
