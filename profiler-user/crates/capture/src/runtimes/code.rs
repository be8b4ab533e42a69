//! A runtime's functions, as their walker described them.

use std::hash::{Hash, Hasher};
use std::sync::{Arc, OnceLock};

use rustc_hash::{FxHashMap, FxHashSet};
use spent_ebpf::runtimes::chain::NO_POSITION;
use spent_recording::Runtime as RuntimeId;

use super::chain::{Chain, Link};
use super::{Runtime, by_id};
use crate::process::Process;

/// Past this, the kernel is told to describe all code anew.
const MAX_BYTES: usize = 16 << 20;
/// No more of a function's or a file's name is kept.
pub const MAX_NAME_BYTES: usize = 1024;

#[derive(PartialEq, Eq, Hash)]
pub enum Lines {
    /// A frame's position is its line.
    Positions,
    /// The line from each position on, in their order. Past the last, none is known.
    Table(Vec<(u32, u32)>),
}

pub struct Code {
    pub runtime: RuntimeId,
    /// As the runtime has it. Empty for one of the runtime's own frames, which no stack shows.
    pub name: String,
    pub file: String,
    pub first_line: u32,
    pub lines: Lines,
    /// The name that is shown. A worker sets it if the runtime's own lacks its class.
    qualified_name: OnceLock<String>,
}

impl Code {
    pub(super) fn new(runtime: &dyn Runtime, name: String, file: String, first_line: u32, lines: Lines) -> Self {
        Self { runtime: runtime.id(), qualified_name: name.clone().into(), name, file, first_line, lines }
    }

    pub(super) fn unqualified(self) -> Self {
        Self { qualified_name: OnceLock::new(), ..self }
    }

    /// `None` until [`Code::qualify`] has been called, if it needs that.
    pub fn qualified_name(&self) -> Option<&str> {
        self.qualified_name.get().map(String::as_str)
    }

    /// It may read a file.
    pub fn qualify(&self, process: &Process) {
        let qualify = || by_id(self.runtime as u16)?.qualify(self, process);
        self.qualified_name.get_or_init(|| qualify().unwrap_or_else(|| self.name.clone()));
    }

    /// 0 if it is not known.
    pub fn line_at(&self, position: u32) -> u32 {
        match &self.lines {
            // Python counts from -1 or -2 in a frame that has not begun.
            _ if position >= NO_POSITION - 1 => self.first_line,
            Lines::Positions => position,
            Lines::Table(table) => {
                table[..table.partition_point(|row| row.0 <= position)].last().map_or(0, |row| row.1)
            }
        }
    }

    /// Whether it is the same function, though its lines may be in another form.
    pub fn is_like(&self, other: &Self) -> bool {
        (self.first_line, &self.name, &self.file) == (other.first_line, &other.name, &other.file)
    }

    pub fn bytes(&self) -> usize {
        let table = if let Lines::Table(table) = &self.lines { size_of_val(&table[..]) } else { 0 };
        size_of::<Self>() + 2 * self.name.len() + self.file.len() + table
    }
}

/// Code is equal if it was described alike, as it is in each of a server's workers.
struct ByContents(Arc<Code>);

impl ByContents {
    fn contents(&self) -> (&str, &str, u32, &Lines) {
        (&self.0.name, &self.0.file, self.0.first_line, &self.0.lines)
    }
}

impl PartialEq for ByContents {
    fn eq(&self, other: &Self) -> bool {
        self.contents() == other.contents()
    }
}

impl Eq for ByContents {}

impl Hash for ByContents {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.contents().hash(hasher);
    }
}

/// All the code that the kernel may refer to without describing it again, by ID.
#[derive(Default)]
pub struct CodeBook {
    current: FxHashMap<u64, Arc<Code>>,
    /// That of the last epoch, for the records that are still on their way.
    previous: FxHashMap<u64, Arc<Code>>,
    distinct: FxHashSet<ByContents>,
    bytes: usize,
    epoch: u64,
}

impl CodeBook {
    /// Takes the descriptions out of a chain. Call it as soon as the chain arrives: another CPU's record
    /// may rely on them and yet have an earlier time.
    pub fn learn(&mut self, chain: &mut Chain) {
        for (id, code) in std::mem::take(&mut chain.described) {
            // A name that comes from the source may differ from one container to the next.
            let (is_shared, code) = (code.qualified_name().is_some(), ByContents(code));
            let shared = self.distinct.get(&code).filter(|_| is_shared).map_or(&code.0, |known| &known.0).clone();
            let is_new = !is_shared || self.distinct.insert(code);
            self.bytes += size_of::<(u64, Arc<Code>)>() + if is_new { shared.bytes() } else { 0 };
            self.current.insert(id, shared);
        }
    }

    pub fn resolve(&self, chain: &mut Chain) {
        let holders = chain.lock_holder.iter_mut().flat_map(|holder| &mut holder.links);
        for link in chain.own.links.iter_mut().chain(holders) {
            if let Link::Frame { id, code, .. } = link {
                *code = self.current.get(id).or_else(|| self.previous.get(id)).cloned();
            }
        }
    }

    /// Returns a new epoch for the kernel, if the book is full. Call it no more than once a second.
    pub fn make_room(&mut self) -> Option<u64> {
        self.previous = FxHashMap::default();
        (self.bytes > MAX_BYTES).then(|| {
            *self = Self { previous: std::mem::take(&mut self.current), epoch: self.epoch + 1, ..Self::default() };
            self.epoch
        })
    }
}
