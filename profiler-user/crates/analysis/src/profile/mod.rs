//! One model for any number of recordings: interned frames, stacks and threads, and the exact totals.
//!
//! Each table is indexed by an ID type of its own: `profile[id]`.
//! Only what a query touches is imported, and inlined calls become frames of their own.

mod facts;
#[cfg(any(test, feature = "fixture"))]
pub mod fixture;
mod frames;
mod functions;
pub mod go;
mod hooks;
mod ids;
mod import;
pub mod paths;
pub mod rust;
mod safe;
mod source;
mod words;

use std::hash::Hash;
use std::num::NonZeroU64;
use std::ops::Index;

pub use facts::{Calls, Facts};
pub use frames::{Frames, has_executor, is_runtimes_own};
pub use functions::Function;
use functions::Functions;
pub use hooks::OWN_HOOKS;
pub use ids::*;
pub use import::Import;
pub(crate) use import::latest_names;
use indexmap::IndexSet;
pub use paths::file_name;
use rust::Rust;
use rustc_hash::{FxBuildHasher, FxHashMap};
pub use safe::safe;
pub use source::{Recordings, Source, Zone};
pub use spent_recording::{
    Address, Credentials, Delay, FileOffset, Labels, Module, Nanos, Pid, PprofLabel, Reason, Runtime, State, Tid,
    Truncation, UnixTime, WakerKind, WokenBy,
};
pub use words::Word;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FrameKind {
    Native,
    Kernel,
    Jit,
    /// A function of a script, from its interpreter's own frames.
    Interpreted,
    /// The same function, when a JIT compiler has compiled it. Only a frame has this kind.
    Compiled,
    /// Not code: `[truncated]` at the root of a truncated stack, or `[no stack]`.
    Marker,
}

impl FrameKind {
    pub fn is_script(self) -> bool {
        matches!(self, Self::Interpreted | Self::Compiled)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    pub function: FunctionId,
    pub kind: FrameKind,
    /// The very build that ran.
    pub module: ModuleId,
    /// Kernel and JIT code has no file. There it counts from the start of the symbol, or from address 0 with none.
    /// It is 0 in a script.
    pub offset: FileOffset,
    /// How far `offset` is from the start of the function that was not inlined.
    pub offset_in_function: Option<u64>,
    pub file: Option<FileId>,
    /// 0 when unknown.
    pub line: u32,
    /// The line on which the function is declared; 0 when unknown, or when that is not in `file`.
    pub start_line: u32,
    /// Inlined in the frame before it, whose offset it shares.
    pub inline: bool,
}

impl Frame {
    /// The first instruction of the function that was not inlined, if the recording tells.
    pub fn function_start(&self) -> Option<FileOffset> {
        self.offset_in_function.map(|within| FileOffset(self.offset.0.saturating_sub(within)))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Process {
    pub host: String,
    pub pid: Pid,
    /// 0 when unknown.
    pub parent: Pid,
    pub command: String,
    pub argv: Vec<String>,
    pub cgroup: String,
    /// `service` is the command where nothing better is known.
    pub labels: Labels,
}

impl Process {
    pub(crate) fn recorded(process: &spent_recording::Process, host: &str) -> Self {
        let mut labels = process.labels.clone().unwrap_or_else(|| Labels::of_cgroup(&process.cgroup));
        if labels.service.is_empty() {
            labels.service.clone_from(&process.command);
        }
        Self {
            host: host.to_owned(),
            pid: Pid(process.pid),
            parent: Pid(process.parent_pid),
            command: process.command.clone(),
            argv: process.argv.clone(),
            cgroup: process.cgroup.clone(),
            labels,
        }
    }

    /// The file among its arguments that tells the runs of a compiler or an interpreter apart.
    pub fn main_file(&self) -> Option<&str> {
        const OUTPUTS: [&str; 3] = [".d", ".o", ".s"];
        let arguments = self.argv.iter().skip(1).filter(|it| !it.starts_with('-')).map(|it| file_name(it));
        let files = arguments.filter(|name| name.trim_matches('.').contains('.'));
        files.min_by_key(|name| OUTPUTS.iter().any(|extension| name.ends_with(extension)))
    }
}

/// A thread under one name and one set of labels, in one program.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Thread {
    pub identity: ThreadIdentity,
    pub process: ProcessId,
    pub comm: String,
    pub labels: Vec<PprofLabel>,
}

impl Thread {
    pub fn tid(&self) -> Tid {
        self.identity.tid
    }

