//! One recording being written, and what its IDs stand for.

use std::hash::BuildHasher;
use std::sync::{Arc, Mutex};

use rustc_hash::{FxBuildHasher, FxHashMap};
use spent_ebpf::timeline::Gap;
use spent_recording::{
    self as recording, ActiveTime, Address, Credentials, FileOffset, FrameId, Header, Module, ModuleId, ModuleKind,
    MonotonicTime, Nanos, PprofLabel, ProcessId, Sample, ScriptLines, StackId, Thread, ThreadId, Tid, Tier, Totals,
    Wait, Writer,
};
use spent_symbols::binary::Binary;

use super::labels::LabelValues;
use super::timeline::Timeline;
use crate::process::{Description, FileId, Life, MappedFile, ProcessKey};
use crate::record::{Task, ThreadLife};
use crate::request::{LateLookup, LookupState};
use crate::runtimes::Code;
use crate::stack::{JitSource, KernelFrame, bare_module};

const IN_MEMORY: &str = "writing to memory cannot fail";
const INTERRUPTS: &str = "[interrupts]";
const RECENT_CALLS: usize = 1 << 12;

/// A place in a file, under some callers.
type NativeCall = (StackId, FileId, FileOffset);

pub struct Window {
    /// Its bytes are taken as they come.
    pub writer: Writer<Vec<u8>>,
    /// Since the last flush.
    pub totals: Totals,
    /// By the call's hash. It saves three lookups for most frames.
    recent_calls: Box<[Option<(NativeCall, StackId)>]>,
    /// Time 0.
    origin: MonotonicTime,
    processes: FxHashMap<ProcessKey, ProcessId>,
    /// The processes whose exit has yet to be written.
    unended: FxHashMap<ProcessId, Arc<Life>>,
    threads: FxHashMap<(ProcessId, Tid, ThreadLife, [u8; 16]), ThreadId>,
    label_values: LabelValues,
    modules: FxHashMap<FileId, ModuleId>,
    jit_module: Option<ModuleId>,
    /// By where each frame is in memory. The frame is held, so that no other gets that place.
    kernel_frames: FxHashMap<usize, (FrameId, Arc<KernelFrame>)>,
    /// The same, with the line and the tier.
    script_frames: FxHashMap<(usize, u32, Tier), (FrameId, Arc<Code>)>,
    unnamed_code: FxHashMap<ProcessKey, UnnamedCode>,
    late_lookups: Vec<Arc<LateLookup>>,
    binaries: Vec<Option<Arc<Binary>>>,
    lacked_descriptors: Vec<ModuleId>,
}

/// One process's generated code that had no name when it was seen.
struct UnnamedCode {
    life: Arc<Life>,
    /// An address means something in one process only, so each has its own.
    module: ModuleId,
    frames: FxHashMap<Address, (FrameId, MonotonicTime)>,
    has_warned: bool,
}

/// A window that lacks only the names of its frames.
pub struct ClosedWindow {
    pub writer: Writer<Vec<u8>>,
    /// By module.
    pub binaries: Vec<Option<Arc<Binary>>>,
    pub late_lookups: Vec<Arc<LateLookup>>,
    /// The modules whose files could not be held open.
    pub lacked_descriptors: Vec<ModuleId>,
}

impl ClosedWindow {
    pub const RAISE_FILE_LIMIT: &str = "raise the limit on open files (`ulimit -n`, or LimitNOFILE), and record again";
}

impl Window {
    pub fn new(header: &Header, origin: MonotonicTime) -> Self {
        Self {
            writer: Writer::new(Vec::new(), header).expect(IN_MEMORY),
            totals: Totals::default(),
            recent_calls: vec![None; RECENT_CALLS].into(),
            origin,
            processes: FxHashMap::default(),
            unended: FxHashMap::default(),
            threads: FxHashMap::default(),
            label_values: LabelValues::default(),
            modules: FxHashMap::default(),
            jit_module: None,
            kernel_frames: FxHashMap::default(),
            script_frames: FxHashMap::default(),
            unnamed_code: FxHashMap::default(),
            late_lookups: Vec::new(),
            binaries: Vec::new(),
            lacked_descriptors: Vec::new(),
        }
    }

    pub fn time(&self, time: MonotonicTime) -> Nanos {
        time - self.origin
    }

    /// What has been written since the last call.
    pub fn take_bytes(&mut self) -> Option<Vec<u8>> {
        Some(std::mem::take(self.writer.get_mut())).filter(|bytes| !bytes.is_empty())
    }

    pub fn add_sample(&mut self, sample: Sample) {
        self.writer.sample(sample).expect(IN_MEMORY);
    }

    pub fn add_wait(&mut self, wait: Wait) {
        self.writer.wait(wait).expect(IN_MEMORY);
    }

