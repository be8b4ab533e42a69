//! Turns addresses and tasks into the IDs of the current window.

use std::fs::File;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use rustc_hash::{FxHashMap, FxHashSet};
use spent_ebpf::records::{MAX_KERNEL_FRAMES, Task};

use super::stacks::UserStack;
use super::window::Window;
use crate::process::{Argv, Code, MappedFile, Process, ProcessKey};
use crate::recording::{self, Cut, FrameId, Module, ModuleId, ModuleKind, ProcessId, StackId, ThreadId};
use crate::symbols::{Author, JitSymbols, KernelSymbols, module_of};
use crate::sys::side_band::until_nul;
use crate::sys::task::monotonic_ns;
use crate::sys::{machine, procfs};

struct Jit {
    symbols: JitSymbols,
    /// Whether its files were read in this round of records.
    is_fresh: bool,
    /// Frames of the current window that had no name, with when they were seen.
    unnamed: FxHashMap<u64, (FrameId, u64)>,
}

pub struct Interner {
    pub kernel: KernelSymbols,
    jits: FxHashMap<ProcessKey, Jit>,
    argv: Argv,
    pub drops_kernel_frames: bool,
}

fn bare_module(kind: ModuleKind, path: &str) -> Module {
    Module { kind: kind.into(), path: path.to_owned(), ..Module::default() }
}

static KERNEL: LazyLock<Module> = LazyLock::new(|| bare_module(ModuleKind::Kernel, "[kernel]"));

/// The address of each frame's instruction. All but a sample's first are return addresses.
pub fn kernel_addresses(frames: &[u64], first_is_exact: bool) -> Vec<u64> {
    frames.iter().enumerate().map(|(index, frame)| frame.wrapping_sub((index > 0 || !first_is_exact).into())).collect()
}

/// Why a stack with so many kernel frames may lack some.
pub fn kernel_cut(frames: &[u64]) -> Option<Cut> {
    static MOST: LazyLock<usize> = LazyLock::new(|| {
        machine::kernel_setting("perf_event_max_stack")
            .map_or(MAX_KERNEL_FRAMES, |most| MAX_KERNEL_FRAMES.min(most as usize))
    });
    (!frames.is_empty() && frames.len() >= *MOST).then_some(Cut::KernelTooDeep)
}

impl Interner {
    pub fn new(kernel: KernelSymbols, argv: Argv, drops_kernel_frames: bool) -> Self {
        Self { kernel, jits: FxHashMap::default(), argv, drops_kernel_frames }
    }

    pub fn thread(&mut self, window: &mut Window, process: &Process, task: &Task) -> ThreadId {
        let process = self.process(window, process, task);
        *window
            .threads
            .entry((process, task.tid, task.comm))
            .or_insert_with(|| window.writer.thread(process, task.tid, &comm(task)))
    }

    fn process(&mut self, window: &mut Window, process: &Process, task: &Task) -> ProcessId {
        if let Some(&id) = window.processes.get(&process.key) {
            return id;
        }
        let arguments = || process.arguments.as_deref().map(Vec::from).or_else(|| procfs::command_line(process.pid));
        let arguments = (self.argv != Argv::None).then(arguments).flatten().unwrap_or_default();
        let words =
            arguments[..arguments.len().min(spent_ebpf::records::MAX_ARGV_BYTES)].split_inclusive(|&byte| byte == 0);
        let id = window.writer.process(recording::Process {
            pid: process.pid,
            parent_pid: process.parent_pid,
            start_ns: process.start.and_then(|start| window.time_within(start)),
            generation: process.generation,
            command: if process.comm.is_empty() { comm(task) } else { process.comm.clone() },
            argv: words.map(|word| String::from_utf8_lossy(until_nul(word)).into_owned()).collect(),
            cgroup: cgroup_of(process).unwrap_or_default(),
            user: None,
        });
        window.processes.insert(process.key, id);
        if let Some(exit) = process.exit {
            window.writer.exit(id, window.time(exit));
        }
        id
    }

    /// `kernel` is leaf first. `time` is on the monotonic clock.
    pub fn stack(
        &mut self,
        window: &mut Window,
        user: Option<(&Process, &UserStack)>,
        kernel: &[u64],
        time: u64,
    ) -> StackId {
        let kernel = if self.drops_kernel_frames { &[] } else { kernel };
        let mut stack = StackId::root(user.and_then(|(_, user)| user.cut).or(kernel_cut(kernel)));
        if let Some((process, user)) = user {
            for &address in user.addresses.iter().rev() {
                let frame = self.user_frame(window, process, address, time);
                stack = window.writer.stack(stack, frame);
            }
        }
        // A kernel thread keeps one frame, and so does a stack whose frames could have no names.
        let is_hidden = !kernel.is_empty() && self.kernel.is_restricted();
        if is_hidden || kernel.is_empty() && stack == StackId::root(None) {
            let module = window.writer.module(KERNEL.clone());
            let frame = window.writer.frame(module, 0, "[kernel]");
            return window.writer.stack(stack, frame);
        }
        for &address in kernel.iter().rev() {
            let frame = self.kernel_frame(window, address);
            stack = window.writer.stack(stack, frame);
        }
        stack
    }