    /// Empty if it has none with this key.
    pub fn label(&self, key: &str) -> &str {
        self.labels.iter().find(|label| label.key == key).map_or("", |label| &label.value)
    }
}

/// One thread for its whole life: the same through renames and execs, and different for a later one with its TID.
///
/// Older recordings give a birth only with the ledger's totals. Elsewhere in those, a TID is taken for one thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ThreadIdentity {
    host: HostId,
    tid: Tid,
    birth: Option<NonZeroU64>,
}

impl ThreadIdentity {
    /// A recording has 0 for a birth that it does not know.
    pub(crate) fn new(host: HostId, tid: Tid, birth: u64) -> Self {
        Self { host, tid, birth: NonZeroU64::new(birth) }
    }

    pub fn tid(self) -> Tid {
        self.tid
    }

    /// What a timeline knows the thread by.
    pub fn life(self) -> (HostId, u64) {
        (self.host, self.birth.map_or(self.tid.0.into(), NonZeroU64::get))
    }

    pub fn has_birth(self) -> bool {
        self.birth.is_some()
    }
}

/// A thread's state, and why it is off the CPU.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Cause {
    pub state: State,
    pub reason: Option<Reason>,
    pub syscall: String,
    pub object: String,
    /// Absent when the wait outlasted the recording.
    pub waker: Option<Waker>,
    /// The system call shows a wait for work.
    pub for_work: bool,
    /// What to call it, if the thread only waits for new work. Every view goes by this.
    pub idle: Option<String>,
    /// For a runnable thread, if the recording tells.
    pub delayed_by: Option<Delay>,
    /// The name of the task that had the CPU before it, or empty.
    pub behind: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Waker {
    pub kind: WakerKind,
    pub thread: Option<ThreadId>,
    pub stack: StackId,
}

/// A value for each [`State`].
pub type ByState = [u64; 4];

/// The cause of every CPU sample.
pub const RUNNING: CauseId = CauseId(0);

type Table<T> = IndexSet<T, FxBuildHasher>;

fn intern<T: Hash + Eq>(table: &mut Table<T>, entry: T) -> u32 {
    table.insert_full(entry).0 as u32
}

pub struct Profile {
    hosts: Table<String>,
    modules: Table<Module>,
    /// The first module with each path.
    module_by_path: FxHashMap<String, ModuleId>,
    remedies: FxHashMap<ModuleId, String>,
    /// The paths of modules.
    executors: Table<String>,
    files: Table<String>,
    functions: Functions,
    frames: Table<Frame>,
    /// Each node's callers and its frame. Callers come first.
    nodes: Table<(StackId, FrameId)>,
    /// The root of each node.
    roots: Vec<u8>,
    /// Each with its user.
    processes: Table<(Process, Option<Credentials>)>,
    /// Of all processes, selected or not.
    users: Table<Credentials>,
    threads: Table<Thread>,
    causes: Table<Cause>,
    /// Some stack has had frames that a runtime serves, whichever were kept.
    pub has_runtime_frames: bool,
}

impl Default for Profile {
    fn default() -> Self {
        let running = Cause {
            state: State::Running,
            reason: None,
            syscall: String::new(),
            object: String::new(),
            waker: None,
            for_work: false,
            idle: None,
            delayed_by: None,
            behind: String::new(),
        };
        Self {
            hosts: Table::default(),
            modules: Table::default(),
            module_by_path: FxHashMap::default(),
            remedies: FxHashMap::default(),
            executors: Table::default(),
            files: Table::default(),
            functions: Functions::default(),
            frames: Table::default(),
            nodes: Table::default(),
            roots: Vec::new(),
            processes: Table::default(),
            users: Table::default(),
            threads: Table::default(),
            causes: Table::from_iter([running]),
            has_runtime_frames: false,
        }
    }
}

macro_rules! index {
    ($($id:ident $($table:ident).+ => $entry:ty,)*) => {$(
        impl Index<$id> for Profile {
            type Output = $entry;

            fn index(&self, id: $id) -> &$entry {
                &self.$($table).+[id.index()]
            }
        }
    )*};
}

index! {
    HostId hosts => str,
    ModuleId modules => Module,
    FileId files => str,
    FunctionId functions.all => Function,
    FrameId frames => Frame,
    ThreadId threads => Thread,
    CauseId causes => Cause,
}

impl Index<ProcessId> for Profile {
    type Output = Process;

