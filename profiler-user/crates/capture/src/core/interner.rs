//! Turns a task's stacks into one stack of the current window.

use std::sync::Arc;

use spent_recording::{FrameId, Module, ModuleKind, MonotonicTime, Runtime, StackId, ThreadId, Truncation};

use super::kernel_frames::KernelStack;
use super::window::Window;
use crate::process::Description;
use crate::record::Task;
use crate::stack::{RawFrame, UserStack, bare_module};

/// By number, as /proc/softirqs lists them.
const SOFTIRQS: [&str; 10] =
    ["HI", "TIMER", "NET_TX", "NET_RX", "BLOCK", "IRQ_POLL", "TASKLET", "SCHED", "HRTIMER", "RCU"];

/// Where a task or an interrupt was, in a form that outlasts a window.
pub struct Place {
    pub task: Task,
    pub time: MonotonicTime,
    /// Absent for an interrupt.
    pub process: Option<Arc<Description>>,
    pub user: Option<UserStack>,
    pub kernel: KernelStack,
}

pub struct Interner {
    pub drops_kernel_frames: bool,
    pub hides_kernel_names: bool,
}

impl Place {
    pub fn thread(&self, window: &mut Window) -> ThreadId {
        match &self.process {
            Some(process) => window.thread(process, &self.task),
            None => window.interrupts_thread(),
        }
    }

    /// For a sample or a wait. A thread's totals have no labels.
    pub fn labelled_thread(&self, window: &mut Window) -> ThreadId {
        match self.process.as_ref().zip(self.user.as_ref().filter(|user| !user.labels.is_empty())) {
            Some((process, user)) => window.labelled_thread(process, &self.task, &user.labels),
            None => self.thread(window),
        }
    }
}

impl Interner {
    pub fn stack(&self, window: &mut Window, place: &Place) -> StackId {
        let kernel = if self.drops_kernel_frames { &KernelStack::default() } else { &place.kernel };
        let truncation = place
            .user
            .as_ref()
            .and_then(|user| user.truncation)
            .or(kernel.is_too_deep.then_some(Truncation::KernelTooDeep));
        let mut stack = StackId::root(truncation);
        if let Some((process, user)) = place.process.as_ref().zip(place.user.as_ref()) {
            for frame in user.frames.iter().rev() {
                stack = push_user_frame(window, stack, frame, (process, place.time));
            }
        }
        // A kernel thread keeps one frame, and so does a stack whose frames could have no names.
        let needs_stand_in =
            if kernel.frames.is_empty() { stack == StackId::root(None) } else { self.hides_kernel_names };
        if needs_stand_in {
            return pseudo_frame(window, stack, "[kernel]");
        }
        for frame in kernel.frames.iter().rev() {
            let frame = window.kernel_frame(frame);
            stack = window.writer.stack(stack, frame);
        }
        stack
    }

    pub fn interrupt_stack(&self, window: &mut Window, place: &Place, softirq: Option<u32>) -> StackId {
        match softirq.and_then(|number| SOFTIRQS.get(number as usize)).filter(|_| !self.drops_kernel_frames) {
            Some(name) => pseudo_frame(window, StackId::root(None), &format!("[{name} softirq]")),
            None => self.stack(window, place),
        }
    }
}

fn pseudo_frame(window: &mut Window, callers: StackId, name: &str) -> StackId {
    let module = window.writer.module(bare_module(ModuleKind::Kernel, "[kernel]"));
    let frame = window.writer.frame(module, 0, name);
    window.writer.stack(callers, frame)
}

fn stub_frame(window: &mut Window, runtime: Runtime, name: &str) -> FrameId {
    let module = window.writer.module(Module { runtime: runtime.into(), ..bare_module(ModuleKind::Jit, "[jit]") });
    window.writer.frame(module, 0, name)
}

fn push_user_frame(
    window: &mut Window,
    callers: StackId,
    frame: &RawFrame,
    (process, time): (&Description, MonotonicTime),
) -> StackId {
    let frame = match frame {
        RawFrame::Native { file, offset } => return window.native_stack(callers, file, *offset),
        RawFrame::Jit { name, offset } => {
            let module = window.jit_module();
            window.writer.frame(module, *offset, name)
        }
        RawFrame::UnnamedJit { address, source } => window.unnamed_jit_frame(process, source, *address, time),
        RawFrame::Script { code, line, tier } => window.script_frame(code, *line, *tier),
        RawFrame::Stub(runtime, name) => stub_frame(window, *runtime, name),
        RawFrame::Compiled(runtime) => stub_frame(window, *runtime, &format!("[compiled {}]", runtime.word())),
        RawFrame::Unmapped(address) => {
            let module = window.writer.module(bare_module(ModuleKind::Unknown, "[unknown]"));
            window.writer.frame(module, address.0, "")
        }
    };
    window.writer.stack(callers, frame)
}