    fn kernel_frame(&mut self, window: &mut Window, address: u64) -> FrameId {
        *window.kernel_frames.entry(address).or_insert_with(|| {
            // A recording never holds a kernel address, not even one that has no name.
            let symbol = self.kernel.resolve(address);
            let (module, offset, name) =
                symbol.map_or((&*KERNEL, 0, ""), |symbol| (symbol.module, symbol.offset, symbol.name));
            let module = window.writer.module(module.clone());
            window.writer.frame(module, offset, name)
        })
    }

    fn user_frame(&mut self, window: &mut Window, process: &Process, address: u64, time: u64) -> FrameId {
        match process.mappings.find(address).map(|mapping| (mapping, &mapping.code)) {
            Some((mapping, Code::File(file))) => {
                let module = file_module(window, file);
                window.writer.frame(module, mapping.file_offset(address), "")
            }
            Some((_, Code::Generated)) => self.jit_frame(window, process, address, time),
            None => {
                let module = window.writer.module(bare_module(ModuleKind::Unknown, "[unknown]"));
                window.writer.frame(module, address, "")
            }
        }
    }

    fn jit(&mut self, process: &Process) -> &mut Jit {
        self.jits.entry(process.key).or_insert_with(|| {
            let status = procfs::status(process.pid);
            let age =
                procfs::age(process.pid).or(process.start.map(|start| Duration::from_nanos(monotonic_ns() - start)));
            // Both the start and a file's time are rounded to a clock tick.
            let started = age.and_then(|age| SystemTime::now().checked_sub(age + Duration::from_millis(50)));
            let author = Author { uid: status.as_ref().map(|status| status.uid), started };
            let own_pid = status.map_or(process.pid, |status| status.own_pid);
            Jit {
                symbols: JitSymbols::new(process.root.clone(), own_pid, author),
                is_fresh: false,
                unnamed: FxHashMap::default(),
            }
        })
    }

    fn jit_frame(&mut self, window: &mut Window, process: &Process, address: u64, time: u64) -> FrameId {
        let jit = self.jit(process);
        if !std::mem::replace(&mut jit.is_fresh, true) {
            jit.symbols.refresh();
        }
        let module = bare_module(ModuleKind::Jit, "[jit]");
        if let Some((name, offset)) = jit.symbols.resolve(address, time) {
            let module = window.writer.module(module);
            return window.writer.frame(module, offset, name);
        }
        if jit.unnamed.is_empty() && jit.symbols.is_past_limit() {
            let (comm, pid) = (&process.comm, process.pid);
            window.totals.warnings.push(format!(
                "the perf map or jitdump of {comm} (pid {pid}) is too large to read whole, \
                so its newer code has no name or an old one: restart it"
            ));
        }
        // An address means something in this process only, so the process gets a module of its own.
        let module = window.writer.module(Module { modified_ns: process.key.0, ..module });
        jit.unnamed.entry(address).or_insert_with(|| (window.writer.frame(module, address, ""), time)).0
    }

    pub fn add_jitdump(&mut self, process: &Process, file: File) {
        self.jit(process).symbols.add_jitdump(file);
    }

    pub fn start_round(&mut self) {
        self.jits.values_mut().for_each(|jit| jit.is_fresh = false);
    }

    pub fn forget(&mut self, window: &mut Window, process: ProcessKey) {
        window.processes.remove(&process);
        if let Some(mut jit) = self.jits.remove(&process) {
            jit.name_late(window);
        }
    }

    /// A waker's stack may bring back a process that was forgotten.
    pub fn keep_only(&mut self, tracked: &FxHashSet<ProcessKey>) {
        self.jits.retain(|process, _| tracked.contains(process));
    }

    pub fn close_window(&mut self, window: &mut Window) {
        self.jits.values_mut().for_each(|jit| jit.name_late(window));
    }
}

impl Jit {
    /// A runtime may buffer its map, or write it only as it exits.
    fn name_late(&mut self, window: &mut Window) {
        if !self.unnamed.is_empty() {
            self.symbols.refresh();
        }
        let named = self
            .unnamed
            .drain()
            .filter_map(|(address, (frame, time))| Some((frame, self.symbols.resolve(address, time)?.0.to_owned())));
        window.late_names.extend(named);
    }
}

fn cgroup_of(process: &Process) -> Option<String> {
    // A child stays in its parent's cgroup as a rule, but init's children are services, with their own.
    let parents = || procfs::cgroup(process.parent_pid).filter(|_| process.parent_pid != 1);
    procfs::cgroup(process.pid).or_else(|| process.cgroup.as_deref().map(String::from)).or_else(parents)
}

fn comm(task: &Task) -> String {
    String::from_utf8_lossy(until_nul(bytemuck::bytes_of(&task.comm))).into_owned()
}

fn file_module(window: &mut Window, file: &MappedFile) -> ModuleId {
    if let Some(&id) = window.modules.get(&file.id) {
        return id;
    }
    let kind = if file.is_vdso { ModuleKind::Vdso } else { ModuleKind::File };
    let module = match &file.binary {
        Some(binary) => Module { kind: kind.into(), ..module_of(binary) },
        None => bare_module(kind, &file.path.to_string_lossy()),
    };
    let id = window.add_module(module, file.binary.clone());
    window.modules.insert(file.id, id);
    id
}