    fn index(&self, id: ProcessId) -> &Process {
        &self.processes[id.index()].0
    }
}

impl Profile {
    /// A stack's callers and its leaf, unless it is empty. Callers have the lower ID.
    pub fn split_leaf(&self, stack: StackId) -> Option<(StackId, FrameId)> {
        stack.node().map(|node| self.nodes[node])
    }

    /// From the leaf to the root.
    pub fn walk(&self, stack: StackId) -> impl Iterator<Item = FrameId> + Clone {
        std::iter::successors(self.split_leaf(stack), |&(callers, _)| self.split_leaf(callers)).map(|(_, frame)| frame)
    }

    /// From the root to the leaf.
    pub fn frames(&self, stack: StackId) -> Vec<&Frame> {
        let mut frames: Vec<_> = self.walk(stack).map(|frame| &self[frame]).collect();
        frames.reverse();
        frames
    }

    /// Why the stack is truncated, if it is.
    pub fn truncation(&self, stack: StackId) -> Option<Truncation> {
        self.root(stack).truncation()
    }

    pub fn name(&self, frame: &Frame) -> &str {
        &self[frame.function].name
    }

    pub fn file(&self, frame: &Frame) -> Option<&str> {
        frame.file.map(|file| &self[file])
    }

    /// Whose Rust code it is, if it is any.
    pub fn rust(&self, frame: &Frame) -> Option<Rust> {
        (frame.kind == FrameKind::Native).then(|| Rust::of(self.name(frame), self.file(frame).unwrap_or("")))?
    }

    pub fn add_file(&mut self, path: &str) -> FileId {
        let known = self.files.get_index_of(path).map(|index| index as u32);
        FileId(known.unwrap_or_else(|| intern(&mut self.files, path.to_owned())))
    }

    /// A module's path without its folders. It is empty for a marker.
    pub fn module_name(&self, module: ModuleId) -> &str {
        file_name(&self[module].path)
    }

    /// Whether an async executor's code in it has been imported, kept or not.
    pub fn has_executor(&self, module: ModuleId) -> bool {
        self.executors.contains(&self[module].path)
    }

    /// How to get the names or lines that a module lacks.
    pub fn remedy(&self, module: ModuleId) -> Option<&str> {
        self.remedies.get(&module).map(String::as_str)
    }

    pub fn process_of(&self, thread: ThreadId) -> &Process {
        &self[self[thread].process]
    }

    /// Absent in a recording that tells no users.
    pub fn user_of(&self, thread: ThreadId) -> Option<&Credentials> {
        self.processes[self[thread].process.index()].1.as_ref()
    }

    /// One more than the highest [`StackId`].
    pub fn stack_count(&self) -> usize {
        self.nodes.len() + StackId::ROOTS as usize
    }

    pub fn frame_count(&self) -> usize {
        self.frames.len()
    }

    pub fn frame_ids(&self) -> impl Iterator<Item = FrameId> + use<> {
        (0..self.frame_count() as u32).map(FrameId)
    }

    pub fn function_count(&self) -> usize {
        self.functions.all.len()
    }

    pub fn function_ids(&self) -> impl Iterator<Item = FunctionId> + use<> {
        (0..self.function_count() as u32).map(FunctionId)
    }

    /// In the order of their first recordings.
    pub fn hosts(&self) -> impl ExactSizeIterator<Item = &str> {
        self.hosts.iter().map(String::as_str)
    }

    pub fn users(&self) -> impl Iterator<Item = &Credentials> {
        self.users.iter()
    }

    fn root(&self, stack: StackId) -> StackId {
        stack.node().map_or(stack, |node| StackId(self.roots[node].into()))
    }

    fn push_frame(&mut self, callers: StackId, frame: FrameId) -> StackId {
        let node = intern(&mut self.nodes, (callers, frame));
        if node as usize == self.roots.len() {
            self.roots.push(self.root(callers).0 as u8);
        }
        StackId(node + StackId::ROOTS)
    }
}