    pub fn add_parked(&mut self, goroutines: Wait) {
        self.writer.parked(goroutines).expect(IN_MEMORY);
    }

    /// What came before the window is in the last one, as a wait that had not ended.
    pub fn add_gap(&mut self, gap: &Gap, timeline: &Timeline) {
        let time = |reading| self.time(timeline.real(ActiveTime(reading)).max(self.origin));
        let gap = recording::Gap {
            thread: gap.thread,
            waker: gap.waker,
            start: time(gap.start),
            woken: time(gap.woken),
            end: time(gap.end),
            cpu: gap.cpu,
            site: gap.site,
            woken_by: i32::from(gap.context).try_into().unwrap_or_default(),
            is_throttled: gap.is_throttled != 0,
            follows_loss: gap.follows_loss != 0,
        };
        self.writer.gap(gap).expect(IN_MEMORY);
    }

    pub fn process(&mut self, process: &Description) -> ProcessId {
        let life = &process.life;
        if let Some(&id) = self.processes.get(&life.key) {
            return id;
        }
        let user = process.user.clone().map(|user| Credentials { uid: user.uid, gid: user.gid, groups: user.groups });
        let id = self.writer.process(recording::Process {
            pid: life.pid.0,
            parent_pid: process.parent_pid.0,
            start_ns: life.start.filter(|&start| start >= self.origin).map(|start| self.time(start)),
            generation: process.generation,
            command: process.comm.to_string(),
            argv: process.argv.clone(),
            cgroup: process.cgroup.as_ref().map(|cgroup| cgroup.path.clone()).unwrap_or_default(),
            labels: process.cgroup.as_ref().map(|cgroup| cgroup.labels.clone()),
            user,
        });
        self.processes.insert(life.key, id);
        self.unended.insert(id, life.clone());
        id
    }

    /// Ends the entry that a process got in the middle of its exec, before its arguments were known.
    /// That entry lives for no time, and the next takes its place.
    pub fn supersede(&mut self, life: &Life) {
        if let Some(id) = self.processes.remove(&life.key) {
            self.unended.remove(&id);
            self.writer.exit(id, self.time(life.start.unwrap_or_default()));
        }
    }

    pub fn thread(&mut self, process: &Description, task: &Task) -> ThreadId {
        let process = self.process(process);
        *self.threads.entry((process, task.tid, task.life, task.comm)).or_insert_with(|| {
            self.writer.thread(Thread {
                process: process.0,
                tid: task.tid.0,
                comm: task.name(),
                birth: task.life.0,
                labels: Vec::new(),
            })
        })
    }

    /// The thread while it runs a goroutine with these labels.
    pub fn labelled_thread(&mut self, process: &Description, task: &Task, labels: &[PprofLabel]) -> ThreadId {
        let (process, labels) = (self.process(process).0, self.label_values.bounded(labels, &mut self.totals.warnings));
        self.writer.thread(Thread { process, tid: task.tid.0, comm: task.name(), birth: task.life.0, labels })
    }

    /// Stands for a process's parked goroutines with these labels.
    pub fn goroutines(&mut self, process: &Description, labels: &[PprofLabel]) -> ThreadId {
        let (comm, labels) = (process.comm.to_string(), self.label_values.bounded(labels, &mut self.totals.warnings));
        let process = self.process(process).0;
        self.writer.thread(Thread { process, comm, labels, ..Thread::default() })
    }

    /// Stands for the interrupts that idle CPUs serve, which belong to no task.
    pub fn interrupts_thread(&mut self) -> ThreadId {
        let process = self.writer.process(recording::Process { command: INTERRUPTS.to_owned(), ..Default::default() });
        self.writer.thread(Thread { process: process.0, comm: INTERRUPTS.to_owned(), ..Thread::default() })
    }

    pub fn kernel_frame(&mut self, frame: &Arc<KernelFrame>) -> FrameId {
        let intern = || {
            let module = self.writer.module(Module::clone(&frame.module));
            (self.writer.frame(module, frame.offset, &frame.function), frame.clone())
        };
        self.kernel_frames.entry(Arc::as_ptr(frame).addr()).or_insert_with(intern).0
    }

    pub fn script_frame(&mut self, code: &Arc<Code>, line: u32, tier: Tier) -> FrameId {
        let intern = || {
            let module = Module { runtime: code.runtime.into(), ..bare_module(ModuleKind::Script, &code.file) };
            let (module, lines) = (self.writer.module(module), ScriptLines { line, start_line: code.first_line, tier });
            let name = code.qualified_name().expect("a frame's code has been named");
            (self.writer.frame(module, lines.into(), name), code.clone())
        };
        self.script_frames.entry((Arc::as_ptr(code).addr(), line, tier)).or_insert_with(intern).0
    }

