//! One look at a running process's goroutines, from outside.
//!
//! A goroutine's `g` is read before and after its stack. If it ran in between, the stack is dropped.

use rustc_hash::FxHashMap;
use spent_ebpf::arch::{self, Cursor, GO_SAVED_PC, GO_SAVED_SP, GO_STACK_TOP, GO_THREAD, Rule, Step};
use spent_recording::{Address, MonotonicTime, Nanos, PprofLabel, Tid, Truncation};
use spent_sys::task;

use super::Layout;
use crate::process::Process;
use crate::runtimes::{Interpreter, LiveProcess};
use crate::stack::UserStack;
use crate::unwind::Tables;

/// Of more goroutines than this, a look takes a random subset.
const MAX_EXAMINED: u64 = 256;
const MAX_GOROUTINES: u64 = 1 << 28;
/// So many are read in one system call. With fewer, fewer have the time to move.
const BATCH: usize = 32;
const MAX_STACK_BYTES: u64 = 256 << 10;
/// arm64 saves the frame pointer below the stack pointer.
const BELOW_STACK: u64 = 8;

mod status {
    pub const RUNNABLE: u32 = 1;
    pub const WAITING: u32 = 4;
    pub const PREEMPTED: u32 = 9;
    /// Waiting, and the collector has found that nothing can wake it.
    pub const LEAKED: u32 = 10;
    /// Added while the collector reads the stack.
    pub const SCAN: u32 = 0x1000;
}

pub struct Look {
    pub time: MonotonicTime,
    /// The CPU time that it took.
    pub cost: Nanos,
    /// How many goroutines each of those that were examined stands for.
    pub scale: f64,
    pub groups: Vec<Group>,
}

/// Goroutines with one stack and one set of labels.
pub struct Group {
    pub stack: UserStack,
    /// They only wait for a thread to run on.
    pub is_ready: bool,
    pub count: u32,
}

/// What a `g` holds while it has no thread. If this stays the same, so does its stack.
#[derive(Clone, Copy, PartialEq)]
struct Parked {
    id: u64,
    runs: u8,
    pc: u64,
    sp: u64,
    lr: u64,
    stack_top: u64,
    labels: u64,
}

#[derive(PartialEq, Eq, Hash)]
struct Key {
    /// Leaf first.
    addresses: Vec<u64>,
    truncation: Option<Truncation>,
    labels: Vec<PprofLabel>,
    is_ready: bool,
}

fn word(bytes: &[u8], offset: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

impl Parked {
    /// With whether it is ready to run.
    fn of(layout: &Layout, goroutine: &[u8]) -> Option<(Self, bool)> {
        let field = |offset| word(goroutine, offset);
        let is_ready = match field(layout.status)? as u32 & !status::SCAN {
            status::RUNNABLE | status::PREEMPTED => true,
            status::WAITING | status::LEAKED => false,
            _ => return None,
        };
        let parked = Self {
            id: field(layout.id)?,
            runs: field(layout.runs)? as u8,
            pc: field(GO_SAVED_PC as usize)?,
            sp: field(GO_SAVED_SP as usize)?,
            lr: field(layout.saved_lr)?,
            stack_top: field(GO_STACK_TOP as usize)?,
            labels: field(layout.labels)?,
        };
        // The collector's workers say that they wait while they run.
        (field(GO_THREAD as usize)? == 0).then_some((parked, is_ready))
    }

    fn stack(&self) -> (Address, usize) {
        let used = self.stack_top.saturating_sub(self.sp).min(MAX_STACK_BYTES);
        (Address(self.sp.wrapping_sub(BELOW_STACK)), (used + BELOW_STACK) as usize)
    }
}

struct Reader<'a> {
    process: &'a Process,
    go: &'a Interpreter,
    layout: &'a Layout,
    tid: Tid,
    tables: &'a Tables,
    max_frames: usize,
    rules: FxHashMap<u64, Option<Rule>>,
    counts: FxHashMap<Key, u32>,
}

