//! Turns addresses and tasks into the IDs of the current window.

mod jit;

use std::fs::File;
use std::sync::LazyLock;

use spent_ebpf::records::{MAX_KERNEL_FRAMES, Task};
use spent_recording::{
    self as recording, Credentials, Cut, FrameId, Module, ModuleId, ModuleKind, ProcessId, StackId, ThreadId,
};
use spent_symbols::{KernelSymbols, module_of};
use spent_sys::side_band::until_nul;
use spent_sys::{machine, procfs};

use self::jit::Jits;
use super::stacks::UserStack;
use super::window::Window;
use crate::process::{Argv, Code, MappedFile, Process, ProcessKey};

pub struct Interner {
    pub kernel: KernelSymbols,
    jits: Jits,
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
        Self { kernel, jits: Jits::default(), argv, drops_kernel_frames }
    }

    pub fn thread(&mut self, window: &mut Window, process: &Process, task: &Task) -> ThreadId {
        let process = self.process(window, process, || comm(task));
        *window
            .threads
            .entry((process, task.tid, task.comm))
            .or_insert_with(|| window.writer.thread(process, task.tid, &comm(task)))
    }

    /// Records a process that may never be sampled, so that it counts among the runs of its command.
    pub fn add_process(&mut self, window: &mut Window, process: &Process) {
        self.process(window, process, String::new);
    }

    /// Ends the entry that a process got in the middle of its exec, before its arguments were known.
    /// That entry lives for no time, and the next takes its place.
    pub fn supersede(&mut self, window: &mut Window, process: &Process) {
        if let Some(id) = window.processes.remove(&process.key) {
            window.writer.exit(id, window.time(process.life.start.unwrap_or(0)));
        }
    }

    fn process(&mut self, window: &mut Window, process: &Process, thread_name: impl FnOnce() -> String) -> ProcessId {
        if let Some(&id) = window.processes.get(&process.key) {
            return id;
        }
        let command = if process.comm.is_empty() { thread_name() } else { process.comm.clone() };
        let start_ns = process.life.start.and_then(|start| window.time_within(start));
        // An exec is recorded at once, so what was read for it still holds.
        let is_new_exec = start_ns.is_some() && process.life.ancestors().next().is_none();
        let cgroup = process.cgroup.as_deref().filter(|_| is_new_exec).map(String::from).or_else(|| cgroup_of(process));
        let id = window.writer.process(recording::Process {
            pid: process.pid,
            parent_pid: process.parent_pid,
            start_ns,
            generation: process.generation,
            argv: process.arguments(self.argv, &command),
            command,
            cgroup: cgroup.unwrap_or_default(),
            user: process.user().map(|user| Credentials { uid: user.uid, gid: user.gid, groups: user.groups }),
        });
        window.processes.insert(process.key, id);
        // A waker's stack is written when the wait ends, which may be after the waker has.
        if let Some(end) = process.life.end() {
            window.writer.exit(id, window.time(end));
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
            Some((_, Code::Generated)) => self.jits.frame(window, process, address, time),
            None => {
                let module = window.writer.module(bare_module(ModuleKind::Unknown, "[unknown]"));
                window.writer.frame(module, address, "")
            }
        }
    }

    pub fn add_jitdump(&mut self, process: &Process, file: File) {
        self.jits.add_jitdump(process, file);
    }

    pub fn start_round(&mut self) {
        self.jits.start_round();
    }

    pub fn forget(&mut self, window: &mut Window, process: ProcessKey) {
        self.jits.name_late(window, process);
    }

    pub fn close_window(&mut self, window: &mut Window) {
        self.jits.close_window(window);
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
    if file.lacked_descriptor {
        window.note_lack_of_descriptor(id);
    }
    window.modules.insert(file.id, id);
    id
}