    /// The stack made of `callers` and then a place in a file.
    #[inline]
    pub fn native_stack(&mut self, callers: StackId, file: &MappedFile, offset: FileOffset) -> StackId {
        let call = (callers, file.id, offset);
        let slot = FxBuildHasher.hash_one(call) as usize % RECENT_CALLS;
        if let Some((_, stack)) = self.recent_calls[slot].filter(|(recent, _)| *recent == call) {
            return stack;
        }
        let module = self.file_module(file);
        let frame = self.writer.frame(module, offset.0, "");
        self.recent_calls[slot].insert((call, self.writer.stack(callers, frame))).1
    }

    fn file_module(&mut self, file: &MappedFile) -> ModuleId {
        if let Some(&id) = self.modules.get(&file.id) {
            return id;
        }
        let id = self.writer.module(file.module.get().expect("a frame's file has been identified").clone());
        if self.binaries.len() <= id.index() {
            self.binaries.resize(id.index() + 1, None);
        }
        self.binaries[id.index()] = file.binary.clone();
        if file.lacked_descriptor {
            if self.lacked_descriptors.is_empty() {
                let trouble = "more files are mapped than spent may hold open, so some code has no names or callers";
                self.totals.warnings.push(format!("{trouble}: {}", ClosedWindow::RAISE_FILE_LIMIT));
            }
            self.lacked_descriptors.push(id);
        }
        if let Some(Some(Err(warning))) = file.runtime.get() {
            self.totals.warnings.push(warning.clone());
        }
        self.modules.insert(file.id, id);
        id
    }

    /// For all generated code that has a name.
    pub fn jit_module(&mut self) -> ModuleId {
        *self.jit_module.get_or_insert_with(|| self.writer.module(bare_module(ModuleKind::Jit, "[jit]")))
    }

    pub fn unnamed_jit_frame(
        &mut self,
        process: &Description,
        source: &JitSource,
        address: Address,
        time: MonotonicTime,
    ) -> FrameId {
        let life = &process.life;
        let code = self.unnamed_code.entry(life.key).or_insert_with(|| {
            let owner = source.owner.clone();
            let module = Module { modified_ns: life.key.0, owner, ..bare_module(ModuleKind::Jit, "[jit]") };
            let module = self.writer.module(module);
            UnnamedCode { life: life.clone(), module, frames: FxHashMap::default(), has_warned: false }
        });
        if source.is_past_limit && !std::mem::replace(&mut code.has_warned, true) {
            self.totals.warnings.push(format!(
                "the perf map or jitdump of {} (pid {}) is too large to read whole, \
                so some of its code has no name: restart it",
                process.comm, life.pid
            ));
        }
        if let Some(trouble) = source.trouble.as_ref().filter(|_| !std::mem::replace(&mut code.has_warned, true)) {
            self.totals.warnings.push(format!(
                "{} (pid {}) {trouble}, so it has only native frames: see docs/runtimes.md for the versions that it can",
                process.comm, life.pid
            ));
        }
        code.frames.entry(address).or_insert_with(|| (self.writer.frame(code.module, address.0, ""), time)).0
    }

    /// `None` if all of the process's code has a name.
    pub fn start_late_lookup(&mut self, process: ProcessKey) -> Option<Arc<LateLookup>> {
        let code = self.unnamed_code.remove(&process)?;
        let frames = code.frames.into_iter().map(|(address, (frame, time))| (frame, address, time));
        self.late_lookups.push(Arc::new(LateLookup(Mutex::new(LookupState::Pending(code.life, frames.collect())))));
        self.late_lookups.last().cloned()
    }

    pub fn flush(&mut self, now: MonotonicTime) {
        let ended = self.unended.extract_if(|_, life| life.end().is_some_and(|end| end <= now));
        for (id, life) in ended {
            self.writer.exit(id, life.end().unwrap_or(now) - self.origin);
        }
        self.kernel_frames.retain(|_, (_, frame)| frame.is_built_in);
        self.script_frames.clear();
        // Files that nothing maps any more are held only for their names.
        self.binaries.iter_mut().flatten().filter_map(Arc::get_mut).for_each(Binary::forget_tables);
        self.writer.flush(std::mem::take(&mut self.totals)).expect(IN_MEMORY);
    }

    pub fn close(mut self) -> ClosedWindow {
        for process in Vec::from_iter(self.unnamed_code.keys().copied()) {
            self.start_late_lookup(process);
        }
        let Self { writer, binaries, late_lookups, lacked_descriptors, .. } = self;
        ClosedWindow { writer, binaries, late_lookups, lacked_descriptors }
    }
}
