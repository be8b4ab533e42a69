//! Finds the samples that were taken in the profiler's own eBPF hooks, which run on the target's threads.

use spent_recording::{Definitions, Header, ModuleKind, StackId};

/// The frame that stands for them on screens.
pub const OWN_HOOKS: &str = "[spent's own hooks]";

/// The programs that a sample can interrupt. A runtime's walker has its name before one of these.
const PROGRAMS: [&str; 17] = [
    "on_exec",
    "on_irq_entry",
    "on_irq_exit",
    "on_local_packet",
    "on_new_task",
    "on_new_task_with_ledger",
    "on_resume",
    "on_resume_probe",
    "on_softirq",
    "on_softirq_entry",
    "on_softirq_exit",
    "on_switch",
    "on_syscall_enter",
    "on_syscall_exit",
    "on_timer_entry",
    "on_timer_exit",
    "on_waking",
];

/// How the kernel's functions start that lead from a tracepoint or a kprobe to a program.
const TRACING: [&str; 7] = [
    "bpf_trace_run",
    "__bpf_trace_",
    "__traceiter_",
    "trace_syscall_e",
    "kprobe_ftrace_handler",
    "kprobe_perf_func",
    "trace_call_bpf",
];

/// The name in `bpf_prog_TAG_NAME`.
fn program_name(function: &str) -> Option<&str> {
    Some(function.strip_prefix("bpf_prog_")?.split_once('_').filter(|(tag, _)| tag.len() == 16)?.1)
}

fn is_own_program(name: &str) -> bool {
    let hook = ["python_", "ruby_", "php_", "jvm_", "v8_"].iter().find_map(|runtime| name.strip_prefix(runtime));
    PROGRAMS.contains(&hook.unwrap_or(name))
}

/// The stack that called the hook, if `stack` ends in one.
pub fn caller_of_hook(from: &Definitions, header: &Header, stack: StackId) -> Option<StackId> {
    let nodes = std::iter::successors(stack.node(), |&node| from.stacks[node].0.node()).map(|node| from.stacks[node]);
    let frames = nodes.map(|(callers, frame)| (callers, &from.frames[frame.index()]));
    let in_kernel = frames.take_while(|(_, frame)| from.modules[frame.module as usize].kind() == ModuleKind::Kernel);
    let calls = Vec::from_iter(in_kernel.map(|(callers, frame)| (callers, frame.symbol.as_str())));
    let is_tracing = |function: &str| TRACING.iter().any(|start| function.starts_with(start));
    let entry = calls.iter().rposition(|(_, function)| is_tracing(function) || program_name(function).is_some())?;
    let is_own = match calls[..=entry].iter().rev().find_map(|(_, function)| program_name(function)) {
        Some(program) => is_own_program(program),
        // On the way to a program, only the tracepoint tells whose it is.
        None => calls.iter().skip(entry).take(2).any(|(_, function)| {
            let is_of = |words: &[&str]| words.iter().any(|word| function.contains(word));
            header.syscalls && is_of(&["_sys_e", "syscall_"]) || header.off_cpu && is_of(&["sched", "try_to_wake_up"])
        }),
    };
    is_own.then_some(calls[entry].0)
}