impl Reader<'_> {
    fn read(&self, places: &[(Address, usize)]) -> Option<Vec<u8>> {
        let mut bytes = vec![0; places.iter().map(|place| place.1).sum()];
        task::read_scattered(self.tid, places, &mut bytes).ok().map(|()| bytes)
    }

    /// The addresses of those to examine, and how many there are in all. A subset has one from each equal part.
    fn choose(&self) -> Option<(Vec<u64>, u64)> {
        let slice = self.read(&[(Address(self.go.bias.wrapping_add(self.layout.all)), 16)])?;
        let (start, count) = (word(&slice, 0)?, word(&slice, 8).filter(|&count| count <= MAX_GOROUTINES)?);
        let one_of_part = |part| {
            let index = (part * count + fastrand::u64(0..count)) / MAX_EXAMINED;
            (Address(start.wrapping_add(8 * index)), 8)
        };
        let places = match count {
            ..=MAX_EXAMINED => vec![(Address(start), 8 * count as usize)],
            _ => (0..MAX_EXAMINED).map(one_of_part).collect(),
        };
        let addresses = self.read(&places)?.as_chunks().0.iter().map(|&bytes| u64::from_le_bytes(bytes)).collect();
        Some((addresses, count))
    }

    fn goroutines(&self, addresses: &[u64]) -> Option<Vec<Option<(Parked, bool)>>> {
        let size = self.layout.goroutine_bytes();
        let bytes = self.read(&Vec::from_iter(addresses.iter().map(|&address| (Address(address), size))))?;
        Some(bytes.chunks(size).map(|goroutine| Parked::of(self.layout, goroutine)).collect())
    }

    fn rule(&mut self, address: u64) -> Option<Rule> {
        *self.rules.entry(address).or_insert_with(|| {
            let mapping = self.process.mappings.find(Address(address))?;
            self.tables.rule(mapping.file()?, mapping.file_offset(Address(address))).filter(|rule| !rule.is_guess())
        })
    }

    fn walk(&mut self, parked: &Parked, stack: &[u8]) -> (Vec<u64>, Option<Truncation>) {
        let (mut cursor, mut addresses) = (Cursor::of_goroutine(parked.pc, parked.sp, parked.lr), Vec::new());
        let read = |address: u64| word(stack, address.checked_sub(parked.stack().0.0)? as usize);
        while addresses.len() < self.max_frames {
            let Some(rule) = self.rule(cursor.address()) else { return (addresses, Some(Truncation::BrokenChain)) };
            addresses.push(cursor.address());
            match arch::step(&mut cursor, rule, read) {
                Step::Caller => {}
                Step::Outermost => return (addresses, None),
                Step::Unreadable if stack.len() as u64 > MAX_STACK_BYTES => break,
                _ => return (addresses, Some(Truncation::BrokenChain)),
            }
        }
        (addresses, Some(Truncation::TooDeep))
    }

    fn examine(&mut self, addresses: &[u64]) -> Option<()> {
        let found = addresses.iter().zip(self.goroutines(addresses)?).filter_map(|(&at, it)| Some((at, it?)));
        let (addresses, before): (Vec<u64>, Vec<(Parked, bool)>) = found.unzip();
        let stacks = self.read(&Vec::from_iter(before.iter().map(|(parked, _)| parked.stack())));
        // It keeps the pages that it reads, so it must not be older than `before`.
        let mut live = LiveProcess::default();
        let labels = Vec::from_iter(before.iter().map(|(it, _)| live.labels(self.go, self.tid, it.labels)));
        let after = self.goroutines(&addresses)?;

        let mut stacks = stacks.as_deref();
        for (((parked, is_ready), labels), after) in before.into_iter().zip(labels).zip(after) {
            let stack = stacks.as_mut().and_then(|rest| rest.split_off(..parked.stack().1));
            let key = match stack.filter(|_| after.is_some_and(|(after, _)| after == parked)) {
                Some(stack) => {
                    let (addresses, truncation) = self.walk(&parked, stack);
                    Key { addresses, truncation, labels, is_ready }
                }
                None => Key {
                    addresses: Vec::new(),
                    truncation: Some(Truncation::GoroutineMoved),
                    labels: Vec::new(),
                    is_ready,
                },
            };
            *self.counts.entry(key).or_default() += 1;
        }
        Some(())
    }
}

/// `None` if the process is gone, or its list of goroutines was growing.
pub fn look(process: &Process, tid: Tid, tables: &Tables, max_frames: usize) -> Option<Look> {
    let (go, time, cpu_time) = (process.go.as_deref()?, task::monotonic_now(), task::thread_cpu_time());
    let (layout, rules, counts) = (go.build.goroutines.as_ref()?, FxHashMap::default(), FxHashMap::default());
    let mut reader = Reader { process, go, layout, tid, tables, max_frames, rules, counts };
    let (addresses, count) = reader.choose()?;
    addresses.chunks(BATCH).try_for_each(|batch| reader.examine(batch))?;
    let group = |(Key { addresses, truncation, labels, is_ready }, count)| {
        let frames = addresses.into_iter().filter_map(|address| process.frame(Address(address))).collect();
        Group { stack: UserStack { frames, truncation, labels, ..UserStack::default() }, is_ready, count }
    };
    let groups = reader.counts.into_iter().map(group).collect();
    Some(Look {
        time,
        cost: task::thread_cpu_time() - cpu_time,
        scale: count as f64 / addresses.len().max(1) as f64,
        groups,
    })
}
